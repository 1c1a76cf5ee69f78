//! One worker's view of namespaces. The data path reads it with no lock or atomic operation.

use std::cell::{Ref, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use nvmeof_backends::Handle;
use nvmeof_transport::Pool;
use tokio::sync::OwnedRwLockReadGuard;

use crate::Nsid;
use crate::backlog::Backlog;
use crate::namespace::{Counters, Export, Namespace};
use crate::reservation::Snapshot;

/// A namespace that is open on this worker.
pub(crate) struct Disk {
    pub(crate) export: Arc<Export>,
    /// Outlasts reloads that change only the export.
    open: Rc<Open>,
    worker: usize,
}

struct Open {
    handle: Handle,
    reservations: RefCell<Arc<Snapshot>>,
    /// One for each pool that it has been reached through.
    backlogs: RefCell<Vec<(Pool, Rc<Backlog>)>>,
    _in_use: OwnedRwLockReadGuard<()>,
}

impl Disk {
    /// Opens `export`, or shares the handle of `earlier` if that is the same namespace.
    pub(crate) async fn open(
        export: Arc<Export>,
        earlier: Option<Rc<Self>>,
        worker: usize,
        io: &nvmeof_io::Worker,
    ) -> io::Result<Self> {
        let namespace = &export.namespace;
        let open = match earlier.filter(|disk| disk.namespace().serial == namespace.serial) {
            Some(disk) => Rc::clone(&disk.open),
            None => Rc::new(Open {
                handle: namespace.storage.open_on(io).await?,
                reservations: RefCell::new(namespace.reservations.snapshot()),
                backlogs: RefCell::default(),
                _in_use: Arc::clone(&namespace.in_use).read_owned().await,
            }),
        };
        Ok(Self { export, open, worker })
    }

    #[inline]
    pub(crate) fn namespace(&self) -> &Namespace {
        &self.export.namespace
    }

    #[inline]
    pub(crate) fn io(&self) -> &Handle {
        &self.open.handle
    }

    #[inline]
    pub(crate) fn counters(&self) -> &Counters {
        &self.namespace().counters[self.worker]
    }

    pub(crate) fn backlog(&self, pool: &Pool) -> Rc<Backlog> {
        let mut backlogs = self.open.backlogs.borrow_mut();
        let index = backlogs.iter().position(|(known, _)| known == pool).unwrap_or_else(|| {
            backlogs.push((pool.clone(), Rc::new(Backlog::new(pool))));
            backlogs.len() - 1
        });
        Rc::clone(&backlogs[index].1)
    }

    /// The current reservations, from this worker's copy unless they have changed.
    #[inline]
    pub(crate) fn reservations(&self) -> Ref<'_, Arc<Snapshot>> {
        let (shared, copy) = (&self.namespace().reservations, &self.open.reservations);
        if copy.borrow().version != shared.version() {
            copy.replace(shared.snapshot());
        }
        copy.borrow()
    }
}

/// The disks of one subsystem, indexed by namespace id.
#[derive(Default)]
pub(crate) struct DiskTable(RefCell<Vec<Option<Rc<Disk>>>>);

impl DiskTable {
    #[inline]
    pub(crate) fn get(&self, nsid: Nsid) -> Option<Rc<Disk>> {
        self.0.borrow().get(nsid.0 as usize)?.clone()
    }

    pub(crate) fn nsids(&self) -> Vec<Nsid> {
        self.0.borrow().iter().flatten().map(|disk| disk.export.nsid).collect()
    }

    pub(crate) fn replace(&self, disks: Vec<Disk>) {
        let mut table = Vec::new();
        for disk in disks {
            let index = disk.export.nsid.0 as usize;
            table.resize(table.len().max(index + 1), None);
            table[index] = Some(Rc::new(disk));
        }
        self.0.replace(table);
    }
}
