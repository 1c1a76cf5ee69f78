//! One namespace over several paths.

mod path;

use std::sync::Arc;

use nvme_proto::Nsid;
use nvmeof_fabrics::Nqn;
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;
use tokio::task::JoinSet;

use self::path::{LivePath, Path};
use crate::failover::{PathState, PathTable, Router};
use crate::namespace::Route;
use crate::{Error, MultipathOptions, Namespace, NamespaceInfo};

/// One namespace, reached over one or more addresses that are reconnected in the background.
///
/// Commands take the first optimized path, or else the first non-optimized one. They move to
/// another after a path status without Do Not Retry, or a lost connection. Compare-and-write, Copy
/// and reservation changes are not sent again after a lost connection: they fail with
/// [`Error::OutcomeUnknown`].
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
        let table = Arc::new(PathTable::new(addresses));
        let mut attempts = JoinSet::new();
        for (index, &address) in addresses.iter().enumerate() {
            let path = Path {
                index,
                address,
                connector: Arc::clone(&connector),
                subsystem: subsystem.clone(),
                nsid,
                options: options.clone(),
                table: Arc::clone(&table),
            };
            attempts.spawn(async move { (path.open().await, path) });
        }
        let mut attempts = attempts.join_all().await;
        attempts.sort_by_key(|(_, path)| path.index);
        let disk = common_disk(&attempts)?;

        let mut reconnect_tasks = JoinSet::new();
        for (live, path) in attempts {
            path.publish(live.as_ref());
            reconnect_tasks.spawn(path.keep_connected(live, disk.clone()));
        }
        let router = Arc::new(Router::new(table, options, reconnect_tasks));
        Ok(Self { namespace: Namespace::new(disk, Route::Paths(Arc::clone(&router))), router })
    }

    /// The disk. A clone of it keeps the paths open.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The state of each path, in the order that their addresses were given.
    pub fn paths(&self) -> Vec<(Address, PathState)> {
        self.router.table.states()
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

/// The disk that the connected paths lead to, with the transfer limit of the narrowest.
fn common_disk(attempts: &[(Result<LivePath, Error>, Path)]) -> Result<NamespaceInfo, Error> {
    let mut connected =
        attempts.iter().filter_map(|(live, path)| Some((&live.as_ref().ok()?.disk, path)));
    let Some(mut disk) = connected.next().map(|(disk, _)| disk.clone()) else {
        let failure = attempts.iter().find_map(|(live, _)| live.as_ref().err().cloned());
        return Err(failure.unwrap_or(Error::InvalidRequest("no address was given".to_owned())));
    };
    let ids = &disk.identifiers;
    if attempts.len() > 1 && ids.uuid.is_none() && ids.nguid.is_none() && ids.eui64.is_none() {
        let reason = format!("namespace {} has no identifier to match its paths by", disk.nsid);
        return Err(Error::Unsupported(reason));
    }
    for (other, path) in connected {
        disk.max_blocks = disk.max_blocks.min(other.max_blocks);
        path.check(other, &disk)?;
    }
    Ok(disk)
}
