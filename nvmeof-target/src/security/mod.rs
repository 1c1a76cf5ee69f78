//! Hosts' keys, and whether a connection has shown that it has them.

use crate::shared::Shared;
use crate::{Config, Error, Nqn};

/// A host's keys.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostConfig {
    /// Its name.
    pub nqn: Nqn,
}

/// The keys of a running target.
#[derive(Default)]
pub(crate) struct Keyring {}

/// Checks the security settings, before anything changes.
pub(crate) fn check(_config: &Config) -> Result<(), Error> {
    Ok(())
}

/// Puts the keys in force, after the ports have their new settings and before new ones open.
pub(crate) fn apply(_shared: &Shared, _hosts: Vec<HostConfig>) {}

/// How far one connection is with authentication.
#[derive(Default)]
pub(crate) struct Clearance {}

impl Clearance {
    /// Whether only authentication may run. That counts against the time to connect.
    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        false
    }
}
