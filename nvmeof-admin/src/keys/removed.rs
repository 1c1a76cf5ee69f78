//! The subsystems that were removed on request, whose hosts are told to stop trying.
//!
//! One that is only missing from the file is not among them: the file may be half saved, and a
//! Linux host that has given up fails its file systems.

use std::collections::{BTreeSet, HashSet};

use nvmeof_target::{Config, Nqn, StateDir, StateError};
use serde::{Deserialize, Serialize};

use crate::schema::as_setting;

const FILE: &str = "removed-subsystems";
/// Hosts hear of a removal within seconds, so only one that was away can miss a forgotten name.
const MAX_NAMES: usize = 1024;

#[derive(Clone)]
pub(super) struct RemovedSubsystems {
    state_dir: StateDir,
    record: Record,
    is_stored: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    /// The oldest first.
    #[serde(with = "as_setting")]
    subsystems: Vec<Nqn>,
}

impl RemovedSubsystems {
    pub(super) fn open(state_dir: &StateDir) -> Result<Self, StateError> {
        let record = state_dir.read_extra(FILE)?.unwrap_or_default();
        Ok(Self { state_dir: state_dir.clone(), record, is_stored: true })
    }

    /// Adds to the ports of `config` the names that it has not brought back.
    pub(super) fn add_to(&self, config: &mut Config) {
        let back: HashSet<_> = config.subsystems.iter().map(|it| &it.nqn).collect();
        let back = |nqn| back.contains(nqn) || config.discovery.nqn.as_ref() == Some(nqn);
        let gone = Vec::from_iter(self.record.subsystems.iter().filter(|nqn| !back(nqn)));
        for port in &mut config.ports {
            port.removed_subsystems.extend(gone.iter().copied().cloned());
        }
    }

    /// Remembers the names that `config` has as removed, and no others. This blocks.
    pub(super) fn remember(&mut self, config: &Config) -> Result<(), StateError> {
        let mut new =
            BTreeSet::from_iter(config.ports.iter().flat_map(|it| &it.removed_subsystems));
        let mut subsystems = self.record.subsystems.clone();
        subsystems.retain(|nqn| new.remove(nqn));
        subsystems.extend(new.into_iter().cloned());
        subsystems.drain(..subsystems.len().saturating_sub(MAX_NAMES));
        self.is_stored &= subsystems == self.record.subsystems;
        self.record = Record { subsystems };
        if !self.is_stored {
            self.state_dir.write_extra(FILE, &self.record)?;
            self.is_stored = true;
        }
        Ok(())
    }
}
