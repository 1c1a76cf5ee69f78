//! Keeping one path connected, and its state known.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::admin::GetLogPage;
use nvme_proto::event::AsyncEvent;
use nvme_proto::identify::MultipathCapabilities;
use nvme_proto::log::{AnaGroupDescriptor, AnaHeader, AnaLog, AnaState, ChangedNamespaces, LogId};
use nvme_proto::{Nsid, Status};
use nvmeof_fabrics::Nqn;
use nvmeof_transport::Address;
use nvmeof_transport::host::Connector;
use tokio::time::sleep;

use crate::error::optional;
use crate::failover::{PathState, PathTable};
use crate::{Controller, Error, IoQueue, MultipathOptions, NamespaceInfo};

/// The least time between two scans of a path, however often it refuses commands or sends AENs.
const SCAN_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Path {
    pub(super) index: usize,
    pub(super) address: Address,
    pub(super) connector: Arc<dyn Connector>,
    pub(super) subsystem: Nqn,
    pub(super) nsid: Nsid,
    pub(super) options: MultipathOptions,
    pub(super) table: Arc<PathTable>,
}

/// A path while it is connected.
pub(super) struct LivePath {
    queue: IoQueue,
    pub(super) disk: NamespaceInfo,
    state: AnaState,
}

impl Path {
    pub(super) async fn open(&self) -> Result<LivePath, Error> {
        let connector = Arc::clone(&self.connector);
        let controller =
            Controller::connect(connector, self.address, &self.subsystem, &self.options.connect)
                .await?;
        self.scan(controller.open_queue(self.options.depth).await?).await
    }

    /// Fails unless `found` is the same disk as `disk`, and takes commands as large.
    pub(super) fn check(&self, found: &NamespaceInfo, disk: &NamespaceInfo) -> Result<(), Error> {
        let identity = |disk: &NamespaceInfo| {
            let ids = &disk.identifiers;
            (ids.uuid, ids.nguid, ids.eui64, disk.block_size)
        };
        if identity(found) != identity(disk) {
            return Err(Error::DifferentDisk(self.address));
        }
        if found.max_blocks < disk.max_blocks {
            let reason = format!("{} takes smaller transfers than the other paths", self.address);
            return Err(Error::Unsupported(reason));
        }
        Ok(())
    }

    pub(super) fn publish(&self, live: Result<&LivePath, &Error>) {
        let is_final = |error: &Error| {
            matches!(error, Error::Refused(_)) && error.status().is_some_and(Status::do_not_retry)
        };
        let state = match live {
            Ok(live) => PathState::Connected(live.state),
            Err(error) if is_final(error) => PathState::Retired(error.clone()),
            Err(error) => PathState::Reconnecting(error.clone()),
        };
        self.table.set(self.index, state, live.ok().map(|live| live.queue.clone()));
    }

    /// Follows the path and reconnects it until it is retired. `attempt` has been published.
    pub(super) async fn keep_connected(
        self,
        mut attempt: Result<LivePath, Error>,
        disk: NamespaceInfo,
    ) {
        loop {
            if let Ok(live) = attempt {
                let controller = live.queue.controller().clone();
                let error = tokio::select! {
                    biased;
                    error = controller.closed() => error,
                    Err(error) = self.follow(live, &disk) => error,
                };
                controller.association().end(error.clone());
                self.publish(Err(&error));
            }
            sleep(self.options.reconnect_delay.max(SCAN_INTERVAL)).await;
            if self.table.is_retired(self.index) {
                return;
            }
            attempt = self.open().await;
            attempt = attempt.and_then(|live| self.check(&live.disk, &disk).map(|()| live));
            self.publish(attempt.as_ref());
            if self.table.is_retired(self.index) {
                return;
            }
        }
    }

    async fn follow(&self, mut live: LivePath, disk: &NamespaceInfo) -> Result<Infallible, Error> {
        loop {
            sleep(SCAN_INTERVAL).await;
            let controller = live.queue.controller();
            // A path that cannot be used gets no commands, so only an AEN or a scan revives it.
            let is_unusable = live.state.path_error().is_some();
            tokio::select! {
                biased;
                outcome = next_aen(controller) => outcome?,
                () = self.table.scan_requested(self.index) => {}
                () = sleep(self.options.reconnect_delay), if is_unusable => {}
            }
            live = self.scan(live.queue).await?;
            self.check(&live.disk, disk)?;
            self.publish(Ok(&live));
        }
    }

    /// Finds out which disk the path leads to, and in what state.
    async fn scan(&self, queue: IoQueue) -> Result<LivePath, Error> {
        let controller = queue.controller();
        // Reading the logs unmasks their AENs, so it comes before Identify: a change that
        // Identify misses then sends one.
        optional(
            controller.log::<ChangedNamespaces>(LogId::CHANGED_NAMESPACES, Nsid::BROADCAST).await,
        )?;
        let log = read_ana_log(controller).await?;
        let disk = controller.namespace_info(self.nsid).await?;
        let state = match log {
            None => AnaState::OPTIMIZED,
            Some(log) => {
                let mut groups = AnaLog::parse(&log).map_err(Error::protocol)?.groups();
                let group = groups.find(|group| group.id() == disk.ana_group);
                group.map_or(AnaState::INACCESSIBLE, |group| group.state())
            }
        };
        Ok(LivePath { queue, disk, state })
    }
}

/// Waits for an AEN about namespaces or ANA. A controller that reports none never gives one.
async fn next_aen(controller: &Controller) -> Result<(), Error> {
    loop {
        match controller.next_event().await {
            Ok(AsyncEvent::ANA_CHANGED | AsyncEvent::NAMESPACE_CHANGED) => return Ok(()),
            Ok(_) => sleep(SCAN_INTERVAL).await,
            Err(Error::Status(_) | Error::Unsupported(_)) => pending().await,
            Err(error) => return Err(error),
        }
    }
}

async fn read_ana_log(controller: &Controller) -> Result<Option<Vec<u8>>, Error> {
    let identity = controller.identity();
    if !identity.cmic.contains(MultipathCapabilities::ANA) {
        return Ok(None);
    }
    // The log counts its groups in 16 bits.
    let groups = identity.nanagrpid.get().min(u16::MAX.into()) as usize;
    let length = AnaHeader::SIZE + groups * AnaGroupDescriptor::SIZE;
    let mut request = GetLogPage::new(LogId::ANA, Nsid::BROADCAST, length as u64);
    request.specific_parameter = AnaLog::RETURN_GROUPS_ONLY;
    controller.read_log(request).await.map(Some)
}
