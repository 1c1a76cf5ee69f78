//! What an operator should be told about the keys.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nvmeof_target::security::HostConfig;
use nvmeof_target::{Config, Hosts, Nqn, PortConfig, SubsystemConfig, TlsPolicy};

use super::Host;
use crate::settings::{Fault, Place};

/// What is allowed, but leaves keys or hosts less safe than they look. `config` has the keys of
/// `hosts`, which come from the configuration file at `file`.
pub(crate) fn doubts(hosts: &[Host], directory: &Path, file: &Path, config: &Config) -> Vec<Fault> {
    let mut doubts = Vec::new();
    let mut is_file_exposed = is_exposed(file);
    for (index, host) in hosts.iter().enumerate() {
        let place = Place::of("host").item(index);
        for (name, inline, path) in host.keys() {
            if inline.is_some() && std::mem::take(&mut is_file_exposed) {
                let cause = "every user can read this file, and it holds keys: chmod o-r it";
                doubts.push(place.key(name).fault(cause));
            }
            if let Some(path) = path.map(|path| directory.join(path)).filter(|it| is_exposed(it)) {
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

/// What `nvme connect` needs beyond the address to reach `subsystem` through `port`, with a space
/// before each option. Shell variables stand for the keys.
pub(crate) fn connect_options(
    config: &Config,
    port: &PortConfig,
    subsystem: &SubsystemConfig,
) -> String {
    let keys = |nqn: &Nqn| config.hosts.iter().find(|host| host.nqn == *nqn);
    let is_required = port.tls == TlsPolicy::Required;
    let needs_key = |nqn| is_required || keys(nqn).is_some_and(HostConfig::has_key);
    let is_open = match &subsystem.hosts {
        Hosts::Only(admitted) => !admitted.iter().all(needs_key),
        _ => !is_required,
    };
    let first = config.hosts.iter().find(|it| it.has_key() && subsystem.hosts.admits(&it.nqn));
    let Some(host) = first.filter(|_| !is_open) else {
        return if is_required { " --tls" } else { "" }.to_owned();
    };
    let options = [
        (host.dhchap_key.is_some(), " --dhchap-secret \"$HOST_KEY\""),
        (host.dhchap_ctrl_key.is_some(), " --dhchap-ctrl-secret \"$CTRL_KEY\""),
        (port.tls != TlsPolicy::Off && host.tls_key.is_some(), " --tls"),
        (is_required && host.tls_key.is_none(), " --concat"),
    ];
    options.into_iter().filter_map(|(applies, option)| applies.then_some(option)).collect()
}
