//! The `[ceph]` settings, and what follows from them for `rbd:` backends.

use std::path::PathBuf;

use nvmeof_backends::RbdOptions;
use nvmeof_target::{AnaGroup, Nsid};
use serde::Deserialize;

use crate::settings::Settings;

#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Ceph {
    gateway: Option<String>,
    config: Option<PathBuf>,
    user: Option<String>,
    keyring: Option<PathBuf>,
    monitors: Option<Vec<String>>,
}

pub(crate) fn options(settings: &Settings) -> RbdOptions {
    let (ceph, from_file) = (&settings.ceph, |path: &PathBuf| settings.directory.join(path));
    let mut options = RbdOptions::new(ceph.gateway.clone().unwrap_or_else(|| gateway(settings)));
    options.config = ceph.config.as_ref().map(from_file);
    options.user = ceph.user.as_ref().map(|user| user.trim_start_matches("client.").to_owned());
    options.keyring = ceph.keyring.as_ref().map(from_file);
    options.monitors = ceph.monitors.as_ref().map(|monitors| monitors.join(","));
    options
}

/// The port tells apart the servers of one machine.
fn gateway(settings: &Settings) -> String {
    let machine = rustix::system::uname().nodename().to_string_lossy().into_owned();
    settings.ports.first().map_or(machine.clone(), |port| format!("{machine} {}", port.listen.0))
}

/// Each image needs an ANA group to itself, the same on all gateways. Other disks are in the first.
pub(crate) fn ana_group(nsid: Nsid) -> Result<AnaGroup, String> {
    AnaGroup::new(nsid.0.saturating_add(1))
        .ok_or_else(|| format!("an image with nsid {nsid} needs an `ana_group` of its own"))
}
