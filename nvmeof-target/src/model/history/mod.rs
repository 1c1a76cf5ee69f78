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
struct Record {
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

    /// Keeps hosts from enabling a controller until the guard is dropped.
    pub(crate) async fn begin_switch(&self) -> RwLockWriteGuard<'_, ()> {
        self.switching.write().await
    }

    /// Saves what hosts have been seen to forget. Without that, ids are only held for longer.
    pub(crate) async fn save(&self) {
        self.record.save_or_log().await;
    }
}
