//! Hosts' keys, and who must prove what.

mod dh_threads;
mod generated;
mod keyed_hosts;
mod keyring;
mod level;
pub(crate) mod policy;

use nvmeof_fabrics::auth::{DhGroup, DhchapKey, Hash, KeyId};
use nvmeof_fabrics::psk::Identity;

pub(crate) use self::generated::GeneratedKey;
pub use self::keyed_hosts::KeyedHosts;
pub(crate) use self::keyring::{Keyring, PortKeys};
pub use self::level::{Dhchap, KeyAge, Security};
pub(crate) use self::policy::Denial;
use crate::config::HostConfig;
