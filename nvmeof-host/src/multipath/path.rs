//! Keeping one path connected, and its state known.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use nvme_proto::Nsid;
use nvme_proto::admin::GetLogPage;
use nvme_proto::event::AsyncEvent;
use nvme_proto::identify::MultipathCapabilities;
use nvme_proto::log::{AnaGroupDescriptor, AnaHeader, AnaLog, AnaState, ChangedNamespaces, LogId};
use nvmeof_fabrics::Nqn;
use nvmeof_transport::Url;
use nvmeof_transport::host::Connector;
use tokio::time::sleep;

use crate::error::optional;
use crate::failover::{Link, PathState, PathTable};
use crate::{Controller, Error, MultipathOptions, NamespaceInfo};

/// The least time between two scans of a path, however often it refuses commands or sends AENs.
const SCAN_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Path {
    pub(super) index: usize,
    pub(super) url: Url,
    pub(super) connector: Arc<dyn Connector>,
    pub(super) subsystem: Nqn,
    pub(super) nsid: Nsid,
    pub(super) options: MultipathOptions,
    pub(super) table: Arc<PathTable>,
    /// The disk that every path must lead to, as it was first seen.
    pub(super) disk: Arc<OnceLock<NamespaceInfo>>,
}

/// A path while it is connected.
pub(super) struct LivePath {
    link: Link,
    pub(super) disk: NamespaceInfo,
    state: AnaState,
}

impl Path {
    /// Connects to the first of its addresses that answers.
    pub(super) async fn open(&self) -> Result<LivePath, Error> {
        let mut outcome = Err(Error::Closed);
        for address in self.url.lookup().await.map_err(Error::Lookup)? {
            let (connector, options) = (Arc::clone(&self.connector), &self.options.connect);
            outcome = Controller::connect(connector, address, &self.subsystem, options).await;
            if outcome.is_ok() {
                break;
            }
        }
        let queue = outcome?.open_queue(self.options.depth).await?;
        let connection = self.table.unflushed.connected();
        self.scan(Link { index: self.index, connection, queue }).await
    }

    /// Fails unless the path leads to the same disk as all before it, and takes commands as large.
    pub(super) fn check(&self, live: &LivePath) -> Result<(), Error> {
        let (found, address) = (&live.disk, live.link.queue.controller().address());
        let ids = &found.identifiers;
        if self.table.len() > 1 && ids.uuid.is_none() && ids.nguid.is_none() && ids.eui64.is_none()
        {
            let reason =
                format!("namespace {} has no identifier to match its paths by", found.nsid);
            return Err(Error::Unsupported(reason));
        }
        let disk = self.disk.get_or_init(|| found.clone());
        let identity = |disk: &NamespaceInfo| {
            let ids = &disk.identifiers;
            (ids.uuid, ids.nguid, ids.eui64, disk.block_size)
        };
        if identity(found) != identity(disk) {
            return Err(Error::DifferentDisk(address));
        }
        if found.max_blocks < disk.max_blocks {
            let reason = format!("{address} takes smaller transfers than the other paths");
            return Err(Error::Unsupported(reason));
        }
        Ok(())
    }

    pub(super) fn publish(&self, live: Result<&LivePath, &Error>) {
        let state = match live {
            Ok(live) => return self.table.set_connected(&live.link, live.state, live.disk.blocks),
            Err(error @ Error::Refused(_)) if !error.is_retryable() => {
                PathState::Retired(error.clone())
            }
            Err(error) => PathState::Reconnecting(error.clone()),
        };
        self.table.set_lost(self.index, state);
    }

    /// Tries to connect once, and publishes the outcome.
    pub(super) async fn attempt(&self) -> Result<LivePath, Error> {
        let attempt = self.open().await.and_then(|live| self.check(&live).map(|()| live));
        self.publish(attempt.as_ref());
        attempt
    }

    /// Follows the path and reconnects it until it is retired. `attempt` has been published.
    pub(super) async fn keep_connected(&self, mut attempt: Result<LivePath, Error>) {
        while !self.table.is_retired(self.index) {
            if let Ok(live) = attempt {
                let (controller, connection) =
                    (live.link.queue.controller().clone(), live.link.connection);
                // Now, since the older paths may be gone by the next flush.
                let introduce = async {
                    self.table.ask_older_paths(connection).await;
                    pending().await
                };
                let error = tokio::select! {
                    biased;
                    error = controller.closed() => error,
                    Err(error) = self.follow(live) => error,
                    error = introduce => error,
                };
                controller.association().end(error.clone());
                self.publish(Err(&error));
            }
            sleep(self.options.reconnect_delay.max(SCAN_INTERVAL)).await;
            if self.table.is_retired(self.index) {
                return;
            }
            attempt = self.attempt().await;
        }
    }

    async fn follow(&self, mut live: LivePath) -> Result<Infallible, Error> {
        loop {
            sleep(SCAN_INTERVAL).await;
            let controller = live.link.queue.controller();
            // A path that cannot be used gets no commands, so only an AEN or a scan revives it.
            let is_unusable = live.state.path_error().is_some();
            tokio::select! {
                biased;
                outcome = next_aen(controller) => outcome?,
                () = self.table.scan_requested(self.index) => {}
                () = sleep(self.options.reconnect_delay), if is_unusable => {}
            }
            live = self.scan(live.link).await?;
            self.check(&live)?;
            self.publish(Ok(&live));
        }
    }

    /// Finds out which disk the path leads to, and in what state.
    async fn scan(&self, link: Link) -> Result<LivePath, Error> {
        let controller = link.queue.controller();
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
        Ok(LivePath { link, disk, state })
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
