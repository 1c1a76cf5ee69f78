//! Cards: what they are, their PCIe links and their virtual functions.

use std::collections::BTreeSet;

use crate::doctor::facts::Facts;
use crate::doctor::finding::Level::{Failure, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::machine::pci::{Card, PcieLink};
use crate::machine::rdma::{Port, Protocol};
use crate::units::show_rate;

pub(super) fn judge(facts: &Facts, findings: &mut Findings) {
    let mut seen = BTreeSet::new();
    for port in facts.ports.iter().filter(|port| seen.insert(&port.device)) {
        judge_device(port, findings);
    }
    let of_ports = facts.ports.iter().filter_map(|port| {
        let rate = port.rate.as_ref().filter(|_| port.protocol == Protocol::InfiniBand);
        let speeds = port.interfaces.iter().filter_map(|name| facts.interface(name)?.speed);
        let need = rate.map(|rate| rate.data_megabits() as u32).or(speeds.max());
        Some((port.card.as_ref()?, &port.device, need))
    });
    let of_interfaces = facts
        .interfaces
        .iter()
        .filter_map(|link| Some((link.card.as_ref()?, &link.name, link.speed)));
    let mut seen = BTreeSet::new();
    for (card, name, need) in
        of_ports.chain(of_interfaces).filter(|(card, ..)| seen.insert(&card.slot))
    {
        judge_pcie(&mut findings.about("pcie", name), card, need);
        judge_sr_iov(&mut findings.about("sr-iov", name), card);
    }
}

fn judge_device(port: &Port, findings: &mut Findings) {
    let mut topic = findings.about("rdma-device", &port.device);
    if port.is_software {
        return topic.report(
            Note,
            "RDMA in software, which is for trying things out",
            "for speed use an RDMA card, or tcp://",
        );
    }
    let family =
        port.card.as_ref().and_then(|card| card.family).map_or("RDMA card", |family| family.name);
    let firmware = port.firmware.as_ref().map(|version| format!(", firmware {version}"));
    topic.ok(format!("{family}{}", firmware.unwrap_or_default()));
    if port.lacks_guid && port.card.as_ref().is_some_and(|card| card.is_virtual_function) {
        let (level, setting) = match port.protocol {
            Protocol::InfiniBand => (Failure, "node_guid GUID port_guid GUID"),
            _ => (Warning, "mac ADDRESS"),
        };
        findings.about("sr-iov", &port.device).report(
            level,
            "this virtual function's GUID is zero, and RDMA connections find a device by its GUID",
            format!("on the hypervisor, `ip link set PARENT vf N {setting}`, then attach the function again"),
        );
    }
}

/// `need` is the rate of the network link, in Mb/s.
fn judge_pcie(topic: &mut Topic, card: &Card, need: Option<u32>) {
    let Some((link, best)) = card.link.zip(card.best_link) else {
        return topic.report(
            Unknown,
            "its PCIe link is not visible here",
            "on the physical machine, compare LnkCap with LnkSta in `sudo lspci -vv`",
        );
    };
    let show = |link: PcieLink| format!("{} GT/s x{}", link.gigatransfers, link.lanes);
    let now = format!("{} ({})", show(link), show_rate(link.rate()));
    // Packet headers on the bus take about a tenth.
    let starved = need.filter(|&need| link.rate() / 10 * 9 < need);
    let effect = starved
        .map_or(String::new(), |need| format!(", too little to fill its {} link", show_rate(need)));
    if link.lanes < best.lanes || link.gigatransfers < best.gigatransfers {
        topic.report(
            if starved.is_some() || need.is_none() { Warning } else { Note },
            format!("PCIe runs at {now}{effect}; the card can do {}", show(best)),
            format!(
                "move {} to a slot wired for {}, or reseat it; check the slot's speed and bifurcation in the BIOS",
                card.slot,
                show(best)
            ),
        );
    } else if starved.is_some() {
        let message = format!("PCIe runs at the card's best, {now}{effect}");
        topic.report(Note, message, "expect the bus to be the limit; only another card lifts it");
    } else {
        topic.ok(format!("PCIe runs at the card's best, {now}"));
    }
}

fn judge_sr_iov(topic: &mut Topic, card: &Card) {
    match card.virtual_functions {
        _ if card.is_virtual_function => topic.report(
            Note,
            "a virtual function, which shares its link and may have its VLAN, MTU and rate set from outside",
            "run `nvmeof doctor` on the hypervisor too; `ip link show` there lists each function's settings",
        ),
        Some((enabled @ 1.., most)) => {
            topic.ok(format!("{enabled} of {most} virtual functions are enabled, and share its link"));
        }
        _ => {}
    }
}
