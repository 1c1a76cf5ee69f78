//! The disks of a target, and what one change does with them. It waits long for none.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet, spawn_local};
use tokio::time::{Instant, timeout, timeout_at};

use super::Layouts;
use super::pending::Pending;
use super::storage::{Disk, Place, State, Storage};
use crate::Error;
use crate::config::{Outage, OutageKind};
use crate::model::TargetState;
use crate::model::namespace::Namespace;
use crate::worker::WorkerHandle;

/// A change goes ahead without the disks that have not answered, once none has for this long.
const PATIENCE: Duration = Duration::from_millis(500);
/// It goes ahead after this in any case.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// The backends that are open, or are on their way to that.
pub(super) struct Disks {
    storage: Arc<Storage>,
    /// By the serial number of the namespace.
    known: BTreeMap<u64, Disk>,
    closing: JoinSet<()>,
}

/// What is known of a disk.
pub(super) enum Health {
    Up,
    /// It is open, but cannot be used.
    Down(Outage),
    Closed(Outage),
}

impl Disks {
    pub(super) fn new(target: Arc<TargetState>, workers: Vec<WorkerHandle>) -> Self {
        let storage = Arc::new(Storage::new(target, workers));
        Self { storage, known: BTreeMap::new(), closing: JoinSet::new() }
    }

    pub(super) fn storage(&self) -> Arc<Storage> {
        Arc::clone(&self.storage)
    }

    pub(super) fn namespaces(&self) -> impl Iterator<Item = (&Place, &Arc<Namespace>)> {
        self.known.values().map(|disk| (&disk.place, &disk.namespace))
    }

    /// Measures `wanted`, and opens those that are new. Fails if one of those does so promptly.
    pub(super) async fn prepare(
        &mut self,
        wanted: &BTreeMap<Place, Arc<Namespace>>,
    ) -> Result<Pending, Error> {
        let (mut pending, (answered, mut answers)) =
            (Pending::default(), mpsc::unbounded_channel());
        for (place, namespace) in wanted {
            let disk = self.known.entry(namespace.serial).or_insert_with(|| Disk {
                place: place.clone(),
                namespace: Arc::clone(namespace),
                state: Mutex::new(State { report: Some(pending.add()), ..State::default() }).into(),
                probe: None,
                is_configured: false,
                served: None,
            });
            if disk.probe.as_ref().is_none_or(JoinHandle::is_finished) {
                let (storage, state) = (Arc::clone(&self.storage), Arc::clone(&disk.state));
                let probe =
                    storage.probe(place.clone(), Arc::clone(namespace), state, answered.clone());
                disk.probe = Some(spawn_local(probe));
            }
        }
        drop(answered);
        let deadline = Instant::now() + MAX_WAIT;
        while let Ok(Some(())) =
            timeout_at(deadline.min(Instant::now() + PATIENCE), answers.recv()).await
        {}
        pending.first_error().map_or(Ok(pending), Err)
    }

    pub(super) fn health(&self, namespace: &Namespace) -> Health {
        let state = self.known[&namespace.serial].state.lock();
        let opening = || Outage::new(OutageKind::Stalled, "its backend has not opened yet");
        match (state.is_open, state.outage.clone()) {
            (true, None) => Health::Up,
            (true, Some(outage)) => Health::Down(outage),
            (false, outage) => Health::Closed(outage.unwrap_or_else(opening)),
        }
    }

    /// Lets go of the disks that only a refused configuration had.
    pub(super) async fn roll_back(&mut self) {
        let mut pending = Pending::default();
        self.close(|disk| !disk.is_configured, &mut pending);
        if self.known.values().any(|disk| disk.state.lock().is_news) {
            self.storage.target.disk_changed.notify_one();
        }
        _ = timeout(PATIENCE, pending.wait()).await;
    }

    /// Notes that `layouts` are in force, and closes the disks that are not `wanted`.
    pub(super) fn commit(
        &mut self,
        wanted: &BTreeMap<Place, Arc<Namespace>>,
        layouts: &Layouts,
        pending: &mut Pending,
    ) {
        for layout in layouts.values() {
            for export in layout.exports.values().chain(layout.hidden.values()) {
                if let Some(intents) =
                    export.namespace.intents.as_ref().filter(|_| export.is_missing())
                {
                    intents.lose_cache();
                }
                let Some(disk) = self.known.get_mut(&export.namespace.serial) else { continue };
                // It is open and has been judged, which is what the change that added it waits for.
                disk.state.lock().report = None;
                if export.outage.is_none() {
                    disk.served = Some(Arc::clone(export));
                }
            }
        }
        for disk in self.known.values_mut() {
            (disk.is_configured, disk.state.lock().is_news) = (true, false);
        }
        let is_unwanted = |disk: &Disk| {
            wanted.get(&disk.place).is_none_or(|it| !Arc::ptr_eq(it, &disk.namespace))
        };
        self.close(is_unwanted, pending);
    }

    fn close(&mut self, is_meant: impl Fn(&Disk) -> bool, pending: &mut Pending) {
        while self.closing.try_join_next().is_some() {}
        for (serial, disk) in self.known.extract_if(.., |_, disk| is_meant(disk)) {
            disk.probe.iter().for_each(JoinHandle::abort);
            if let Some(export) = &disk.served {
                self.storage.target.begin_removal(serial, &disk.place.0, export);
            }
            let (storage, report) = (Arc::clone(&self.storage), pending.add());
            self.closing.spawn_local(async move {
                if let Err(Err(error)) = report.send(storage.close(disk).await) {
                    tracing::error!("{error}");
                }
            });
        }
    }

    /// Lets go of all, and neither flushes nor closes any.
    pub(super) fn forget(&mut self) {
        let known = std::mem::take(&mut self.known);
        known.values().filter_map(|disk| disk.probe.as_ref()).for_each(JoinHandle::abort);
    }

    /// Waits for all that are closing, whichever change removed them.
    pub(super) async fn wait_until_closed(&mut self) {
        while self.closing.join_next().await.is_some() {}
    }
}
