//! The ways by which one host reaches its subsystems.

use std::net::{IpAddr, SocketAddr};

use nvmeof_target::security::HostConfig;

use super::SetupOptions;
use crate::schema::{Port, Subsystem};
use crate::{Address, Error, Nqn, TlsPolicy};

/// One controller that the host is to have.
#[derive(Debug)]
pub(super) struct Path {
    pub(super) subsystem: Nqn,
    pub(super) address: Address,
    /// The address as the host must write it, with its own name for the interface.
    pub(super) traddr: String,
    pub(super) channel: Channel,
}

/// What the host sends its commands through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Channel {
    Plain,
    Tls,
    /// TLS with a key from DH-HMAC-CHAP.
    Concatenated,
}

/// The paths of `host`, by subsystem. `ports` listen on their real numbers, and `own_addresses` gives
/// those of this machine.
pub(super) fn find(
    host: &HostConfig,
    subsystems: &[Subsystem],
    ports: &[Port],
    options: &SetupOptions,
    own_addresses: &dyn Fn() -> Result<Vec<IpAddr>, Error>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Path>, Error> {
    let nqn = &host.nqn;
    let admitting = subsystems.iter().filter(|it| it.allow_any_host || it.hosts.contains(nqn));
    let admitting = Vec::from_iter(admitting.map(|it| &it.nqn));
    if admitting.is_empty() {
        return Err(
            format!("no subsystem admits {nqn}; use `host add` with --subsystem first").into()
        );
    }
    let serves =
        |port: &Port, nqn: &Nqn| port.subsystems.as_ref().is_none_or(|it| it.contains(nqn));
    let mut ports = Vec::from_iter(ports.iter().filter(|port| !port.retired));
    ports.retain(|port| admitting.iter().any(|nqn| serves(port, nqn)));
    // On any other machine a loopback address leads to the host itself.
    let is_local = |port: &&Port| told(port).socket().ip().is_loopback();
    if !ports.iter().all(is_local) {
        ports.retain(|port| !is_local(port));
    } else if !ports.is_empty() {
        warnings.push("all its ports are on loopback, so the host must be this machine".to_owned());
    }

    let mut ways = Vec::new();
    for port in ports {
        match channel(host, port.tls) {
            Ok(channel) => {
                for address in addresses(told(port), options, own_addresses)? {
                    ways.push((port, address, traddr(address, options, warnings)?, channel));
                }
            }
            Err(cause) => warnings.push(format!("{} is left out: {cause}", port.listen)),
        }
    }
    let is_used = |ip: &&IpAddr| ways.iter().any(|way| way.1.socket().ip() == **ip);
    if let Some(ip) = options.addresses.iter().find(|ip| !is_used(ip)) {
        return Err(
            format!("no port that {nqn} can use listens on {ip}, or on all addresses").into()
        );
    }
    let mut paths = Vec::new();
    for subsystem in admitting {
        let first = paths.len();
        for (_, address, traddr, channel) in ways.iter().filter(|way| serves(way.0, subsystem)) {
            let (address, traddr, channel) = (*address, traddr.clone(), *channel);
            if !paths[first..].iter().any(|it: &Path| it.address == address) {
                paths.push(Path { subsystem: subsystem.clone(), address, traddr, channel });
            }
        }
        if paths.len() == first {
            warnings.push(format!("no port that the host can use serves {subsystem}"));
        }
    }
    match paths.is_empty() {
        true => Err(format!("{nqn} has no path: {}", warnings.join("; ")).into()),
        false => Ok(paths),
    }
}

fn told(port: &Port) -> Address {
    port.advertise.unwrap_or(port.listen)
}

fn channel(host: &HostConfig, policy: TlsPolicy) -> Result<Channel, &'static str> {
    match (policy, host.tls_key.is_some(), host.dhchap_key.is_some()) {
        (TlsPolicy::Off, true, false) => Err("it has no TLS, and the host's only key is for TLS"),
        (TlsPolicy::Required, false, false) => Err("it requires TLS, and the host has no key"),
        (TlsPolicy::Required, false, true) => Ok(Channel::Concatenated),
        (TlsPolicy::Off, ..) | (_, false, _) => Ok(Channel::Plain),
        _ => Ok(Channel::Tls),
    }
}

/// What a wildcard stands for is not guessed: a path over the management network would take half
/// of the I/O, and one that leads nowhere would hold up each boot.
fn addresses(
    port: Address,
    options: &SetupOptions,
    own_addresses: &dyn Fn() -> Result<Vec<IpAddr>, Error>,
) -> Result<Vec<Address>, Error> {
    let socket = port.socket();
    if !socket.ip().is_unspecified() {
        return Ok(vec![port]);
    }
    let mut ips =
        if options.addresses.is_empty() { own_addresses()? } else { options.addresses.clone() };
    ips.retain(|ip| ip.is_ipv4() == socket.is_ipv4());
    if options.addresses.is_empty() && ips.len() > 1 {
        let all = Vec::from_iter(ips.iter().map(IpAddr::to_string)).join(", ");
        let advice = "name those that the host is to use with --address";
        return Err(format!("{port} listens on all of {all}; {advice}").into());
    }
    let at = |ip| Address::new(port.transport(), SocketAddr::new(ip, socket.port()));
    Ok(ips.into_iter().map(at).collect())
}

fn traddr(
    address: Address,
    options: &SetupOptions,
    warnings: &mut Vec<String>,
) -> Result<String, Error> {
    let (ip, ours) = (address.socket().ip(), address.interface());
    if ours.is_none() && !address.lacks_interface() {
        return Ok(ip.to_string());
    }
    let theirs = options.interfaces.iter().find_map(|given| match given.split_once('=') {
        Some((here, there)) => (Some(here) == ours.as_deref()).then_some(there),
        None => Some(given.as_str()),
    });
    match (theirs, &ours) {
        (Some(theirs), _) => {
            let bad = |_| format!("{theirs:?} is not the name of an interface");
            format!("tcp://[{ip}%{theirs}]").parse::<Address>().map_err(bad)?;
            Ok(format!("{ip}%{theirs}"))
        }
        (None, Some(ours)) => {
            warnings.push(format!(
                "{address} is link-local; if the host has another name for {ours}, give --interface"
            ));
            Ok(address.host())
        }
        (None, None) => Err(format!("{address} is link-local; name the host's --interface").into()),
    }
}

/// The addresses of this machine that another can use as they are.
pub(super) fn own_addresses() -> Result<Vec<IpAddr>, Error> {
    let all =
        if_addrs::get_if_addrs().map_err(|cause| format!("cannot list addresses: {cause}"))?;
    let usable = all.iter().filter(|it| !it.is_loopback() && !it.is_link_local());
    Ok(usable.map(|it| it.ip()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::file::Source;
    use crate::keys;
    use crate::schema::Place;

    const DHCHAP: &str =
        "dhchap_key = 'DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:'";
    const TLS: &str =
        "tls_key = 'NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:'";

    /// The paths of a host with `key` through `ports`, or the error.
    fn found(ports: &[&str], key: &str, options: &SetupOptions) -> String {
        let ports = ports.iter().map(|port| format!("{{ listen = {port} }}"));
        let text = format!(
            "port = [{}]\nsubsystem = [{{ nqn = 'a', hosts = ['h'] }}, {{ nqn = 'b' }}]\n\
             [[host]]\nnqn = 'h'\n{key}",
            Vec::from_iter(ports).join(",")
        );
        let all = Source { path: "a.toml".into(), text }.parse().unwrap();
        let host = keys::host(&all.hosts[0], &Place::default()).unwrap();
        let own = || {
            Ok(["192.0.2.1", "198.51.100.1", "2001:db8::1"].map(|it| it.parse().unwrap()).into())
        };
        match find(&host, &all.subsystems, &all.ports, options, &own, &mut Vec::new()) {
            Ok(paths) => {
                let show = |it: &Path| format!("{} {} {:?}", it.subsystem, it.traddr, it.channel);
                Vec::from_iter(paths.iter().map(show)).join(", ")
            }
            Err(cause) => cause.to_string(),
        }
    }

    #[test]
    fn a_host_gets_the_ports_that_it_can_use_with_the_keys_that_it_has() {
        let ports = [
            "'tcp://127.0.0.1'",
            "'rdma://192.0.2.1'",
            "'tcp://192.0.2.2', tls = 'optional'",
            "'tcp://127.0.0.3', tls = 'required', advertise = 'tcp://192.0.2.3'",
            "'tcp://192.0.2.4', retired = true",
            "'tcp://0.0.0.0:8009', subsystems = ['b']",
        ];
        for (key, wanted) in [
            ("", "a 192.0.2.1 Plain, a 192.0.2.2 Plain"),
            (DHCHAP, "a 192.0.2.1 Plain, a 192.0.2.2 Plain, a 192.0.2.3 Concatenated"),
            (TLS, "a 192.0.2.2 Tls, a 192.0.2.3 Tls"),
        ] {
            assert_eq!(found(&ports, key, &SetupOptions::default()), wanted);
        }
        assert!(found(&ports[1..2], TLS, &SetupOptions::default()).contains("only key is for TLS"));
    }

    #[test]
    fn wildcards_and_interfaces_are_not_guessed() {
        let mut options = SetupOptions::default();
        assert_eq!(found(&["'tcp://[::]'"], "", &options), "a 2001:db8::1 Plain");
        let any = ["'tcp://0.0.0.0'"];
        assert!(found(&any, "", &options).contains("all of 192.0.2.1, 198.51.100.1; name those"));
        options.addresses.push("198.51.100.1".parse().unwrap());
        assert_eq!(found(&any, "", &options), "a 198.51.100.1 Plain");

        let links = ["'tcp://[fe80::1%one]'", "'tcp://[fe80::1%two]'"];
        assert!(found(&links, "", &options).contains("listens on 198.51.100.1"));
        options.addresses.clear();
        options.interfaces.push("two=ens5".into());
        assert_eq!(found(&links, "", &options), "a fe80::1%one Plain, a fe80::1%ens5 Plain");
    }
}
