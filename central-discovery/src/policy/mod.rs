//! Who may register, and who sees what.

mod network;
mod pattern;

use std::time::Duration;

use nvmeof_target::discovery::Peer;
use smart_default::SmartDefault;

pub use self::network::{Network, NetworkError};
pub(crate) use self::pattern::PatternIndex;
pub use self::pattern::{Pattern, PatternError};

/// Who may register, and who sees what. By default that is nobody and nothing.
#[derive(Clone, Debug, PartialEq, Eq, SmartDefault)]
#[non_exhaustive]
pub struct Policy {
    /// The peers that may register subsystems. They also see every host in the host log.
    pub targets: Vec<Permit>,
    /// Which hosts see which subsystems. A host that is in some zone may register itself, if it
    /// has proved its name or comes from `hosts_from`.
    pub zones: Vec<Zone>,
    /// Where hosts may register themselves from without having proved their names: nowhere.
    pub hosts_from: Vec<Network>,
    /// How long entries outlast the connection that registered them: a minute.
    #[default(Duration::from_secs(60))]
    pub expiry: Duration,
    /// How much can be registered.
    pub limits: Limits,
}

/// Lets the peers that meet all of its conditions register subsystems.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permit {
    /// The name that they give in Connect.
    pub nqn: Pattern,
    /// Where they connect from. `None` means anywhere, if they have proved their name.
    pub from: Option<Vec<Network>>,
    /// Whether they must have proved their name even if they come `from` the right place.
    pub authenticated: bool,
    /// The subsystems that they may register.
    pub subsystems: Vec<Pattern>,
}

impl Permit {
    /// Lets peers that prove this name register any subsystem, from anywhere.
    pub fn new(nqn: Pattern) -> Self {
        Self { nqn, from: None, authenticated: false, subsystems: vec![Pattern::any()] }
    }

    /// Whether `peer`, whose name matches, meets the other conditions.
    pub(crate) fn suits(&self, peer: &Peer) -> bool {
        let is_from = |network: &Network| network.contains(peer.address.socket().ip());
        match &self.from {
            Some(networks) => {
                networks.iter().any(is_from) && (peer.authenticated || !self.authenticated)
            }
            None => peer.authenticated,
        }
    }
}

/// Shows some subsystems to some hosts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Zone {
    /// The hosts.
    pub hosts: Vec<Pattern>,
    /// What they see.
    pub subsystems: Vec<Pattern>,
}

impl Zone {
    /// The zone in which `hosts` see `subsystems`.
    pub fn new(hosts: Vec<Pattern>, subsystems: Vec<Pattern>) -> Self {
        Self { hosts, subsystems }
    }
}

/// How much can be registered. Lowering a limit removes nothing, but stops further growth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SmartDefault)]
#[non_exhaustive]
pub struct Limits {
    /// Entries of all targets together, pulled ones included: 16,384.
    #[default(16384)]
    pub entries: usize,
    /// Entries of one target: 4,096.
    #[default(4096)]
    pub entries_per_target: usize,
    /// Entries of all hosts together: 16,384.
    #[default(16384)]
    pub host_entries: usize,
    /// Entries of one host: 16.
    #[default(16)]
    pub entries_per_host: usize,
}
