//! NVMe over Fabrics discovery: log pages, registrations and announcements.
//!
//! A discovery controller lists the subsystems that a host can reach in a [`Log`] of [`Entry`]s. A
//! target serves pieces of it with [`Log::read_at`]. A host reads the [`Header`] to learn the size,
//! reads that much, and then reads the header again: if the generation has moved, it starts over.
//!
//! | To | Use |
//! |---|---|
//! | Parse or build a log, and pick from it | [`Log`], [`Entry`], [`Filter`] |
//! | Do so for the host discovery log | [`HostLog`], [`HostEntry`] |
//! | Serve any form of either, from entries that many hosts share | [`Page`] |
//! | Parse or build the data of Discovery Information Management | [`Registration`], [`EntryKey`] |
//! | Parse or build the TXT record of an announcement | [`TxtRecord`] |
//!
//! These do no I/O, need only `alloc`, and keep code points, flags and attributes that they do not
//! know. To fetch or watch a target's log, see the crate `nvmeof-host`; to serve one,
//! `nvmeof-target`; and for a central discovery controller, `nvmeof-cdc`.
//!
//! ```
//! use nvmeof_discovery::{AddressSubtype, Entry, Header, Log};
//!
//! // The target.
//! let nqn = "nqn.2026-12.example:datasets".parse()?;
//! let entry = Entry::ip(AddressSubtype::TCP, "192.0.2.1:4420".parse()?, nqn);
//! let log = Log::new(7, vec![entry]);
//!
//! // The host.
//! let mut start = [0; Header::MIN_SIZE];
//! log.read_at(0, &mut start);
//! let header = Header::parse(&start)?;
//! assert_eq!(header.log_size(), Some(2048));
//!
//! let mut page = [0; 2048];
//! log.read_at(0, &mut page);
//! assert_eq!(Log::parse(&page)?.entries[0].address.as_str(), "192.0.2.1");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Features
//!
//! `mdns`, off by default, adds the module of that name, which announces and browses. It needs
//! `std` and starts threads, but needs no async runtime.
//!
//! # Specifications
//!
//! The crate follows revision 2.1 of the NVM Express Base Specification, and reads the logs of older
//! targets too. It leaves out fabric zoning and the AVE discovery log. The types cite the figures of
//! **Base 2.2**, and of **TCP 1.0** and **RDMA 1.3**, the transport specifications.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;
#[cfg(feature = "mdns")]
extern crate std;

mod address_subtype;
mod attributes;
mod entry;
mod error;
mod extended;
mod filter;
mod header;
mod host_entry;
mod key;
mod log;
#[cfg(feature = "mdns")]
pub mod mdns;
mod page;
mod record;
mod registration;
mod text;
mod txt;

pub use address_subtype::{
    AddressSubtype, RdmaConnectionManager, RdmaProvider, RdmaQueuePairType, TcpSecurity,
};
pub use attributes::{AttributeError, AttributeType, Attributes};
pub use entry::{Entry, EntryFlags, OddEntry, SubsystemType, TransportRequirements};
pub use error::{EntryError, LogError};
pub use filter::Filter;
pub use header::Header;
pub use host_entry::HostEntry;
pub use key::{EntryKey, KeyType};
pub use log::{HostLog, Log};
pub use nvme_proto::admin::DiscoveryTask;
pub use nvme_proto::log::{DiscoveryForm, HostDiscoveryForm};
pub use page::Page;
pub use record::{Record, Records};
pub use registration::{Entity, Registered, Registration, RegistrationError};
pub use text::{ServiceId, Text, TransportAddress};
pub use txt::{Protocol, TxtError, TxtRecord};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
