//! What is printed once the server listens.

use std::io::{self, Write};

use nvmeof_admin::plain::shell_word;
use nvmeof_target::security::HostConfig;
use nvmeof_target::status::PortStatus;
use nvmeof_target::{Config, Hosts, Nqn, PortConfig, SubsystemConfig, TlsPolicy};

/// A script that reads only the first line must not leave us blocked on a full pipe.
const MAX_CONNECT_LINES: usize = 16;

/// Prints the `ready` line, and `nvme connect` lines to paste.
pub(crate) fn announce(
    out: &mut impl Write,
    config: &Config,
    ports: &[PortStatus],
) -> io::Result<()> {
    let describe = |port: &PortStatus| match port.down {
        None => port.address.to_string(),
        Some(_) => format!("{} (down)", port.address),
    };
    writeln!(out, "ready on {}", ports.iter().map(describe).collect::<Vec<_>>().join(", "))?;

    let paths = config.subsystems.iter().flat_map(|subsystem| {
        let serving = config.ports.iter().zip(ports).filter(|(port, _)| {
            !port.retired && port.subsystems.as_ref().is_none_or(|it| it.contains(&subsystem.nqn))
        });
        serving
            .map(move |(port, status)| (port, port.advertise.unwrap_or(status.address), subsystem))
    });
    for (port, address, subsystem) in paths.take(MAX_CONNECT_LINES) {
        let (transport, socket) = (address.scheme(), address.socket());
        let host = match socket.ip() {
            ip if ip.is_unspecified() => {
                rustix::system::uname().nodename().to_string_lossy().into()
            }
            _ => address.host(),
        };
        writeln!(
            out,
            "nvme connect -t {transport} -a {} -s {} -n {}{}",
            shell_word(&host),
            socket.port(),
            shell_word(subsystem.nqn.as_str()),
            connect_options(config, port, subsystem)
        )?;
    }
    out.flush()
}

/// What `nvme connect` needs beyond the address to reach `subsystem` through `port`, with a space
/// before each option. Shell variables stand for the keys.
fn connect_options(config: &Config, port: &PortConfig, subsystem: &SubsystemConfig) -> String {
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use nvmeof_tcp::Tcp;

    use super::*;

    const DHCHAP: &str = "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:";
    const TLS: &str = "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:";

    #[test]
    fn the_connect_line_has_what_the_port_and_the_host_need() {
        let only = || Hosts::Only(["host".parse().unwrap()].into());
        for (key, policy, hosts, wanted) in [
            (DHCHAP, TlsPolicy::Off, only(), " --dhchap-secret \"$HOST_KEY\""),
            (DHCHAP, TlsPolicy::Off, Hosts::Any, ""),
            (DHCHAP, TlsPolicy::Required, Hosts::Any, " --dhchap-secret \"$HOST_KEY\" --concat"),
            (TLS, TlsPolicy::Required, only(), " --tls"),
            (TLS, TlsPolicy::Optional, only(), " --tls"),
        ] {
            let (mut config, mut host) =
                (Config::default(), HostConfig::new("host".parse().unwrap()));
            (host.dhchap_key, host.tls_key) = (key.parse().ok(), key.parse().ok());
            config.hosts.push(host);
            let mut port =
                PortConfig::new(Arc::new(Tcp::default()), "tcp://[::1]:1".parse().unwrap());
            port.tls = policy;
            let subsystem = SubsystemConfig::new("disks".parse().unwrap(), hosts);
            assert_eq!(connect_options(&config, &port, &subsystem), wanted);
        }
    }
}
