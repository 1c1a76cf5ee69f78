//! A central discovery controller for NVMe over Fabrics.
//!
//! | To | Use |
//! |---|---|
//! | Make a [`Target`](nvmeof_target::Target) a central controller | [`Central`], with a [`Policy`] |
//! | Copy into it the log of a target that cannot register | [`Puller`] |
//! | Register a target with a central controller | [`Registrar`] |
//!
//! All three run inside a tokio runtime, and log through `tracing`. The crate has no Cargo features.
//! Here `fabric` is a transport, such as `Arc::new(nvmeof_tcp::Tcp::default())`:
//!
//! ```
//! use std::sync::Arc;
//!
//! use nvmeof_cdc::{Central, Permit, Policy, Zone};
//! use nvmeof_target::{Config, Options, PortConfig, Target};
//! # use nvmeof_transport::memory::MemoryFabric;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (fabric, address) = (Arc::new(MemoryFabric::new()), "loop://127.0.0.1:8009".parse()?);
//! let mut policy = Policy::default();
//! let mut storage = Permit::new("nqn.2026-12.example:storage-*".parse()?);
//! storage.from = Some(vec!["192.0.2.0/28".parse()?]); // or give each target a key
//! policy.targets.push(storage);
//! policy.zones.push(Zone::new(
//!     vec!["nqn.2026-12.example:gpu-*".parse()?],
//!     vec!["nqn.2026-12.example:datasets".parse()?],
//! ));
//! let central = Central::new(policy);
//! tokio::spawn(Arc::clone(&central).run());
//!
//! let mut config = Config::default().with_port(PortConfig::new(fabric, address));
//! config.discovery.directory = Some(central);
//! let target = Target::start(Options::default(), config).await?;
//! # target.shutdown().await?;
//! # Ok(())
//! # }
//! ```

#![forbid(unsafe_code)]

mod central;
mod link;
mod policy;
mod puller;
mod registrar;
mod registry;

pub use central::Central;
pub use link::{Link, LinkState};
#[doc(no_inline)]
pub use nvmeof_host::ConnectOptions;
pub use policy::{Limits, Network, NetworkError, Pattern, PatternError, Permit, Policy, Zone};
pub use puller::Puller;
pub use registrar::Registrar;
// The state machine alone, for tests and fuzzers. It is no API.
#[doc(hidden)]
pub use registry::{Refusal, Registry, Source};
pub use registry::{Registrant, Role};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
