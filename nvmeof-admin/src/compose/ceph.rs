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
    let Some(port) = settings.ports.first() else { return machine };
    // Ceph has the name on record, so it must not follow what an interface is called or numbered now.
    format!("{machine} {}", port.listen.as_given())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_is_named_after_its_port_with_the_interface_as_written() {
        for listen in [
            "tcp://192.0.2.1:4420",
            "rdma://[::1]:1",
            "tcp://[fe80::1%1]:1",
            "tcp://[fe80::1%lo]:1",
        ] {
            let settings = toml::from_str(&format!("[[port]]\nlisten = '{listen}'")).unwrap();
            assert_eq!(gateway(&settings).rsplit_once(' ').unwrap().1, listen);
        }
    }
}
