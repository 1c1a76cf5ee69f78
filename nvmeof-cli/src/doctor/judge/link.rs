//! Network interfaces: state, speed, VLANs, and the flow control that RoCE depends on.

use crate::doctor::facts::Facts;
use crate::doctor::finding::Level::{self, Failure, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::machine::interface::Interface;
use crate::machine::rdma::Protocol;
use crate::units::show_rate;

pub(super) fn judge(facts: &Facts, findings: &mut Findings) {
    for link in &facts.interfaces {
        let name = &link.name;
        let mut topic = findings.about("link", name);
        match (link.is_up, link.has_carrier) {
            (Some(false), _) => {
                topic.report(
                    level_if_down(facts, link),
                    "switched off",
                    format!("`ip link set {name} up`"),
                );
            }
            // Its RDMA port tells why.
            (_, Some(false)) if link.is_infiniband && !facts.ports.is_empty() => {}
            (_, Some(false)) => topic.report(
                level_if_down(facts, link),
                "no signal from the other end",
                format!(
                    "check the cable, and that the switch port is on with the same speed and FEC \
                     (`ethtool {name}`, `ethtool --show-fec {name}`)"
                ),
            ),
            (None, _) => {
                topic.report(Unknown, "cannot read its state", format!("`ip link show {name}`"))
            }
            (Some(true), _) => judge_live(facts, link, findings),
        }
    }
}

fn level_if_down(facts: &Facts, link: &Interface) -> Level {
    let is_member_of = |upper: &Interface| upper.lower.contains(&link.name);
    let is_configured = facts.has_address(std::slice::from_ref(&link.name)) != Some(false);
    if facts.route().is_some_and(|route| route.interface == link.name) {
        Failure
    } else if is_configured || facts.interfaces.iter().any(is_member_of) {
        Warning
    } else {
        Note
    }
}

fn judge_live(facts: &Facts, link: &Interface, findings: &mut Findings) {
    let name = &link.name;
    let mtu = link.mtu.map_or(String::new(), |mtu| format!(", MTU {mtu}"));
    findings.about("link", name).ok(format!("up{mtu}"));
    if let Some(id) = link.settings.vlan {
        findings.about("vlan", name).ok(format!("VLAN {id} on {}", link.lower.join(", ")));
    }
    if !link.has_hardware || link.is_infiniband {
        return;
    }
    judge_speed(&mut findings.about("rate", name), link);
    let mut ports =
        facts.ports.iter().filter(|port| port.protocol == Protocol::Roce && !port.is_software);
    if ports.any(|port| port.interfaces.contains(name)) {
        judge_flow_control(&mut findings.about("pfc", name), facts, link);
        judge_ecn(&mut findings.about("ecn", name), link);
    }
}

fn judge_speed(topic: &mut Topic, link: &Interface) {
    let name = &link.name;
    let Some(speed) = link.speed else {
        let hint = "in a virtual machine, run `nvmeof doctor` on the hypervisor";
        return topic.report(Unknown, "its driver does not tell its speed", hint);
    };
    let now = show_rate(speed);
    match link.settings.best_speed {
        _ if link.is_half_duplex => topic.report(
            Warning,
            format!("{now} at half duplex"),
            format!("let both ends negotiate: `ethtool -s {name} autoneg on`"),
        ),
        Some(best) if speed < best => topic.report(
            Warning,
            format!("runs at {now}, and the card can do {}", show_rate(best)),
            format!(
                "use a cable and a switch port made for {}, and see that the speed is not fixed \
                 lower at either end (`ethtool {name}`)",
                show_rate(best)
            ),
        ),
        Some(_) => topic.ok(format!("{now}, the card's best")),
        None => topic.ok(format!("{now}; its driver does not tell the card's best")),
    }
}

fn list(numbers: &[u8]) -> String {
    numbers.iter().map(u8::to_string).collect::<Vec<_>>().join(", ")
}

fn judge_flow_control(topic: &mut Topic, facts: &Facts, link: &Interface) {
    let name = &link.name;
    let pfc = link.settings.pfc.as_ref();
    let Some(pfc) = pfc.filter(|pfc| !pfc.priorities.is_empty()) else {
        return match (link.settings.pause, pfc) {
            (Some(true), _) => topic.ok("pause frames are on; the switch port must have them on too"),
            (Some(false), Some(_)) => topic.report(
                Warning,
                "neither PFC nor pause frames are on, so RoCE loses packets and slows down under load",
                format!(
                    "`ethtool -A {name} rx on tx on`; or for PFC `dcb pfc set dev {name} prio-pfc 3:on; \
                     dcb app add dev {name} dscp-prio 26:3`. Set the switch to match"
                ),
            ),
            _ => topic.report(
                Unknown,
                "its driver does not show whether flow control is on",
                format!("`dcb pfc show dev {name}` and `ethtool -a {name}`; for a virtual function, on the hypervisor"),
            ),
        };
    };
    let on = format!("PFC is on for priority {}", list(&pfc.priorities));
    // Without a path, any VLAN on the card may be the one in use.
    let is_tagged = facts.interfaces.iter().any(|upper| {
        upper.settings.vlan.is_some() && (facts.route().is_some() || upper.lower.contains(name))
    });
    // DSCP 26 is the customary one.
    match pfc.dscps.iter().find(|&&dscp| dscp == 26).or(pfc.dscps.first()) {
        _ if pfc.priorities.contains(&0) => topic.ok(format!("{on}, which unmarked traffic has")),
        Some(dscp) => topic.report(
            Note,
            format!("{on}, which only traffic marked with DSCP {} gets", list(&pfc.dscps)),
            format!(
                "give `nvme connect --tos {0}`, and `tos = {0}` to the server's port",
                u16::from(*dscp) * 4
            ),
        ),
        None if is_tagged => topic.report(
            Note,
            format!("{on}, which traffic gets only through its VLAN tag"),
            format!(
                "map traffic to it: `ip link set VLAN type vlan egress-qos-map 0:{}`, on both ends",
                pfc.priorities[0]
            ),
        ),
        None => topic.report(
            Warning,
            format!("{on}, but with no VLAN and no DSCP mapping no traffic has that priority"),
            format!(
                "`dcb app add dev {name} dscp-prio 26:{}`, then give `nvme connect --tos 104`, and \
                 `tos = 104` to the server's port",
                pfc.priorities[0]
            ),
        ),
    }
}

fn judge_ecn(topic: &mut Topic, link: &Interface) {
    let Some(enabled) = &link.ecn_priorities else {
        return topic.report(
            Unknown,
            "its driver does not show whether ECN is on",
            "on ConnectX-4 and later, `mstconfig -d SLOT query | grep ROCE_CC_PRIO_MASK`",
        );
    };
    let lossless = link.settings.pfc.as_ref().map_or(&[][..], |pfc| &pfc.priorities);
    let used = if lossless.is_empty() { &[0] } else { lossless };
    match used.iter().find(|priority| !enabled.contains(priority)) {
        None => topic.ok(format!("ECN is on for priority {}", list(enabled))),
        Some(priority) => topic.report(
            Warning,
            format!("ECN is off for priority {priority}, so senders do not slow down before queues fill"),
            format!(
                "`echo 1 | tee /sys/class/net/{}/ecn/roce_{{np,rp}}/enable/{priority}`, and turn on ECN marking in the switch",
                link.name
            ),
        ),
    }
}
