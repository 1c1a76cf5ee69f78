//! The names that have had a key, so that the loss of a key opens none of them.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::HostConfig;
use crate::{Config, Nqn, StateDir, StateError};

const FILE: &str = "keyed-hosts";

/// Remembers in a [`StateDir`] which hosts have had a key.
///
/// It is for a program whose configuration can lose a key by accident, as a file that is half
/// saved does. Call [`lock_out`](Self::lock_out) on each configuration before it is applied, and
/// [`remember`](Self::remember) after.
#[derive(Clone, Debug)]
pub struct KeyedHosts {
    state_dir: StateDir,
    names: BTreeSet<Nqn>,
    is_stored: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Record {
    hosts: Vec<String>,
}

impl KeyedHosts {
    /// Reads the names that `state_dir` has.
    pub fn open(state_dir: &StateDir) -> Result<Self, StateError> {
        let record: Record = state_dir.read(FILE)?.unwrap_or_default();
        let names = record.hosts.iter().map(|name| name.parse::<Nqn>()).collect::<Result<_, _>>();
        let names = names.map_err(|cause| state_dir.damaged(FILE, &cause.to_string()))?;
        Ok(Self { state_dir: state_dir.clone(), names, is_stored: true })
    }

    /// [Locks](HostConfig::locked) each host that has had a key and has none in `config`, unless
    /// it `may_go_without`.
    pub fn lock_out(&self, config: &mut Config, may_go_without: impl Fn(&Nqn) -> bool) {
        let positions: HashMap<_, _> =
            config.hosts.iter().map(|host| host.nqn.clone()).zip(0..).collect();
        for name in self.names.iter().filter(|name| !may_go_without(name)) {
            match positions.get(name).and_then(|&at: &usize| config.hosts.get_mut(at)) {
                Some(host) => host.locked |= !host.has_key(),
                None => {
                    config.hosts.push(HostConfig { locked: true, ..HostConfig::new(name.clone()) })
                }
            }
        }
    }

    /// Remembers the hosts of `config` that have a key or are locked, and forgets all others.
    ///
    /// It blocks while it writes. After an error the names hold for this value, and the next call
    /// tries to store them again.
    pub fn remember(&mut self, config: &Config) -> Result<(), StateError> {
        let hosts = config.hosts.iter().filter(|host| host.has_key() || host.locked);
        let names: BTreeSet<_> = hosts.map(|host| host.nqn.clone()).collect();
        self.is_stored &= names == self.names;
        self.names = names;
        if !self.is_stored {
            let hosts = self.names.iter().map(Nqn::to_string).collect();
            self.state_dir.write(FILE, &Record { hosts })?;
            self.is_stored = true;
        }
        Ok(())
    }
}
