//! Managing an NVMe over Fabrics target: its settings, its admin API, and a client for that.
//!
//! A provisioning tool starts with a [`Client`], and gives it [`Change`](api::Change)s. Each says
//! how things are to be, so it is safe to repeat.
//!
//! ```no_run
//! use nvmeof_admin::api::Change;
//! use nvmeof_admin::schema::{Host, Namespace, Patch};
//! use nvmeof_admin::{Client, Nqn};
//!
//! # async fn provision() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("/var/lib/reference-server/admin.sock").await?;
//! let subsystem: Nqn = "nqn.2026-12.example:datasets".parse()?;
//! client.change(&Change::SetSubsystem(subsystem.clone(), Patch::default())).await?;
//!
//! let patch = Patch::<Namespace>::default().backend("/srv/a.img".parse()?).read_only(true);
//! let add = Change::SetNamespace { subsystem: subsystem.clone(), nsid: None, patch };
//! println!("it is namespace {:?}", client.change(&add).await?.nsid);
//!
//! let access = Patch::<Host>::default().allow(&[subsystem]).tls_key_file(Some("gpu.key".into()));
//! client.change(&Change::SetHost("nqn.2026-12.example:gpu".parse()?, access)).await?;
//! # Ok(())
//! # }
//! ```
//!
//! Each setting is described once, in [`schema`]. The feature `server` adds the other side of the
//! API, and with it the target, its backends and OpenSSL:
//!
//! | To | Use |
//! |---|---|
//! | Run a target that follows a file, with the admin API and metrics | `server::Server` |
//! | Read or check a configuration file | `file::Source`, `check::file` |
//! | Configure a `Target` of your own from settings | `compose::options`, `compose::config` |
//! | Write its status for Prometheus | `metrics::write` |
//! | Set up a Linux host, or rotate its keys | `hosts` |
//! | Take over from the kernel's target or from SPDK | `import::nvmet`, `import::spdk` |

#![forbid(unsafe_code)]
// The schema and the API have helpers that only the server's side calls.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

pub mod api;
mod client;
pub mod plain;
pub mod schema;
mod socket;

#[cfg(feature = "server")]
pub mod check;
#[cfg(feature = "server")]
pub mod compose;
#[cfg(feature = "server")]
mod discovery;
#[cfg(feature = "server")]
mod edit;
#[cfg(feature = "server")]
pub mod file;
#[cfg(feature = "server")]
pub mod hosts;
#[cfg(feature = "server")]
pub mod import;
#[cfg(feature = "server")]
mod keys;
#[cfg(feature = "server")]
pub mod metrics;
#[cfg(feature = "server")]
pub mod server;

/// Ways into the parsers for fuzzers, and no stable API. They open no file, panic if an invariant
/// is broken, and return whether their input was accepted.
#[cfg(any(feature = "fuzzing", all(test, feature = "server")))]
pub mod fuzzing {
    pub use crate::edit::fuzz::{configuration, edit};
    pub use crate::import::fuzz::import;
    pub use crate::server::management::record::management;
}

pub use client::{Client, ClientError};
#[doc(no_inline)]
pub use {
    nvme_proto::{ControllerId, Nsid, log::AnaState},
    nvmeof_fabrics::Nqn,
    nvmeof_fabrics::auth::{DhGroup, Hash},
    nvmeof_transport::{Address, target::TlsPolicy},
    nvmeof_volumes::{Name, Provisioning, VolumeName},
    uuid::Uuid,
};

/// Why settings cannot be used, in one line. It is a [`schema::Fault`] if one setting is to blame.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
