//! Who has registered, for people to read.

use std::net::IpAddr;

use super::Registry;
use super::table::{Lease, Owner};

/// One connection's part of a registry.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Registrant {
    /// How its entries came.
    pub role: Role,
    /// Its NQN, or the name of the source that they were pulled from.
    pub name: String,
    /// Where it connected from, unless it was pulled from.
    pub address: Option<IpAddr>,
    /// What it calls itself, such as its host name. May be empty.
    pub label: String,
    /// Whether it has proved its NQN.
    pub authenticated: bool,
    /// Whether its connection is still there. If not, its entries are waiting to expire.
    pub connected: bool,
    /// How many entries it has.
    pub entries: usize,
}

/// How entries came into a registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// A target registered them.
    Target,
    /// They were pulled from a target.
    Pulled,
    /// A host registered itself.
    Host,
}

impl Registry {
    /// Each connection that has entries: targets by name, and then hosts.
    pub fn registrants(&self) -> Vec<Registrant> {
        let targets = self.subsystems.leases().map(|it| describe(Role::Target, it));
        targets.chain(self.hosts.leases().map(|it| describe(Role::Host, it))).collect()
    }
}

fn describe(role: Role, (owner, lease): (&Owner, &Lease)) -> Registrant {
    let sender = lease.sender.as_ref();
    Registrant {
        role: if matches!(owner, Owner::Pulled(_)) { Role::Pulled } else { role },
        name: owner.to_string(),
        address: sender.map(|(peer, _)| peer.address.socket().ip().to_canonical()),
        label: sender.map(|(_, entity)| entity.name.to_string()).unwrap_or_default(),
        authenticated: matches!(owner, Owner::Proven(_)),
        connected: lease.ended.is_none(),
        entries: lease.places.len(),
    }
}
