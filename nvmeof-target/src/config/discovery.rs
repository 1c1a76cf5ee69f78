//! The settings of discovery.

use std::sync::Arc;

use super::Directory;
use crate::{Address, Config, ConfigError, Nqn, Part, StateDir, TlsPolicy, Uuid};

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
    /// Makes this a central discovery controller. Keep the same `Arc` from one configuration to
    /// the next, or registrations are lost.
    pub directory: Option<Arc<dyn Directory>>,
}

impl DiscoveryConfig {
    /// The unique name, if there is one.
    pub(crate) fn unique_nqn(&self, state_dir: Option<&StateDir>) -> Option<Nqn> {
        let derive = |it: &StateDir| Uuid::new_v5(&it.server_id(), b"discovery").into_bytes();
        let default = || state_dir.map(derive).map(Nqn::from_uuid);
        self.nqn.clone().or_else(default).filter(|nqn| !nqn.is_discovery())
    }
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

    pub(crate) fn is_shown_through(&self, port: Address) -> bool {
        self.ports.as_ref().is_none_or(|ports| ports.contains(&port))
    }
}

pub(super) fn check(config: &Config) -> Result<(), ConfigError> {
    let DiscoveryConfig { nqn, referrals, .. } = &config.discovery;
    if let Some(nqn) = nqn.as_ref().filter(|&nqn| config.subsystems.iter().any(|it| it.nqn == *nqn))
    {
        let rule = format!("{nqn} cannot name both discovery and a subsystem");
        return Err(Part::Discovery.violation("nqn", rule));
    }
    for (index, referral) in referrals.iter().enumerate() {
        let address = referral.address;
        let broken = |field, rule: &str| {
            Err(Part::Referral(index).violation(field, format!("referral {address}: {rule}")))
        };
        let is_unknown = |port: &&Address| config.ports.iter().all(|it| it.address != **port);
        if address.socket().port() == 0 {
            return broken("address", "it needs a port number");
        } else if referrals[..index]
            .iter()
            .any(|it| it.address == address && it.nqn == referral.nqn)
        {
            return broken("address", "it is listed twice");
        } else if let Some(port) = referral.ports.iter().flatten().find(is_unknown) {
            return broken("ports", &format!("there is no port {port}"));
        } else if referral.tls != TlsPolicy::Off && address.scheme() != "tcp" {
            return broken("tls", "only TCP has TLS");
        }
    }
    Ok(())
}
