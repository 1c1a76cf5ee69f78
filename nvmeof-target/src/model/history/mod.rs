//! Which disk each namespace id has stood for, and which hosts may still believe that it does.
//!
//! A host that reconnects sends its waiting commands again before it looks at any identifier. So an
//! id must not lead to other storage until every host that had it has seen it go. Each change of
//! the namespaces starts a generation. A [`Binding`] has the generations in which it was served,
//! and a [`Path`] those that a host may know of.

mod binding;
mod commit;
mod numbering;
mod paths;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::sync::{RwLock, RwLockWriteGuard};
use tokio::time::Instant;

use self::binding::Binding;
use self::commit::Contest;
pub(crate) use self::paths::Attachment;
use self::paths::Path;
use crate::model::identity::Fingerprint;
use crate::state_dir::{HISTORY_FILE, Stored};
use crate::{Nqn, Nsid, StateDir, StateError, Uuid};

/// Counts the changes of a target's namespaces, across restarts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Generation(u64);

pub(crate) struct History {
    record: Arc<Stored<Record>>,
    state_dir: Option<StateDir>,
    /// Held for writing while a change is recorded and published, so that no host comes between.
    switching: RwLock<()>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Record {
    generation: Generation,
    /// By NQN.
    subsystems: BTreeMap<String, SubsystemRecord>,
    /// The UUIDs that disks got because another had the same identity.
    twins: BTreeSet<Uuid>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct SubsystemRecord {
    /// The last disk that was served under each id.
    namespaces: BTreeMap<u32, Binding>,
    /// The ids of the namespaces that are configured, by the names of their storage.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    names: BTreeMap<String, u32>,
    /// The namespaces that are down until they are accepted.
    contests: Vec<Contest>,
    /// By host, port and the host's address.
    paths: BTreeMap<String, Path>,
    /// When a host last read a list of namespaces that was news to it.
    #[serde(skip)]
    last_listed: Option<Instant>,
}

/// The disk that hosts may still have under an id.
pub(crate) struct LastServed {
    pub(crate) storage: Option<Fingerprint>,
    pub(crate) uuid: Uuid,
    pub(crate) block_size: u32,
    pub(crate) size: u64,
}

impl History {
    pub(crate) fn last_served(&self, subsystem: &Nqn, nsid: Nsid) -> Option<LastServed> {
        let record = self.record.lock();
        let binding = record.subsystems.get(subsystem.as_str())?.namespaces.get(&nsid.0)?;
        let Binding { ref storage, uuid, block_size, size, until, .. } = *binding;
        until.is_none().then(|| LastServed { storage: storage.clone(), uuid, block_size, size })
    }

    pub(crate) fn load(state_dir: Option<&StateDir>) -> Result<Self, StateError> {
        let record = Stored::load(state_dir, HISTORY_FILE)?;
        Ok(Self { record, state_dir: state_dir.cloned(), switching: RwLock::default() })
    }

    pub(crate) async fn wait_for_write(&self) {
        self.record.wait_for_write().await;
    }

    /// All of it, for another process.
    pub(crate) fn copy(&self) -> Record {
        Record::clone(&self.record.lock())
    }

    /// Starts from the history of the process that is about to hand over.
    pub(crate) fn restore_all(&self, theirs: Record) {
        **self.record.lock() = theirs;
    }

    /// Takes in the hosts that have come to that process since. Says whether this one's
    /// configuration has started a generation, which has to be saved before any host hears of it.
    pub(crate) fn restore_paths(&self, theirs: Record) -> bool {
        let mut record = self.record.lock();
        for (nqn, subsystem) in theirs.subsystems {
            record.subsystems.entry(nqn).or_default().paths = subsystem.paths;
        }
        record.changed();
        record.generation != theirs.generation
    }

    /// Keeps hosts from enabling a controller until the guard is dropped.
    pub(crate) async fn begin_switch(&self) -> RwLockWriteGuard<'_, ()> {
        self.switching.write().await
    }

    /// Saves what hosts have been seen to forget. Without that, ids are only held for longer.
    pub(crate) async fn save(&self) {
        self.record.save_or_log().await;
    }
}
