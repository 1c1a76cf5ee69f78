//! The configuration file's shape.

mod cores;
mod explain;
mod fault;
mod loopback;
mod names;
mod size;
mod source;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use nvmeof_target::{Address, AnaGroup, Nqn, Nsid, Uuid};
use serde::Deserialize;

pub(crate) use self::cores::Cores;
pub(crate) use self::fault::{Fault, Place};
pub(crate) use self::names::{hint, likely, names};
pub(crate) use self::size::{BlockSize, Size};
pub(crate) use self::source::Source;
pub(crate) use self::values::{
    BackendName, EngineName, Group, MetricsAddress, NguidName, Parsed, PathState, TlsMode,
};
use crate::ceph::{self, Ceph};
use crate::discovery::{self, CentralSettings, DiscoverySettings, ReferralSettings};
pub(crate) use crate::keys::Host;

/// How each table is written, and the settings that it takes.
fn tables() -> Vec<(&'static str, &'static [&'static str])> {
    let own = [
        ("", names::<Settings>()),
        ("[limits]", names::<Limits>()),
        ("[ceph]", names::<Ceph>()),
        ("[[port]]", names::<Port>()),
        ("[[subsystem]]", names::<Subsystem>()),
        ("[[subsystem.namespace]]", names::<Namespace>()),
        ("[[subsystem.controller]]", names::<Controller>()),
        ("[[host]]", names::<Host>()),
    ];
    own.into_iter().chain(discovery::tables()).collect()
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    /// What relative paths start from.
    #[serde(skip)]
    pub(crate) directory: PathBuf,
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) admin_socket: Option<PathBuf>,
    pub(crate) cores: Option<Cores>,
    pub(crate) metrics: Option<Parsed<MetricsAddress>>,
    pub(crate) limits: Limits,
    pub(crate) ceph: Ceph,
    #[serde(rename = "port")]
    pub(crate) ports: Vec<Port>,
    #[serde(rename = "subsystem")]
    pub(crate) subsystems: Vec<Subsystem>,
    #[serde(rename = "host")]
    pub(crate) hosts: Vec<Host>,
    pub(crate) discovery: DiscoverySettings,
    #[serde(rename = "referral")]
    pub(crate) referrals: Vec<ReferralSettings>,
    pub(crate) central: Option<CentralSettings>,
}

impl Settings {
    /// The subsystem with this name, and its index.
    pub(crate) fn subsystem(&self, nqn: &Nqn) -> Option<(usize, &Subsystem)> {
        self.subsystems.iter().enumerate().find(|(_, subsystem)| subsystem.nqn.0 == *nqn)
    }

    /// Numbers the namespaces as a first start does.
    #[cfg(any(test, feature = "fuzzing"))]
    pub(crate) fn number_by_position(&mut self) {
        for subsystem in &mut self.subsystems {
            for (position, namespace) in (1..).zip(&mut subsystem.namespaces) {
                namespace.nsid.get_or_insert(position);
            }
        }
    }

    pub(crate) fn no_subsystem(&self, nqn: &Nqn) -> String {
        let known = self.subsystems.iter().map(|subsystem| subsystem.nqn.0.as_str());
        format!("there is no subsystem {nqn}{}", hint(nqn.as_str(), known))
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    pub(crate) connections: Option<usize>,
    pub(crate) io_queues: Option<u16>,
    pub(crate) queue_depth: Option<u16>,
    pub(crate) worker_memory: Option<Size>,
    pub(crate) connection_memory: Option<Size>,
    pub(crate) connect_timeout_seconds: Option<u32>,
    pub(crate) stall_timeout_seconds: Option<u32>,
    pub(crate) poll_microseconds: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Port {
    pub(crate) listen: Parsed<Address>,
    pub(crate) subsystems: Option<Vec<Parsed<Nqn>>>,
    pub(crate) tos: Option<u8>,
    #[serde(default)]
    pub(crate) ana: BTreeMap<Parsed<Group>, Parsed<PathState>>,
    #[serde(default)]
    pub(crate) retired: bool,
    #[serde(default)]
    pub(crate) retry_oversized: bool,
    #[serde(default)]
    pub(crate) tls: Parsed<TlsMode>,
    /// Whether `subsystems` is not in the file, but keeps this loopback port from bypassing TLS.
    #[serde(skip)]
    pub(crate) is_narrowed: bool,
}

impl Port {
    pub(crate) fn new(address: Address) -> Self {
        let (listen, ana) = (Parsed(address), BTreeMap::new());
        Self {
            listen,
            subsystems: None,
            tos: None,
            ana,
            retired: false,
            retry_oversized: false,
            tls: Parsed::default(),
            is_narrowed: false,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Subsystem {
    pub(crate) nqn: Parsed<Nqn>,
    #[serde(default)]
    pub(crate) hosts: Vec<Parsed<Nqn>>,
    #[serde(default)]
    pub(crate) allow_any_host: bool,
    pub(crate) cntlid: Option<Range>,
    pub(crate) serial: Option<String>,
    pub(crate) model: Option<String>,
    #[serde(default, rename = "controller")]
    pub(crate) controllers: Vec<Controller>,
    #[serde(default, rename = "namespace")]
    pub(crate) namespaces: Vec<Namespace>,
}

impl Subsystem {
    pub(crate) fn new(nqn: Nqn) -> Self {
        Self {
            nqn: Parsed(nqn),
            hosts: Vec::new(),
            allow_any_host: false,
            cntlid: None,
            serial: None,
            model: None,
            controllers: Vec::new(),
            namespaces: Vec::new(),
        }
    }

    /// The namespaces with their ids, or with their positions until they have been given ids.
    pub(crate) fn numbered(&self) -> impl Iterator<Item = (Nsid, &Namespace)> {
        (1..).zip(&self.namespaces).map(|(position, it)| (Nsid(it.nsid.unwrap_or(position)), it))
    }
}

/// The first and the last controller id.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Vec<u16>")]
pub(crate) struct Range(pub(crate) u16, pub(crate) u16);

impl TryFrom<Vec<u16>> for Range {
    type Error = &'static str;

    fn try_from(ids: Vec<u16>) -> Result<Self, Self::Error> {
        match ids[..] {
            [first, last] => Ok(Self(first, last)),
            _ => Err("cntlid is the first and the last id, like [1, 999]"),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Controller {
    pub(crate) cntlid: u16,
    pub(crate) host: Parsed<Nqn>,
    pub(crate) port: Option<Parsed<Address>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Namespace {
    pub(crate) backend: Parsed<BackendName>,
    pub(crate) nsid: Option<u32>,
    pub(crate) block_size: Option<BlockSize>,
    pub(crate) uuid: Option<Parsed<Uuid>>,
    pub(crate) nguid: Option<Parsed<NguidName>>,
    pub(crate) ana_group: Option<Group>,
    #[serde(default)]
    pub(crate) read_only: bool,
    pub(crate) write_cache: Option<bool>,
    pub(crate) hosts: Option<Vec<Parsed<Nqn>>>,
    pub(crate) direct: Option<bool>,
    pub(crate) engine: Option<Parsed<EngineName>>,
}

impl Namespace {
    pub(crate) fn new(backend: BackendName) -> Self {
        Self {
            backend: Parsed(backend),
            nsid: None,
            block_size: None,
            uuid: None,
            nguid: None,
            ana_group: None,
            read_only: false,
            write_cache: None,
            hosts: None,
            direct: None,
            engine: None,
        }
    }

    /// The group that it is in if it has this id.
    pub(crate) fn ana_group(&self, nsid: Nsid) -> Result<AnaGroup, String> {
        match (self.ana_group, &self.backend.0) {
            (Some(Group(group)), _) => Ok(group),
            (None, BackendName::Rbd(_)) => ceph::ana_group(nsid),
            (None, _) => Ok(AnaGroup::FIRST),
        }
    }
}
