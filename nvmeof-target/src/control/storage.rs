//! Opening, measuring and closing one backend, in a task of its own.

use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use nvmeof_io::Offload;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, JoinSet, spawn_local};
use tokio::time::{sleep, timeout};

use super::pending::Report;
use crate::config::{Outage, OutageKind};
use crate::model::TargetState;
use crate::model::namespace::{Export, Namespace};
use crate::worker::WorkerHandle;
use crate::{Error, Nqn, Nsid};

/// How often a disk that is down is tried again.
const RETRY: Duration = Duration::from_secs(1);

/// A subsystem, and an id in it.
pub(super) type Place = (Nqn, Nsid);

/// What the tasks of all disks use.
pub(super) struct Storage {
    pub(super) target: Arc<TargetState>,
    workers: Vec<WorkerHandle>,
    /// `None` with local workers, which use no other thread so that a run can be repeated.
    offload: Option<Offload>,
}

pub(super) struct Disk {
    pub(super) place: Place,
    pub(super) namespace: Arc<Namespace>,
    pub(super) state: Arc<Mutex<State>>,
    pub(super) probe: Option<JoinHandle<()>>,
    /// Whether a configuration that has it has come into force.
    pub(super) is_configured: bool,
    /// How hosts last had it, if they ever have.
    pub(super) served: Option<Arc<Export>>,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) is_open: bool,
    /// Whether it is counted among the users of its backend.
    pub(super) is_user: bool,
    pub(super) outage: Option<Outage>,
    /// Whether those have changed since a configuration last came into force.
    pub(super) is_news: bool,
    /// The change that added it, until that has its answer.
    pub(super) report: Option<Report>,
}

impl Storage {
    pub(super) fn new(target: Arc<TargetState>, workers: Vec<WorkerHandle>) -> Self {
        Self { offload: target.has_threads.then(Offload::default), target, workers }
    }

    /// Flushes a namespace through a handle that is open already.
    pub(super) async fn flush(&self, namespace: &Namespace) -> io::Result<()> {
        let serial = namespace.serial;
        let flushed = self.workers[0].run(async move |worker| Ok(worker.flush(serial).await));
        flushed.await.map_err(io::Error::other)?
    }

    /// Tries a disk until it can be used. The change that asked hears of the first try through
    /// `answered`. News that it has not waited for starts another change.
    pub(super) async fn probe(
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
                result = self.open(&namespace, &state).await;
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
                    let message = format!("namespace {nsid} of {subsystem} {cause}");
                    let error = Error::Unsuitable { subsystem: subsystem.clone(), nsid, message };
                    Some((Outage::new(OutageKind::Failed, format!("it {cause}")), error))
                }
                Ok(()) => None,
            };
            let (outage, error) = failure.unzip();
            let is_up = outage.is_none();
            let has_changed = {
                let mut state = state.lock();
                state.is_news |= (was_open, &state.outage) != (was_open || is_up, &outage);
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
        let measured =
            self.blocking(move || catch_unwind(AssertUnwindSafe(|| storage.refresh_size())));
        measured.await.map_err(|_| io::Error::other("its backend has panicked"))??;
        namespace.reservations.catch_up()
    }

    async fn open(&self, namespace: &Arc<Namespace>, state: &Mutex<State>) -> io::Result<()> {
        if !state.lock().is_user {
            *namespace.backend_users.lock().await += 1;
            state.lock().is_user = true;
        }
        let mut opening = JoinSet::new();
        for worker in &self.workers {
            let namespace = Arc::clone(namespace);
            opening
                .spawn_local(worker.run_unless_dropped(async move |it| it.open(&namespace).await));
        }
        opening.join_all().await.into_iter().try_for_each(|it| it.map_err(io::Error::other)?)
    }

    pub(super) async fn close(
        &self,
        Disk { place, namespace, state, probe, served, .. }: Disk,
    ) -> Result<(), Error> {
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
            _ = worker.call(move |worker| worker.close(serial)).await;
        }
        if state.lock().is_user {
            say_if_slow(leave_backend(&namespace), || {
                format!("namespace {nsid} of {subsystem} waits for its backend to close")
            })
            .await;
        }
        self.target.removing.lock().remove(&serial);
        self.blocking(move || drop((namespace, served))).await;
        flushed.map_err(|cause| Error::Flush { subsystem, nsid, cause })
    }
}

/// Closes the backend, unless another namespace has taken it over.
async fn leave_backend(namespace: &Namespace) {
    let mut users = namespace.backend_users.lock().await;
    *users -= 1;
    if *users == 0 {
        // In a task of its own, so that a panic does not stop the removal.
        let backend = Arc::clone(namespace.backend());
        _ = spawn_local(async move { backend.close().await }).await;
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
