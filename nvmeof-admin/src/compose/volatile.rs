//! Making memory and null backends, and keeping them from one configuration to the next.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use nvmeof_backends::{Backend, Memory, Null, Parcel};
use nvmeof_target::{Config, NamespaceConfig, Nqn, Nsid, Uuid};

use super::disk::{Access, stand_in};
use crate::Error;
use crate::schema::{BackendName, Namespace, Settings, Subsystem};

/// A subsystem, an id in it, and the backend's name.
type Key = (Nqn, Option<Nsid>, BackendName);

/// The memory and null backends of one configuration.
#[derive(Clone, Default)]
pub(crate) struct Volatile {
    by_place: HashMap<Key, (Arc<dyn Backend>, Option<Uuid>)>,
    memory_by_uuid: HashMap<(Uuid, BackendName), Arc<dyn Backend>>,
}

impl Volatile {
    /// Those of `config`, under the ids that `settings` have for them.
    pub(crate) fn of(settings: &Settings, config: &Config) -> Self {
        let mut this = Self::default();
        for (settings, subsystem) in settings.subsystems.iter().zip(&config.subsystems) {
            let namespaces = settings.namespaces.iter().zip(&subsystem.namespaces);
            for (settings, namespace) in namespaces.filter(|it| it.0.backend.is_volatile()) {
                this.insert(&subsystem.nqn, settings, Arc::clone(&namespace.backend));
            }
        }
        this
    }

    /// The memory that the server before has `served`, and has packed as `parcel` says.
    pub(crate) fn inherit<'a>(
        served: &[Subsystem],
        parcel: impl Fn(&Nqn, Nsid) -> Option<&'a Parcel>,
    ) -> io::Result<Self> {
        let mut this = Self::default();
        for Subsystem { nqn, namespaces, .. } in served {
            for settings in namespaces.iter().filter(|it| it.backend.is_memory()) {
                if let Some(parcel) = settings.nsid.and_then(|nsid| parcel(nqn, nsid)) {
                    this.insert(nqn, settings, Arc::new(Memory::take_over(parcel)?));
                }
            }
        }
        Ok(this)
    }

    fn insert(&mut self, subsystem: &Nqn, settings: &Namespace, backend: Arc<dyn Backend>) {
        let name = &settings.backend;
        if let Some(uuid) = settings.uuid.filter(|_| name.is_memory()) {
            self.memory_by_uuid.insert((uuid, name.clone()), Arc::clone(&backend));
        }
        let place = (subsystem.clone(), settings.nsid, name.clone());
        self.by_place.insert(place, (backend, settings.uuid));
    }

    /// A namespace of `size` bytes, on the backend that it has here or else on a new one.
    pub(super) fn namespace(
        &self,
        subsystem: &Nqn,
        settings: &Namespace,
        size: u64,
        access: Access,
    ) -> Result<NamespaceConfig, Error> {
        let mut namespace = NamespaceConfig::new(match self.find(subsystem, settings) {
            Some(backend) => Arc::clone(backend),
            None if access != Access::Open => stand_in(settings, size)?,
            None if settings.backend.is_memory() => Arc::new(Memory::new(size)?),
            None => Arc::new(Null::new(size)),
        });
        namespace.block_size = Some(512);
        Ok(namespace)
    }

    /// The namespaces whose memory is here and not in `other`.
    pub(crate) fn memory_not_in(&self, other: &Self) -> HashSet<(Nqn, Nsid)> {
        let address = |(backend, _): &(Arc<dyn Backend>, _)| Arc::as_ptr(backend).addr();
        let shared: HashSet<_> = other.by_place.values().map(address).collect();
        let own = self.by_place.iter().filter(|(_, it)| !shared.contains(&address(it)));
        let memory = own.filter(|((.., name), _)| name.is_memory());
        memory.filter_map(|((nqn, nsid, _), _)| Some((nqn.clone(), (*nsid)?))).collect()
    }

    /// Memory follows its `uuid` to another place, and is never found at its old one under another.
    fn find(&self, subsystem: &Nqn, settings: &Namespace) -> Option<&Arc<dyn Backend>> {
        let (name, uuid) = (&settings.backend, settings.uuid);
        let moved = uuid.and_then(|uuid| self.memory_by_uuid.get(&(uuid, name.clone())));
        moved.or_else(|| {
            let (backend, old) =
                self.by_place.get(&(subsystem.clone(), settings.nsid, name.clone()))?;
            (!name.is_memory() || old.is_none() || *old == uuid).then_some(backend)
        })
    }
}
