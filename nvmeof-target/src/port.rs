//! A port of a running target.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use nvmeof_discovery::AddressSubtype;
use nvmeof_fabrics::PortId;

use crate::connection::Link;
use crate::shared::{Published, lock};
use crate::{Address, AnaGroup, AnaState, PortConfig};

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
    config: Published<PortConfig>,
    /// The configured states again, where the data path can read them without a lock.
    ana_states: Box<[AtomicU8]>,
    pub(crate) listening: Published<Result<Listening, String>>,
    links: Mutex<BTreeMap<u64, Arc<Link>>>,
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
            config: Published::new(config.clone()),
            ana_states: (0..=AnaGroup::LAST.get()).map(|_| AtomicU8::new(0)).collect(),
            listening: Published::new(Err("it has not been opened yet".to_owned())),
            links: Mutex::default(),
        };
        port.reconfigure(config);
        port
    }

    pub(crate) fn config(&self) -> Arc<PortConfig> {
        self.config.get()
    }

    /// Returns the configuration that it had.
    pub(crate) fn reconfigure(&self, config: PortConfig) -> Arc<PortConfig> {
        for group in (1..).map_while(AnaGroup::new) {
            self.ana_states[group.get() as usize].store(config.ana_state(group).0, Relaxed);
        }
        self.config.replace(config)
    }

    #[inline]
    pub(crate) fn ana_state(&self, group: AnaGroup) -> AnaState {
        AnaState(self.ana_states[group.get() as usize].load(Relaxed))
    }

    pub(crate) fn attach(&self, link: &Arc<Link>) {
        lock(&self.links).insert(link.id(), Arc::clone(link));
    }

    pub(crate) fn detach(&self, link: &Link) {
        lock(&self.links).remove(&link.id());
    }

    pub(crate) fn close_connections(&self) {
        lock(&self.links).values().for_each(|link| link.close());
    }

    pub(crate) fn status(&self) -> PortStatus {
        let (address, down) = match &*self.listening.get() {
            Ok(listening) => (listening.address, None),
            Err(cause) => (self.config().address, Some(cause.clone())),
        };
        PortStatus { address, down, connections: lock(&self.links).len() }
    }
}
