//! Settings as the admin API lists them.

use std::collections::BTreeMap;

use nvmeof_target::Config;

use crate::api::{HostEntry, Listing};
use crate::schema::{Port, Settings};
use crate::{Nqn, keys};

impl Listing {
    /// The settings with all that follows from them written out. `config` was made from them.
    pub(crate) fn of(settings: &Settings, config: &Config) -> Self {
        fn entry<'a>(all: &'a mut BTreeMap<Nqn, HostEntry>, nqn: &Nqn) -> &'a mut HostEntry {
            let new = HostEntry {
                nqn: nqn.clone(),
                subsystems: vec![],
                keys: vec![],
                key_digest: None,
                locked: false,
                max_iops: None,
                max_bandwidth: None,
            };
            all.entry(nqn.clone()).or_insert(new)
        }
        let (mut subsystems, mut hosts) = (settings.subsystems.clone(), BTreeMap::new());
        for (listed, subsystem) in subsystems.iter_mut().zip(&settings.subsystems) {
            for (listed, (nsid, it)) in listed.namespaces.iter_mut().zip(subsystem.numbered()) {
                let group = it.ana_group_if(settings.is_image(&it.backend), nsid);
                (listed.nsid, listed.ana_group) = (Some(nsid), Some(group));
            }
            for host in &subsystem.hosts {
                entry(&mut hosts, host).subsystems.push(subsystem.nqn.clone());
            }
        }
        for host in &settings.hosts {
            let listed = entry(&mut hosts, &host.nqn);
            listed.keys = host.key_names().map(str::to_owned).collect();
            listed.max_iops = host.max_iops;
            listed.max_bandwidth = host.max_bandwidth.map(|it| it.0);
        }
        for host in &config.hosts {
            let listed = entry(&mut hosts, &host.nqn);
            (listed.key_digest, listed.locked) = (keys::digest(host), host.locked);
        }
        let port = |it: &Port| Port { subsystems: settings.served_by(it), ..it.clone() };
        let ports = settings.ports.iter().map(port).collect();
        Self { ports, subsystems, hosts: hosts.into_values().collect() }
    }
}
