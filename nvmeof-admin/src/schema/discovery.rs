//! The shape of `[discovery]`, `[[referral]]` and `[central]`.

use std::path::PathBuf;
use std::str::FromStr;

use nvmeof_cdc::{Network, Pattern};

use super::Key;
use crate::{Address, Nqn, TlsPolicy};

const DISCOVERY_PORT: u16 = 8009;

tables! {
    /// The server's own discovery service: `[discovery]`.
    pub struct Discovery {
        /// Its name, beside the well-known one.
        nqn: Option<Nqn>,
        /// The network interfaces to announce it on.
        mdns: Vec<String>,
        /// The central controllers to register with.
        register: Vec<Link>,
    }

    /// Another discovery service that hosts are shown: `[[referral]]`.
    pub struct Referral {
        /// Where it is.
        address: Url,
        /// Its name, by default the well-known one.
        nqn: Option<Nqn>,
        /// The ports through which it is shown, by default all.
        ports: Option<Vec<Address>>,
        /// Whether it offers or requires TLS.
        tls: TlsPolicy,
    }

    /// A central discovery controller: `[central]`.
    pub struct Central {
        /// How long entries outlast the connection that they came by.
        expiry_seconds: Option<u32>,
        /// Entries of all targets together.
        max_entries: Option<usize>,
        /// Entries of one target.
        max_entries_per_target: Option<usize>,
        /// Entries of all hosts together.
        max_host_entries: Option<usize>,
        /// Where hosts may register from without a key.
        hosts_from: Vec<Network>,
        /// The targets that may register.
        targets as "target": Vec<Permit>,
        /// Which hosts see what.
        zones as "zone": Vec<Zone>,
        /// The discovery controllers whose logs are copied.
        pull: Vec<Link>,
    }

    /// Targets that may register: `[[central.target]]`.
    pub struct Permit {
        /// The names that they give in Connect.
        nqn: Option<Pattern>,
        /// Where they may connect from.
        from: Option<Vec<Network>>,
        /// Whether they must prove their names even so.
        authenticated: bool,
        /// What they may register, by default anything.
        subsystems: Option<Vec<Pattern>>,
    }

    /// Hosts, and the registered subsystems that they see: `[[central.zone]]`.
    pub struct Zone {
        /// A label for people.
        name: Option<String>,
        /// The hosts.
        hosts: Vec<Pattern>,
        /// Every host, in place of a list.
        allow_any_host: bool,
        /// What they see. It must be set.
        subsystems: Option<Vec<Pattern>>,
    }

    /// Another discovery controller, to register with or pull from. A file may give only its address.
    pub struct Link {
        /// Where it is.
        address: Url,
        /// Its name, by default the well-known one.
        nqn: Option<Nqn>,
        /// What is pulled from it, by default all.
        subsystems: Option<Vec<Pattern>>,
        /// The key with which this server proves who it is.
        dhchap_key: Option<Key>,
        /// A file that holds that key.
        dhchap_key_file: Option<PathBuf>,
        /// The key with which the controller proves who it is.
        dhchap_ctrl_key: Option<Key>,
        /// A file that holds that key.
        dhchap_ctrl_key_file: Option<PathBuf>,
        /// This server's key for TLS.
        tls_key: Option<Key>,
        /// A file that holds that key.
        tls_key_file: Option<PathBuf>,
    }
}

texts!(Pattern = "PATTERN", Network = "NETWORK");
value!(Url, Address::KIND, |json, at| at.parse(json), |it| it.0[..].into());

/// The URL of a discovery controller, in one spelling. It may have a host name, which is not
/// looked up here. The port defaults to 8009.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url(pub(crate) String);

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
