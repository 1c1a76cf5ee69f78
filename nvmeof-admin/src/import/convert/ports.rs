//! Ports, with their ANA states and referrals.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use nvmeof_target::{Address, AnaGroup, Nqn};
use toml_edit::InlineTable;

use super::machine::Machine;
use super::node::{Node, Uncarried};
use super::report::{Report, plain};
use super::subsystems::Subsystems;
use super::text::Table;
use crate::Error;

/// The server needs a port, and this one shows nothing to anyone.
pub(super) const SPARE_PORT: &str =
    "\n[[port]]\nlisten = \"tcp://127.0.0.1:4420\"\nsubsystems = []\n";
pub(super) const NO_PORT: &str =
    "no port is carried, so a loopback port that serves nothing is added";
const OPTIMIZED: &str = "optimized";

const UNCARRIED: [Uncarried; 5] = [
    ("addr_treq", &["not specified", "not required"], "without TLS it asks for nothing"),
    ("param_inline_data_size", &["-1"], "hosts learn the server's size when they connect"),
    ("param_max_queue_size", &["-1"], "queue_depth in [limits] holds for all ports"),
    ("param_mdts", &["-1", "0"], "a command moves at most 1 MiB"),
    ("param_pi_enable", &["0"], "the server has no protection information"),
];
const UNCARRIED_OF_REFERRAL: [Uncarried; 3] = [
    ("addr_portid", &["0"], "the server numbers referrals itself"),
    ("addr_treq", &["not specified"], "a referral is only an address"),
    ("addr_tsas", &["none", "connected", "reserved"], "a referral is only an address"),
];

#[derive(Clone)]
struct Port {
    place: String,
    address: Address,
    tls: Option<&'static str>,
    subsystems: BTreeSet<Nqn>,
    ana: BTreeMap<AnaGroup, String>,
    referrals: Vec<Address>,
}

pub(super) struct Ports(Vec<Port>);

pub(super) fn read(
    root: &mut Node,
    machine: &dyn Machine,
    report: &mut Report,
) -> Result<Ports, Error> {
    let mut ports = Vec::new();
    let name = |id: &u16| format!("port {id}");
    for mut node in root.children_by("ports", ("portid", "a port id"), name)?.into_values() {
        match address(&mut node, "addr_") {
            Ok(address) => ports.push(port(node, address, report)?),
            Err(reason) => report.warn(&node.place, format!("it is left out: {reason}")),
        }
    }
    let is_dual = !machine.binds_ipv6_only();
    let linked = ports.iter().filter(|port| is_dual && !port.subsystems.is_empty());
    let covered: Vec<_> = linked.filter_map(ipv4_twin).map(|twin| twin.address).collect();
    ports.retain(|port| !port.subsystems.is_empty() || !covered.contains(&port.address));
    // The kernel listens only once a subsystem is linked, so the others may repeat an address.
    ports.sort_by_key(|port| port.subsystems.is_empty());
    let mut taken = BTreeSet::new();
    ports.retain(|port| {
        let is_first = taken.insert(port.address.to_string());
        if !is_first {
            report.warn(&port.place, format!("it is left out: another port is {}", port.address));
        }
        is_first
    });
    let twins = ports.iter().filter(|_| is_dual).filter_map(ipv4_twin);
    let twins: Vec<_> = twins.filter(|twin| taken.insert(twin.address.to_string())).collect();
    for twin in twins {
        report.note(&twin.place, format!("it took IPv4 too, so {} is added", twin.address));
        ports.push(twin);
    }
    Ok(Ports(ports))
}

/// The kernel's TCP wildcard for IPv6 covers both families, and ours covers one.
fn ipv4_twin(port: &Port) -> Option<Port> {
    let (transport, socket) = (port.address.transport(), port.address.socket());
    let address = Address::new(transport, (Ipv4Addr::UNSPECIFIED, socket.port()).into());
    (port.address.scheme() == "tcp" && socket.is_ipv6() && socket.ip().is_unspecified())
        .then(|| Port { address, ..port.clone() })
}

/// The address in the settings whose names start with `prefix`.
pub(super) fn address(node: &mut Node, prefix: &str) -> Result<Address, String> {
    let [transport, family, host, service] = ["trtype", "adrfam", "traddr", "trsvcid"]
        .map(|name| node.text(&format!("{prefix}{name}")).unwrap_or_default());
    let [transport, family] = [transport, family].map(|it| it.to_ascii_lowercase());
    if !["tcp", "rdma"].contains(&transport.as_str()) {
        return Err(format!("its {prefix}trtype is \"{}\", not tcp or rdma", plain(&transport)));
    }
    if !["", "ipv4", "ipv6"].contains(&family.as_str()) {
        return Err(format!("its {prefix}adrfam is \"{}\", not ipv4 or ipv6", plain(&family)));
    }
    let socket = if host.contains(':') {
        format!("[{host}]:{service}")
    } else {
        format!("{host}:{service}")
    };
    let address = format!("{transport}://{socket}").parse();
    address.map_err(|_| format!("\"{}\" is not an IP address and port", plain(&socket)))
}

fn port(mut node: Node, address: Address, report: &mut Report) -> Result<Port, Error> {
    report.note(&node.place, "portid is not carried: the server numbers its ports itself");
    let port = Port {
        place: node.place.clone(),
        address,
        tls: tls(&mut node, report)?,
        subsystems: node.names("subsystems")?,
        ana: ana_states(&mut node, report)?,
        referrals: referrals(&mut node, report)?,
    };
    node.finish(&UNCARRIED, report);
    Ok(port)
}

fn tls(port: &mut Node, report: &mut Report) -> Result<Option<&'static str>, Error> {
    match port.text("addr_tsas").as_deref() {
        None | Some("none" | "connected" | "reserved") => Ok(None),
        Some("tls1.3") => {
            let missing = "TLS keys are in the kernel's keyring, and are not carried; give each \
                           host a [[host]] with its tls_key";
            report.warn(&port.place, missing);
            let is_optional = port.text("addr_treq").is_some_and(|it| it == "not required");
            Ok(Some(if is_optional { "optional" } else { "required" }))
        }
        // It may be some protection, which must not be lost.
        Some(other) => Err(port.fault(format!("addr_tsas \"{}\" is unknown", plain(other)))),
    }
}

fn ana_states(port: &mut Node, report: &mut Report) -> Result<BTreeMap<AnaGroup, String>, Error> {
    let place = port.place.clone();
    let name = |id: &u32| format!("ANA group {id} of {place}");
    let mut states = BTreeMap::new();
    for (id, mut node) in port.children_by("ana_groups", ("grpid", "a number"), name)? {
        match (AnaGroup::new(id), node.text("ana_state")) {
            (Some(group), state) => states.extend(state.map(|state| (group, state))),
            (None, _) => {
                report.warn(&node.place, format!("it is left out: {} is the last", AnaGroup::LAST));
            }
        }
        node.finish(&[], report);
    }
    Ok(states)
}

fn referrals(port: &mut Node, report: &mut Report) -> Result<Vec<Address>, Error> {
    let place = port.place.clone();
    let name = |name: &String| format!("referral {} of {place}", plain(name));
    let mut addresses = Vec::new();
    for mut node in port.children_by("referrals", ("name", "a name"), name)?.into_values() {
        if !node.switch("enable")? {
            report.note(&node.place, "it is not enabled, so it is left out");
            continue;
        }
        match address(&mut node, "addr_") {
            Ok(address) => addresses.push(address),
            Err(reason) => report.warn(&node.place, format!("it is left out: {reason}")),
        }
        node.finish(&UNCARRIED_OF_REFERRAL, report);
    }
    Ok(addresses)
}

impl Ports {
    /// The subsystems that are on some port.
    pub(super) fn linked(&self) -> BTreeSet<&Nqn> {
        self.0.iter().flat_map(|port| &port.subsystems).collect()
    }

    /// Fits the ports to the subsystems that were carried.
    pub(super) fn settle(&mut self, subsystems: &Subsystems, report: &mut Report) {
        if self.0.is_empty() {
            report.warn("the top level", NO_PORT);
        }
        for port in &mut self.0 {
            for nqn in std::mem::take(&mut port.subsystems) {
                let Some(subsystem) = subsystems.carried.get(&nqn) else {
                    let nqn = plain(nqn.as_str());
                    report.warn(&port.place, format!("it cannot serve {nqn}, which is missing"));
                    continue;
                };
                // Where the kernel has not been told of a group, only the first can be reached.
                for &group in subsystem.ana_groups.iter().filter(|&&it| it != AnaGroup::FIRST) {
                    port.ana.entry(group).or_insert_with(|| "inaccessible".to_owned());
                }
                port.subsystems.insert(nqn);
            }
            if port.subsystems.is_empty() {
                report.note(&port.place, "it has no subsystem, so it serves only discovery");
            }
        }
    }

    pub(super) fn into_text(self) -> String {
        let mut text = String::from(if self.0.is_empty() { SPARE_PORT } else { "" });
        let mut referrals = BTreeMap::<_, BTreeSet<_>>::new();
        for port in self.0 {
            let mut table = Table::new("[[port]]");
            table.set("listen", port.address.to_string());
            table.set_list("subsystems", &port.subsystems);
            if port.address.scheme() == "tcp" {
                // The kernel's target sets no limit there, and hosts send what was waiting before
                // they have learnt ours.
                table.set("retry_oversized", true);
            }
            table.set_if_some("tls", port.tls);
            let states = port.ana.into_iter().filter(|(_, state)| state != OPTIMIZED);
            let states: InlineTable = states.map(|(id, state)| (id.to_string(), state)).collect();
            if !states.is_empty() {
                table.set("ana", states);
            }
            text += &table.into_text();
            for address in port.referrals {
                referrals.entry(address.to_string()).or_default().insert(port.address.to_string());
            }
        }
        for (address, ports) in referrals {
            let mut table = Table::new("[[referral]]");
            table.set("address", address);
            table.set_list("ports", ports);
            text += &table.into_text();
        }
        text
    }
}
