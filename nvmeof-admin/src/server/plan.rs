//! Settings with the configuration and the open backends that follow from them.

use std::collections::HashSet;

use nvmeof_target::status::{NamespaceStatus, Operation};
use nvmeof_target::{Config, Nqn, Nsid, Target};

use super::disks::Disks;
use super::nsids;
use crate::Error;
use crate::api::Change;
use crate::compose::{self, Access, Volatile};
use crate::schema::{BackendName, Settings};

/// Settings, with the backends that could be opened.
#[derive(Clone)]
pub(super) struct Plan {
    pub(super) settings: Settings,
    pub(super) config: Config,
    pub(super) volatile: Volatile,
    /// It is dropped after `config`, since it is what closes backends without blocking.
    pub(super) disks: Disks,
    /// The disks whose ids the target has chosen, and may choose again.
    pub(super) unnumbered: HashSet<BackendName>,
}

impl Plan {
    /// One that serves nothing.
    pub(super) fn empty(settings: Settings) -> Self {
        let (config, volatile, disks, unnumbered) = Default::default();
        Self { settings, config, volatile, disks, unnumbered }
    }

    /// This blocks, to read key files.
    pub(super) fn compose(
        settings: Settings,
        running: &Volatile,
        disks: Disks,
    ) -> Result<Self, Error> {
        let config = compose::open(&settings, running, Access::Open, disks.namespaces())?;
        let unnumbered = nsids::unnumbered(&settings);
        Ok(Self { config, disks, unnumbered, ..Self::empty(settings) })
    }

    /// The same settings and keys, with disks in other states.
    pub(super) fn with_disks(&self, disks: Disks) -> Result<Self, Error> {
        self.with(self.as_written(), disks)
    }

    /// The same keys and ports, with `settings` that differ in their namespaces.
    pub(super) fn with(&self, settings: Settings, disks: Disks) -> Result<Self, Error> {
        let mut config = self.config.clone();
        config.subsystems =
            compose::subsystems(&settings, &self.volatile, Access::Open, disks.namespaces())?;
        Ok(Self { config, disks, unnumbered: self.unnumbered.clone(), ..Self::empty(settings) })
    }

    /// Its settings, without the ids that the target may choose again.
    pub(super) fn as_written(&self) -> Settings {
        let mut settings = self.settings.clone();
        let namespaces = settings.subsystems.iter_mut().flat_map(|it| &mut it.namespaces);
        namespaces.filter(|it| self.unnumbered.contains(&it.backend)).for_each(|it| it.nsid = None);
        settings
    }

    /// Gives every namespace the id that `target` has for it, and checks the result.
    pub(super) fn finish(mut self, target: &Target) -> Result<Self, Error> {
        target.assign_ids(&mut self.config)?;
        let namespaces = self.settings.subsystems.iter_mut().flat_map(|it| &mut it.namespaces);
        let assigned = self.config.subsystems.iter().flat_map(|it| &it.namespaces);
        namespaces.zip(assigned).for_each(|(it, assigned)| it.nsid = assigned.nsid);
        self.volatile = Volatile::of(&self.settings, &self.config);
        compose::finish(&self.settings, &mut self.config)?;
        Ok(self)
    }

    /// Refuses to lose what hosts have written to memory, unless its removal is what was asked for:
    /// by a forced `request`, or by a reload that puts no other memory in its place.
    pub(super) fn check_memory_stays(
        &self,
        running: &Volatile,
        target: &Target,
        request: Option<&Change>,
    ) -> Result<(), String> {
        let mut leaving = running.memory_not_in(&self.volatile);
        leaving.retain(|(nqn, id)| match request {
            Some(Change::RemoveSubsystem { nqn: meant, force: true }) => meant != nqn,
            Some(Change::RemoveNamespace { subsystem, nsid, force: true }) => {
                (subsystem, nsid) != (nqn, id)
            }
            _ => true,
        });
        if leaving.is_empty()
            || request.is_none() && self.volatile.memory_not_in(running).is_empty()
        {
            return Ok(());
        }
        match first_written(target, &leaving) {
            None => Ok(()),
            Some((nqn, nsid)) => Err(format!(
                "namespace {nsid} of {nqn} is memory that holds data, and would be lost; if that is \
                 meant, remove it first with `namespace remove --force`"
            )),
        }
    }
}

fn first_written(target: &Target, namespaces: &HashSet<(Nqn, Nsid)>) -> Option<(Nqn, Nsid)> {
    let is_written = |it: &&NamespaceStatus| it.activity().of(Operation::Write).commands > 0;
    target.monitor().snapshot().subsystems.into_iter().find_map(|subsystem| {
        let written = subsystem.namespaces.iter().filter(is_written);
        written.map(|it| (subsystem.nqn.clone(), it.nsid)).find(|it| namespaces.contains(it))
    })
}
