//! RDMA ports: state, subnet manager, InfiniBand rate, and IP addresses.

use super::gid;
use crate::doctor::facts::{ArpConflict, Facts};
use crate::doctor::finding::Level::{Failure, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::machine::family::Driver;
use crate::machine::rdma::{Port, Protocol, State};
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
            Protocol::Roce if has_link => gid::judge(&mut findings.about("gid", port), facts, port),
            _ => {}
        }
    }
    for ArpConflict { address, rival } in &facts.arp_conflicts {
        findings.about("arp", &address.interface).report(
            Warning,
            format!(
                "{rival} is in the same subnet and also answers ARP for {}, so peers may send RDMA to the wrong port",
                address.ip
            ),
            "`sysctl -w net.ipv4.conf.all.arp_ignore=2`, and put that in /etc/sysctl.d; or give each port its own subnet",
        );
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
                Protocol::Iwarp => topic.ok("active, iWARP"),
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
            match command_for_ethernet(port) {
                Some(command) => format!(
                    "check the cable and the switch port. If that is an Ethernet switch, set this \
                     port to Ethernet: `{command}`, and reboot"
                ),
                None => "check the cable, and that the switch port is on and is InfiniBand".to_owned(),
            },
        ),
        Some(_) => topic.report(
            level,
            "down, as its Ethernet link is",
            format!("`ip link set {interface} up`, and check the cable and the switch port"),
        ),
    }
}

/// The setting is kept in the card, so there is none unless it surely names this port.
fn command_for_ethernet(port: &Port) -> Option<String> {
    let card = port.card.as_ref().filter(|card| !card.is_virtual_function)?;
    let number = match card.driver()? {
        _ if card.family.is_some_and(|family| !family.has_roce) => return None,
        Driver::Mlx4 => port.number,
        // Each port is a PCI function with its own device, which calls it port 1.
        Driver::Mlx5 if port.number == 1 => u32::from(card.function()?) + 1,
        _ => return None,
    };
    (number <= 2).then(|| format!("mstconfig -d {} set LINK_TYPE_P{number}=ETH", card.slot))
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
    match family.and_then(|family| Some((family.name, family.infiniband?))) {
        _ if rate.lanes < 4 && !may_be_split => topic.report(
            Warning,
            format!("runs at {now}: only {} of its 4 lanes work", rate.lanes),
            "reseat the cable at both ends; if that does not help, replace it or try another switch port",
        ),
        Some((name, rates)) if rate.megabits < rates.slowest => topic.report(
            Warning,
            format!("runs at {now}, and any {name} can do {}", show_rate(rates.slowest)),
            slower(rates.slowest),
        ),
        Some((name, rates)) if rate.megabits < rates.fastest => topic.report(
            Note,
            format!("runs at {now}; some {name} models can do {}", show_rate(rates.fastest)),
            slower(rates.fastest),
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
