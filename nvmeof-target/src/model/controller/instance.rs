//! A controller from one reset to the next, as a Cross-Controller Reset names it.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Weak};

use nvme_proto::admin::CrossControllerReset;
use nvme_proto::event::AsyncEvent;
use parking_lot::Mutex;

use super::{Controller, Host};
use crate::ControllerId;
use crate::model::subsystem::Subsystem;

/// The instances by CIRN. They outlast their controllers, and even their subsystems.
static INSTANCES: Mutex<BTreeMap<u64, Weak<Instance>>> = Mutex::new(BTreeMap::new());
/// The upper half of every CIRN. It tells an instance that has ended from one that another server
/// of the same subsystem has, of which nothing is known here. A handover passes it on.
static PROCESS: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(random() >> 32));

/// Its controller holds it until a reset or its end, and each I/O queue until the backends have
/// finished that queue's commands. So once it is dropped, none of its writes can take effect.
pub(crate) struct Instance {
    pub(crate) name: CrossControllerReset,
    host: Host,
    subsystem: Arc<Subsystem>,
    /// The controllers that wait for its end.
    sources: Mutex<Vec<Weak<Controller>>>,
}

/// What a host finds under a name.
pub(super) enum Found {
    Running(Arc<Instance>),
    Ended,
    /// It is another server's, or another host's.
    Foreign,
}

impl Instance {
    /// The first instance of a controller, or the one that follows `previous`.
    pub(super) fn new(
        id: ControllerId,
        host: &Host,
        subsystem: &Arc<Subsystem>,
        previous: Option<&Self>,
    ) -> Arc<Self> {
        let ciu = previous.map_or(random() as u8, |it| it.name.ciu.wrapping_add(1)).max(1);
        let mut instances = INSTANCES.lock();
        let cirn = loop {
            let cirn = Self::prefix() << 32 | random() >> 32;
            if !instances.contains_key(&cirn) {
                break cirn;
            }
        };
        Self::enter(&mut instances, CrossControllerReset::new(id, ciu, cirn), host, subsystem)
    }

    /// The one that another process had under `name`.
    pub(super) fn restore(
        name: CrossControllerReset,
        host: &Host,
        subsystem: &Arc<Subsystem>,
    ) -> Arc<Self> {
        Self::enter(&mut INSTANCES.lock(), name, host, subsystem)
    }

    fn enter(
        instances: &mut BTreeMap<u64, Weak<Self>>,
        name: CrossControllerReset,
        host: &Host,
        subsystem: &Arc<Subsystem>,
    ) -> Arc<Self> {
        let (host, subsystem) = (host.clone(), Arc::clone(subsystem));
        let instance = Arc::new(Self { name, host, subsystem, sources: Mutex::default() });
        instances.insert(name.cirn, Arc::downgrade(&instance));
        instance
    }

    pub(crate) fn prefix() -> u64 {
        PROCESS.load(Relaxed)
    }

    pub(crate) fn set_prefix(prefix: u64) {
        PROCESS.store(prefix, Relaxed);
    }

    pub(super) fn find(name: CrossControllerReset, source: &Controller) -> Found {
        let instance = INSTANCES.lock().get(&name.cirn).and_then(Weak::upgrade);
        let is_own = |it: &Self| {
            it.name == name && it.host == source.host && it.subsystem.nqn == source.subsystem.nqn
        };
        match instance {
            Some(instance) if is_own(&instance) => Found::Running(instance),
            None if name.cirn >> 32 == Self::prefix() => Found::Ended,
            _ => Found::Foreign,
        }
    }

    /// Closes its controller, unless that has moved on. `source` gets an event when it has ended.
    pub(super) fn stop(&self, source: &Arc<Controller>) {
        let mut sources = self.sources.lock();
        sources.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(source));
        sources.push(Arc::downgrade(source));
        drop(sources);
        let controller = self.subsystem.controller(self.name.impacted);
        if let Some(controller) = controller.filter(|it| it.instance() == Some(self.name)) {
            throttled!(warn, "{controller} was reset by its host through controller {}", source.id);
            controller.close();
        }
    }
}

/// This takes the locks of other controllers, so the last holder must have none.
impl Drop for Instance {
    fn drop(&mut self) {
        // A target in this very process may have taken it over.
        let own = self.name.cirn..=self.name.cirn;
        INSTANCES.lock().extract_if(own, |_, it| it.strong_count() == 0).for_each(drop);
        for source in self.sources.lock().iter().filter_map(Weak::upgrade) {
            source.notify(|aens| aens.raise(AsyncEvent::CROSS_CONTROLLER_RESET_COMPLETED));
        }
    }
}

fn random() -> u64 {
    RandomState::new().hash_one(())
}
