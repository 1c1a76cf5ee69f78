//! A host's keys and rate limits as they are configured, and the rules that they must keep.

use std::collections::HashSet;
use std::iter;
use std::num::NonZeroU64;

use nvmeof_fabrics::auth::{DhGroup, DhchapKey, Hash};
use nvmeof_fabrics::psk::ConfiguredKey;

use crate::{Config, ConfigError, Nqn, Part, TlsPolicy};

/// A host's keys and rate limits, all of which are optional. `Debug` shows no key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostConfig {
    /// Its name.
    pub nqn: Nqn,
    /// The key that it must prove by DH-HMAC-CHAP.
    pub dhchap_key: Option<DhchapKey>,
    /// The key that the target proves if the host asks it to.
    pub dhchap_ctrl_key: Option<DhchapKey>,
    /// The hash to authenticate with, unless the host offers only longer ones. Default: SHA-256.
    pub dhchap_hash: Hash,
    /// The group to authenticate with, unless the host offers only larger ones. Default: ffdhe2048.
    pub dhchap_group: DhGroup,
    /// Whether it must prove a key, of either kind, to read the discovery log. nvme-cli 2.x cannot
    /// authenticate for that. Default: yes.
    pub dhchap_discovery: bool,
    /// Its pre-shared key for the ports that have TLS.
    pub tls_key: Option<ConfiguredKey>,
    /// A key that it may still prove in place of `dhchap_key`, until it has been given that.
    pub old_dhchap_key: Option<DhchapKey>,
    /// What the target proves to a host that proves `old_dhchap_key`. Default: `dhchap_ctrl_key`.
    pub old_dhchap_ctrl_key: Option<DhchapKey>,
    /// A key that it may still use in place of `tls_key`.
    pub old_tls_key: Option<ConfiguredKey>,
    /// Refuses its name everywhere, as for a host that has lost its key. Default: no.
    pub locked: bool,
    /// The most I/O commands in a second, on all its controllers together. Those over the limit wait.
    pub max_iops: Option<NonZeroU64>,
    /// The most bytes in a second that it reads, writes, compares, verifies and copies.
    pub max_bandwidth: Option<NonZeroU64>,
}

impl HostConfig {
    /// A host that has no keys or limits yet.
    pub fn new(nqn: Nqn) -> Self {
        Self {
            nqn,
            dhchap_key: None,
            dhchap_ctrl_key: None,
            dhchap_hash: Hash::Sha256,
            dhchap_group: DhGroup::Ffdhe2048,
            dhchap_discovery: true,
            tls_key: None,
            old_dhchap_key: None,
            old_dhchap_ctrl_key: None,
            old_tls_key: None,
            locked: false,
            max_iops: None,
            max_bandwidth: None,
        }
    }

    /// Sets the key that it must prove by DH-HMAC-CHAP.
    #[must_use]
    pub fn with_dhchap_key(self, key: DhchapKey) -> Self {
        Self { dhchap_key: Some(key), ..self }
    }

    /// Whether it has a key with which to prove its name. A controller key proves the target's.
    pub fn has_key(&self) -> bool {
        self.dhchap_key.is_some() || self.tls_key.is_some()
    }

    /// The keys that it may prove, the current one first.
    pub(crate) fn dhchap_keys(&self) -> impl Iterator<Item = &DhchapKey> {
        self.dhchap_key.iter().flat_map(|key| iter::once(key).chain(&self.old_dhchap_key))
    }

    /// The same for TLS.
    pub(crate) fn tls_keys(&self) -> impl Iterator<Item = &ConfiguredKey> {
        self.tls_key.iter().flat_map(|key| iter::once(key).chain(&self.old_tls_key))
    }

    pub(crate) fn must_authenticate(&self, is_discovery: bool) -> bool {
        self.dhchap_key.is_some() && self.must_prove_key(is_discovery)
    }

    pub(crate) fn must_use_tls(&self, is_discovery: bool) -> bool {
        self.dhchap_key.is_none() && self.must_prove_key(is_discovery)
    }

    fn must_prove_key(&self, is_discovery: bool) -> bool {
        self.has_key() && (self.dhchap_discovery || !is_discovery)
    }
}

pub(super) fn check(config: &Config) -> Result<(), ConfigError> {
    for (index, port) in config.ports.iter().enumerate() {
        if port.tls != TlsPolicy::Off && !port.fabric.supports_tls() {
            let (address, transport) = (port.address, port.address.scheme());
            let rule = format!("port {address}: its transport, {transport}, has no TLS");
            return Err(Part::Port(index).violation("tls", rule));
        }
    }
    let mut seen = HashSet::new();
    for (index, host) in config.hosts.iter().enumerate() {
        let (part, nqn) = (Part::Host(index), &host.nqn);
        if !seen.insert(nqn) {
            return Err(part.violation("nqn", format!("host {nqn} is listed twice")));
        }
        if host.dhchap_ctrl_key.is_some() && host.dhchap_key.is_none() {
            let rule = format!("host {nqn}: a controller key needs a dhchap_key beside it");
            return Err(part.violation("dhchap_ctrl_key", rule));
        }
        for (name, is_set, needed, has_it) in [
            (
                "old_dhchap_key",
                host.old_dhchap_key.is_some(),
                "a dhchap_key",
                host.dhchap_key.is_some(),
            ),
            ("old_tls_key", host.old_tls_key.is_some(), "a tls_key", host.tls_key.is_some()),
        ] {
            if is_set && !has_it {
                return Err(
                    part.violation(name, format!("host {nqn}: {name} needs {needed} beside it"))
                );
            }
        }
        let has_two_keys = host.old_dhchap_key.is_some() && host.old_dhchap_key != host.dhchap_key;
        if host.old_dhchap_ctrl_key.is_some() && !has_two_keys {
            let rule = format!(
                "host {nqn}: old_dhchap_ctrl_key needs an old_dhchap_key that is not the dhchap_key, \
                 since only the key that a host proves tells which controller key it has"
            );
            return Err(part.violation("old_dhchap_ctrl_key", rule));
        }
    }
    Ok(())
}
