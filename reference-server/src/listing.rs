//! What a configuration holds, in the form that the admin API lists. It has no keys.

use std::collections::BTreeMap;

use nvmeof_target::{AnaGroup, Config, Nqn};
use serde::{Deserialize, Serialize};

use crate::settings::{self, Parsed, Settings};

/// The settings of a `[[host]]` that are secret. Each can also be in a file.
pub(crate) const KEYS: [&str; 3] = ["dhchap_key", "dhchap_ctrl_key", "tls_key"];

#[derive(Default, Serialize)]
pub(crate) struct Listing {
    pub(crate) ports: Vec<Port>,
    pub(crate) subsystems: Vec<Subsystem>,
    pub(crate) hosts: Vec<Host>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Port {
    pub(crate) listen: String,
    pub(crate) subsystems: Option<Vec<String>>,
    pub(crate) tls: String,
    pub(crate) tos: Option<u8>,
    pub(crate) ana: BTreeMap<u32, String>,
    pub(crate) retired: bool,
    pub(crate) retry_oversized: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Subsystem {
    pub(crate) nqn: String,
    pub(crate) hosts: Vec<String>,
    pub(crate) allow_any_host: bool,
    pub(crate) cntlid: Option<[u16; 2]>,
    pub(crate) serial: Option<String>,
    pub(crate) model: Option<String>,
    pub(crate) namespaces: Vec<Namespace>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Namespace {
    pub(crate) nsid: u32,
    pub(crate) backend: String,
    pub(crate) block_size: Option<u32>,
    pub(crate) uuid: Option<String>,
    pub(crate) nguid: Option<String>,
    pub(crate) ana_group: u32,
    pub(crate) read_only: bool,
    pub(crate) write_cache: Option<bool>,
    pub(crate) hosts: Option<Vec<String>>,
    pub(crate) direct: Option<bool>,
    pub(crate) engine: Option<String>,
}

/// A host that a subsystem names, or that has keys.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Host {
    pub(crate) nqn: String,
    pub(crate) subsystems: Vec<String>,
    /// Which of [`KEYS`] it has.
    pub(crate) keys: Vec<String>,
    /// It has lost its key, and is refused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) locked: bool,
}

impl Listing {
    pub(crate) fn of(settings: &Settings) -> Self {
        let mut hosts = BTreeMap::<String, Host>::new();
        for subsystem in &settings.subsystems {
            for host in names(&subsystem.hosts) {
                hosts.entry(host).or_default().subsystems.push(subsystem.nqn.0.to_string());
            }
        }
        for host in &settings.hosts {
            let has = [
                host.dhchap_key.is_some() || host.dhchap_key_file.is_some(),
                host.dhchap_ctrl_key.is_some() || host.dhchap_ctrl_key_file.is_some(),
                host.tls_key.is_some() || host.tls_key_file.is_some(),
            ];
            let keys = KEYS.into_iter().zip(has).filter(|it| it.1).map(|it| it.0.to_owned());
            hosts.entry(host.nqn.0.to_string()).or_default().keys.extend(keys);
        }
        Self {
            ports: settings.ports.iter().map(Port::of).collect(),
            subsystems: settings.subsystems.iter().map(Subsystem::of).collect(),
            hosts: hosts.into_iter().map(|(nqn, host)| Host { nqn, ..host }).collect(),
        }
    }

    /// Marks the hosts that are locked out in `config`, and adds those that no setting names.
    pub(crate) fn with_locks(mut self, config: &Config) -> Self {
        for nqn in config.hosts.iter().filter(|it| it.locked).map(|it| it.nqn.to_string()) {
            match self.hosts.binary_search_by(|host| host.nqn.cmp(&nqn)) {
                Ok(at) => self.hosts[at].locked = true,
                Err(at) => self.hosts.insert(at, Host { nqn, locked: true, ..Host::default() }),
            }
        }
        self
    }
}

impl Port {
    fn of(port: &settings::Port) -> Self {
        let ana = port.ana.iter().map(|(group, state)| (group.0.0.get(), state.0.to_string()));
        Self {
            listen: port.listen.0.to_string(),
            subsystems: port.subsystems.as_deref().map(names),
            tls: port.tls.0.to_string(),
            tos: port.tos,
            ana: ana.collect(),
            retired: port.retired,
            retry_oversized: port.retry_oversized,
        }
    }
}

impl Subsystem {
    fn of(subsystem: &settings::Subsystem) -> Self {
        let namespaces = subsystem.numbered().map(|(nsid, namespace)| Namespace {
            nsid: nsid.0,
            backend: namespace.backend.0.to_string(),
            block_size: namespace.block_size.map(|size| size.0),
            uuid: namespace.uuid.as_ref().map(|uuid| uuid.0.to_string()),
            nguid: namespace.nguid.as_ref().map(|nguid| nguid.0.to_string()),
            ana_group: namespace.ana_group(nsid).unwrap_or(AnaGroup::FIRST).get(),
            read_only: namespace.read_only,
            write_cache: namespace.write_cache,
            hosts: namespace.hosts.as_deref().map(names),
            direct: namespace.direct,
            engine: namespace.engine.as_ref().map(|engine| engine.0.to_string()),
        });
        Self {
            nqn: subsystem.nqn.0.to_string(),
            hosts: names(&subsystem.hosts),
            allow_any_host: subsystem.allow_any_host,
            cntlid: subsystem.cntlid.map(|range| [range.0, range.1]),
            serial: subsystem.serial.clone(),
            model: subsystem.model.clone(),
            namespaces: namespaces.collect(),
        }
    }
}

fn names(list: &[Parsed<Nqn>]) -> Vec<String> {
    list.iter().map(|name| name.0.to_string()).collect()
}
