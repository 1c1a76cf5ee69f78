//! Looking at, opening and closing storage on other threads, where a call may hang.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::ErrorKind;
use std::sync::{Arc, Weak};

use nvmeof_backends::{Backend, Inherited, Null};
use nvmeof_io::Offload;
use nvmeof_target::NamespaceConfig;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, Notify, watch};

use crate::compose::{DiskOptions, Location, OpenError};
use crate::schema::BackendName;

/// What all disks of a server share.
#[derive(Default)]
pub(super) struct Opener {
    offload: Offload,
    inherited: Inherited,
    /// A call holds its name until it returns, so a path that hangs takes only one thread.
    names: Locks<BackendName, ()>,
    /// Storage is opened once, by however many names.
    open: Locks<Location, Weak<Opened>>,
    /// Notified when the state of a disk has changed.
    pub(super) changed: Notify,
}

/// Open storage. Dropping it does not block.
pub(super) struct Opened {
    backend: Arc<dyn Backend>,
    pub(super) options: Arc<DiskOptions>,
    pub(super) location: Location,
    closed: watch::Sender<()>,
    offload: Offload,
    runtime: Handle,
}

impl Opener {
    pub(super) fn new(inherited: Inherited) -> Self {
        Self { inherited, ..Self::default() }
    }

    /// Closes the storage of the server before that no namespace has.
    pub(super) async fn close_inherited(&self) {
        let inherited = self.inherited.clone();
        super::unblocked(move || inherited.close()).await;
    }

    /// The storage that the name leads to, which may be open already under another.
    pub(super) async fn open(&self, options: &Arc<DiskOptions>) -> Result<Arc<Opened>, OpenError> {
        let (name, wanted) = (self.names.get(&options.name).await, Arc::clone(options));
        let name = name.lock_owned().await;
        let (location, name) = self.offload.run(move || (wanted.locate(), name)).await;
        let location = location?;
        let mut slot = self.open.get(&location).await.lock_owned().await;
        if let Some(opened) = slot.upgrade().filter(|it| it.backend.failure().is_none()) {
            return opened.options.check_suits(options).map(|()| opened);
        }
        let (options, offload, runtime) =
            (Arc::clone(options), self.offload.clone(), Handle::current());
        let inherited = self.inherited.clone();
        let open = move || {
            let (_name, backend, closed) =
                (name, options.open(&inherited)?, watch::Sender::default());
            let opened = Arc::new(Opened { backend, options, location, closed, offload, runtime });
            *slot = Arc::downgrade(&opened);
            Ok(opened)
        };
        self.offload.run(open).await
    }

    /// What the name leads to, unless that is nothing or an earlier call has not returned.
    pub(super) async fn locate(&self, options: Arc<DiskOptions>) -> Option<Location> {
        let name = self.names.get(&options.name).await.try_lock_owned().ok()?;
        self.offload.run(move || (options.locate().ok(), name)).await.0
    }

    /// Forgets the names and the storage that are no longer in use.
    pub(super) async fn prune(&self) {
        self.names.prune(|()| false).await;
        self.open.prune(|it| it.strong_count() > 0).await;
    }
}

impl Opened {
    pub(super) fn namespace(&self) -> NamespaceConfig {
        self.location.namespace(Arc::clone(&self.backend))
    }

    /// Fails if its device has been pulled.
    pub(super) async fn check_present(&self) -> Result<(), OpenError> {
        let backend = Arc::clone(&self.backend);
        match self.offload.run(move || backend.refresh_size()).await {
            Err(cause) if cause.kind() == ErrorKind::NotConnected => {
                Err(OpenError::of(cause.kind(), cause))
            }
            _ => Ok(()),
        }
    }

    /// Ends when this has been dropped, and has let go of its backend.
    pub(super) fn closed(&self) -> impl Future<Output = ()> + use<> {
        let mut closed = self.closed.subscribe();
        async move { _ = closed.changed().await }
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        let backend = std::mem::replace(&mut self.backend, Arc::new(Null::new(0)));
        let (offload, closed) = (self.offload.clone(), self.closed.clone());
        self.runtime.spawn(async move { offload.run(move || drop((backend, closed))).await });
    }
}

/// A lock for each key.
struct Locks<K, V>(Mutex<HashMap<K, Arc<Mutex<V>>>>);

impl<K, V> Default for Locks<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V: Default> Locks<K, V> {
    async fn get(&self, key: &K) -> Arc<Mutex<V>> {
        Arc::clone(self.0.lock().await.entry(key.clone()).or_default())
    }

    async fn prune(&self, is_needed: impl Fn(&V) -> bool) {
        let mut locks = self.0.lock().await;
        locks.retain(|_, lock| Arc::get_mut(lock).is_none_or(|it| is_needed(it.get_mut())));
    }
}
