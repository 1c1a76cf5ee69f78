//! What an operator should be told about the keys.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nvmeof_target::security::HostConfig;
use nvmeof_target::{Config, TlsPolicy};

use crate::schema::{Fault, Host, Place};

/// What is allowed, but leaves keys or hosts less safe than they look. `config` has the keys of
/// `hosts`, which come from the configuration file at `file`.
pub(crate) fn doubts(hosts: &[Host], file: &Path, config: &Config) -> Vec<Fault> {
    let mut doubts = Vec::new();
    let mut is_file_exposed = is_exposed(file);
    for (index, host) in hosts.iter().enumerate() {
        let place = Place::of("host").item(index);
        for (name, inline, path) in host.keys() {
            if inline.is_some() && std::mem::take(&mut is_file_exposed) {
                let cause = "every user can read this file, and it holds keys: chmod o-r it";
                doubts.push(place.key(name).fault(cause));
            }
            if let Some(path) = path.filter(|it| is_exposed(it)) {
                let cause =
                    format!("every user can read the key in {}: chmod o-r it", path.display());
                doubts.push(place.key(&format!("{name}_file")).fault(cause));
            }
        }
    }
    let has_tls_port = config.ports.iter().any(|port| port.tls != TlsPolicy::Off);
    for (index, host) in config.hosts.iter().enumerate() {
        if host.tls_key.is_some() && !has_tls_port {
            let effect = if host.dhchap_key.is_none() { ", so it cannot connect" } else { "" };
            let cause = format!("{} has a TLS key, and no port has `tls` set{effect}", host.nqn);
            doubts.push(Place::of("host").item(index).fault(cause));
        }
    }
    for (index, port) in config.ports.iter().enumerate() {
        if port.tls == TlsPolicy::Required && !config.hosts.iter().any(HostConfig::has_key) {
            let cause = format!("{} requires TLS, and no [[host]] has a key", port.address);
            doubts.push(Place::of("port").item(index).key("tls").fault(cause));
        }
    }
    doubts
}

fn is_exposed(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o004 != 0)
}
