//! NVMe/RDMA on verbs, for targets and hosts.
//!
//! [`Rdma`] is both a [`Fabric`] and a [`Connector`], over RoCE, InfiniBand or iWARP. It loads
//! libibverbs and librdmacm when it is first used, so a program builds and starts without them.
//! It needs 64-bit Linux, and has no Cargo features. It has been run on software devices only.
//!
//! Each device that is in use gets a thread, which takes all asynchronous events of the context
//! that librdmacm has for it.
//!
//! Most programs only hand an `Arc::new(Rdma::default())` to `nvmeof-target` or `nvmeof-host`. This
//! opens a port by hand, and needs an RDMA device with that address:
//!
//! ```no_run
//! use nvmeof_rdma::Rdma;
//! use nvmeof_transport::target::{Fabric, ListenOptions};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let address = "rdma://192.0.2.1:4420".parse()?;
//! let mut port = Rdma::default().listen(address, &ListenOptions::default()).await?;
//! println!("{} wants a queue", port.accept().await?.peer());
//! # Ok(())
//! # }
//! ```

mod ffi;
mod host;
mod manager;
#[doc(hidden)]
pub mod port_counters;
mod statistics;
mod target;
#[cfg(test)]
mod tests;

use nvmeof_transport::host::{Connector, Queue, QueueOptions};
use nvmeof_transport::target::{Fabric, ListenOptions, Listener};
use nvmeof_transport::{Address, Error, async_trait};

pub use statistics::Statistics;

/// The NVMe/RDMA transport. Clones share their [`Statistics`], and their resources on a worker.
#[derive(Clone, Debug, Default)]
pub struct Rdma {
    target: target::Settings,
    wants_windows: Option<bool>,
}

impl Rdma {
    /// Sets whether a target's queues share their receives where the device can, as they do by
    /// default. Receives of their own pin 4 KiB for each slot of each queue.
    #[must_use]
    pub fn with_shared_receive_queue(mut self, enabled: bool) -> Self {
        self.target.shared_receives = (!enabled).then_some(0);
        self
    }

    /// Sets how many receives the queues of a worker share on a device. The default is 4096, and 0
    /// gives each queue its own. The device and the memlock limit may allow fewer.
    #[must_use]
    pub fn with_shared_receives(mut self, count: u16) -> Self {
        self.target.shared_receives = Some(count);
        self
    }

    /// Sets whether a target answers by Send with Invalidate if the host asks and the device can,
    /// as it does by default. Otherwise the host invalidates its key itself, which is a little slower.
    #[must_use]
    pub fn with_send_with_invalidate(mut self, enabled: bool) -> Self {
        self.target.avoids_invalidation = !enabled;
        self
    }

    /// Chooses how a host shows a command's buffer to the target: through a memory window if the
    /// device has them, or by registering it, which costs two system calls.
    ///
    /// The default is windows, except on software RoCE. That does not check a window's bounds,
    /// and a target that invalidates one twice can crash the host's kernel.
    #[must_use]
    pub fn with_memory_windows(self, enabled: bool) -> Self {
        Self { wants_windows: Some(enabled), ..self }
    }

    /// What the target's workers have done so far, summed. Host queues are not counted.
    pub fn statistics(&self) -> Statistics {
        self.target.counters.sum()
    }
}

#[async_trait]
impl Fabric for Rdma {
    async fn listen(
        &self,
        address: Address,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error> {
        Ok(Box::new(target::Port::open(&self.target, address, options)?))
    }
}

#[async_trait]
impl Connector for Rdma {
    async fn connect(
        &self,
        address: Address,
        options: &QueueOptions,
    ) -> Result<Box<dyn Queue>, Error> {
        Ok(Box::new(host::connect(address, options, self.wants_windows).await?))
    }
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
