//! The traits that an NVMe over Fabrics transport implements, with addresses and an in-memory fabric.
//!
//! A fabric has two halves, and either can be implemented alone: [`target`] accepts queues and
//! [`host`] opens them. Both speak in commands, data and completions, never in bytes on a wire.
//! This crate exports every type that they name, so a fabric needs no other.
//!
//! | To | Use |
//! |---|---|
//! | Let a target listen on a new transport | [`target::Fabric`] |
//! | Share resources among a thread's queues, and poll for them | [`target::Incoming::establish_on`] |
//! | Let a host connect over it | [`host::Connector`] |
//! | Join a host and a target with no network, and delay or cut what they send | [`memory`] |
//!
//! One command, from a host's queue to a target's and back:
//!
//! ```
//! use std::future::poll_fn;
//!
//! use nvmeof_transport::host::{Connector, QueueOptions};
//! use nvmeof_transport::memory::MemoryFabric;
//! use nvmeof_transport::nvme_proto::Opcode;
//! use nvmeof_transport::target::{Event, Fabric, ListenOptions};
//! use nvmeof_transport::{Buffer, CompletionEntry, Pool, QueueId, Status, SubmissionEntry};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (fabric, address) = (MemoryFabric::new(), "loop://127.0.0.1:4420".parse()?);
//! let mut listener = fabric.listen(address, &ListenOptions::default()).await?;
//! let (options, pool) = (QueueOptions::new(QueueId(1), 32), Pool::new(1 << 20));
//! let (mut host, mut target) = tokio::try_join!(
//!     fabric.connect(address, &options),
//!     async { listener.accept().await?.establish(&pool).await },
//! )?;
//!
//! host.submit(SubmissionEntry::new(Opcode::READ), Buffer::zeroed(512));
//! poll_fn(|cx| host.poll_flush(cx)).await?;
//!
//! if let Event::Command { tag, entry, .. } = poll_fn(|cx| target.poll_event(cx)).await? {
//!     let completion = CompletionEntry::new(entry.command_id(), Status::SUCCESS);
//!     target.complete(tag, completion, Some(Buffer::copy_of(&[7; 512]).into()));
//!     poll_fn(|cx| target.poll_flush(cx)).await?;
//! }
//! assert_eq!(poll_fn(|cx| host.poll_response(cx)).await?.data[..], [7; 512]);
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! `test-utils` adds the module `conformance`: the suite that TCP, RDMA and the in-memory fabric
//! pass, to run on a fabric of your own. `serde` reads and writes an [`Address`] or a [`Url`] as text.

mod address;
#[cfg(feature = "test-utils")]
pub mod conformance;
mod error;
pub mod host;
mod interface;
pub mod memory;
pub mod target;
mod tls;

pub use address::{Address, AddressError, Url};
// It expands to types of the standard library alone, so its version is no part of this API.
pub use async_trait::async_trait;
pub use error::Error;
#[doc(no_inline)]
pub use nvme_proto::{self, CompletionEntry, ControllerId, QueueId, Status, SubmissionEntry};
#[doc(no_inline)]
pub use nvmeof_discovery::{AddressSubtype, RdmaProvider};
#[doc(no_inline)]
pub use nvmeof_fabrics::TransportType;
#[doc(no_inline)]
pub use nvmeof_fabrics::psk::{Identity, Psk};
pub use nvmeof_io::{Acquire, Buffer, Lender, Loan, Parcel, Payload, Permit, Pool, Quota, Worker};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
