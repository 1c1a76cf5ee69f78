//! NVMe over Fabrics commands and the wire formats of its transports.
//!
//! Each type can be both parsed and emitted, so targets and hosts share it. The crate does no I/O,
//! needs only `alloc`, and returns an error rather than panicking on anything that a peer sends.
//!
//! | Where | What |
//! |---|---|
//! | [`FabricsCommand`] | Connect, Property Get and Set, Authentication Send and Receive, and Disconnect |
//! | [`ConnectData`], [`ConnectResponse`], [`FabricsError`] | What goes with a Connect, and the answers to it |
//! | [`Nqn`], [`HostId`], [`PortId`] | Names of hosts, subsystems and ports |
//! | `auth`, `psk` | With the feature `auth`: DH-HMAC-CHAP, and the keys and identities of TLS |
//! | [`tcp`] | NVMe/TCP PDUs: negotiation, framing and digests |
//! | [`rdma`] | The private data of NVMe/RDMA connection set-up |
//! | [`fc`] | The addresses, information units and link services of Fibre Channel |
//!
//! Admin and I/O commands are in [`nvme_proto`]. For sockets and queue pairs that speak these
//! formats see the crates `nvmeof-tcp` and `nvmeof-rdma`, and for a whole host or target
//! `nvmeof-host` and `nvmeof-target`.
//!
//! A host asks for an admin queue, and a target reads the request:
//!
//! ```
//! use std::time::Duration;
//!
//! use nvme_proto::QueueId;
//! use nvmeof_fabrics::{Connect, ConnectData, FabricsCommand, HostId, Nqn};
//!
//! let mut connect = Connect::new(QueueId::ADMIN, 32);
//! connect.keep_alive_timeout = Duration::from_secs(5);
//! let connect = FabricsCommand::Connect(connect);
//! let host_nqn = "nqn.2026-12.example:gpu-1".parse()?;
//! let data = ConnectData::new(HostId([7; 16]), host_nqn, Nqn::discovery());
//! let (entry, bytes) = (connect.emit(), data.emit());
//!
//! assert_eq!(FabricsCommand::parse(&entry)?, connect);
//! assert!(ConnectData::parse(&bytes)?.subsystem_nqn.is_discovery());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A structure comes from `parse` and goes back with `emit`. To build one, start from `new` and
//! assign. TCP's PDUs depend on what a connection has negotiated, so a [`tcp::Codec`] decodes and
//! encodes them. Counts are true counts, never zero-based.
//!
//! # Features
//!
//! `auth`, off by default, adds the modules `auth` and `psk`. Their cryptography is pure Rust and
//! needs no `std` either. `fc`, on by default, adds the information units and link services to the
//! module [`fc`], which otherwise has only addresses.
//!
//! `serde` reads and writes an [`Nqn`] or a [`HostId`] as text. `arbitrary`, which needs `std`, makes
//! those, a [`FabricsCommand`], a [`ConnectData`] and a [`tcp::Header`] from a fuzzer's bytes. Each is
//! valid by itself, and [`tcp::Codec::encode_header`] turns a header into bytes.
//!
//! # Specifications
//!
//! | For | The crate follows | Its types cite |
//! |---|---|---|
//! | Commands, authentication | NVM Express Base Specification 2.0, and 2.1 for secure channel concatenation | Base 2.2 |
//! | [`tcp`], `psk` | NVM Express TCP Transport Specification 1.0, and version 1 PSK identities as Linux has them | TCP 1.0 |
//! | [`rdma`] | NVM Express RDMA Transport Specification, record format 0 | RDMA 1.3 |
//! | [`fc`] | FC-NVMe as Linux speaks it | |

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

#[cfg(feature = "auth")]
pub mod auth;
mod command;
mod connect;
mod error;
pub mod fc;
#[cfg(feature = "arbitrary")]
mod generate;
mod host_id;
mod nqn;
mod port;
#[cfg(feature = "auth")]
pub mod psk;
pub mod rdma;
#[cfg(feature = "serde")]
mod serial;
pub mod tcp;

pub use command::{FabricsCommand, PropertySize};
pub use connect::{Authentication, Connect, ConnectAttributes, ConnectData, ConnectResponse};
pub use error::{ConnectParameter, FabricsError};
pub use host_id::{HostId, HostIdError};
pub use nqn::{Nqn, NqnError};
pub use port::{AddressFamily, PortId, TransportType};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
