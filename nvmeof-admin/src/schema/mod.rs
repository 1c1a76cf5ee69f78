//! Every setting, described once.
//!
//! A setting is one field of a table such as [`Namespace`]. From that follow how the file is read,
//! its method of [`Patch`], its place in listings, and the [`Setting`] from which a program makes
//! flags and help.

#[macro_use]
mod table;
#[macro_use]
mod value;

#[cfg(feature = "server")]
mod cores;
#[cfg(feature = "server")]
mod discovery;
mod exports;
mod fault;
mod hint;
mod patch;
#[cfg(feature = "server")]
mod settings;
pub(crate) mod shape;
mod size;
mod types;
mod volumes;

pub use self::exports::{Controller, Host, Namespace, Port, Subsystem};
pub use self::fault::Fault;
pub use self::patch::Patch;
pub use self::size::Size;
pub use self::table::{Kind, Setting, Table};
pub use self::types::{AnaGroup, BackendName, Engine, Eui64, Key, Nguid, Word};
pub(crate) use self::value::{Origin, Reader, Value, as_setting};
pub use self::volumes::{Management, Pool, VolumePath};
#[cfg(feature = "server")]
pub use self::{
    cores::Cores,
    discovery::{Central, Discovery, Link, Permit, Referral, Url, Zone},
    settings::{Ceph, Limits, Rdma, Settings},
};
#[cfg(feature = "server")]
pub(crate) use self::{
    fault::{Place, Step},
    hint::{hint, likely},
};
