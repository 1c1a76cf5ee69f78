//! The flow control and congestion control that RoCE depends on.

use crate::doctor::facts::Facts;
use crate::doctor::finding::Level::{Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::machine::family::Driver;
use crate::machine::interface::Interface;
use crate::machine::kernel::Vlan;

/// Linux turns a connection's type of service into one of these, and looks that up in the VLAN's
/// egress map. No `--tos` gives 0, and 104 gives 2.
const SOCKET_PRIORITIES: [u32; 4] = [0, 2, 4, 6];
const USUAL_PRIORITY: u8 = 3;
const USUAL_DSCP: u8 = 26;

/// `link` is the interface of a RoCE card.
pub(super) fn judge(facts: &Facts, link: &Interface, findings: &mut Findings) {
    let mut topic = findings.about("pfc", &link.name);
    match &link.settings.pfc {
        Some(pfc) if !pfc.priorities.is_empty() => {
            let dscps = if maps_dscp(link) { &pfc.dscps[..] } else { &[] };
            judge_pfc(&mut topic, facts, link, &pfc.priorities, dscps);
        }
        _ => judge_pause(&mut topic, link),
    }
    judge_ecn(&mut findings.about("ecn", &link.name), link);
}

fn driver(link: &Interface) -> Option<Driver> {
    link.card.as_ref()?.driver()
}

/// mlx4 takes the priority from the VLAN alone, although `dcb app add` succeeds on it.
fn maps_dscp(link: &Interface) -> bool {
    driver(link) != Some(Driver::Mlx4)
}

/// What must come before `dcb` changes a setting. ice refuses while its firmware runs DCBX.
fn before_dcb(link: &Interface) -> String {
    match driver(link) {
        Some(Driver::Irdma) => {
            format!("ethtool --set-priv-flags {} fw-lldp-agent off; ", link.name)
        }
        _ => String::new(),
    }
}

fn egress_map(priority: u8) -> String {
    let pairs = SOCKET_PRIORITIES.map(|from| format!("{from}:{priority}"));
    format!("egress-qos-map {}", pairs.join(" "))
}

fn list(numbers: &[u8]) -> String {
    numbers.iter().map(u8::to_string).collect::<Vec<_>>().join(", ")
}

fn give_tos(dscp: u8) -> String {
    let tos = u16::from(dscp) * 4;
    format!("give `nvme connect --tos {tos}`, and `tos = {tos}` to the server's port")
}

fn judge_pause(topic: &mut Topic, link: &Interface) {
    let name = &link.name;
    match (link.settings.pause, &link.settings.pfc) {
        (Some(true), _) => topic.ok("pause frames are on; the switch port must have them on too"),
        (Some(false), Some(_)) => {
            let enable =
                format!("{}dcb pfc set dev {name} prio-pfc {USUAL_PRIORITY}:on", before_dcb(link));
            let pfc = if maps_dscp(link) {
                format!("`{enable}; dcb app add dev {name} dscp-prio {USUAL_DSCP}:{USUAL_PRIORITY}`")
            } else {
                format!("`{enable}`, and a VLAN with `{}`", egress_map(USUAL_PRIORITY))
            };
            topic.report(
                Warning,
                "neither PFC nor pause frames are on, so RoCE loses packets and slows down under load",
                format!("`ethtool -A {name} rx on tx on`; or for PFC {pfc}. Set the switch to match"),
            );
        }
        _ => topic.report(
            Unknown,
            "its driver does not show whether flow control is on",
            format!("`dcb pfc show dev {name}` and `ethtool -a {name}`; for a virtual function, on the hypervisor"),
        ),
    }
}

/// `lossless` are the priorities that have PFC, and `dscps` the marks that lead to them.
fn judge_pfc(topic: &mut Topic, facts: &Facts, link: &Interface, lossless: &[u8], dscps: &[u8]) {
    let (name, Some(&priority)) = (&link.name, lossless.first()) else { return };
    let on = format!("PFC is on for priority {}", list(lossless));
    let covered = |vlan: &Vlan| {
        let tag = |from| vlan.egress_map.get(from).unwrap_or(&0);
        SOCKET_PRIORITIES.iter().filter(|from| lossless.contains(tag(from))).count()
    };
    // Without a path any VLAN on the card may be the one in use, so the best is judged.
    let vlans = facts.interfaces.iter().filter(|upper| is_over(facts, upper, name));
    let vlan = vlans
        .filter_map(|upper| Some((&upper.name, covered(upper.settings.vlan.as_ref()?))))
        .max_by_key(|&(_, covered)| covered);
    match (dscps.iter().find(|&&dscp| dscp == USUAL_DSCP).or(dscps.first()), vlan) {
        (None, Some((vlan, covered))) if covered == SOCKET_PRIORITIES.len() => {
            topic.ok(format!("{on}, which {vlan} gives to all RoCE traffic"));
        }
        (None, Some((vlan, covered))) => {
            let (level, share) = match covered {
                0 => (Warning, "to no RoCE traffic"),
                _ => (Note, "only to connections with some values of `--tos`"),
            };
            topic.report(
                level,
                format!("{on}, which {vlan} gives {share}"),
                format!("`ip link set {vlan} type vlan {}`, on both ends", egress_map(priority)),
            );
        }
        _ if lossless.contains(&0) => topic.ok(format!("{on}, which unmarked traffic has")),
        (Some(&dscp), _) => topic.report(
            Note,
            format!("{on}, which only traffic marked with DSCP {} gets", list(dscps)),
            give_tos(dscp),
        ),
        (None, None) if maps_dscp(link) => topic.report(
            Warning,
            format!("{on}, but with no VLAN and no DSCP mapping no traffic has that priority"),
            format!(
                "`{}dcb app add dev {name} dscp-prio {USUAL_DSCP}:{priority}`, then {}",
                before_dcb(link),
                give_tos(USUAL_DSCP)
            ),
        ),
        (None, None) => topic.report(
            Warning,
            format!("{on}, but this card ignores DSCP, so with no VLAN no traffic has that priority"),
            format!(
                "move the address to a VLAN (`ip link add link {name} name VLAN type vlan id ID {}`), or \
                 use pause frames (`dcb pfc set dev {name} prio-pfc all:off; ethtool -A {name} rx on tx on`). \
                 Set the switch to match",
                egress_map(priority)
            ),
        ),
    }
}

/// Whether `upper` is on the interface `name`, or on a bond of it.
fn is_over(facts: &Facts, upper: &Interface, name: &String) -> bool {
    let mut between = upper.lower.iter().filter_map(|lower| facts.interface(lower));
    upper.lower.contains(name) || between.any(|bond| bond.lower.contains(name))
}

fn judge_ecn(topic: &mut Topic, link: &Interface) {
    let Some(enabled) = &link.ecn_priorities else {
        let hint = match &link.card {
            Some(card) if card.driver() == Some(Driver::Mlx5) => {
                format!("`mstconfig -d {} query | grep ROCE_CC_PRIO_MASK`", card.slot)
            }
            _ => "its settings for congestion control, with its vendor's tools".to_owned(),
        };
        return topic.report(Unknown, "its driver does not show whether ECN is on", hint);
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
