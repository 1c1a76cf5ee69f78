//! Which hosts may have writes that a loss of power would undo, as in MD's write-intent bitmap.
//!
//! A host that outlives the target's power comes back and sends a Flush, which must not succeed for
//! writes that are gone. So a write may complete unflushed only while the state directory has a
//! mark for its host and disk. No write waits for a mark: until that is stored, each is flushed.
//! A mark goes when its host has paused, and the disk has been flushed since.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::SeqCst};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::model::namespace::Namespace;
use crate::state_dir::{Stored, WRITE_INTENT_FILE, boot_id};
use crate::{Nqn, Nsid, StateDir, StateError, Uuid};

/// The states of a mark. It is on stable storage in the last two.
const CLEAR: u8 = 0;
const WANTED: u8 = 1;
const IDLE: u8 = 2;
const ACTIVE: u8 = 3;

/// The marks of all disks.
pub(crate) struct WriteIntents {
    record: Arc<Stored<Record>>,
    disks: Mutex<BTreeMap<Uuid, Arc<DiskIntents>>>,
    /// Signals that the file is behind.
    pub(crate) changed: Arc<Notify>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Record {
    boot_id: Option<String>,
    is_running: bool,
    unsafe_shutdowns: u64,
    disks: BTreeMap<Uuid, DiskRecord>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct DiskRecord {
    unflushed: BTreeSet<String>,
    lost: BTreeSet<String>,
    has_failed_sync: bool,
}

/// The marks of one disk, by host.
pub(crate) struct DiskIntents {
    hosts: Mutex<BTreeMap<Nqn, Arc<Intent>>>,
    /// The backend knows that only while it is open.
    has_failed_sync: AtomicBool,
    /// Held from choosing the marks that a flush will clear until they are cleared.
    flushing: tokio::sync::Mutex<()>,
    changed: Arc<Notify>,
}

/// The mark of one host on one disk.
pub(crate) struct Intent {
    state: AtomicU8,
    is_lost: AtomicBool,
    changed: Arc<Notify>,
}

/// The marks that one connection has used, with the serial number of the namespace of each.
#[derive(Default)]
pub(crate) struct IntentCache(RefCell<BTreeMap<Nsid, (u64, Arc<Intent>)>>);

impl IntentCache {
    /// Asks the mark of `host`, if `namespace` keeps marks.
    #[inline]
    pub(crate) fn ask(
        &self,
        (nsid, namespace): (Nsid, &Namespace),
        host: &Nqn,
        question: fn(&Intent) -> bool,
    ) -> Option<bool> {
        let (disk, mut known) = (namespace.intents.as_ref()?, self.0.borrow_mut());
        if let Some((_, intent)) = known.get(&nsid).filter(|it| it.0 == namespace.serial) {
            return Some(question(intent));
        }
        let intent = disk.of(host);
        known.insert(nsid, (namespace.serial, Arc::clone(&intent)));
        Some(question(&intent))
    }
}

impl Intent {
    /// Says whether a write that the backend has just completed may be answered without a flush.
    #[inline]
    pub(crate) fn covers_write(&self) -> bool {
        self.state.load(SeqCst) == ACTIVE || self.activate()
    }

    #[cold]
    fn activate(&self) -> bool {
        let next = |state| Some(if state >= IDLE { ACTIVE } else { WANTED });
        let (Ok(before) | Err(before)) = self.state.try_update(SeqCst, SeqCst, next);
        if before == CLEAR {
            self.changed.notify_one();
        }
        before >= IDLE
    }

    /// Whether writes that the host saw complete may be gone.
    pub(crate) fn is_lost(&self) -> bool {
        self.is_lost.load(SeqCst)
    }

    fn shift(&self, from: u8, to: u8) -> bool {
        self.state.compare_exchange(from, to, SeqCst, SeqCst).is_ok()
    }

    fn is_set(&self) -> bool {
        self.state.load(SeqCst) != CLEAR
    }
}

impl DiskIntents {
    fn of(&self, host: &Nqn) -> Arc<Intent> {
        let mut hosts = self.hosts.lock();
        if !hosts.contains_key(host) {
            hosts.retain(|_, it| Arc::strong_count(it) > 1 || it.is_set() || it.is_lost());
        }
        let new = || {
            let changed = Arc::clone(&self.changed);
            Arc::new(Intent { state: CLEAR.into(), is_lost: false.into(), changed })
        };
        Arc::clone(hosts.entry(host.clone()).or_insert_with(new))
    }

    fn select(&self, wanted: impl Fn(&Intent) -> bool) -> Vec<Arc<Intent>> {
        self.hosts.lock().values().filter(|it| wanted(it)).cloned().collect()
    }

    fn names(&self, wanted: fn(&Intent) -> bool) -> Vec<Nqn> {
        self.hosts.lock().iter().filter(|it| wanted(it.1)).map(|it| it.0.clone()).collect()
    }

    pub(crate) fn hosts_with_lost_writes(&self) -> Vec<Nqn> {
        self.names(Intent::is_lost)
    }

    /// Lets `host`, or every host, flush again. Says whether any could not.
    pub(crate) fn forgive(&self, host: Option<&Nqn>) -> bool {
        let hosts = self.hosts.lock();
        let meant = hosts.iter().filter(|(name, _)| host.is_none_or(|host| host == *name));
        let any = meant.fold(false, |any, (_, it)| any | it.is_lost.swap(false, SeqCst));
        self.changed.notify_one();
        any
    }

    /// Its cache has gone, and with it the writes that are marked.
    pub(crate) fn lose_cache(&self) {
        for intent in self.select(|it| it.shift(ACTIVE, CLEAR) || it.shift(IDLE, CLEAR)) {
            intent.is_lost.store(true, SeqCst);
            self.changed.notify_one();
        }
    }

    pub(crate) fn is_marked(&self) -> bool {
        !self.select(Intent::is_set).is_empty()
    }

    pub(crate) fn has_failed_sync(&self) -> bool {
        self.has_failed_sync.load(SeqCst)
    }

    fn record(&self, is_marked: fn(&Intent) -> bool) -> DiskRecord {
        let names = |of| self.names(of).iter().map(Nqn::to_string).collect();
        let (unflushed, lost) = (names(is_marked), names(Intent::is_lost));
        DiskRecord { unflushed, lost, has_failed_sync: self.has_failed_sync() }
    }

    pub(crate) fn note_sync(&self, has_failed: bool) {
        if self.has_failed_sync.swap(has_failed, SeqCst) != has_failed {
            self.changed.notify_one();
        }
    }

    /// Clears the marks that have been idle since the last sweep, with one `flush`.
    pub(crate) async fn sweep(&self, flush: impl Future<Output = io::Result<()>>) {
        let Ok(_flushing) = self.flushing.try_lock() else { return };
        let idle = self.select(|it| !it.shift(ACTIVE, IDLE) && it.state.load(SeqCst) == IDLE);
        if !idle.is_empty() {
            let has_failed = flush.await.is_err();
            self.note_sync(has_failed);
            if !has_failed {
                idle.iter().for_each(|it| _ = it.shift(IDLE, CLEAR));
                self.changed.notify_one();
            }
        }
    }

    /// Runs the last `flush` of a namespace. If that fails, the marked writes are lost.
    pub(crate) async fn close(
        &self,
        flush: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        let _flushing = self.flushing.lock().await;
        // The writes that asked for a mark have been flushed, and it must not come too late.
        let marked = self.select(|it| {
            !it.shift(WANTED, CLEAR) && (it.shift(ACTIVE, IDLE) || it.state.load(SeqCst) == IDLE)
        });
        let flushed = flush.await;
        for intent in marked {
            intent.is_lost.fetch_or(flushed.is_err(), SeqCst);
            intent.shift(IDLE, CLEAR);
        }
        self.has_failed_sync.store(false, SeqCst);
        self.changed.notify_one();
        flushed
    }
}

impl WriteIntents {
    pub(crate) fn load(state_dir: Option<&StateDir>) -> Result<Self, StateError> {
        let record = Stored::<Record>::load(state_dir, WRITE_INTENT_FILE)?;
        let this = Self { record, disks: Mutex::default(), changed: Arc::default() };
        let Some(state_dir) = state_dir else { return Ok(this) };
        let (mut record, boot_id) = (this.record.lock(), boot_id());
        let has_rebooted = boot_id.is_none() || record.boot_id != boot_id;
        let count = u64::from(has_rebooted && record.is_running);
        record.unsafe_shutdowns = record.unsafe_shutdowns.saturating_add(count);
        (record.boot_id, record.is_running) = (boot_id, false);
        for (&key, stored) in &record.disks {
            let disk = this.disk(key);
            for host in stored.unflushed.union(&stored.lost) {
                let damaged = |_| state_dir.damaged(WRITE_INTENT_FILE, "a host's name is no NQN");
                let intent = disk.of(&host.parse().map_err(damaged)?);
                // Within one boot the kernel and the drive still have what they were given.
                let is_cached =
                    stored.unflushed.contains(host) && !has_rebooted && !stored.has_failed_sync;
                intent.state.store(if is_cached { IDLE } else { CLEAR }, SeqCst);
                intent.is_lost.store(!is_cached || stored.lost.contains(host), SeqCst);
            }
        }
        drop(record);
        Ok(this)
    }

    /// The marks that are in force, for another process.
    pub(crate) fn copy(&self) -> BTreeMap<Uuid, DiskRecord> {
        let in_force = |it: &Intent| it.state.load(SeqCst) >= IDLE;
        let disks = self.disks.lock();
        let records = disks.iter().map(|(&key, disk)| (key, disk.record(in_force)));
        records.filter(|(_, record)| *record != DiskRecord::default()).collect()
    }

    /// Puts the marks of that process in the place of all that were read from the file.
    pub(crate) fn restore(&self, theirs: &BTreeMap<Uuid, DiskRecord>) -> io::Result<()> {
        for disk in self.disks.lock().values() {
            disk.hosts.lock().clear();
        }
        for (&key, record) in theirs {
            let disk = self.disk(key);
            disk.note_sync(record.has_failed_sync);
            for host in record.unflushed.union(&record.lost) {
                let intent = disk.of(&host.parse().map_err(io::Error::other)?);
                intent
                    .state
                    .store(if record.unflushed.contains(host) { IDLE } else { CLEAR }, SeqCst);
                intent.is_lost.store(record.lost.contains(host), SeqCst);
            }
        }
        Ok(())
    }

    /// The marks of the disk that `key` names.
    pub(crate) fn disk(&self, key: Uuid) -> Arc<DiskIntents> {
        let new = || DiskIntents {
            hosts: Mutex::default(),
            has_failed_sync: false.into(),
            flushing: tokio::sync::Mutex::default(),
            changed: Arc::clone(&self.changed),
        };
        Arc::clone(self.disks.lock().entry(key).or_insert_with(|| new().into()))
    }

    pub(crate) fn unsafe_shutdowns(&self) -> u64 {
        self.record.lock().unsafe_shutdowns
    }

    /// Has the file brought up to date in the background.
    pub(crate) fn save_soon(&self) {
        self.changed.notify_one();
    }

    /// Brings the file up to date, and puts the marks in force that were waiting for that.
    /// Calls must not overlap.
    pub(crate) async fn save(&self, is_running: bool) -> Result<(), StateError> {
        let (mut disks, mut wanted) = (BTreeMap::new(), Vec::new());
        self.disks.lock().retain(|&key, disk| {
            wanted.extend(disk.select(|it| it.state.load(SeqCst) == WANTED));
            let stored = disk.record(Intent::is_set);
            if stored != DiskRecord::default() {
                disks.insert(key, stored);
            }
            disks.contains_key(&key) || Arc::strong_count(disk) > 1
        });
        let version = {
            let mut record = self.record.lock();
            if (&record.disks, record.is_running) != (&disks, is_running) {
                (record.disks, record.is_running) = (disks, is_running);
                record.changed();
            }
            record.version()
        };
        let saved = self.record.save(version).await;
        let state = if saved.is_ok() { ACTIVE } else { CLEAR };
        wanted.iter().for_each(|it| _ = it.shift(WANTED, state));
        saved
    }
}
