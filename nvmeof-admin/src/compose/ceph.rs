//! What follows from `[ceph]` for `rbd:` backends.

use nvmeof_backends::RbdOptions;

use crate::schema::Settings;

pub(super) fn options(settings: &Settings) -> RbdOptions {
    let ceph = settings.ceph.clone();
    let mut options = RbdOptions::new(ceph.gateway.unwrap_or_else(|| gateway(settings)));
    options.config = ceph.config;
    options.user = ceph.user.map(|user| user.trim_start_matches("client.").to_owned());
    options.keyring = ceph.keyring;
    options.monitors = ceph.monitors.map(|monitors| monitors.join(","));
    options
}

/// The port tells apart the servers of one machine.
fn gateway(settings: &Settings) -> String {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    settings.ports.first().map_or(machine.clone(), |port| format!("{machine} {}", port.listen))
}
