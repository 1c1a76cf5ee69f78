//! What all threads of a target share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

use crate::history::History;
use crate::port::Port;
use crate::security::Keyring;
use crate::status::Tallies;
use crate::subsystem::Subsystem;
use crate::write_intent::WriteIntents;
use crate::{Limits, Nqn, StateDir, discovery};

pub(crate) struct Shared {
    pub(crate) limits: Limits,
    pub(crate) worker_count: usize,
    pub(crate) state_dir: Option<StateDir>,
    pub(crate) history: History,
    pub(crate) write_intents: WriteIntents,
    pub(crate) started: Instant,
    pub(crate) topology: Published<Topology>,
    /// Discovery controllers belong to this subsystem, which has no namespaces.
    pub(crate) discovery: Arc<Subsystem>,
    pub(crate) discovery_service: discovery::Service,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) tallies: Tallies,
}

/// The ports and subsystems that exist.
#[derive(Default)]
pub(crate) struct Topology {
    pub(crate) ports: Vec<Arc<Port>>,
    pub(crate) subsystems: BTreeMap<Nqn, Arc<Subsystem>>,
    /// The discovery subsystem under its unique name.
    pub(crate) unique_discovery: Option<Arc<Subsystem>>,
}

impl Shared {
    pub(crate) fn subsystem(&self, nqn: &Nqn) -> Option<Arc<Subsystem>> {
        if nqn.is_discovery() {
            return Some(Arc::clone(&self.discovery));
        }
        let topology = self.topology.get();
        let unique = topology.unique_discovery.as_ref().filter(|it| it.nqn == *nqn);
        unique.or_else(|| topology.subsystems.get(nqn)).cloned()
    }

    /// The discovery subsystem under each of its names.
    pub(crate) fn discovery_subsystems(&self) -> impl Iterator<Item = Arc<Subsystem>> + use<> {
        let unique = self.topology.get().unique_discovery.clone();
        [Arc::clone(&self.discovery)].into_iter().chain(unique)
    }

    /// To be called, on the control thread, after a port has come up or gone down.
    pub(crate) fn discovery_changed(&self) {
        discovery::ports_changed(self);
    }
}

/// A value that is replaced whole. A reader keeps the one that it got.
pub(crate) struct Published<T>(Mutex<Arc<T>>);

impl<T> Published<T> {
    pub(crate) fn new(value: impl Into<Arc<T>>) -> Self {
        Self(Mutex::new(value.into()))
    }

    pub(crate) fn get(&self) -> Arc<T> {
        Arc::clone(&lock(&self.0))
    }

    pub(crate) fn replace(&self, value: impl Into<Arc<T>>) -> Arc<T> {
        std::mem::replace(&mut lock(&self.0), value.into())
    }
}

/// Locks a mutex. A panic in one connection's backend or fabric must not spread to the others.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
