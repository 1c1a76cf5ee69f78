//! Replacing the program while hosts stay connected.
//!
//! The old process starts the new one, gives it one end of a pair of Unix sockets, and calls
//! [`Target::hand_over`](crate::Target::hand_over) with the other. The new one greets its
//! [`Predecessor`], makes a configuration with the disks that this offers, and calls
//! [`Target::take_over`](crate::Target::take_over). Both must run as the same user, or as root.
//!
//! ```
//! use std::os::unix::net::UnixStream;
//! use std::sync::Arc;
//!
//! use nvmeof_backends::Memory;
//! use nvmeof_target::handover::{Parcel, Predecessor};
//! use nvmeof_target::{Config, Error, Hosts, NamespaceConfig, Nqn, Nsid, Options};
//! use nvmeof_target::{PortConfig, SubsystemConfig, Target};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (nqn, address): (Nqn, _) = ("nqn.2026-12.example:scratch".parse()?, "tcp://127.0.0.1:0".parse()?);
//! let config = |disk: Memory| {
//!     let subsystem = SubsystemConfig::new(nqn.clone(), Hosts::Any);
//!     Config::default()
//!         .with_port(PortConfig::new(Arc::new(nvmeof_tcp::Tcp::default()), address))
//!         .with_subsystem(subsystem.with_namespace(NamespaceConfig::new(Arc::new(disk))))
//! };
//! let old = Target::start(Options::default(), config(Memory::new(1 << 20)?)).await?;
//! let port = old.ports()[0].address;
//!
//! let (ours, theirs) = UnixStream::pair()?;
//! // This is what the new process does.
//! let new = async {
//!     let predecessor = Predecessor::greet(theirs).await?;
//!     let disk = predecessor.disk(&nqn, Nsid(1)).and_then(|it| Memory::take_over(it).ok());
//!     let config = config(disk.ok_or(Error::Handover("there is no disk in memory".into()))?);
//!     let target = Target::start(Options::default(), Config::default()).await?;
//!     target.take_over(config, predecessor).await.map(|()| target)
//! };
//! let (_report, new) = tokio::try_join!(old.hand_over(ours, Parcel::default()), new)?;
//! old.shutdown().await?;
//! assert_eq!(new.ports()[0].address, port);
//! # Ok(new.shutdown().await?)
//! # }
//! ```
//!
//! For files and devices, put `nvmeof_backends::Inherited::new(predecessor.disks())` in their
//! options. A backend or a fabric of your own takes part through
//! [`Backend::begin_handover`](crate::Backend::begin_handover) and
//! [`Fabric::take_over_queue`](crate::Fabric::take_over_queue). What an
//! [extension](crate::extension) keeps in memory is not handed over.
//!
//! # Steps
//!
//! | Message | From | After it |
//! |---|---|---|
//! | Hello | New | The old target packs its disks, while I/O goes on |
//! | Offer | Old | The new target opens them, and checks its configuration against the old one |
//! | Ready | New | The old target accepts no more connections, and pauses all that it has |
//! | State | Old | The new target makes its controllers and queues, and uses none |
//! | Taken | New | The new target serves, and the old one only closes descriptors |
//!
//! The new target takes over by sending the last message, and only if that succeeds. The old one gives
//! up by shutting down its socket for reading, and then reads what has come already. The kernel orders
//! the two, so exactly one of them goes on, however long either is stopped.

#[doc(no_inline)]
pub use nvmeof_io::Parcel;

pub use crate::control::handover::{FORMAT, Predecessor, Report, refuse};
