//! What a target serves, as a value that can be replaced while it runs.

mod check;
mod directory;
mod discovery;
mod error;
mod host;
mod keys;
mod options;
mod outage;
mod section;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::sync::Arc;

use nvmeof_backends::Backend;
use nvmeof_backends::extension::Extension;
use nvmeof_transport::target::Fabric;

pub(crate) use self::check::Claims;
pub use self::directory::{Denial, Directory, Listing, Peer, SessionId};
pub use self::discovery::{DiscoveryConfig, Referral};
pub use self::error::{ConfigError, Part};
pub use self::host::HostConfig;
pub use self::keys::KeySource;
pub use self::options::{Limits, Options, Workers};
pub(crate) use self::outage::NoStorage;
pub use self::outage::{Outage, OutageKind};
pub use self::section::Section;
use crate::{Address, AnaState, ControllerId, Nqn, Nsid, TlsPolicy, Uuid};

/// All that a target serves. Every port serves discovery as well.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Config {
    /// Where it listens.
    pub ports: Vec<PortConfig>,
    /// What hosts can connect to.
    pub subsystems: Vec<SubsystemConfig>,
    /// The hosts that have keys or rate limits.
    pub hosts: Vec<HostConfig>,
    /// What discovery offers beyond this target's own subsystems.
    pub discovery: DiscoveryConfig,
}

impl Config {
    /// Adds a port.
    #[must_use]
    pub fn with_port(mut self, port: PortConfig) -> Self {
        self.ports.push(port);
        self
    }

    /// Adds a subsystem.
    #[must_use]
    pub fn with_subsystem(mut self, subsystem: SubsystemConfig) -> Self {
        self.subsystems.push(subsystem);
        self
    }

    /// Adds a host's keys and rate limits.
    #[must_use]
    pub fn with_host(mut self, host: HostConfig) -> Self {
        self.hosts.push(host);
        self
    }
}

/// An address to listen on. A port stays the same port as long as its address and `tos` do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PortConfig {
    /// The transport that `address` is on.
    pub fabric: Arc<dyn Fabric>,
    /// Where to listen. Port 0 picks a free one.
    pub address: Address,
    /// What discovery names in place of `address`, for a port behind a forwarder.
    pub advertise: Option<Address>,
    /// The subsystems that hosts can discover and connect to here. `None` means all.
    pub subsystems: Option<BTreeSet<Nqn>>,
    /// The DSCP and ECN bits of the packets that it sends.
    pub tos: Option<u8>,
    /// Whether its connections use TLS.
    pub tls: TlsPolicy,
    /// The state of each ANA group through this port. Groups that are left out are optimized.
    pub ana: BTreeMap<AnaGroup, AnaState>,
    /// Ends this path for good: the port leaves discovery, drops its hosts, and refuses them in a
    /// way that stops them from trying again.
    pub retired: bool,
    /// Subsystems that are gone for good. Their hosts are refused in a way that stops them from
    /// trying again, while those of one that is merely not served may wait for it to come back.
    pub removed_subsystems: BTreeSet<Nqn>,
    /// Answers a Read or Write that is over the size limit with a path error, not Invalid Field, so
    /// that Linux cuts it up and sends it again. A host that comes from a target with no limit
    /// replays such commands when it reconnects.
    pub retry_oversized: bool,
}

impl PortConfig {
    /// A port that serves every subsystem.
    pub fn new(fabric: Arc<dyn Fabric>, address: Address) -> Self {
        Self {
            fabric,
            address,
            advertise: None,
            subsystems: None,
            tos: None,
            tls: TlsPolicy::Off,
            ana: BTreeMap::new(),
            retired: false,
            removed_subsystems: BTreeSet::new(),
            retry_oversized: false,
        }
    }

    pub(crate) fn serves(&self, subsystem: &Nqn) -> bool {
        subsystem.is_discovery()
            || self.subsystems.as_ref().is_none_or(|served| served.contains(subsystem))
    }

    pub(crate) fn ana_state(&self, group: AnaGroup) -> AnaState {
        let usual =
            if group == AnaGroup::DOWN { AnaState::INACCESSIBLE } else { AnaState::OPTIMIZED };
        self.ana.get(&group).copied().unwrap_or(usual)
    }
}

/// A set of namespaces under one name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SubsystemConfig {
    /// Its name. Hosts take all that has this name, on any server, for one subsystem.
    pub nqn: Nqn,
    /// Who may connect.
    pub hosts: Hosts,
    /// The ids that its controllers get. Servers that share an NQN need ranges that do not overlap.
    pub controller_ids: RangeInclusive<ControllerId>,
    /// Controllers that are kept for one host each, beside the dynamic ones.
    pub static_controllers: Vec<StaticController>,
    /// Up to 20 ASCII characters. By default it is derived from the NQN.
    pub serial: Option<String>,
    /// Up to 40 ASCII characters.
    pub model: Option<String>,
    /// Its disks.
    pub namespaces: Vec<NamespaceConfig>,
    /// What answers the admin commands, log pages and features that the target does not know.
    pub extensions: Vec<Arc<dyn Extension>>,
}

impl SubsystemConfig {
    /// A subsystem with no namespaces, that `hosts` may connect to.
    pub fn new(nqn: Nqn, hosts: Hosts) -> Self {
        Self {
            nqn,
            hosts,
            controller_ids: ControllerId(1)..=ControllerId::MAX,
            static_controllers: Vec::new(),
            serial: None,
            model: None,
            namespaces: Vec::new(),
            extensions: Vec::new(),
        }
    }

    /// Adds a namespace.
    #[must_use]
    pub fn with_namespace(mut self, namespace: NamespaceConfig) -> Self {
        self.namespaces.push(namespace);
        self
    }

    /// Adds an extension.
    #[must_use]
    pub fn with_extension(mut self, extension: Arc<dyn Extension>) -> Self {
        self.extensions.push(extension);
        self
    }

    /// The namespaces with the ids that they get if the subsystem has no history.
    pub(crate) fn numbered(&self) -> impl Iterator<Item = (Nsid, &NamespaceConfig)> {
        let positions = (1..).map(Nsid);
        positions.zip(&self.namespaces).map(|(position, it)| (it.nsid.unwrap_or(position), it))
    }
}

/// Who is let in.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hosts {
    /// Everyone.
    Any,
    /// The hosts with these names, which may be none.
    Only(BTreeSet<Nqn>),
}

impl Hosts {
    /// Whether `host` is let in.
    #[inline]
    pub fn admits(&self, host: &Nqn) -> bool {
        match self {
            Self::Any => true,
            Self::Only(hosts) => hosts.contains(host),
        }
    }

    /// Those that both let in.
    pub(crate) fn intersection(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Only(these), Self::Only(those)) => Self::Only(these & those),
            (Self::Any, only) | (only, Self::Any) => only.clone(),
        }
    }
}

/// A controller with a fixed id, which one host finds in discovery and asks for by that id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StaticController {
    /// Its id, from the subsystem's range.
    pub id: ControllerId,
    /// The host that it is for.
    pub host: Nqn,
    /// The port that it is on, as that is configured. `None` means any, one at a time.
    pub port: Option<Address>,
}

impl StaticController {
    /// A controller that `host` can reach through any port.
    pub fn new(id: ControllerId, host: Nqn) -> Self {
        Self { id, host, port: None }
    }
}

/// A disk in a subsystem.
///
/// It stays the same disk as long as `backend` is the same `Arc` and its block size and identifiers
/// are the same. The rest, and the backend's size, can change while hosts use it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NamespaceConfig {
    /// Its storage. Namespaces of several subsystems may share one if all are `read_only`.
    pub backend: Arc<dyn Backend>,
    /// Its id, up to [`Self::MAX_NSID`]. By default it keeps the id that its storage had. A new disk
    /// gets its position in a new subsystem, from 1, and otherwise an id that no host can hold.
    pub nsid: Option<Nsid>,
    /// 512, 1024, 2048 or 4096, by default the backend's. A smaller one than that is emulated.
    pub block_size: Option<u32>,
    /// What hosts know it by. By default it follows the backend's identity.
    pub uuid: Option<Uuid>,
    /// Its other identifier.
    pub nguid: Nguid,
    /// A third identifier, for a disk that had one on another target.
    pub eui64: Option<[u8; 8]>,
    /// The group whose state on a port says whether it can be reached there.
    pub ana_group: AnaGroup,
    /// Whether writes are refused.
    pub read_only: bool,
    /// Whether a write may complete before it is durable, as it does by default.
    pub write_cache: bool,
    /// Which of the subsystem's hosts see it.
    pub hosts: Hosts,
    /// The most I/O commands in a second, from all hosts together. Those over the limit wait.
    pub max_iops: Option<NonZeroU64>,
    /// The most bytes in a second that all hosts together read, write, compare, verify and copy.
    pub max_bandwidth: Option<NonZeroU64>,
    /// What its storage is called in the log, such as a path. While it is [down](Self::down), this
    /// is all that finds the id that it had.
    pub name: Option<String>,
    pub(crate) outage: Option<Outage>,
}

impl NamespaceConfig {
    /// The highest namespace id.
    pub const MAX_NSID: Nsid = Nsid(0xffff_fffe);
    /// The most namespaces in a subsystem, by which hosts size their buffers for the ANA log. It is
    /// also the highest id that the target chooses by itself.
    pub const MAX_COUNT: u32 = 2048;

    /// A writable namespace that all hosts of its subsystem see.
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self {
            backend,
            nsid: None,
            block_size: None,
            uuid: None,
            nguid: Nguid::Generated,
            eui64: None,
            ana_group: AnaGroup::FIRST,
            read_only: false,
            write_cache: true,
            hosts: Hosts::Any,
            max_iops: None,
            max_bandwidth: None,
            name: None,
            outage: None,
        }
    }

    /// Sets its id.
    #[must_use]
    pub fn with_nsid(self, nsid: Nsid) -> Self {
        Self { nsid: Some(nsid), ..self }
    }

    /// Sets its UUID.
    #[must_use]
    pub fn with_uuid(self, uuid: Uuid) -> Self {
        Self { uuid: Some(uuid), ..self }
    }

    /// A namespace whose storage cannot be had at present. Apply one that has it when it can.
    ///
    /// Meanwhile hosts see the disk that was last served under its id as inaccessible on this
    /// target, so they keep it, and wait or use another path.
    pub fn down(outage: Outage) -> Self {
        Self { outage: Some(outage), ..Self::new(Arc::new(NoStorage::default())) }
    }
}

/// A namespace's globally unique identifier. ESXi shows no disk that lacks one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Nguid {
    /// The bytes of its UUID.
    #[default]
    Generated,
    /// It has none.
    None,
    /// These bytes.
    Fixed([u8; 16]),
}

impl Nguid {
    /// What it is on a namespace with this UUID.
    pub(crate) fn bytes(self, uuid: Option<Uuid>) -> Option<[u8; 16]> {
        match self {
            Self::Generated => uuid.map(Uuid::into_bytes),
            Self::None => None,
            Self::Fixed(bytes) => Some(bytes),
        }
    }
}

/// Namespaces that are in the same ANA state on each port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AnaGroup(u8);

impl AnaGroup {
    /// The group that namespaces are in by default.
    pub const FIRST: Self = Self(1);
    /// The group with the highest number.
    pub const LAST: Self = Self(128);

    /// The group that hosts see a namespace in while it is down. It is inaccessible on every port.
    pub(crate) const DOWN: Self = Self(Self::LAST.0 + 1);

    /// The group with this number, if there is one.
    pub fn new(number: u32) -> Option<Self> {
        let group = Self(number.try_into().ok()?);
        (Self::FIRST..=Self::LAST).contains(&group).then_some(group)
    }

    /// Its number.
    pub const fn get(self) -> u32 {
        self.0 as u32
    }
}

impl fmt::Display for AnaGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
