//! The shape of `[discovery]`, `[[referral]]` and `[central]`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use nvmeof_cdc::{Network, Pattern};
use nvmeof_target::{Address, Nqn};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::keys::Inline;
use crate::settings::{Parsed, TlsMode, names};

const DISCOVERY_PORT: u16 = 8009;

/// How each table is written, and the settings that it takes.
pub(crate) fn tables() -> [(&'static str, &'static [&'static str]); 7] {
    [
        ("[discovery]", names::<DiscoverySettings>()),
        ("[[discovery.register]]", names::<LinkTable>()),
        ("[[referral]]", names::<ReferralSettings>()),
        ("[central]", names::<CentralSettings>()),
        ("[[central.target]]", names::<TargetSettings>()),
        ("[[central.zone]]", names::<ZoneSettings>()),
        ("[[central.pull]]", names::<LinkTable>()),
    ]
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct DiscoverySettings {
    pub(super) nqn: Option<Parsed<Nqn>>,
    pub(super) mdns: Vec<String>,
    pub(super) register: Vec<LinkSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ReferralSettings {
    pub(super) address: Parsed<Url>,
    pub(super) nqn: Option<Parsed<Nqn>>,
    pub(super) ports: Option<Vec<Parsed<Address>>>,
    #[serde(default)]
    pub(super) tls: Parsed<TlsMode>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct CentralSettings {
    pub(super) expiry_seconds: Option<u32>,
    pub(super) max_entries: Option<usize>,
    pub(super) max_entries_per_target: Option<usize>,
    pub(super) max_host_entries: Option<usize>,
    pub(super) hosts_from: Vec<Parsed<Network>>,
    pub(super) target: Vec<TargetSettings>,
    pub(super) zone: Vec<ZoneSettings>,
    pub(super) pull: Vec<LinkSettings>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TargetSettings {
    pub(super) nqn: Option<Parsed<Pattern>>,
    pub(super) from: Option<Vec<Parsed<Network>>>,
    #[serde(default)]
    pub(super) authenticated: bool,
    pub(super) subsystems: Option<Vec<Parsed<Pattern>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ZoneSettings {
    /// Only for people, and for errors.
    pub(super) name: Option<String>,
    #[serde(default)]
    pub(super) hosts: Vec<Parsed<Pattern>>,
    #[serde(default)]
    pub(super) allow_any_host: bool,
    pub(super) subsystems: Vec<Parsed<Pattern>>,
}

/// Another discovery controller: a table, or only its address.
pub(super) struct LinkSettings(pub(super) LinkTable);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LinkTable {
    pub(super) address: Parsed<Url>,
    pub(super) nqn: Option<Parsed<Nqn>>,
    pub(super) subsystems: Option<Vec<Parsed<Pattern>>>,
    pub(super) dhchap_key: Option<Inline>,
    pub(super) dhchap_key_file: Option<PathBuf>,
    pub(super) dhchap_ctrl_key: Option<Inline>,
    pub(super) dhchap_ctrl_key_file: Option<PathBuf>,
    pub(super) tls_key: Option<Inline>,
    pub(super) tls_key_file: Option<PathBuf>,
}

impl<'de> Deserialize<'de> for LinkSettings {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(LinkVisitor).map(Self)
    }
}

struct LinkVisitor;

impl<'de> Visitor<'de> for LinkVisitor {
    type Value = LinkTable;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an address like \"tcp://192.0.2.1:8009\", or a table that has one")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<LinkTable, E> {
        let address = Parsed(text.trim().parse().map_err(E::custom)?);
        Ok(LinkTable { address, ..LinkTable::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<LinkTable, A::Error> {
        LinkTable::deserialize(MapAccessDeserializer::new(map))
    }
}

/// The URL of a discovery controller, in one spelling. It may have a host name, which is not
/// looked up here. The port defaults to 8009.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Url(pub(super) String);

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let (scheme, rest) = (scheme.to_ascii_lowercase(), rest.trim_end_matches('/'));
        let (host, port) = match rest.rsplit_once(':').filter(|_| !rest.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok().filter(|&port| port != 0)),
            None => (rest, Some(DISCOVERY_PORT)),
        };
        let is_name = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
            && host.chars().any(|c| c.is_ascii_alphabetic());
        let url = port.map(|port| format!("{scheme}://{host}:{port}"));
        let url = url.filter(|_| ["tcp", "rdma"].contains(&scheme.as_str()));
        let url = url.and_then(|url| match url.parse::<Address>() {
            Ok(address) => Some(address.to_string()),
            Err(_) => is_name.then_some(url),
        });
        url.map(Self).ok_or_else(|| {
            format!("{text:?} is not a tcp or rdma address, like tcp://192.0.2.1:8009")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_get_the_discovery_port_and_may_have_names() {
        for (written, meant) in [
            ("TCP://cdc.example", "tcp://cdc.example:8009"),
            ("tcp://cdc:4420/", "tcp://cdc:4420"),
            ("rdma://192.0.2.1", "rdma://192.0.2.1:8009"),
            ("tcp://[0::1]", "tcp://[::1]:8009"),
            ("tcp://[::1]:1", "tcp://[::1]:1"),
        ] {
            assert_eq!(written.parse(), Ok(Url(meant.to_owned())));
        }
        for bad in ["cdc:8009", "tcp://", "tcp://::1", "tcp://192.0.2:1", "tcp://a:0", "fc://a"] {
            assert!(bad.parse::<Url>().is_err(), "{bad}");
        }
    }
}
