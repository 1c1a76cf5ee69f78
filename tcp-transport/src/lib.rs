//! NVMe/TCP for targets and hosts.
//!
//! [`Tcp`] is both a [`Fabric`] that a target listens on and a [`Connector`] that a host connects
//! with. It needs a tokio runtime with I/O and time enabled. Most programs only hand an
//! `Arc::new(Tcp::default())` to `nvmeof-target` or `nvmeof-host`, which then do this:
//!
//! ```
//! use nvmeof_tcp::Tcp;
//! use nvmeof_transport::host::{Connector, QueueOptions};
//! use nvmeof_transport::target::{Fabric, ListenOptions};
//! use nvmeof_transport::{Pool, QueueId};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let address = "tcp://127.0.0.1:0".parse()?;
//! let mut listener = Tcp::default().listen(address, &ListenOptions::default()).await?;
//!
//! let host = Tcp::default().with_header_digest(true).with_data_digest(true);
//! let options = QueueOptions::new(QueueId::ADMIN, 32);
//! let (_host_queue, target_queue) = tokio::try_join!(
//!     host.connect(listener.address(), &options),
//!     async { listener.accept().await?.establish(&Pool::new(1 << 20)).await },
//! )?;
//! assert_eq!(target_queue.info().capsule_data_size, 16 * 1024);
//! # Ok(())
//! # }
//! ```
//!
//! [`PipeFabric`] is the same over memory, so that a test or a fuzzer can drive a target by bytes.
//!
//! # Features
//!
//! Neither is on by default. Without `tls`, a connection that is to use TLS fails.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | TLS 1.3 with a pre-shared key, on the system's OpenSSL: see [`ListenOptions::tls`] and [`QueueOptions::tls`] |
//! | `vendored-openssl` | The same, on an OpenSSL that is built from source |
//!
//! # Limits
//!
//! | | |
//! |---|---|
//! | Data in a capsule to the target | 16 KiB |
//! | Data in an H2CData PDU to the target | 1 MiB |
//! | R2Ts outstanding for a command | 1 |
//! | Time until a vanished peer, or one that reads nothing, is given up | 60 s |
//! | Time that a peer gets to take a termination request | 2 s |
//!
//! The crate also compiles for macOS, where it has never been run. There a host cannot choose its
//! interface, and the system decides when a peer that acknowledges no data is given up.
//!
//! # Memory
//!
//! An idle connection holds no buffer. The connections of a worker share a bounded amount beside the
//! pool, which is closed to a host until it has
//! [authenticated](nvmeof_transport::target::Queue::authenticated). When that is used up, they read
//! less at a time, or wait. The figures are in the project's `docs/memory.md`.
//!
//! Connections that have no worker share it with those that the same thread opens through the same
//! [`Tcp`] or its clones. Their hosts count as authenticated from the start.

mod channel;
mod connection;
mod crc;
mod host;
mod memory;
mod pipe;
mod pipe_fabric;
mod receive;
mod send;
mod socket;
mod staging;
mod target;
mod tls;

pub use crc::crc32c;
pub use nvmeof_fabrics::tcp::Alignment;
use nvmeof_fabrics::tcp::{Digests, IcRequest};
use nvmeof_transport::host::{Connector, Queue, QueueOptions};
use nvmeof_transport::target::{Detached, Fabric, ListenOptions, Listener, QueueInfo};
use nvmeof_transport::{Address, Error, Parcel, async_trait};
use tokio::net::TcpListener;

use self::memory::{Memory, Peer, SharedByThread};
pub use self::pipe::Pipe;
pub use self::pipe_fabric::PipeFabric;
use self::socket::{Kernel, Socket};

/// The most data that the target takes in a capsule.
const CAPSULE_DATA_SIZE: usize = 16 * 1024;

/// The NVMe/TCP transport.
///
/// Its options are what a host asks for. A target grants whatever each host asks.
#[derive(Clone, Debug, Default)]
pub struct Tcp {
    request: IcRequest,
    shared: SharedByThread,
}

impl Tcp {
    /// Sets whether each PDU header carries a CRC32C. Connecting fails if the target declines.
    #[must_use]
    pub fn with_header_digest(mut self, enabled: bool) -> Self {
        self.request.digests.set(Digests::HEADER, enabled);
        self
    }

    /// Sets whether each PDU's data carries a CRC32C. Connecting fails if the target declines.
    #[must_use]
    pub fn with_data_digest(mut self, enabled: bool) -> Self {
        self.request.digests.set(Digests::DATA, enabled);
        self
    }

    /// Sets where in a PDU the target must start its data (HPDA).
    #[must_use]
    pub fn with_data_alignment(mut self, alignment: Alignment) -> Self {
        self.request.alignment = alignment;
        self
    }

    async fn connect_by<F: Future<Output = std::io::Result<Socket>>>(
        &self,
        dial: impl Fn() -> F,
        options: &QueueOptions,
    ) -> Result<Box<dyn Queue>, Error> {
        let memory = Memory { shared: self.shared.get(), peer: Peer::Target };
        Ok(Box::new(host::HostQueue::connect(dial, &self.request, options, memory).await?))
    }
}

#[async_trait]
impl Fabric for Tcp {
    async fn listen(
        &self,
        address: Address,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error> {
        Ok(Box::new(target::Port::open(address.socket(), options, self.shared.clone())?))
    }

    fn supports_tls(&self) -> bool {
        cfg!(feature = "tls")
    }

    fn take_over_listener(
        &self,
        mut parcel: Parcel,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error> {
        let listener = TcpListener::from_std(parcel.take_descriptor()?.into())?;
        Ok(Box::new(target::Port::new(listener, options, self.shared.clone())?))
    }

    fn take_over_queue(&self, parcel: Parcel, info: QueueInfo) -> Result<Box<dyn Detached>, Error> {
        Ok(Box::new(target::HandedOver { parcel, info }))
    }
}

#[async_trait]
impl Connector for Tcp {
    async fn connect(
        &self,
        address: Address,
        options: &QueueOptions,
    ) -> Result<Box<dyn Queue>, Error> {
        let (source, interface) = (options.source_for(address)?, options.interface.as_deref());
        let dial = || async {
            Kernel::connect(address.socket(), source, interface, options.tos)
                .await
                .map(Socket::Kernel)
        };
        self.connect_by(dial, options).await
    }

    fn supports_tls(&self) -> bool {
        cfg!(feature = "tls")
    }
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
