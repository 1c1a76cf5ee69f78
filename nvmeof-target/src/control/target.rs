//! The handle on a running target.

use std::os::unix::net::UnixStream;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::{fmt, io};

use nvme_proto::event::AsyncEvent;
use nvmeof_io::Parcel;
use tokio::sync::{Mutex, mpsc, oneshot, watch};
use tokio::task::spawn_blocking;

use super::handover::{Predecessor, Report};
use super::snapshot::Monitor;
use super::{Control, Pending};
use crate::model::TargetState;
use crate::model::discovery::Offer;
use crate::model::marks::Marks;
use crate::model::port::PortStatus;
use crate::model::reservation::PtplStore;
use crate::worker::{Placement, WorkerHandle};
use crate::{Config, Error, Nqn, Nsid, Options, Uuid, Workers};

/// A running target.
///
/// Dropping it stops it in the background. [`shutdown`](Self::shutdown) waits for that, and says
/// whether all data reached stable storage.
pub struct Target {
    state: Arc<TargetState>,
    /// Listens and reloads, so that neither pauses I/O.
    control_worker: WorkerHandle,
    control: Arc<Mutex<Control>>,
    /// Closes when every worker has ended.
    workers_alive: Option<mpsc::Receiver<()>>,
}

impl Target {
    /// Starts the workers, opens the backends, and only then listens. A backend that is slow to open
    /// keeps this call waiting, but not the ports.
    ///
    /// A port whose address or device is not there yet is no error: it shows as down in
    /// [`ports`](Self::ports) and is tried again every second.
    pub async fn start(options: Options, config: Config) -> Result<Self, Error> {
        options.check()?;
        let state = Arc::new(TargetState::load(&options)?);
        let (unpinned, placements) = match options.workers {
            Workers::Threads(count) => (Placement::Thread, vec![Placement::Thread; count]),
            Workers::Local(count) => (Placement::Local, vec![Placement::Local; count]),
            Workers::Pinned(cores) => {
                (Placement::Thread, cores.into_iter().map(Placement::Pinned).collect())
            }
        };
        let (alive, workers_alive) = mpsc::channel(1);
        let mut workers = Vec::new();
        for (index, placement) in placements.into_iter().enumerate() {
            let name = format!("nvmeof-io-{index}");
            workers.push(WorkerHandle::start(name, index, placement, &state, alive.clone()).await?);
        }
        let name = "nvmeof-control".to_owned();
        let target = Self {
            control_worker: WorkerHandle::start(name, 0, unpinned, &state, alive).await?,
            control: Arc::new_cyclic(|control| {
                Mutex::new(Control::new(Arc::clone(&state), workers, control.clone()))
            }),
            state,
            workers_alive: Some(workers_alive),
        };
        match target.apply(config).await {
            Ok(()) => Ok(target),
            Err(error) => {
                // Nothing was served, so there is nothing whose flush could fail.
                _ = target.shutdown().await;
                Err(error)
            }
        }
    }

    /// Makes the target serve `config`, changing only what differs.
    ///
    /// Backends are measured again. Hosts get an AEN for each change that they can see, and those
    /// that have lost access are disconnected. The call returns when the disks that it adds are open,
    /// and those that it removes have ended their I/O and are flushed and closed. It waits for no
    /// other disk, and later calls do not wait for it.
    ///
    /// After an error nothing has changed, with two exceptions: [`Error::Flush`], and the failure of
    /// a backend that took over half a second to open. That one's namespace is
    /// [down](crate::status::NamespaceStatus::down), and is tried again every second.
    ///
    /// It is an error to put another disk under a namespace id while hosts are connected, since their
    /// writes would land on it. If only absent hosts may hold the id, the namespace is down until it
    /// is [accepted](Self::accept).
    pub async fn apply(&self, config: Config) -> Result<(), Error> {
        self.submit(config).await?.wait().await
    }

    /// Does what [`apply`](Self::apply) does, but returns as soon as `config` is in force. After an
    /// error nothing has changed.
    pub async fn submit(&self, config: Config) -> Result<Pending, Error> {
        let control = Arc::clone(&self.control);
        self.control_worker.run(async move |_| control.lock().await.apply(config).await).await
    }

    /// Fails where [`apply`](Self::apply) would, as far as that shows without opening a backend or a
    /// port. It changes nothing.
    pub async fn check(&self, config: Config) -> Result<(), Error> {
        let control = Arc::clone(&self.control);
        self.control_worker.run(async move |_| control.lock().await.check(config)).await
    }

    /// Applies the configuration that is in force, as `edit` changes it. No other change comes in
    /// between, and the result is that of [`apply`](Self::apply).
    ///
    /// With an `edit` that does nothing, it only tells hosts of the disks that have grown.
    pub async fn update(&self, edit: impl FnOnce(&mut Config)) -> Result<(), Error> {
        let mut control = Arc::clone(&self.control).lock_owned().await;
        let mut config = control.config.clone();
        edit(&mut config);
        self.control_worker.run(async move |_| control.apply(config).await).await?.wait().await
    }

    /// The configuration that is in force, in which every namespace has its id.
    pub async fn config(&self) -> Config {
        self.control.lock().await.config.clone()
    }

    /// Reports `event` to the hosts of `subsystem`, or to those that see `nsid`.
    ///
    /// A host gets a notice or a SMART event only if it has enabled that kind. It gets no second
    /// one like it before it has read the event's log page.
    pub fn raise(&self, subsystem: &Nqn, nsid: Option<Nsid>, event: AsyncEvent) {
        let Some(subsystem) = self.state.subsystem(subsystem) else { return };
        match nsid {
            Some(nsid) if event == AsyncEvent::NAMESPACE_CHANGED => {
                subsystem.notify(nsid, |aens| aens.namespace_changed(nsid));
            }
            Some(nsid) => subsystem.notify(nsid, |aens| aens.raise(event)),
            None => subsystem.controllers().iter().for_each(|it| it.notify(|it| it.raise(event))),
        }
    }

    /// Fills in the ids that [`apply`](Self::apply) would give the namespaces of `config`, for a
    /// caller that needs them first.
    pub fn assign_ids(&self, config: &mut Config) -> Result<(), Error> {
        self.state.history.assign_ids(config)
    }

    /// Says that a namespace is the disk that its hosts mean, and returns whether that was in doubt.
    ///
    /// One that is down because its storage or block size has changed comes up, and the commands
    /// that absent hosts have waiting will reach it. On one that is up, the hosts that
    /// [have lost writes](crate::status::NamespaceStatus::lost_writes) can flush again.
    pub async fn accept(&self, subsystem: &Nqn, nsid: Nsid) -> Result<bool, Error> {
        let (control, namespace) = (Arc::clone(&self.control), (subsystem.clone(), nsid));
        self.control_worker.run(async move |_| control.lock().await.accept(namespace).await).await
    }

    /// Deletes the reservations that the state directory keeps for the namespace with this
    /// [UUID](crate::status::NamespaceStatus::uuid), if it has any. Its write protection and
    /// uncorrectable blocks go too.
    ///
    /// They outlast the removal of a namespace, since its disk may be served again. Call this when
    /// the disk itself is deleted, so that a new one with its identity does not inherit them. It is
    /// an error while the namespace is configured, or is still being removed.
    pub async fn forget_reservations(&self, uuid: Uuid) -> Result<(), Error> {
        let (control, state) = (Arc::clone(&self.control), Arc::clone(&self.state));
        let forget = async move |_| {
            let _no_change = control.lock().await;
            if state.has_namespace(uuid) {
                return Err(Error::Invalid(format!("the namespace {uuid} has not been removed")));
            }
            let store = PtplStore::lasting(state.state_dir.as_ref(), uuid);
            let directory = state.state_dir.clone();
            let clear = move || {
                directory.iter().try_for_each(|it| it.remove(&Marks::file_name(uuid)))?;
                store.clear()
            };
            Ok(spawn_blocking(clear).await.unwrap_or_else(|it| resume_unwind(it.into_panic()))?)
        };
        self.control_worker.run(forget).await
    }

    /// Makes a whole namespace read as zeros, durably, and frees what space it can. It is what an
    /// [extension](crate::extension) needs for Format NVM, and ends even if its future is dropped.
    ///
    /// Hosts' commands wait meanwhile. It fails if the namespace is down or write protected, and
    /// takes no notice of reservations.
    pub fn erase(
        &self,
        subsystem: &Nqn,
        nsid: Nsid,
    ) -> impl Future<Output = io::Result<()>> + use<> {
        let (state, place) = (Arc::clone(&self.state), (subsystem.clone(), nsid));
        let (report, outcome) = oneshot::channel();
        self.control_worker.spawn(async move |worker| {
            _ = report.send(super::erase::erase(&state, &worker.io, place).await);
        });
        async { outcome.await.map_err(io::Error::other)? }
    }

    /// How each port is doing, in the order of the configuration.
    pub fn ports(&self) -> Vec<PortStatus> {
        self.state.topology.load_full().ports.iter().map(|port| port.status()).collect()
    }

    /// A handle that reports on this target.
    pub fn monitor(&self) -> Monitor {
        Monitor(Arc::downgrade(&self.state))
    }

    /// What it offers now, and after each change. Stopping the target empties the offer, so stop
    /// whatever passes it on first, unless the entries are to be withdrawn.
    pub fn offer(&self) -> watch::Receiver<Arc<Offer>> {
        self.state.discovery_service.offers.subscribe()
    }

    /// Closes the controllers that `host` has on `subsystem`, or on all subsystems and discovery,
    /// and says how many there were. The host may connect again for as long as it is allowed.
    pub fn disconnect(&self, host: &Nqn, subsystem: Option<&Nqn>) -> usize {
        let mut controllers = self.state.controllers();
        controllers.retain(|it| {
            it.host.nqn == *host && subsystem.is_none_or(|nqn| it.subsystem.nqn == *nqn)
        });
        for controller in &controllers {
            tracing::info!("disconnecting {controller}: that was asked for");
            controller.close();
        }
        controllers.len()
    }

    /// [Hands over](crate::handover) all that it serves to the process at the other end of `socket`,
    /// which also gets `parcel`. It runs to its end even if the future is dropped.
    ///
    /// Afterwards this target serves nothing, and shutting it down leaves the disks alone. After an
    /// error it serves as before, and the other process can no longer take over.
    ///
    /// I/O pauses for the commands that backends have, for 1 s at most, and then for the other
    /// process, for at most 1 s and 1 ms a connection. No other change is made meanwhile. It is an
    /// error if a disk has stalled, has failed or is being removed.
    pub async fn hand_over(&self, socket: UnixStream, parcel: Parcel) -> Result<Report, Error> {
        let control = Arc::clone(&self.control);
        let hand_over = async move |_| control.lock().await.hand_over(socket, parcel).await;
        self.control_worker.run(hand_over).await
    }

    /// Serves `config` in the place of `predecessor`, with its connections. The target must have
    /// been started with an empty configuration, and with the predecessor's state directory if that
    /// has one. It runs to its end even if the future is dropped.
    ///
    /// `config` may differ from the predecessor's as in [`apply`](Self::apply), but must have every
    /// disk that is served, as it is served. After an error the predecessor has been told why and
    /// carries on, and this target can only be shut down.
    pub async fn take_over(&self, config: Config, predecessor: Predecessor) -> Result<(), Error> {
        let control = Arc::clone(&self.control);
        let take_over = async move |_| control.lock().await.take_over(config, predecessor).await;
        self.control_worker.run(take_over).await
    }

    /// Closes all ports and connections at once. Then each namespace by itself waits for its I/O and
    /// is flushed, so one that has stalled keeps only this call waiting.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        let control = Arc::clone(&self.control);
        let flushed =
            self.control_worker.run(async move |_| control.lock().await.stop().await).await;
        let workers_alive = self.workers_alive.take();
        drop(self);
        if let Some(mut workers_alive) = workers_alive {
            workers_alive.recv().await;
        }
        flushed
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let control = Arc::clone(&self.control);
        self.control_worker.spawn(async move |_| {
            if let Err(error) = control.lock().await.stop().await {
                tracing::error!("{error}");
            }
        });
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("ports", &self.ports()).finish_non_exhaustive()
    }
}
