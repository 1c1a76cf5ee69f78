//! An asynchronous NVMe over Fabrics host, for any [`Connector`].
//!
//! | To | Use |
//! |---|---|
//! | List the subsystems behind an address | [`discover`] |
//! | Follow referrals, hear of changes, register | [`discovery`] |
//! | Connect to one, and send it admin commands | [`Controller`] |
//! | Read and write from many tasks at once | [`Namespace`], on an [`IoQueue`] |
//! | Use it as a file, with `AsyncRead`, `AsyncWrite` and `AsyncSeek` | [`Cursor`] |
//! | Reach a target by its host name | [`Url`], [`Multipath::start`] |
//! | Use several paths, with failover and reconnection | [`Multipath`] |
//! | Submit and reap from one task, as fast as the fabric goes | [`RawQueue`] |
//!
//! Here `connector` is a transport, such as `Arc::new(nvmeof_tcp::Tcp::default())`, and `address` is
//! parsed from a URL like `tcp://192.0.2.1:4420`:
//!
//! ```
//! use nvmeof_host::{ConnectOptions, Controller, Lba, Nsid};
//!
//! # use nvmeof_target::{Config, Hosts, NamespaceConfig, PortConfig, SubsystemConfig, Target};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let connector = std::sync::Arc::new(nvmeof_transport::memory::MemoryFabric::new());
//! # let address = "loop://127.0.0.1:4420".parse()?;
//! # let disk = NamespaceConfig::new(std::sync::Arc::new(nvmeof_backends::Memory::new(1 << 20)?));
//! # let served = SubsystemConfig::new("nqn.2026-12.example:data".parse()?, Hosts::Any);
//! # let config = Config::default().with_port(PortConfig::new(connector.clone(), address));
//! # let config = config.with_subsystem(served.with_namespace(disk));
//! # let _target = Target::start(Default::default(), config).await?;
//! let options = ConnectOptions::new("nqn.2026-12.example:gpu-1".parse()?);
//! let subsystem = "nqn.2026-12.example:data".parse()?;
//! let controller = Controller::connect(connector, address, &subsystem, &options).await?;
//!
//! let disk = controller.open_queue(32).await?.namespace(Nsid(1)).await?;
//! let block = vec![7; disk.info().block_size as usize];
//! disk.write(Lba(0), &block).await?;
//! assert_eq!(disk.read(Lba(0), 1).await?[..], block);
//! controller.shutdown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! Everything runs inside a tokio runtime with timers enabled, and every future is `Send`. The
//! crate has no Cargo features. Commands and their data structures are in [`nvme_proto`].
//!
//! **The runtime must keep running.** A background task sends the keep-alives, and a target closes a
//! controller that is silent for [`ConnectOptions::keep_alive`]. A current-thread runtime runs its
//! tasks only inside `block_on`, so blocking code needs a runtime with a thread of its own:
//! `Builder::new_multi_thread().worker_threads(1)`.
//!
//! # Security
//!
//! [Keys](security) for DH-HMAC-CHAP and TLS go in [`ConnectOptions`], and hold for discovery and
//! for every path of a [`Multipath`] too. A host that is to use TLS, or to authenticate its target,
//! fails rather than go on without. [`Controller::security`] says what is in force.
//!
//! # Failure and cancellation
//!
//! A command that fails with an NVMe status affects nothing else. A lost connection, a command
//! that times out or a target that breaks the protocol closes the controller and all its queues.
//! Only [`Multipath`] reconnects.
//!
//! Any future may be dropped. Its command is then either never sent, or runs to its end unseen.

#![forbid(unsafe_code)]

mod controller;
pub mod discovery;
mod error;
mod failover;
mod multipath;
mod namespace;
mod operation;
mod options;
mod queue;
pub mod security;

pub use controller::{Controller, IoQueue};
pub use discovery::discover;
pub use error::Error;
pub use failover::PathState;
pub use multipath::{Connecting, Multipath};
pub use namespace::{Cursor, Namespace, NamespaceInfo, Registrant, Reservations};
#[doc(no_inline)]
pub use nvme_proto::{self, ControllerId, Lba, Nsid, Status};
#[doc(no_inline)]
pub use nvmeof_fabrics::{HostId, Nqn};
#[doc(no_inline)]
pub use nvmeof_transport::host::{Connector, Response};
#[doc(no_inline)]
pub use nvmeof_transport::{Address, Buffer, Error as TransportError, Pool, Url};
pub use options::{ConnectOptions, MultipathOptions};
pub use queue::{QueueFull, RawQueue};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
