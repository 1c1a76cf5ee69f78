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
//!
//! A host asks for an admin queue, and a target reads the request:
//!
//! ```
//! use std::time::Duration;
//!
//! use nvme_proto::{ControllerId, QueueId};
//! use nvmeof_fabrics::{Connect, ConnectAttributes, ConnectData, FabricsCommand, HostId, Nqn};
//!
//! let connect = FabricsCommand::Connect(Connect {
//!     queue_id: QueueId::ADMIN,
//!     queue_size: 32,
//!     attributes: ConnectAttributes::empty(),
//!     keep_alive_timeout: Duration::from_secs(5),
//! });
//! let data = ConnectData {
//!     host_id: HostId([7; 16]),
//!     controller_id: ControllerId::DYNAMIC,
//!     subsystem_nqn: Nqn::discovery(),
//!     host_nqn: "nqn.2026-12.example:gpu-1".parse()?,
//! };
//! let (entry, bytes) = (connect.emit(), data.emit());
//!
//! assert_eq!(FabricsCommand::parse(&entry)?, connect);
//! assert!(ConnectData::parse(&bytes)?.subsystem_nqn.is_discovery());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

#[cfg(feature = "auth")]
pub mod auth;
mod code_points;
mod command;
mod connect;
mod error;
pub mod fc;
mod host_id;
mod nqn;
mod port;
#[cfg(feature = "auth")]
pub mod psk;
pub mod rdma;
pub mod tcp;

pub use command::{FabricsCommand, PropertySize};
pub use connect::{Authentication, Connect, ConnectAttributes, ConnectData, ConnectResponse};
pub use error::{ConnectParameter, FabricsError};
pub use host_id::{HostId, HostIdError};
pub use nqn::{Nqn, NqnError};
pub use port::{AddressFamily, PortId, TransportType};
