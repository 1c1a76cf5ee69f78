//! One controller: its life, and its I/O queues.

mod admin;
mod background;
mod bring_up;
mod connect;
mod io_queue;
mod security;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use nvme_proto::event::AsyncEvent;
use nvme_proto::identify::{IdentifyController, SglSupport};
use nvme_proto::register::{Capabilities, Version};
use nvme_proto::{ControllerId, QueueId, SubmissionEntry};
use nvmeof_fabrics::Nqn;
use nvmeof_fabrics::auth::DhchapKey;
use nvmeof_transport::host::{Connector, QueueOptions};
use nvmeof_transport::{Address, Pool};
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OnceCell};

use self::admin::Admin;
use self::background::Aens;
use self::bring_up::ControllerInfo;
use self::connect::Endpoint;
pub use self::io_queue::IoQueue;
use crate::queue::{Association, SharedQueue};
use crate::security::Security;
use crate::{ConnectOptions, Error, RawQueue};

/// More than this is not sent in a capsule, whatever a controller offers.
const MAX_CAPSULE_DATA: usize = 64 << 10;
/// The memory page size that the host configures, which is the unit of MDTS.
const PAGE_SIZE: usize = 4096;

/// An enabled controller, which a background task keeps alive.
///
/// Clones refer to the same controller. Its connections close once the last clone and the last of
/// its queues are dropped; [`shutdown`](Self::shutdown) is the orderly way.
#[derive(Clone)]
pub struct Controller(Arc<Inner>);

struct Inner {
    endpoint: Endpoint,
    admin: Admin,
    info: ControllerInfo,
    events: Aens,
    /// The longest unused first, since a target needs a moment to notice that a queue is gone.
    free_queues: Mutex<VecDeque<QueueId>>,
    /// Held during a re-authentication, since two on one queue would break each other.
    authenticating: AsyncMutex<()>,
    /// Set once another controller has said that this one runs no more commands.
    stopped: OnceCell<()>,
    association: EndOnDrop,
}

struct EndOnDrop(Association);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.end(Error::Closed);
    }
}

/// Keeps a queue's number taken, and its controller open.
struct QueueLease {
    id: QueueId,
    controller: Controller,
}

impl Drop for QueueLease {
    fn drop(&mut self) {
        self.controller.0.free_queues.lock().push_back(self.id);
    }
}

impl Controller {
    /// Connects to `subsystem` at `address` and enables a controller, in the order that Linux does.
    pub async fn connect(
        connector: Arc<dyn Connector>,
        address: Address,
        subsystem: &Nqn,
        options: &ConnectOptions,
    ) -> Result<Self, Error> {
        let endpoint = Endpoint::new(connector, address, subsystem, options)?;
        let association = EndOnDrop(Association::default());
        let (queue, id) = endpoint.open_admin_queue(&association.0).await?;
        let admin = Admin::new(queue, &association.0, endpoint.options.command_timeout);
        let info = bring_up::run(&admin, id, &endpoint, &association.0).await?;
        let events = Aens::start(&admin, &info.identity).await?;
        let free_queues = Mutex::new((1..=info.io_queues).map(QueueId).collect());
        let (authenticating, stopped) = (AsyncMutex::new(()), OnceCell::new());
        let inner = Inner {
            endpoint,
            admin,
            info,
            events,
            free_queues,
            authenticating,
            stopped,
            association,
        };
        Ok(Self(Arc::new(inner)))
    }

    /// The controller's identifier.
    pub fn id(&self) -> ControllerId {
        ControllerId(self.identity().cntlid.get())
    }

    /// Where it is.
    pub fn address(&self) -> Address {
        self.0.endpoint.address
    }

    /// What Identify Controller returned when it was enabled.
    pub fn identity(&self) -> &IdentifyController {
        &self.0.info.identity
    }

    /// Its CAP property.
    pub fn capabilities(&self) -> Capabilities {
        self.0.info.capabilities
    }

    /// The revision of NVMe that it follows.
    pub fn version(&self) -> Version {
        self.0.info.version
    }

    /// How many I/O queues can be open at once.
    pub fn io_queues(&self) -> u16 {
        self.0.info.io_queues
    }

    /// The most bytes that one command moves: the controller's limit, and at most 1 MiB.
    pub fn max_transfer(&self) -> usize {
        match self.identity().mdts {
            0 => Pool::MAX_BUFFER,
            mdts => (PAGE_SIZE << mdts.min(16)).min(Pool::MAX_BUFFER),
        }
    }

    /// The most commands that can be outstanding on one I/O queue.
    pub fn max_depth(&self) -> u16 {
        let by_queue_size = self.capabilities().mqes().min(u16::MAX - 1);
        self.identity().maxcmd.get().checked_sub(1).map_or(by_queue_size, |n| n.min(by_queue_size))
    }

    /// Opens an I/O queue that tasks can share, `depth` deep or as near as the controller allows.
    pub async fn open_queue(&self, depth: u16) -> Result<IoQueue, Error> {
        Ok(IoQueue::new(self.open_raw_queue(depth, None).await?, self.clone()))
    }

    /// Opens an I/O queue with a single owner, `depth` deep or as near as the controller allows.
    ///
    /// On a fabric that registers memory, buffers from `pool` are the fast ones.
    pub async fn open_raw_queue(&self, depth: u16, pool: Option<&Pool>) -> Result<RawQueue, Error> {
        if let Some(cause) = self.association().cause() {
            return Err(cause);
        }
        let id = self.0.free_queues.lock().pop_front().ok_or_else(|| {
            Error::Unsupported(format!(
                "the controller allows only {} I/O queues",
                self.io_queues()
            ))
        })?;
        let lease = QueueLease { id, controller: self.clone() };
        let mut options = QueueOptions::new(id, depth.min(self.max_depth()).max(1) + 1);
        options.controller = Some(self.id());
        options.capsule_data_size = self.capsule_data_size();
        options.pool = pool.cloned();
        Ok(self.0.endpoint.open_io_queue(&options, self.association()).await?.with_lease(lease))
    }

    /// What protects its connections.
    pub fn security(&self) -> Security {
        self.0.endpoint.keys.security()
    }

    /// Replaces the DH-HMAC-CHAP keys, for queues that are opened or authenticated from now on.
    pub fn set_dhchap_keys(&self, host_key: DhchapKey, controller_key: Option<DhchapKey>) {
        self.0.endpoint.keys.set_dhchap(host_key, controller_key);
    }

    /// Authenticates the admin queue again, while commands go on. A failure closes the controller.
    ///
    /// With concatenation this also makes a new TLS key, for the queues that are opened later.
    pub async fn reauthenticate(&self) -> Result<(), Error> {
        self.reauthenticate_queue(self.0.admin.queue.clone(), QueueId::ADMIN).await
    }

    async fn reauthenticate_queue(&self, queue: SharedQueue, id: QueueId) -> Result<(), Error> {
        if !self.0.endpoint.keys.has_dhchap_key() {
            return Err(Error::InvalidRequest("there is no key to authenticate with".to_owned()));
        }
        let this = self.clone();
        // As a task it is never left half done, for which a target would close the queue.
        let transaction = tokio::spawn(async move {
            let _turn = this.0.authenticating.lock().await;
            let outcome = this.0.endpoint.keys.renew(&queue, id).await;
            outcome.inspect_err(|error| this.association().end(error.clone()))
        });
        transaction.await.unwrap_or(Err(Error::Closed))
    }

    /// Waits for an asynchronous event. Each goes to one caller, and dropping the future loses none.
    ///
    /// The controller reports no more of a kind until the event's log has been read.
    pub async fn next_event(&self) -> Result<AsyncEvent, Error> {
        self.0.events.next().await
    }

    /// Waits until the controller has failed or been closed, and says why.
    pub async fn closed(&self) -> Error {
        self.association().ended().await
    }

    /// Disables the controller, closes its connections and connects again.
    ///
    /// This also revives one that has failed. The old queues, and other clones, stay closed.
    pub async fn reset(&mut self) -> Result<(), Error> {
        let old = self.begin_shutdown();
        // If this fails, closing the connections has the same effect.
        _ = bring_up::disable(&self.0.admin, self.capabilities()).await;
        drop(old);
        let Endpoint { connector, address, subsystem, keys, .. } = &self.0.endpoint;
        let options = keys.current_options();
        *self = Self::connect(Arc::clone(connector), *address, subsystem, &options).await?;
        Ok(())
    }

    /// Tells the controller to shut down, waits until it has, and closes all its connections.
    pub async fn shutdown(&self) -> Result<(), Error> {
        let _closes_even_if_cancelled = self.begin_shutdown();
        bring_up::shut_down(&self.0.admin, self.capabilities()).await
    }

    pub(crate) fn association(&self) -> &Association {
        &self.0.association.0
    }

    pub(crate) fn stopped(&self) -> &OnceCell<()> {
        &self.0.stopped
    }

    fn begin_shutdown(&self) -> EndOnDrop {
        self.association().begin_shutdown();
        EndOnDrop(self.association().clone())
    }

    fn capsule_data_size(&self) -> usize {
        let identity = self.identity();
        let needs_keys = identity.sgls.contains(SglSupport::KEYED)
            && !identity.sgls.contains(SglSupport::OFFSET);
        let capsule = (identity.ioccsz.get() as usize).saturating_mul(16);
        let room = capsule.saturating_sub(SubmissionEntry::SIZE).min(MAX_CAPSULE_DATA);
        if needs_keys { 0 } else { room }
    }
}

impl fmt::Debug for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Controller")
            .field("address", &self.address())
            .field("subsystem", &self.0.endpoint.subsystem)
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
