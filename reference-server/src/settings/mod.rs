//! The configuration file's shape.

mod fault;
mod load;
mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;

use nvmeof_target::{Address, Nqn, Uuid};
use serde::Deserialize;
use toml::Spanned;

pub(crate) use self::fault::{Fault, Place};
pub(crate) use self::load::load;
pub(crate) use self::values::{BackendName, Cores, Parsed, Size, choose};
use self::values::{EngineName, Group, NguidName, PathState, Planned};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) state_dir: Option<PathBuf>,
    pub(crate) cores: Option<Cores>,
    pub(crate) limits: Limits,
    #[serde(rename = "port")]
    pub(crate) ports: Vec<Port>,
    #[serde(rename = "subsystem")]
    pub(crate) subsystems: Vec<Subsystem>,
    #[serde(rename = "host")]
    pub(crate) hosts: Vec<Host>,
    pub(crate) metrics: Option<Spanned<Planned>>,
    pub(crate) referral: Option<Spanned<Planned>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    pub(crate) connections: Option<usize>,
    pub(crate) io_queues: Option<u16>,
    pub(crate) queue_depth: Option<u16>,
    pub(crate) worker_memory: Option<Parsed<Size>>,
    pub(crate) connection_memory: Option<Parsed<Size>>,
    pub(crate) connect_timeout_seconds: Option<u32>,
    pub(crate) stall_timeout_seconds: Option<u32>,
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
    pub(crate) tls: Option<Spanned<String>>,
}

impl Port {
    pub(crate) fn new(address: Address) -> Self {
        let (listen, ana) = (Parsed(address), BTreeMap::new());
        Self { listen, subsystems: None, tos: None, ana, retired: false, tls: None }
    }
}

/// A host's keys, which are not supported. It is read only to name the one that is set.
#[derive(Deserialize)]
pub(crate) struct Host {
    #[serde(rename = "nqn")]
    _nqn: Parsed<Nqn>,
    #[serde(flatten)]
    others: BTreeMap<String, Planned>,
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
    pub(crate) block_size: Option<u32>,
    pub(crate) uuid: Option<Parsed<Uuid>>,
    pub(crate) nguid: Option<Parsed<NguidName>>,
    pub(crate) ana_group: Option<Group>,
    #[serde(default)]
    pub(crate) read_only: bool,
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
            hosts: None,
            direct: None,
            engine: None,
        }
    }
}
