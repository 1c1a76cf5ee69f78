//! Settings with the configuration and the open backends that follow from them.

use nvmeof_target::status::{NamespaceStatus, Operation};
use nvmeof_target::{Config, Nqn, Nsid, Target};

use crate::Error;
use crate::api::Change;
use crate::compose::{self, Access, Storage};
use crate::schema::Settings;

/// Settings that have their backends open.
pub(super) struct Plan {
    pub(super) settings: Settings,
    pub(super) config: Config,
    pub(super) storage: Storage,
}

impl Plan {
    /// This blocks.
    pub(super) fn open(settings: Settings, running: &Storage) -> Result<Self, Error> {
        let (config, storage) = compose::open(&settings, running, Access::Open)?;
        Ok(Self { settings, config, storage })
    }

    /// Gives every namespace the id that `target` has for it, and checks the result.
    pub(super) fn finish(mut self, target: &Target) -> Result<Self, Error> {
        target.assign_ids(&mut self.config)?;
        let namespaces = self.settings.subsystems.iter_mut().flat_map(|it| &mut it.namespaces);
        let assigned = self.config.subsystems.iter().flat_map(|it| &it.namespaces);
        namespaces.zip(assigned).for_each(|(it, assigned)| it.nsid = assigned.nsid);
        self.storage.keep_volatile(&self.settings, &self.config);
        compose::finish(&self.settings, &mut self.config)?;
        Ok(self)
    }

    /// Refuses to lose what hosts have written to memory, unless its removal is what was asked for:
    /// by a forced `request`, or by a reload that puts no other memory in its place.
    pub(super) fn check_memory_stays(
        &self,
        running: &Storage,
        target: &Target,
        request: Option<&Change>,
    ) -> Result<(), String> {
        let mut leaving = running.memory_not_in(&self.storage);
        leaving.retain(|(nqn, id)| match request {
            Some(Change::RemoveSubsystem { nqn: meant, force: true }) => meant != nqn,
            Some(Change::RemoveNamespace { subsystem, nsid, force: true }) => {
                (subsystem, nsid) != (nqn, id)
            }
            _ => true,
        });
        if leaving.is_empty() || request.is_none() && self.storage.memory_not_in(running).is_empty()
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

fn first_written(target: &Target, namespaces: &[(Nqn, Nsid)]) -> Option<(Nqn, Nsid)> {
    let is_written = |it: &&NamespaceStatus| it.activity().of(Operation::Write).commands > 0;
    target.monitor().snapshot().subsystems.into_iter().find_map(|subsystem| {
        let written = subsystem.namespaces.iter().filter(is_written);
        written.map(|it| (subsystem.nqn.clone(), it.nsid)).find(|it| namespaces.contains(it))
    })
}
