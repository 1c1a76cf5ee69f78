//! Ceph RBD images, which any number of servers can export at once.

mod agreement;
mod connect;
mod ffi;
mod lease;
mod member;
mod name;
mod ownership;
mod pool;
mod presence;
mod record;
mod register;
mod session;
mod supervisor;
mod usage;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{io, thread};

use async_trait::async_trait;
use parking_lot::Mutex;

use self::connect::Place;
use self::lease::{Lease, Order};
pub use self::name::{RbdName, RbdNameError};
pub use self::pool::{RbdImage, RbdPool, RbdSnapshot};
use self::supervisor::Supervisor;
use self::usage::Usage;
use self::worker::RbdIo;
use crate::{Backend, Handle, Identity, Parcel, Sharing};

const OPEN_TIMEOUT: Duration = Duration::from_secs(15);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Who a gateway is, and how it finds its cluster. What is left out is found as Ceph's tools do:
/// through `CEPH_CONF`, `CEPH_ARGS` and `/etc/ceph`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RbdOptions {
    /// A name that no other gateway has, and that stays the same after a restart.
    pub gateway: String,
    /// Ceph's configuration file.
    pub config: Option<PathBuf>,
    /// The Ceph user, without `client.`.
    pub user: Option<String>,
    /// The file with that user's key.
    pub keyring: Option<PathBuf>,
    /// The monitors, as Ceph's `mon_host` lists them.
    pub monitors: Option<String>,
}

impl RbdOptions {
    /// The defaults, for the gateway of this name.
    pub fn new(gateway: impl Into<String>) -> Self {
        Self { gateway: gateway.into(), config: None, user: None, keyring: None, monitors: None }
    }
}

/// Why an image could not be opened. The message is one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[error("cannot open rbd:{name}: {cause}")]
pub struct RbdError {
    name: RbdName,
    cause: String,
}

impl RbdError {
    /// The image that was asked for.
    pub fn name(&self) -> &RbdName {
        &self.name
    }
}

impl From<RbdError> for io::Error {
    fn from(error: RbdError) -> Self {
        Self::other(error)
    }
}

/// An RBD image, or a read-only snapshot of one. librbd is loaded when the first is opened.
///
/// Its I/O needs a tenure from its [`Sharing`]. Each is a Ceph client of its own, so that fencing
/// one leaves the gateway's other images alone. Dropping it hands the image over, and blocks for up
/// to five seconds.
///
/// Its owner keeps other Ceph clients from writing. Once the image has shrunk, or has been removed
/// or replaced, all I/O fails until it is opened anew.
#[derive(Debug)]
pub struct Rbd {
    lease: Lease,
    place: Place,
    usage: Arc<Usage>,
    /// Closes when the supervisor has ended.
    supervisor: Mutex<Receiver<Result<Place, String>>>,
}

impl Rbd {
    /// Connects to the cluster and opens the image. This blocks, for up to 15 seconds.
    pub fn open(name: &RbdName, options: &RbdOptions) -> Result<Self, RbdError> {
        let ((sender, orders), (report, reports)) = (mpsc::channel(), mpsc::channel());
        let lease = Lease::new(sender, name.to_string(), options.gateway.clone());
        let failed = |cause| RbdError { name: name.clone(), cause };
        let supervisor = Supervisor {
            name: name.clone(),
            options: options.clone(),
            lease: lease.clone(),
            orders,
        };
        let started =
            thread::Builder::new().name("rbd-supervisor".into()).spawn(|| supervisor.run(report));
        started.map_err(|error| failed(format!("cannot start a thread: {error}")))?;
        let place = reports.recv_timeout(OPEN_TIMEOUT).unwrap_or_else(|_| {
            lease.order(Order::Stop);
            Err("Ceph's OSDs do not answer; see `ceph status`".to_owned())
        });
        Ok(Self {
            place: place.map_err(failed)?,
            lease,
            usage: Arc::default(),
            supervisor: Mutex::new(reports),
        })
    }
}

#[async_trait(?Send)]
impl Backend for Rbd {
    fn size(&self) -> u64 {
        self.lease.size() & !511
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(RbdIo { lease: self.lease.clone(), is_snapshot: self.is_read_only() }))
    }

    fn physical_block_size(&self) -> u32 {
        4096
    }

    async fn allocated(&self) -> Option<u64> {
        self.usage.allocated(&self.lease, &self.place).await
    }

    fn identity(&self) -> Option<Identity> {
        Some(Identity::Global(self.place.identity().into_bytes()))
    }

    fn has_write_cache(&self) -> bool {
        false
    }

    fn failure(&self) -> Option<String> {
        self.lease.failure()
    }

    fn is_read_only(&self) -> bool {
        self.place.snapshot.is_some()
    }

    fn sharing(&self) -> Option<Arc<dyn Sharing>> {
        Some(Arc::new(self.lease.clone()))
    }

    /// The other process is a Ceph client of its own. It asks for the image as any gateway does, or
    /// is given it when this one leaves.
    async fn begin_handover(&self) -> io::Result<Parcel> {
        self.lease.set_in_handover(true);
        Ok(Parcel::default())
    }

    fn end_handover(&self) {
        self.lease.set_in_handover(false);
    }
}

impl Drop for Rbd {
    fn drop(&mut self) {
        let is_cut_off = self.lease.current().is_none();
        self.lease.order(Order::Stop);
        if !is_cut_off {
            let supervisor = self.supervisor.get_mut();
            _ = supervisor.recv_timeout(CLOSE_TIMEOUT);
        }
    }
}
