//! A port of a running target.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use arc_swap::ArcSwap;
use nvmeof_discovery::AddressSubtype;
use nvmeof_fabrics::PortId;
use parking_lot::Mutex;

use super::handover::Pause;
use super::queue::QueueHandle;
use crate::{Address, AnaGroup, AnaState, PortConfig};

/// Why a port does not listen at first. The log does not say it.
pub(crate) const NOT_OPENED: &str = "it has not been opened yet";

/// How a port is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PortStatus {
    /// Its address, with the real port number once it listens.
    pub address: Address,
    /// Why it is not listening, if it is not. The target keeps trying.
    pub down: Option<String>,
    /// How many connections it has.
    pub connections: usize,
}

pub(crate) struct Port {
    pub(crate) id: PortId,
    config: ArcSwap<PortConfig>,
    /// The configured states again, where the data path can read them without a lock.
    ana_states: Box<[AtomicU8]>,
    pub(crate) listening: ArcSwap<Result<Listening, String>>,
    queues: Mutex<BTreeMap<u64, Arc<QueueHandle>>>,
}

/// Counts a connection as one of its port's, until it is dropped.
pub(crate) struct PortMember {
    pub(crate) port: Arc<Port>,
    pub(crate) handle: Arc<QueueHandle>,
}

impl Drop for PortMember {
    fn drop(&mut self) {
        self.port.queues.lock().remove(&self.handle.id());
    }
}

/// What an open listener says about itself.
pub(crate) struct Listening {
    pub(crate) address: Address,
    pub(crate) subtype: AddressSubtype,
}

impl Port {
    pub(crate) fn new(id: PortId, config: PortConfig) -> Self {
        let port = Self {
            id,
            config: ArcSwap::from_pointee(config.clone()),
            ana_states: (0..=AnaGroup::DOWN.get()).map(|_| AtomicU8::new(0)).collect(),
            listening: ArcSwap::from_pointee(Err(NOT_OPENED.to_owned())),
            queues: Mutex::default(),
        };
        port.reconfigure(config);
        port
    }

    pub(crate) fn config(&self) -> Arc<PortConfig> {
        self.config.load_full()
    }

    /// Returns the configuration that it had.
    pub(crate) fn reconfigure(&self, config: PortConfig) -> Arc<PortConfig> {
        for group in (1..).map_while(AnaGroup::new).chain([AnaGroup::DOWN]) {
            self.ana_states[group.get() as usize].store(config.ana_state(group).0, Relaxed);
        }
        self.config.swap(Arc::new(config))
    }

    #[inline]
    pub(crate) fn ana_state(&self, group: AnaGroup) -> AnaState {
        AnaState(self.ana_states[group.get() as usize].load(Relaxed))
    }

    pub(crate) fn attach(self: &Arc<Self>, handle: Arc<QueueHandle>) -> PortMember {
        self.queues.lock().insert(handle.id(), Arc::clone(&handle));
        PortMember { port: Arc::clone(self), handle }
    }

    pub(crate) fn close_connections(&self) {
        self.queues.lock().values().for_each(|queue| queue.close());
    }

    pub(crate) fn pause_connections(&self, order: &Pause) {
        self.queues.lock().values().for_each(|queue| queue.pause(order));
    }

    pub(crate) fn status(&self) -> PortStatus {
        let (address, down) = match &*self.listening.load_full() {
            Ok(listening) => (listening.address, None),
            Err(cause) => (self.config().address, Some(cause.clone())),
        };
        PortStatus { address, down, connections: self.queues.lock().len() }
    }
}
