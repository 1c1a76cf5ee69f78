//! One namespace over several paths.

mod path;

use std::sync::{Arc, OnceLock};

use nvme_proto::Nsid;
use nvmeof_fabrics::Nqn;
use nvmeof_transport::host::Connector;
use nvmeof_transport::{Address, Url};
use tokio::task::JoinSet;

use self::path::{LivePath, Path};
use crate::failover::{PathState, PathTable, Router};
use crate::namespace::Route;
use crate::{Controller, Error, MultipathOptions, Namespace, NamespaceInfo};

/// One namespace, reached over one or more addresses that are reconnected in the background.
///
/// Commands take the first optimized path, or else the first non-optimized one. They move to
/// another after a path status without Do Not Retry, or a lost connection. Compare-and-write, Copy
/// and reservation changes are not sent again after a lost connection: they fail with
/// [`Error::OutcomeUnknown`].
///
/// # Flushing after a restart
///
/// A target that restarts loses its volatile write cache, and most then answer a Flush with success.
/// So [`Namespace::flush`] fails with [`Error::WritesLost`] if every path was lost while a completed
/// write was unflushed: a host cannot tell that from a restart. It keeps failing until
/// [`accept_lost_writes`](Self::accept_lost_writes). Failing over to a path that stayed connected has
/// no such effect, and nor do FUA writes or a controller without a cache.
#[derive(Clone, Debug)]
pub struct Multipath {
    namespace: Namespace,
    router: Arc<Router>,
}

impl Multipath {
    /// Tries every address once. At least one must answer, and all that do must show the same disk.
    pub async fn connect(
        connector: Arc<dyn Connector>,
        addresses: &[Address],
        subsystem: &Nqn,
        nsid: Nsid,
        options: &MultipathOptions,
    ) -> Result<Self, Error> {
        let urls: Vec<_> = addresses.iter().copied().map(Url::from).collect();
        let (table, disk, paths) = paths(connector, &urls, subsystem, nsid, options);
        let attempts = paths.into_iter().map(|path| async move { (path.open().await, path) });
        let mut attempts = JoinSet::from_iter(attempts).join_all().await;
        attempts.sort_by_key(|(_, path)| path.index);
        let disk = common_disk(&disk, &attempts)?;

        let mut reconnect_tasks = JoinSet::new();
        for (live, path) in attempts {
            path.publish(live.as_ref());
            reconnect_tasks.spawn(async move { path.keep_connected(live).await });
        }
        Ok(Self::new(disk, Arc::new(Router::new(table, options, reconnect_tasks))))
    }

    /// Starts to connect in the background, to a target that may be down, and returns at once.
    ///
    /// A host name is looked up before each attempt, and its addresses are tried in turn. The first
    /// path that answers decides which disk is meant.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(
        connector: Arc<dyn Connector>,
        urls: &[Url],
        subsystem: &Nqn,
        nsid: Nsid,
        options: &MultipathOptions,
    ) -> Connecting {
        let (table, disk, paths) = paths(connector, urls, subsystem, nsid, options);
        let run = |path: Path| async move { path.keep_connected(path.attempt().await).await };
        let router = Router::new(table, options, paths.into_iter().map(run).collect());
        Connecting { router: Arc::new(router), disk }
    }

    fn new(disk: NamespaceInfo, router: Arc<Router>) -> Self {
        Self { namespace: Namespace::new(disk, Route::Paths(Arc::clone(&router))), router }
    }

    /// The disk. A clone of it keeps the paths open.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The state of each path, in the order that their addresses were given. A host name shows as
    /// the address that last answered, or as 0.0.0.0 before any has.
    pub fn paths(&self) -> Vec<(Address, PathState)> {
        self.router.table.states()
    }

    /// The controllers that are connected now, for admin commands. The paths take their
    /// [events](Controller::next_event), so a caller should not.
    pub fn controllers(&self) -> Vec<Controller> {
        self.router.table.controllers()
    }

    /// How many times a path that had been connected was connected again.
    pub fn reconnections(&self) -> u64 {
        self.router.table.reconnections()
    }

    /// Waits until [`paths`](Self::paths), [`reconnections`](Self::reconnections) or the namespace's
    /// [size](Namespace::blocks) may have changed. It counts from this call, not from the first poll,
    /// so to miss nothing call it, look, and then await it.
    pub fn changed(&self) -> impl Future<Output = ()> + Send + use<> {
        self.router.table.changed()
    }

    /// Lets flushes succeed again after [`Error::WritesLost`]. What was written before this call and
    /// since the last good flush may be gone, and is the caller's to write again.
    pub fn accept_lost_writes(&self) {
        self.router.table.unflushed.forget();
    }

    /// Stops reconnecting and shuts every controller down. Later commands fail at once.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let mut outcome = Ok(());
        for queue in self.router.table.close() {
            outcome = outcome.and(queue.controller().shutdown().await);
        }
        outcome
    }
}

/// A [`Multipath`] that may not have reached its disk yet, from [`Multipath::start`].
///
/// It keeps trying until it, and every `Multipath` that it gave, is dropped.
#[derive(Clone, Debug)]
pub struct Connecting {
    router: Arc<Router>,
    disk: Arc<OnceLock<NamespaceInfo>>,
}

impl Connecting {
    /// Waits, with no time limit, until a path has shown the disk. It fails if the target has refused
    /// every path for good.
    pub async fn ready(&self) -> Result<Multipath, Error> {
        let table = &self.router.table;
        // The path that names the disk publishes its size a moment later.
        let disk = table.wait_for(|table| self.disk.get().filter(|_| table.blocks() > 0).cloned());
        match disk.await {
            Some(disk) => Ok(Multipath::new(disk, Arc::clone(&self.router))),
            None => Err(table.path_error().unwrap_or_else(no_address)),
        }
    }

    /// Does what [`Multipath::paths`] does, which says why it has to wait.
    pub fn paths(&self) -> Vec<(Address, PathState)> {
        self.router.table.states()
    }
}

fn paths(
    connector: Arc<dyn Connector>,
    urls: &[Url],
    subsystem: &Nqn,
    nsid: Nsid,
    options: &MultipathOptions,
) -> (Arc<PathTable>, Arc<OnceLock<NamespaceInfo>>, Vec<Path>) {
    let disk = Arc::default();
    let table = Arc::new(PathTable::new(urls.iter().map(Url::address)));
    let path = |(index, url): (usize, &Url)| Path {
        index,
        url: url.clone(),
        connector: Arc::clone(&connector),
        subsystem: subsystem.clone(),
        nsid,
        options: options.clone(),
        table: Arc::clone(&table),
        disk: Arc::clone(&disk),
    };
    let paths = urls.iter().enumerate().map(path).collect();
    (table, disk, paths)
}

/// Settles on the disk that the connected paths lead to, with the transfer limit of the narrowest.
fn common_disk(
    settled: &OnceLock<NamespaceInfo>,
    attempts: &[(Result<LivePath, Error>, Path)],
) -> Result<NamespaceInfo, Error> {
    let connected = || attempts.iter().filter_map(|(live, path)| Some((live.as_ref().ok()?, path)));
    let Some(mut disk) = connected().next().map(|(live, _)| live.disk.clone()) else {
        let failure = attempts.iter().find_map(|(live, _)| live.as_ref().err().cloned());
        return Err(failure.unwrap_or_else(no_address));
    };
    disk.max_blocks = connected().map(|(live, _)| live.disk.max_blocks).fold(u32::MAX, u32::min);
    let disk = settled.get_or_init(|| disk);
    connected().try_for_each(|(live, path)| path.check(live))?;
    Ok(disk.clone())
}

fn no_address() -> Error {
    Error::InvalidRequest("no address was given".to_owned())
}
