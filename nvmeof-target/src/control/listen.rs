//! Keeping ports open, and handing their connections to workers.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use nvmeof_fabrics::PortId;
use nvmeof_io::Parcel;
use nvmeof_transport::Error as TransportError;
use nvmeof_transport::target::{Incoming, ListenOptions, Listener};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep};

use crate::model::controller::Controller;
use crate::model::events::Event;
use crate::model::handover::Stage;
use crate::model::port::{Listening, NOT_OPENED, Port};
use crate::model::security::PortKeys;
use crate::model::stats::Fault;
use crate::model::{TargetState, discovery, saved};
use crate::queue::{self, Accepted, Takeover};
use crate::worker::WorkerSet;
use crate::{Address, Error, PortConfig};

const LISTEN_RETRY: Duration = Duration::from_secs(1);
/// The same for a port that the process before has to close first, and for how long that holds.
const SUCCESSOR_RETRY: Duration = Duration::from_millis(5);
const SUCCESSOR_PATIENCE: Duration = Duration::from_secs(5);
/// Running out of file descriptors fails every accept until some are closed.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The ports that are configured, and the task that listens on each.
pub(super) struct Ports {
    dispatcher: Arc<Dispatcher>,
    running: Vec<Running>,
    /// Those of the process before, until this one has taken over.
    inherited: Vec<Inherited>,
}

struct Running {
    port: Arc<Port>,
    task: JoinHandle<()>,
    requests: mpsc::UnboundedSender<Request>,
}

/// Asks a port's task to pack its listener.
type Request = oneshot::Sender<io::Result<Option<Parcel>>>;

/// A port of the process before.
pub(super) struct Inherited {
    id: PortId,
    address: Address,
    tos: Option<u8>,
    /// `None` if its fabric cannot hand it over, or once it has been taken.
    listener: Option<Parcel>,
}

impl Inherited {
    pub(super) fn new(port: &saved::Port, listener: Parcel) -> Self {
        let listener = port.is_handed_over.then_some(listener);
        Self { id: PortId(port.id), address: port.address, tos: port.tos, listener }
    }
}

/// A port of the next configuration.
pub(super) enum Prepared {
    Kept(Arc<Port>, PortConfig),
    New(Arc<Port>, Result<Box<dyn Listener>, TransportError>),
}

impl Prepared {
    fn port(&self) -> &Arc<Port> {
        let (Self::Kept(port, _) | Self::New(port, _)) = self;
        port
    }
}

impl Ports {
    pub(super) fn new(dispatcher: Dispatcher) -> Self {
        Self { dispatcher: Arc::new(dispatcher), running: Vec::new(), inherited: Vec::new() }
    }

    pub(super) fn dispatcher(&self) -> &Dispatcher {
        &self.dispatcher
    }

    pub(super) fn inherit(&mut self, ports: Vec<Inherited>) {
        self.inherited = ports;
    }

    /// Each port, and its listener. They go on accepting.
    pub(super) async fn hand_over(&self) -> io::Result<(Vec<saved::Port>, Vec<Parcel>)> {
        let mut all = (Vec::new(), Vec::new());
        for Running { port, requests, .. } in &self.running {
            let ((request, answer), config) = (oneshot::channel(), port.config());
            _ = requests.send(request);
            let listener = answer.await.unwrap_or(Ok(None))?;
            let (address, tos, ana) = (config.address, config.tos, ana_states(port));
            let is_handed_over = listener.is_some();
            all.0.push(saved::Port { id: port.id.0, address, tos, ana, is_handed_over });
            all.1.push(listener.unwrap_or_default());
        }
        Ok(all)
    }

    /// Opens the ports that are new. Nothing is accepted from them before [`Self::open`].
    pub(super) async fn prepare(
        &mut self,
        configs: Vec<PortConfig>,
    ) -> Result<Vec<Prepared>, Error> {
        let mut leaving: Vec<_> = self.running.iter().map(|it| &it.port).collect();
        let mut matched = Vec::new();
        for config in configs {
            let same = |old: &PortConfig| (old.address, old.tos) == (config.address, config.tos);
            let kept = leaving.iter().position(|port| same(&port.config()));
            matched.push((kept.map(|index| leaving.remove(index)), config));
        }

        let running = self.running.iter().map(|it| it.port.id);
        let in_use = Vec::from_iter(running.chain(self.inherited.iter().map(|it| it.id)));
        let mut free_ids = (1..=u16::MAX).map(PortId).filter(|id| !in_use.contains(id));
        let leaving = Vec::from_iter(leaving.iter().map(|port| port.config().address));
        let (mut prepared, inherited) = (Vec::<Prepared>::new(), &mut self.inherited);
        for (kept, config) in matched {
            if let Some(port) = kept {
                prepared.push(Prepared::Kept(Arc::clone(port), config));
                continue;
            }
            let is_same = |it: &&mut Inherited| {
                (it.address, it.tos) == (config.address, config.tos)
                    && !prepared.iter().any(|other| other.port().id == it.id)
            };
            let (id, parcel) = match inherited.iter_mut().find(is_same) {
                Some(it) => (Some(it.id), it.listener.take()),
                None => (free_ids.next(), None),
            };
            let id = id.ok_or(Error::Invalid("there are too many ports".into()))?;
            let (port, address) = (Arc::new(Port::new(id, config.clone())), config.address);
            let listener = match self.dispatcher.listen(&port, parcel).await {
                Err(cause)
                    if is_held_by(&cause, address, inherited.iter().map(|it| it.address)) =>
                {
                    Err(TransportError::Down(NOT_OPENED.to_owned()))
                }
                // Trying again can help: the address may come, or a port that is leaving has its number.
                Err(cause)
                    if !matches!(cause, TransportError::Down(_))
                        && !is_held_by(&cause, address, leaving.iter().copied()) =>
                {
                    return Err(Error::Listen { address, cause });
                }
                listener => listener,
            };
            prepared.push(Prepared::New(port, listener));
        }
        Ok(prepared)
    }

    /// Closes the ports that leave, and gives those that stay their new settings.
    pub(super) async fn close_all_but(&mut self, next: &[Prepared]) {
        let stays = |port: &Arc<Port>| next.iter().any(|it| Arc::ptr_eq(it.port(), port));
        let leaving: Vec<_> = self.running.extract_if(.., |it| !stays(&it.port)).collect();
        for Running { port, task, .. } in leaving {
            task.abort();
            _ = task.await;
            port.close_connections();
        }
        for prepared in next {
            if let Prepared::Kept(port, config) = prepared {
                port.reconfigure(config.clone());
            }
        }
    }

    pub(super) fn open(&mut self, next: Vec<Prepared>) -> Vec<Arc<Port>> {
        let ports = next.iter().map(|prepared| Arc::clone(prepared.port())).collect();
        for prepared in next {
            match prepared {
                Prepared::Kept(..) => {}
                Prepared::New(port, listener) => {
                    record(&self.dispatcher.target, &port, listener.as_deref());
                    let dispatcher = Arc::clone(&self.dispatcher);
                    let (requests, asked) = mpsc::unbounded_channel();
                    let task = dispatcher.keep_open(Arc::clone(&port), listener.ok(), asked);
                    self.running.push(Running { port, task: spawn_local(task), requests });
                }
            }
        }
        ports
    }
}

/// Whether `address` could not be listened on because one of `others` may have its number.
fn is_held_by(
    error: &TransportError,
    address: Address,
    mut others: impl Iterator<Item = Address>,
) -> bool {
    let number = |it: Address| (it.transport(), it.socket().port());
    matches!(error, TransportError::Io(error) if error.kind() == ErrorKind::AddrInUse)
        && others.any(|other| number(other) == number(address))
}

pub(super) fn ana_states(port: &Port) -> BTreeMap<u32, u8> {
    port.config().ana.iter().map(|(group, state)| (group.get(), state.0)).collect()
}

/// Notes whether a port is up, and says whether that has changed.
fn record(
    target: &TargetState,
    port: &Port,
    listener: Result<&dyn Listener, &TransportError>,
) -> bool {
    let state = listener
        .map(|listener| Listening { address: listener.address(), subtype: listener.subtype() })
        .map_err(TransportError::to_string);
    let before = port.listening.load_full();
    match &state {
        Ok(listening) => tracing::info!("listening on {}", listening.address),
        Err(cause) if before.as_ref().as_ref().err() == Some(cause) => {}
        Err(cause) => {
            tracing::warn!("port {} is down, and will be retried: {cause}", port.config().address);
        }
    }
    let changed = before.is_ok() != state.is_ok();
    let down = state.as_ref().err().cloned();
    port.listening.store(Arc::new(state));
    if before.as_ref().as_ref().err() != down.as_ref() {
        target.events.publish(Event::Port { address: port.config().address, down });
    }
    changed
}

/// Accepts connections, and gives each to a worker.
pub(super) struct Dispatcher {
    target: Arc<TargetState>,
    workers: WorkerSet,
    places: Arc<Semaphore>,
}

impl Dispatcher {
    pub(super) fn new(target: Arc<TargetState>, workers: WorkerSet) -> Self {
        let places = Semaphore::new(target.limits.connections.min(Semaphore::MAX_PERMITS));
        Self { target, workers, places: Arc::new(places) }
    }

    /// Opens the port, or goes on with the listener that another process has packed.
    async fn listen(
        &self,
        port: &Arc<Port>,
        packed: Option<Parcel>,
    ) -> Result<Box<dyn Listener>, TransportError> {
        let (config, keyring) = (port.config(), Arc::clone(&self.target.keyring));
        let mut options = ListenOptions::default();
        options.tos = config.tos;
        options.max_depth = self.target.limits.queue_depth;
        options.workers = self.target.worker_count;
        options.pool_size = self.target.limits.worker_memory;
        if config.fabric.supports_tls() {
            options.tls = Some(Arc::new(PortKeys { port: Arc::clone(port), keyring }));
        }
        match packed {
            Some(parcel) => config.fabric.take_over_listener(parcel, &options),
            None => config.fabric.listen(config.address, &options).await,
        }
    }

    async fn keep_open(
        self: Arc<Self>,
        port: Arc<Port>,
        mut listener: Option<Box<dyn Listener>>,
        mut requests: mpsc::UnboundedReceiver<Request>,
    ) {
        let note = |state: Result<&dyn Listener, &TransportError>| {
            if record(&self.target, &port, state) {
                discovery::ports_changed(&self.target);
            }
        };
        let (mut stage, mut quick_until) = (self.target.handover.stage.subscribe(), Instant::now());
        if *stage.borrow() == Stage::Standby {
            _ = stage.wait_for(|it| *it == Stage::Serving).await;
            quick_until = Instant::now() + SUCCESSOR_PATIENCE;
        }
        loop {
            let attempt = match listener.take() {
                Some(listener) => Err(self.accept_until_down(&port, listener, &mut requests).await),
                None => self.listen(&port, None).await,
            };
            let is_in_use = |it: &io::Error| it.kind() == ErrorKind::AddrInUse;
            let is_quick = Instant::now() < quick_until
                && matches!(&attempt, Err(TransportError::Io(error)) if is_in_use(error));
            if !is_quick {
                note(attempt.as_deref());
            }
            listener = attempt.ok();
            if listener.is_none() {
                sleep(if is_quick { SUCCESSOR_RETRY } else { LISTEN_RETRY }).await;
                // There is nothing to pack.
                while requests.try_recv().is_ok() {}
            }
        }
    }

    async fn accept_until_down(
        &self,
        port: &Arc<Port>,
        mut listener: Box<dyn Listener>,
        requests: &mut mpsc::UnboundedReceiver<Request>,
    ) -> TransportError {
        let pool_size =
            self.target.limits.worker_memory.min(listener.max_pool_size().unwrap_or(usize::MAX));
        let mut stage = self.target.handover.stage.subscribe();
        loop {
            let is_serving = *stage.borrow_and_update() == Stage::Serving;
            let accepted = tokio::select! {
                biased;
                _ = stage.changed() => continue,
                Some(request) = requests.recv() => {
                    _ = request.send(listener.hand_over());
                    continue;
                }
                accepted = listener.accept(), if is_serving => accepted,
            };
            match accepted {
                Ok(incoming) => self.dispatch(port, incoming, pool_size),
                Err(error @ TransportError::Down(_)) => return error,
                Err(error) => {
                    self.target.stats.count(Fault::Overload);
                    throttled!(warn, "cannot accept on {}: {error}", listener.address());
                    sleep(ACCEPT_RETRY).await;
                }
            }
        }
    }

    /// Gives a worker a queue from another process.
    pub(super) fn resume(
        &self,
        queue: queue::Inherited,
        controller: &Arc<Controller>,
        takeover: Takeover,
    ) -> io::Result<()> {
        let limits = &self.target.limits;
        let place = Arc::clone(&self.places).try_acquire_owned().map_err(|_| {
            io::Error::other(format!(
                "hosts have more than the {} connections that the new limit allows",
                limits.connections
            ))
        })?;
        let accepted = Accepted::inherit(queue, controller, place, takeover, &self.target)?;
        self.workers.serve(accepted, limits.worker_memory);
        Ok(())
    }

    fn dispatch(&self, port: &Arc<Port>, incoming: Box<dyn Incoming>, pool_size: usize) {
        let Ok(place) = Arc::clone(&self.places).try_acquire_owned() else {
            let (peer, limit) = (incoming.peer(), self.target.limits.connections);
            self.target.stats.count(Fault::Overload);
            throttled!(warn, "refused {peer}: there are {limit} connections already");
            return;
        };
        let assignment =
            self.target.balancer.assign(incoming.peer().socket().ip(), incoming.local_cpus());
        let accepted = Accepted::new(port, incoming, place, assignment, &self.target);
        self.workers.serve(accepted, pool_size);
    }
}
