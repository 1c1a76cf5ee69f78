//! An asynchronous NVMe over Fabrics host, for any [`Connector`](nvmeof_transport::host::Connector).
//!
//! | To | Use |
//! |---|---|
//! | List the subsystems behind an address | [`discover`] |
//! | Follow referrals, hear of changes, register | [`discovery`] |
//! | Connect to one, and send it admin commands | [`Controller`] |
//! | Read and write from many tasks at once | [`Namespace`], on an [`IoQueue`] |
//! | Do so over several paths, with failover and reconnection | [`Multipath`] |
//! | Submit and reap from one task, as fast as the fabric goes | [`RawQueue`] |
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use nvme_proto::{Lba, Nsid};
//! use nvmeof_host::{ConnectOptions, Controller};
//! use nvmeof_transport::host::Connector;
//!
//! # async fn example(connector: Arc<dyn Connector>) -> Result<(), Box<dyn std::error::Error>> {
//! let options = ConnectOptions::new("nqn.2026-12.example:gpu-1".parse()?);
//! let (address, subsystem) = ("tcp://127.0.0.1".parse()?, "nqn.2026-12.example:data".parse()?);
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
//! Everything runs inside a tokio runtime with timers enabled, and every future is `Send`.
//!
//! # Security
//!
//! Keys for DH-HMAC-CHAP and TLS go in [`ConnectOptions`], and hold for discovery and for every path
//! of a [`Multipath`] too. A host that is to use TLS, or to authenticate its target, fails rather
//! than go on without. [`Controller::security`] says what is in force.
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
mod multipath;
mod namespace;
mod options;
mod queue;

pub use controller::{Controller, Security};
pub use discovery::discover;
pub use error::Error;
pub use multipath::{Multipath, MultipathOptions, PathState};
pub use namespace::{Namespace, NamespaceInfo, Registrant, Reservations};
pub use options::ConnectOptions;
pub use queue::{IoQueue, QueueFull, RawQueue};
