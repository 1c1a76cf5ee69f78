//! Keeping ports open, and handing their connections to workers.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_fabrics::PortId;
use nvmeof_transport::Error as TransportError;
use nvmeof_transport::target::{Incoming, ListenOptions, Listener};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::sleep;

use crate::model::events::Event;
use crate::model::port::{Listening, Port};
use crate::model::security::PortKeys;
use crate::model::stats::Fault;
use crate::model::{TargetState, discovery};
use crate::queue::Accepted;
use crate::worker::WorkerSet;
use crate::{Error, PortConfig};

const LISTEN_RETRY: Duration = Duration::from_secs(1);
/// Running out of file descriptors fails every accept until some are closed.
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The ports that are configured, and the task that listens on each.
pub(super) struct Ports {
    dispatcher: Arc<Dispatcher>,
    running: Vec<(Arc<Port>, JoinHandle<()>)>,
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
        Self { dispatcher: Arc::new(dispatcher), running: Vec::new() }
    }

    /// Opens the ports that are new. Nothing is accepted from them before [`Self::open`].
    pub(super) async fn prepare(&self, configs: Vec<PortConfig>) -> Result<Vec<Prepared>, Error> {
        let mut leaving: Vec<_> = self.running.iter().map(|(port, _)| port).collect();
        let mut matched = Vec::new();
        for config in configs {
            let same = |old: &PortConfig| (old.address, old.tos) == (config.address, config.tos);
            let kept = leaving.iter().position(|port| same(&port.config()));
            matched.push((kept.map(|index| leaving.remove(index)), config));
        }

        let in_use = |id: &PortId| self.running.iter().any(|(port, _)| port.id == *id);
        let mut free_ids = (1..=u16::MAX).map(PortId).filter(|id| !in_use(id));
        let mut prepared = Vec::new();
        for (kept, config) in matched {
            if let Some(port) = kept {
                prepared.push(Prepared::Kept(Arc::clone(port), config));
                continue;
            }
            let id = free_ids.next().ok_or(Error::Invalid("there are too many ports".into()))?;
            let port = Arc::new(Port::new(id, config.clone()));
            let listener = match self.dispatcher.listen(&port).await {
                Err(cause) if !may_pass(&cause, &config, &leaving) => {
                    return Err(Error::Listen { address: config.address, cause });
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
        let leaving: Vec<_> = self.running.extract_if(.., |(port, _)| !stays(port)).collect();
        for (port, task) in leaving {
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
                    let task = spawn_local(dispatcher.keep_open(Arc::clone(&port), listener.ok()));
                    self.running.push((port, task));
                }
            }
        }
        ports
    }
}

/// Whether trying again can help: the address may come, or a port that is leaving has its number.
fn may_pass(error: &TransportError, config: &PortConfig, leaving: &[&Arc<Port>]) -> bool {
    let number = |it: &PortConfig| (it.address.transport(), it.address.socket().port());
    match error {
        TransportError::Down(_) => true,
        TransportError::Io(error) if error.kind() == ErrorKind::AddrInUse => {
            leaving.iter().any(|port| number(&port.config()) == number(config))
        }
        _ => false,
    }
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

    async fn listen(&self, port: &Arc<Port>) -> Result<Box<dyn Listener>, TransportError> {
        let (config, keyring) = (port.config(), Arc::clone(&self.target.keyring));
        let mut options = ListenOptions::default();
        options.tos = config.tos;
        options.max_depth = self.target.limits.queue_depth;
        options.workers = self.target.worker_count;
        options.pool_size = self.target.limits.worker_memory;
        if config.fabric.supports_tls() {
            options.tls = Some(Arc::new(PortKeys { port: Arc::clone(port), keyring }));
        }
        config.fabric.listen(config.address, &options).await
    }

    async fn keep_open(self: Arc<Self>, port: Arc<Port>, mut listener: Option<Box<dyn Listener>>) {
        let note = |state: Result<&dyn Listener, &TransportError>| {
            if record(&self.target, &port, state) {
                discovery::ports_changed(&self.target);
            }
        };
        loop {
            if let Some(listener) = listener.take() {
                note(Err(&self.accept_until_down(&port, listener).await));
                sleep(LISTEN_RETRY).await;
            }
            let attempt = self.listen(&port).await;
            note(attempt.as_deref());
            match attempt {
                Ok(opened) => listener = Some(opened),
                Err(_) => sleep(LISTEN_RETRY).await,
            }
        }
    }

    async fn accept_until_down(
        &self,
        port: &Arc<Port>,
        mut listener: Box<dyn Listener>,
    ) -> TransportError {
        let pool_size =
            self.target.limits.worker_memory.min(listener.max_pool_size().unwrap_or(usize::MAX));
        loop {
            match listener.accept().await {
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

    fn dispatch(&self, port: &Arc<Port>, incoming: Box<dyn Incoming>, pool_size: usize) {
        let Ok(place) = Arc::clone(&self.places).try_acquire_owned() else {
            let (peer, limit) = (incoming.peer(), self.target.limits.connections);
            self.target.stats.count(Fault::Overload);
            throttled!(warn, "refused {peer}: there are {limit} connections already");
            return;
        };
        let assignment =
            self.target.balancer.assign(incoming.peer().socket().ip(), incoming.local_cpus());
        self.workers.serve(Accepted::new(port, incoming, place, assignment), pool_size);
    }
}
