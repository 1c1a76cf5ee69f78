//! Network interfaces: state, speed and VLANs.

use super::flow;
use crate::doctor::facts::Facts;
use crate::doctor::finding::Level::{self, Failure, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::machine::interface::Interface;
use crate::machine::kernel::Vlan;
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
    if let Some(Vlan { id, .. }) = &link.settings.vlan {
        findings.about("vlan", name).ok(format!("VLAN {id} on {}", link.lower.join(", ")));
    }
    if !link.has_hardware || link.is_infiniband {
        return;
    }
    judge_speed(&mut findings.about("rate", name), link);
    let mut ports =
        facts.ports.iter().filter(|port| port.protocol == Protocol::Roce && !port.is_software);
    if ports.any(|port| port.interfaces.contains(name)) {
        flow::judge(facts, link, findings);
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
