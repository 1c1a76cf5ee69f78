//! The keys of a running target.

use std::collections::HashMap;
use std::sync::Arc;
use std::{fmt, io};

use arc_swap::ArcSwap;
use nvmeof_fabrics::psk::Psk;
use nvmeof_transport::target::TlsSource;
use parking_lot::Mutex;

use super::dh_threads::DhThreads;
use super::generated::GeneratedKeys;
use super::{Denial, DhchapKey, HostConfig, Identity, KeyAge, Security};
use crate::config::KeySource;
use crate::model::port::Port;
use crate::{Nqn, Options, TlsPolicy};

pub(crate) struct Keyring {
    table: ArcSwap<Table>,
    source: Option<Arc<dyn KeySource>>,
    /// What the source has last said of each host, as a table of one.
    found: Mutex<HashMap<Nqn, Arc<Table>>>,
    pub(crate) generated: GeneratedKeys,
    pub(crate) dh_threads: DhThreads,
}

/// The keys of one configuration.
#[derive(Default)]
pub(crate) struct Table {
    /// Counts the configurations.
    pub(crate) generation: u64,
    hosts: HashMap<Nqn, Entry>,
    has_dhchap: bool,
}

struct Entry {
    config: HostConfig,
    /// The generation since which none of its TLS keys has been taken away.
    tls_since: u64,
}

impl Table {
    pub(crate) fn host(&self, nqn: &Nqn) -> Option<&HostConfig> {
        self.hosts.get(nqn).map(|entry| &entry.config)
    }

    pub(crate) fn dhchap_key(&self, host: &Nqn) -> Option<&DhchapKey> {
        self.host(host)?.dhchap_key.as_ref()
    }

    /// Whether `key` is the current or the old key of `host`.
    pub(crate) fn accepts(&self, host: &Nqn, key: &DhchapKey) -> bool {
        self.host(host).is_some_and(|host| host.dhchap_keys().any(|it| it == key))
    }

    /// Whether `host` still has the TLS keys that it had in `generation`.
    pub(crate) fn keeps_tls_key(&self, host: &Nqn, generation: u64) -> bool {
        self.hosts.get(host).is_some_and(|entry| entry.tls_since <= generation)
    }
}

impl Keyring {
    pub(crate) fn new(options: &Options) -> Self {
        let (table, found, generated) = Default::default();
        let (source, dh_threads) = (options.keys.clone(), DhThreads::new(&options.workers));
        Self { table, source, found, generated, dh_threads }
    }

    /// The table that has the keys of `host`, if any has.
    pub(crate) fn table_for(&self, host: &Nqn) -> Arc<Table> {
        let table = self.table();
        if self.source.is_none() || table.host(host).is_some() {
            return table;
        }
        self.found.lock().get(host).cloned().unwrap_or(table)
    }

    /// The same, once the source has been asked about a host that is not configured.
    pub(crate) async fn look_up(&self, host: &Nqn) -> io::Result<Arc<Table>> {
        let table = self.table();
        let Some(source) = self.source.as_ref().filter(|_| table.host(host).is_none()) else {
            return Ok(table);
        };
        let Some(config) = source.host(host).await? else {
            self.found.lock().remove(host);
            return Ok(self.table());
        };
        if config.tls_key.is_some() || config.max_iops.or(config.max_bandwidth).is_some() {
            return Err(io::Error::other("only the configuration can have TLS keys or limits"));
        }
        // Anyone can make up names, so only those that have a key are kept.
        let is_kept = config.has_key();
        let hosts = HashMap::from([(host.clone(), Entry { config, tls_since: u64::MAX })]);
        let table = Arc::new(Table { hosts, ..Table::default() });
        match is_kept {
            true => self.found.lock().insert(host.clone(), Arc::clone(&table)),
            false => self.found.lock().remove(host),
        };
        Ok(table)
    }

    pub(crate) fn table(&self) -> Arc<Table> {
        self.table.load_full()
    }

    pub(crate) fn has_key(&self, host: &Nqn) -> bool {
        self.table_for(host).host(host).is_some_and(HostConfig::has_key)
    }

    /// What has become of the keys that `host` has proved for `security`.
    pub(crate) fn age(&self, host: &Nqn, security: &Security) -> Option<KeyAge> {
        security.key_age(self.table_for(host).host(host)?)
    }

    pub(crate) fn replace(&self, hosts: Vec<HostConfig>) {
        let old = self.table();
        let generation = old.generation + 1;
        let has_dhchap =
            self.source.is_some() || hosts.iter().any(|host| host.dhchap_key.is_some());
        if has_dhchap {
            self.dh_threads.start();
        }
        let hosts = hosts.into_iter().map(|config| {
            let is_kept = |key| config.tls_keys().any(|it| it == key);
            let same = old.hosts.get(&config.nqn).filter(|it| it.config.tls_keys().all(is_kept));
            let tls_since = same.map_or(generation, |entry| entry.tls_since);
            (config.nqn.clone(), Entry { config, tls_since })
        });
        self.table.store(Arc::new(Table { generation, hosts: hosts.collect(), has_dhchap }));
        self.generated.revoke(|host, key| self.table_for(host).accepts(host, key));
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
            let host = table.host(identity.host()).filter(|host| host.tls_key.is_some());
            host.ok_or(Denial::NoTlsKey).and_then(|host| {
                let candidates =
                    Vec::from_iter(host.tls_keys().flat_map(|it| it.candidates(identity)));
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
