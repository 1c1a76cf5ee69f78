//! An NVMe over Fabrics target to embed: subsystems, controllers, namespaces and discovery.
//!
//! It knows no concrete transport or storage. A [`Config`] brings them in as [`Fabric`]s, from
//! `nvmeof-tcp` or `nvmeof-rdma`, and as [`Backend`]s, from `nvmeof-backends`. The [`Target`]
//! serves them on threads of its own, and can be given a new `Config` while hosts run.
//!
//! ```
//! use std::sync::Arc;
//!
//! use nvmeof_backends::Memory;
//! use nvmeof_target::{Config, Hosts, NamespaceConfig, Options, PortConfig, SubsystemConfig, Target};
//! use nvmeof_tcp::Tcp;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let disk = NamespaceConfig::new(Arc::new(Memory::new(64 << 20)?));
//! let subsystem = SubsystemConfig::new("nqn.2026-12.example:scratch".parse()?, Hosts::Any);
//! let config = Config::default()
//!     .with_port(PortConfig::new(Arc::new(Tcp::default()), "tcp://127.0.0.1:0".parse()?))
//!     .with_subsystem(subsystem.with_namespace(disk));
//!
//! let target = Target::start(Options::default(), config).await?;
//! assert_ne!(target.ports()[0].address.socket().port(), 0);
//! target.shutdown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Add, change or remove ports, disks and hosts while it runs | [`Target::update`], [`Target::apply`] |
//! | Keep identifiers, namespace ids and reservations across restarts | [`Options::state_dir`] |
//! | Make hosts authenticate, or use TLS | [`security`] |
//! | Limit the IOPS or bandwidth of a disk or a host | [`NamespaceConfig::max_iops`], [`security::HostConfig::max_iops`] |
//! | See who is connected, hear when that changes, and count I/O and errors | [`status`] |
//! | Add vendor commands, log pages or a command set | [`extension`] |
//! | Keep state or keys in a database | [`StateStore`], [`security::KeySource`] |
//! | Replace the program while hosts stay connected | [`handover`] |
//! | Refer hosts to other targets, or list those here | [`discovery`] |
//!
//! The crate has no Cargo features, and logs through `tracing`.

#![forbid(unsafe_code)]

#[macro_use]
mod throttle;

// The layers. Each imports only those above it; `docs/architecture.md` says what they do.
mod completion;
mod config;
mod error;
mod state_dir;

mod model;

mod command;

mod queue;

mod worker;

mod control;

pub mod discovery;
pub mod extension;
pub mod handover;
pub mod security;
pub mod status;

pub use config::{
    AnaGroup, Config, ConfigError, Hosts, Limits, NamespaceConfig, Nguid, Options, Part,
    PortConfig, StaticController, SubsystemConfig, Workers,
};
pub use control::{Pending, Target};
pub use error::Error;
#[doc(no_inline)]
pub use nvme_proto::log::AnaState;
#[doc(no_inline)]
pub use nvme_proto::{ControllerId, Nsid, Status};
#[doc(no_inline)]
pub use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, async_trait};
#[doc(no_inline)]
pub use nvmeof_fabrics::{HostId, Nqn};
#[doc(no_inline)]
pub use nvmeof_transport::target::{Fabric, TlsPolicy};
#[doc(no_inline)]
pub use nvmeof_transport::{Address, Error as TransportError};
pub use state_dir::{Adoption, StateDir, StateError, StateStore};
#[doc(no_inline)]
pub use uuid::Uuid;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
