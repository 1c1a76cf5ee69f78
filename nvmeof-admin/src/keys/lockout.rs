//! A host that loses its last key is locked out, until it gets another or may go without. So
//! are the hosts of a subsystem that was removed.

use std::collections::{BTreeSet, HashSet};

use nvmeof_target::security::KeyedHosts;
use nvmeof_target::{Config, Hosts, Nqn, StateDir, StateError};

use super::removed::RemovedSubsystems;
use crate::schema::Host;

#[derive(Clone, Default)]
pub(crate) struct Lockout {
    /// A server that is started with flags has none: they cannot give keys, and so lose none.
    keyed: Option<KeyedHosts>,
    locked: BTreeSet<Nqn>,
    removed: Option<RemovedSubsystems>,
}

impl Lockout {
    pub(crate) fn open(state_dir: &StateDir) -> Result<Self, StateError> {
        let (keyed, removed) = (KeyedHosts::open(state_dir)?, RemovedSubsystems::open(state_dir)?);
        Ok(Self { keyed: Some(keyed), locked: BTreeSet::new(), removed: Some(removed) })
    }

    /// Adds the locks to `config`, which was made from `hosts`.
    pub(crate) fn prepare(&self, hosts: &[Host], config: &mut Config) {
        let open: HashSet<_> =
            hosts.iter().filter(|host| host.allow_without_key).map(|host| &host.nqn).collect();
        if let Some(keyed) = &self.keyed {
            keyed.lock_out(config, |name| open.contains(name));
        }
        if let Some(removed) = &self.removed {
            removed.add_to(config);
        }
    }

    /// Notes that `config` is in force, which blocks on the state directory. Logs and returns
    /// warnings: of each host that a list names in vain, and once of any other that is locked out.
    pub(crate) fn commit(&mut self, config: &Config) -> Vec<String> {
        let locked = config.hosts.iter().filter(|host| host.locked).map(|host| host.nqn.clone());
        let before = std::mem::replace(&mut self.locked, locked.collect());
        let is_worth_telling = |name: &&Nqn| {
            config.subsystems.iter().any(|subsystem| match &subsystem.hosts {
                Hosts::Only(names) => names.contains(*name),
                _ => !before.contains(*name),
            })
        };
        let warning = |name| {
            format!(
                "{name} has lost its key, and is locked out; give it a key, or let in anyone who \
                 claims that name with `host add {name} --allow-without-key`"
            )
        };
        let mut warnings: Vec<_> =
            self.locked.iter().filter(is_worth_telling).map(warning).collect();
        if let Some(Err(cause)) = self.keyed.as_mut().map(|keyed| keyed.remember(config)) {
            warnings.push(format!("a restart may forget which hosts have had keys: {cause}"));
        }
        if let Some(Err(cause)) = self.removed.as_mut().map(|removed| removed.remember(config)) {
            warnings.push(format!("a restart may forget which subsystems were removed: {cause}"));
        }
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        warnings
    }
}
