//! The settings of discovery.

use crate::{Address, Nqn, TlsPolicy};

/// What discovery offers beyond a target's own subsystems.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DiscoveryConfig {
    /// The name that discovery answers to beside the well-known one. The default follows the
    /// server's id in the state directory. With no state directory, or if this is the well-known
    /// name, there is no other.
    pub nqn: Option<Nqn>,
    /// Other discovery controllers that hosts should ask as well.
    pub referrals: Vec<Referral>,
}

/// Another discovery controller that hosts should ask as well.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Referral {
    /// Where it is. A wildcard stands for the address at which the host found this target.
    pub address: Address,
    /// Its name, by default the well-known one.
    pub nqn: Option<Nqn>,
    /// The ports, as they are configured, through which it is shown. `None` means all.
    pub ports: Option<Vec<Address>>,
    /// Whether its port uses TLS.
    pub tls: TlsPolicy,
}

impl Referral {
    /// A referral that is shown through every port.
    pub fn new(address: Address) -> Self {
        Self { address, nqn: None, ports: None, tls: TlsPolicy::Off }
    }
}
