//! The keys of a running target.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use nvmeof_fabrics::psk::Psk;
use nvmeof_transport::target::TlsSource;

use super::arithmetic::Arithmetic;
use super::generated::GeneratedKeys;
use super::{Denial, DhchapKey, HostConfig, Identity};
use crate::port::Port;
use crate::shared::Published;
use crate::{Nqn, TlsPolicy, Workers};

pub(crate) struct Keyring {
    table: Published<Table>,
    pub(super) generated: GeneratedKeys,
    pub(super) arithmetic: Arithmetic,
}

/// The keys of one configuration.
#[derive(Default)]
pub(super) struct Table {
    /// Counts the configurations.
    pub(super) generation: u64,
    hosts: HashMap<Nqn, Entry>,
    has_dhchap: bool,
}

struct Entry {
    config: HostConfig,
    /// The generation that brought its TLS key.
    tls_since: u64,
}

impl Table {
    pub(super) fn host(&self, nqn: &Nqn) -> Option<&HostConfig> {
        self.hosts.get(nqn).map(|entry| &entry.config)
    }

    pub(super) fn dhchap_key(&self, host: &Nqn) -> Option<&DhchapKey> {
        self.host(host)?.dhchap_key.as_ref()
    }

    /// Whether `host` still has the TLS key that it had in `generation`.
    pub(super) fn keeps_tls_key(&self, host: &Nqn, generation: u64) -> bool {
        self.hosts.get(host).is_some_and(|entry| entry.tls_since <= generation)
    }
}

impl Keyring {
    pub(crate) fn new(workers: &Workers) -> Self {
        let (table, arithmetic) = (Published::new(Table::default()), Arithmetic::new(workers));
        Self { table, generated: GeneratedKeys::default(), arithmetic }
    }

    pub(super) fn table(&self) -> Arc<Table> {
        self.table.get()
    }

    pub(crate) fn has_key(&self, host: &Nqn) -> bool {
        self.table().host(host).is_some_and(HostConfig::has_key)
    }

    pub(super) fn replace(&self, hosts: Vec<HostConfig>) {
        let old = self.table();
        let generation = old.generation + 1;
        let has_dhchap = hosts.iter().any(|host| host.dhchap_key.is_some());
        if has_dhchap {
            self.arithmetic.start();
        }
        let hosts = hosts.into_iter().map(|config| {
            let same = old.hosts.get(&config.nqn).filter(|it| it.config.tls_key == config.tls_key);
            let tls_since = same.map_or(generation, |entry| entry.tls_since);
            (config.nqn.clone(), Entry { config, tls_since })
        });
        let new = Arc::new(Table { generation, hosts: hosts.collect(), has_dhchap });
        self.table.replace(Arc::clone(&new));
        self.generated.revoke(|host, key| new.dhchap_key(host) == Some(key));
    }
}

/// What a port's transport needs for TLS, always as it is configured now.
pub(crate) struct PortKeys {
    pub(crate) port: Arc<Port>,
    pub(crate) keyring: Arc<Keyring>,
}

impl TlsSource for PortKeys {
    fn policy(&self) -> TlsPolicy {
        match self.port.config().tls {
            // Concatenation starts in plain text. Connect then refuses all else.
            TlsPolicy::Required if self.keyring.table().has_dhchap => TlsPolicy::Optional,
            policy => policy,
        }
    }

    fn keys(&self, identity: &Identity) -> Result<Vec<Psk>, String> {
        let found = if identity.is_generated() {
            let key = self.keyring.generated.find(identity);
            key.map(|key| vec![key.psk.clone()]).ok_or(Denial::UnknownGeneratedKey)
        } else {
            let table = self.keyring.table();
            let key = table.host(identity.host()).and_then(|host| host.tls_key.as_ref());
            key.ok_or(Denial::NoTlsKey).and_then(|key| {
                let candidates = key.candidates(identity);
                if candidates.is_empty() { Err(Denial::OtherTlsKey) } else { Ok(candidates) }
            })
        };
        found.map_err(|denial| denial.to_string())
    }
}

impl fmt::Debug for PortKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PortKeys").field("port", &self.port.id).finish_non_exhaustive()
    }
}
