//! RDMA ports: state, subnet manager, InfiniBand rate, and RoCE addresses.

use crate::doctor::facts::{Facts, is_usable};
use crate::doctor::finding::Level::{Failure, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::machine::rdma::{Port, Protocol, RoceVersion, State};
use crate::units::show_rate;

pub(super) fn judge(facts: &Facts, findings: &mut Findings) {
    for port in &facts.ports {
        judge_state(facts, port, findings);
        let has_link = matches!(port.state, Some(State::Active | State::Unmanaged));
        match port.protocol {
            Protocol::InfiniBand if has_link => {
                judge_rate(&mut findings.about("rate", port), port);
                judge_ipoib(&mut findings.about("address", port), facts, port);
            }
            Protocol::Roce if has_link => judge_gids(&mut findings.about("gid", port), facts, port),
            _ => {}
        }
    }
}

fn judge_state(facts: &Facts, port: &Port, findings: &mut Findings) {
    let is_needed = !facts.ports.iter().any(Port::is_active);
    let is_configured = facts.has_address(&port.interfaces) == Some(true);
    // A spare port without a cable is no fault.
    let level = match (is_needed, is_configured) {
        (true, _) => Failure,
        (false, true) => Warning,
        (false, false) => Note,
    };
    let is_infiniband = port.protocol == Protocol::InfiniBand;
    let interface = port.interfaces.first().map_or("INTERFACE", String::as_str);
    let mut topic = findings.about("port", port);
    match port.state {
        None => topic.report(Unknown, "cannot read its state", "`rdma link`"),
        Some(State::Active) => {
            match port.protocol {
                Protocol::InfiniBand => topic.ok("active, InfiniBand"),
                Protocol::Roce => topic.ok("active, RoCE"),
                Protocol::Iwarp => topic.report(
                    if is_configured { Failure } else { Note },
                    "active, but iWARP is refused",
                    "use tcp://, or switch the card to RoCE",
                ),
            }
            if let Some(lid @ 1..) = port.subnet_manager.filter(|_| is_infiniband) {
                findings.about("subnet-manager", port).ok(format!("set up by the one at LID {lid}"));
            }
        }
        Some(State::Unmanaged) if is_infiniband => findings.about("subnet-manager", port).report(
            level.max(Warning),
            "the cable is up, but no subnet manager has set the port up",
            "turn on the switch's subnet manager, or on one physical machine `apt install opensm; \
             systemctl enable --now opensm`. Virtual functions may also need `virt_enabled 2` in opensm.conf",
        ),
        Some(State::Disabled) if is_infiniband => topic.report(
            level,
            "disabled",
            format!(
                "`ibportstate -C {} -P {1} -D 0 {1} enable`; for a virtual function, on the \
                 hypervisor `ip link set PARENT vf N state auto`",
                port.device, port.number
            ),
        ),
        Some(_) if is_infiniband => topic.report(
            level,
            "down: no InfiniBand port answers at the other end",
            "check the cable and the switch port. If that is an Ethernet switch, set this port to \
             Ethernet: `mstconfig -d SLOT set LINK_TYPE_P1=ETH`, and reboot",
        ),
        Some(_) => topic.report(
            level,
            "down, as its Ethernet link is",
            format!("`ip link set {interface} up`, and check the cable and the switch port"),
        ),
    }
}

/// Ethernet ports show a width too, but there one lane is normal.
fn judge_rate(topic: &mut Topic, port: &Port) {
    let Some(rate) = &port.rate else {
        return topic.report(Unknown, "cannot read its rate", "`ibstat`");
    };
    let now = format!("{} ({}X {})", show_rate(rate.megabits), rate.lanes, rate.generation);
    // From HDR on, a split cable gives two lanes by design.
    let may_be_split = rate.lanes == 2 && rate.megabits >= 100_000;
    let family = port.card.as_ref().and_then(|card| card.family);
    let slower = |best| {
        format!(
            "use a cable and a switch port made for {}; `ibportstate -C {} -P {2} -D 0 {2} query` \
         shows what both ends allow",
            show_rate(best),
            port.device,
            port.number
        )
    };
    match family.and_then(|family| Some((family.name, family.infiniband.clone()?))) {
        _ if rate.lanes < 4 && !may_be_split => topic.report(
            Warning,
            format!("runs at {now}: only {} of its 4 lanes work", rate.lanes),
            "reseat the cable at both ends; if that does not help, replace it or try another switch port",
        ),
        Some((name, rates)) if rate.megabits < *rates.start() => topic.report(
            Warning,
            format!("runs at {now}, and any {name} can do {}", show_rate(*rates.start())),
            slower(*rates.start()),
        ),
        Some((name, rates)) if rate.megabits < *rates.end() => topic.report(
            Note,
            format!("runs at {now}; some {name} models can do {}", show_rate(*rates.end())),
            slower(*rates.end()),
        ),
        Some(_) => topic.ok(format!("{now}, the card's best")),
        None => topic.ok(format!("{now}; the card's best is not known")),
    }
}

fn judge_ipoib(topic: &mut Topic, facts: &Facts, port: &Port) {
    let is_on_path = facts.path.as_ref().is_some_and(|path| path.has_port);
    match port.interfaces.first() {
        None => topic.report(
            Warning,
            "no IP interface, and NVMe finds its peers by IP address even on InfiniBand",
            "`modprobe ib_ipoib`, then give the new interface an address",
        ),
        Some(name) if !is_on_path && facts.has_address(&port.interfaces) == Some(false) => topic
            .report(
                Warning,
                format!(
                    "{name} has no IP address, and NVMe finds its peers by that even on InfiniBand"
                ),
                format!("`ip address add ADDRESS/PREFIX dev {name}`"),
            ),
        Some(_) => {}
    }
}

fn judge_gids(topic: &mut Topic, facts: &Facts, port: &Port) {
    let route = facts.route().filter(|_| facts.path.as_ref().is_some_and(|path| path.has_port));
    let source = route.and_then(|route| route.source);
    let gids = port
        .gids
        .iter()
        .filter(|gid| source.map_or(is_usable(gid.address), |source| gid.address == source));
    let Some(best) = gids.max_by_key(|gid| gid.version) else {
        let interface = port.interfaces.first().map_or("INTERFACE", String::as_str);
        return match source {
            Some(source) => topic.report(
                Failure,
                format!("the route starts at {source}, which is not among the port's RDMA addresses (GIDs)"),
                format!("put the address on {interface} itself, or on a VLAN or bond of it; RoCE does not cross a bridge"),
            ),
            None => topic.report(
                Warning,
                "it has no IP address, so no RDMA address (GID) that NVMe can use",
                format!("`ip address add ADDRESS/PREFIX dev {interface}`"),
            ),
        };
    };
    let address = best.address;
    let is_routed = route.is_some_and(|route| route.gateway.is_some());
    let level = if is_routed { Failure } else { Warning };
    let drawback = "which cannot cross a router or reach a peer that uses v2";
    match best.version {
        Some(RoceVersion::V2) if port.forced_version == Some(RoceVersion::V1) => topic.report(
            level,
            format!("{address} is set to use RoCE v1, {drawback}"),
            format!(
                "`echo 'RoCE v2' > /sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_mode`",
                port.device, port.number
            ),
        ),
        Some(RoceVersion::V2) => topic.ok(format!("{address} uses RoCE v2")),
        Some(RoceVersion::V1) => topic.report(
            level,
            format!("{address} has only RoCE v1, {drawback}"),
            "use a card that has RoCE v2 (ConnectX-3 Pro or later), or keep both ends in one subnet and \
             set the peer to v1: `cma_roce_mode -d DEVICE -p PORT -m 1`",
        ),
        None => topic.report(Unknown, format!("cannot read the RoCE version of {address}"), "`ibv_devinfo -v`"),
    }
}
