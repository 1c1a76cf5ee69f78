#![cfg_attr(feature = "directory", doc = include_str!("../README.md"))]
#![cfg_attr(not(feature = "directory"), doc = "Thin volumes, snapshots and clones.")]
#![forbid(unsafe_code)]
// Each kind of pool uses its own part of what they share.
#![cfg_attr(not(all(feature = "ceph", feature = "directory")), allow(dead_code))]

#[cfg(feature = "ceph")]
mod ceph;
#[cfg(feature = "directory")]
mod directory;
mod dry_run;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod name;
mod pool;
mod record;
mod store;
mod volume;

pub use error::{Error, ErrorKind};
pub use name::{Name, NameError, VolumeName};
#[cfg(feature = "directory")]
#[doc(no_inline)]
pub use nvmeof_backends::FileOptions;
#[cfg(feature = "ceph")]
#[doc(no_inline)]
pub use nvmeof_backends::RbdOptions;
pub use pool::Pool;
pub use volume::{Capacity, Provisioning, Volume};
