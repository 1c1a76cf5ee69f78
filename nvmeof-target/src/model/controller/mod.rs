//! A controller: one host's association with one subsystem, through one port.

mod aens;
mod cross_reset;
mod error_log;
mod features;
mod handover;
mod instance;
mod keep_alive;
mod properties;

use std::collections::btree_map::{BTreeMap, Entry};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use nvme_proto::QueueId;
use nvme_proto::admin::CrossControllerReset;
use nvme_proto::event::AsyncEvent;
use nvme_proto::register::Configuration;
use nvmeof_fabrics::HostId;
use nvmeof_io::Owner;
use nvmeof_transport::target::QueueInfo;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

pub(crate) use self::aens::Aens;
pub(crate) use self::cross_reset::CROSS_RESETS;
use self::cross_reset::CrossResets;
pub(crate) use self::error_log::ErrorLog;
use self::features::FeatureValues;
pub(crate) use self::instance::Instance;
pub(crate) use self::keep_alive::{CQT, KeepAlive, RESOLUTION};
use self::properties::Properties;
pub(crate) use self::properties::{ENTRY_SIZES, Transition, VERSION};
use crate::model::discovery::DiscoveryState;
use crate::model::events::Association;
use crate::model::history::Attachment;
use crate::model::port::Port;
use crate::model::queue::{Endpoint, QueueHandle};
use crate::model::reservation::ReservationHost;
use crate::model::security::Security;
use crate::model::subsystem::Subsystem;
use crate::{Address, ControllerId, Nqn};

/// Keep-alive timeouts are rounded up to this.
pub(crate) const KAS: Duration = Duration::from_secs(1);
/// A host that asks a discovery controller for no keep-alive still cannot keep it for ever.
const DISCOVERY_KATO: Duration = Duration::from_secs(120);
/// How many Asynchronous Event Requests can be outstanding, and how many Aborts.
pub(crate) const MAX_AERS: u8 = 4;
pub(crate) const ABORTS: u8 = 4;

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Host {
    pub(crate) nqn: Nqn,
    pub(crate) id: HostId,
}

pub(crate) struct Controller {
    pub(crate) id: ControllerId,
    pub(crate) is_static: bool,
    pub(crate) host: Host,
    pub(crate) reservation_host: ReservationHost,
    pub(crate) subsystem: Arc<Subsystem>,
    pub(crate) port: Arc<Port>,
    /// What the admin queue's fabric says of itself. The I/O queues come through the same port.
    pub(crate) fabric: QueueInfo,
    /// Where the admin queue comes from, and since when.
    pub(crate) peer: Address,
    pub(crate) connected: Instant,
    pub(crate) security: ArcSwap<Security>,
    pub(crate) owner: Owner,
    pub(crate) aers: Semaphore,
    pub(crate) aborts: Semaphore,
    pub(crate) discovery: DiscoveryState,
    pub(crate) keep_alive: KeepAlive,
    pub(super) admin: Arc<QueueHandle>,
    write_cache: AtomicBool,
    state: Mutex<State>,
    /// Signals an event, a reset, or that an I/O queue has gone.
    changed: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) properties: Properties,
    pub(crate) features: FeatureValues,
    pub(crate) aens: Aens,
    pub(crate) errors: ErrorLog,
    pub(crate) cross_resets: CrossResets,
    /// From when it is first enabled until it is shut down or closed.
    pub(crate) attachment: Option<Attachment>,
    /// `None` once the controller is closed.
    instance: Option<Arc<Instance>>,
    io_queues: BTreeMap<QueueId, Arc<QueueHandle>>,
    /// How often it has been disabled.
    resets: u64,
}

impl Controller {
    pub(crate) fn new(
        id: ControllerId,
        is_static: bool,
        host: Host,
        subsystem: &Arc<Subsystem>,
        admin: &Endpoint,
        security: Security,
    ) -> Self {
        let instance = Some(Instance::new(id, &host, subsystem, None));
        Self {
            id,
            is_static,
            reservation_host: ReservationHost::new(host.id, &host.nqn),
            host,
            subsystem: Arc::clone(subsystem),
            port: Arc::clone(&admin.port),
            fabric: admin.fabric.clone(),
            peer: admin.peer,
            connected: Instant::now(),
            security: ArcSwap::from_pointee(security),
            owner: Owner::unique(),
            aers: Semaphore::new(MAX_AERS.into()),
            aborts: Semaphore::new(ABORTS.into()),
            discovery: DiscoveryState::default(),
            admin: Arc::clone(&admin.handle),
            keep_alive: KeepAlive::new(),
            write_cache: AtomicBool::new(true),
            state: Mutex::new(State { instance, ..State::default() }),
            changed: Notify::new(),
        }
    }

    pub(crate) fn association(&self) -> Association {
        let (subsystem, host) = (self.subsystem.nqn.clone(), self.host.nqn.clone());
        Association { subsystem, controller: self.id, host, peer: self.peer }
    }

    pub(crate) fn is_discovery(&self) -> bool {
        self.subsystem.is_discovery()
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The name of its present instance, unless it is closed.
    pub(crate) fn instance(&self) -> Option<CrossControllerReset> {
        self.state().instance.as_ref().map(|instance| instance.name)
    }

    /// Ends the association. When this returns, no worker will start another of its writes.
    pub(crate) fn close(&self) {
        self.admin.close();
        let instance = self.stop_io(&mut self.state());
        drop(instance);
        self.state().attachment = None;
        self.subsystem.remove_controller(self);
        self.discovery.end();
    }

    /// Writes the configuration property, and does all that follows from it but flushing.
    pub(crate) fn configure(&self, configuration: Configuration) -> Transition {
        let mut state = self.state();
        if state.properties.is_enabled() && !configuration.enable() {
            state.resets += 1;
            self.changed.notify_waiters();
        }
        let transition = state.properties.configure(configuration);
        if transition != Transition::None {
            let ended = self.stop_io(&mut state);
            let next = |ended| Instance::new(self.id, &self.host, &self.subsystem, Some(ended));
            state.instance = ended.as_deref().map(next);
            state.cross_resets = CrossResets::default();
            state.features = FeatureValues::default();
            state.aens = Aens::default();
            self.set_write_cache(true);
            drop(state);
        }
        transition
    }

    /// Returns the instance that this ends, to be dropped once the state is unlocked.
    fn stop_io(&self, state: &mut State) -> Option<Arc<Instance>> {
        std::mem::take(&mut state.io_queues).values().for_each(|queue| queue.close());
        self.changed.notify_waiters();
        state.instance.take()
    }

    /// Adds an I/O queue, and returns the instance that it joins. The controller must be ready and the id free.
    ///
    /// A host may reuse an id before the worker of the old connection has seen it close, so this
    /// waits up to `patience` for that.
    pub(crate) async fn add_queue(
        &self,
        id: QueueId,
        queue: &Arc<QueueHandle>,
        patience: Duration,
    ) -> Option<Arc<Instance>> {
        let added = self.wait_for(|state| {
            if self.admin.is_closed() || !state.properties.is_ready() {
                Some(None)
            } else if let Entry::Vacant(place) = state.io_queues.entry(id) {
                place.insert(Arc::clone(queue));
                state.attachment.iter_mut().for_each(Attachment::note_io_queue);
                Some(state.instance.clone())
            } else {
                None
            }
        });
        tokio::time::timeout(patience, added).await.ok()?
    }

    /// Takes an I/O queue away, and says whether it was still the controller's.
    pub(crate) fn remove_queue(&self, id: QueueId, queue: &Arc<QueueHandle>) -> bool {
        let mut state = self.state();
        let is_own = state.io_queues.get(&id).is_some_and(|current| Arc::ptr_eq(current, queue));
        if is_own {
            state.io_queues.remove(&id);
            self.changed.notify_waiters();
        }
        is_own
    }

    pub(crate) fn queue(&self, id: QueueId) -> Option<Arc<QueueHandle>> {
        match id {
            QueueId::ADMIN => Some(Arc::clone(&self.admin)),
            _ => self.state().io_queues.get(&id).cloned(),
        }
    }

    pub(crate) fn io_queue_count(&self) -> usize {
        self.state().io_queues.len()
    }

    pub(crate) fn has_io_queues(&self) -> bool {
        !self.state().io_queues.is_empty()
    }

    pub(crate) fn set_kato(&self, asked: Duration) {
        let timeout = if asked.is_zero() && self.is_discovery() { DISCOVERY_KATO } else { asked };
        let millis = timeout.as_millis().next_multiple_of(KAS.as_millis());
        let millis = u32::try_from(millis).unwrap_or(u32::MAX);
        self.keep_alive.set_timeout((millis > 0).then(|| Duration::from_millis(millis.into())));
    }

    /// Whether a write may complete before it is durable.
    #[inline]
    pub(crate) fn has_write_cache(&self) -> bool {
        self.write_cache.load(Relaxed)
    }

    pub(crate) fn set_write_cache(&self, enabled: bool) {
        self.write_cache.store(enabled, Relaxed);
    }

    /// Changes the events, and wakes the requests that wait for one.
    pub(crate) fn notify<T>(&self, change: impl FnOnce(&mut Aens) -> T) -> T {
        let result = change(&mut self.state().aens);
        self.changed.notify_waiters();
        result
    }

    /// Waits for an event to report. `None` means that the controller was reset first.
    ///
    /// A shutdown leaves the request outstanding: SPDK's host has given its id to another command.
    pub(crate) async fn next_aen(&self) -> Option<AsyncEvent> {
        let resets = self.state().resets;
        self.wait_for(|state| match state.resets == resets {
            true if state.properties.is_ready() => state.aens.take().map(Some),
            true => None,
            false => Some(None),
        })
        .await
    }

    async fn wait_for<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = check(&mut self.state()) {
                return result;
            }
            changed.await;
        }
    }
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (controller {} of {})", self.host.nqn, self.id, self.subsystem.nqn)
    }
}
