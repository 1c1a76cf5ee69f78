//! Opening, measuring and closing backends. Each does that by itself, so none waits for another.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use nvmeof_io::Offload;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet, spawn_local};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Layouts;
use crate::config::{Outage, OutageKind};
use crate::model::TargetState;
use crate::model::namespace::{Export, Namespace};
use crate::worker::WorkerHandle;
use crate::{Error, Nqn, Nsid};

/// A change goes ahead without the disks that have not answered, once none has for this long.
const PATIENCE: Duration = Duration::from_millis(500);
/// It goes ahead after this in any case.
const MAX_WAIT: Duration = Duration::from_secs(2);
/// How often a disk that is down is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// A subsystem, and an id in it.
pub(super) type Place = (Nqn, Nsid);
type Report = oneshot::Sender<Result<(), Error>>;

/// The disks that a change still waits for, after its configuration has come into force.
///
/// They go on opening and closing if this is dropped, and their errors are then logged.
#[derive(Debug, Default)]
#[must_use = "a removed disk is not flushed until this has been waited for"]
pub struct Pending(Vec<oneshot::Receiver<Result<(), Error>>>);

impl Pending {
    /// Waits until each disk that the change added is open, and each that it removed is flushed
    /// and closed. Returns the first error, and logs the others.
    pub async fn wait(self) -> Result<(), Error> {
        let mut first = Ok(());
        for report in self.0 {
            match (report.await, &first) {
                (Ok(Err(error)), Ok(())) => first = Err(error),
                (Ok(Err(error)), Err(_)) => tracing::error!("{error}"),
                _ => {}
            }
        }
        first
    }

    fn add(&mut self) -> Report {
        let (report, receiver) = oneshot::channel();
        self.0.push(receiver);
        report
    }
}

/// The backends that are open, or are on their way to that.
pub(super) struct Disks {
    storage: Arc<Storage>,
    /// By the serial number of the namespace.
    known: BTreeMap<u64, Disk>,
    closing: JoinSet<()>,
}

/// What the tasks of all disks use.
pub(super) struct Storage {
    target: Arc<TargetState>,
    workers: Vec<WorkerHandle>,
    /// `None` with local workers, which use no other thread so that a run can be repeated.
    offload: Option<Offload>,
}

struct Disk {
    place: Place,
    namespace: Arc<Namespace>,
    state: Arc<Mutex<State>>,
    probe: Option<JoinHandle<()>>,
    /// Whether a configuration that has it has come into force.
    is_configured: bool,
    /// How hosts last had it, if they ever have.
    served: Option<Arc<Export>>,
}

#[derive(Default)]
struct State {
    is_open: bool,
    outage: Option<Outage>,
    /// The change that added it, until that has its answer.
    report: Option<Report>,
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
        let offload = target.has_threads.then(Offload::default);
        let storage = Arc::new(Storage { target, workers, offload });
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
        pending.0.iter_mut().try_for_each(|report| report.try_recv().unwrap_or(Ok(())))?;
        Ok(pending)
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
                let is_missing =
                    export.outage.as_ref().is_some_and(|it| it.kind == OutageKind::Missing);
                if let Some(intents) = export.namespace.intents.as_ref().filter(|_| is_missing) {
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
            disk.is_configured = true;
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

    /// Waits for all that are closing, whichever change removed them.
    pub(super) async fn wait_until_closed(&mut self) {
        while self.closing.join_next().await.is_some() {}
    }
}

impl Storage {
    /// Flushes a namespace through a handle that is open already.
    pub(super) async fn flush(&self, namespace: &Namespace) -> io::Result<()> {
        let serial = namespace.serial;
        let flushed = self.workers[0].run(async move |worker| Ok(worker.flush(serial).await));
        flushed.await.map_err(io::Error::other)?
    }

    /// Tries a disk until it can be used. The change that asked hears of the first try through
    /// `answered`. News that it has not waited for starts another change.
    async fn probe(
        self: Arc<Self>,
        (subsystem, nsid): Place,
        namespace: Arc<Namespace>,
        state: Arc<Mutex<State>>,
        answered: mpsc::UnboundedSender<()>,
    ) {
        let mut answered = Some(answered);
        loop {
            let facts =
                |state: &State| (state.is_open, state.outage.clone(), namespace.storage.size());
            let before = facts(&state.lock());
            let (was_open, mut result) = (before.0, self.measure(&namespace).await);
            let (size, block_size) = (namespace.storage.size(), namespace.block_size);
            if result.is_ok() && !was_open && size >= block_size.into() {
                result = self.open(&namespace).await;
            }
            let failure = match result {
                // Its own I/O says what is wrong, and a host must hear of that rather than wait.
                Err(cause) if was_open && cause.kind() != ErrorKind::NotConnected => {
                    throttled!(warn, "cannot measure namespace {nsid} of {subsystem}: {cause}");
                    None
                }
                Err(cause) => Some((
                    Outage::new(kind_of(&cause), &cause),
                    Error::Open { subsystem: subsystem.clone(), nsid, cause },
                )),
                Ok(()) if size < block_size.into() => {
                    let cause = format!("has {size} bytes, less than one block of {block_size}");
                    let error = Error::Invalid(format!("namespace {nsid} of {subsystem} {cause}"));
                    Some((Outage::new(OutageKind::Failed, format!("it {cause}")), error))
                }
                Ok(()) => None,
            };
            let (outage, error) = failure.unzip();
            let is_up = outage.is_none();
            let has_changed = {
                let mut state = state.lock();
                (state.is_open, state.outage) = (was_open || is_up, outage);
                if let Some(error) = error {
                    _ = state.report.take().map(|report| report.send(Err(error)));
                }
                facts(&state) != before
            };
            let is_awaited = answered.take().is_some_and(|it| it.send(()).is_ok());
            if has_changed && !is_awaited {
                self.target.disk_changed.notify_one();
            }
            if is_up {
                return;
            }
            sleep(RETRY).await;
        }
    }

    async fn blocking<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> T {
        match &self.offload {
            Some(offload) => offload.run(call).await,
            None => call(),
        }
    }

    async fn measure(&self, namespace: &Arc<Namespace>) -> io::Result<()> {
        let storage = Arc::clone(&namespace.storage);
        self.blocking(move || storage.refresh_size()).await?;
        namespace.reservations.catch_up()
    }

    async fn open(&self, namespace: &Arc<Namespace>) -> io::Result<()> {
        let mut opening = JoinSet::new();
        for worker in &self.workers {
            let namespace = Arc::clone(namespace);
            opening
                .spawn_local(worker.run_unless_dropped(async move |it| it.open(&namespace).await));
        }
        opening.join_all().await.into_iter().try_for_each(|it| it.map_err(io::Error::other)?)
    }

    async fn close(&self, Disk { place, namespace, probe, served, .. }: Disk) -> Result<(), Error> {
        let ((subsystem, nsid), serial) = (place, namespace.serial);
        if let Some(probe) = probe {
            _ = probe.await;
        }
        let mut flushed = Ok(());
        if let Some(export) = &served {
            let name = export.describe(&subsystem);
            let drained = namespace.in_use.closed();
            say_if_slow(drained, || format!("{name} waits for its last commands")).await;
            let flush = namespace.close(self.flush(&namespace));
            flushed = say_if_slow(flush, || format!("{name} waits for its last flush")).await;
        }
        for worker in &self.workers {
            _ = worker.run(async move |worker| Ok(worker.close(serial))).await;
        }
        self.target.removing.lock().remove(&serial);
        self.blocking(move || drop((namespace, served))).await;
        flushed.map_err(|cause| Error::Flush { subsystem, nsid, cause })
    }
}

fn kind_of(cause: &io::Error) -> OutageKind {
    match cause.kind() {
        ErrorKind::NotConnected | ErrorKind::NotFound => OutageKind::Missing,
        ErrorKind::ResourceBusy => OutageKind::InUse,
        _ => OutageKind::Failed,
    }
}

async fn say_if_slow<T>(work: impl Future<Output = T>, what: impl FnOnce() -> String) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(done) = timeout(RETRY, &mut work).await {
        return done;
    }
    tracing::warn!("the removal of {}", what());
    work.await
}
