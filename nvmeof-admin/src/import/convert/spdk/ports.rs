//! Transports, listeners and referrals. SPDK has a listener for each subsystem and address.

use std::collections::{BTreeMap, BTreeSet};

use nvmeof_target::Nqn;

use super::{Calls, Subsystem, place};
use crate::Error;
use crate::import::convert::node::Node;
use crate::import::convert::ports::{NO_PORT, SPARE_PORT, address};
use crate::import::convert::report::Report;
use crate::import::convert::text::Table;

/// The most that a command moves here.
const MAX_TRANSFER: u64 = 1 << 20;

pub(super) struct Ports {
    pub(super) text: String,
    /// The subsystems that can be reached without TLS.
    pub(super) plain: BTreeSet<Nqn>,
}

pub(super) fn convert(
    calls: &mut Calls,
    subsystems: &BTreeMap<Nqn, Subsystem>,
    report: &mut Report,
) -> Result<Ports, Error> {
    let has_large_commands = transports(calls, report)?;
    // By address, each subsystem and whether its listener requires TLS.
    let mut ports = BTreeMap::<String, BTreeMap<Nqn, bool>>::new();
    for (nqn, mut node) in calls.take_for("nvmf_subsystem_add_listener", subsystems)? {
        node.place = format!("a listener of {}", place(&nqn));
        match address(&mut node, "listen_address_") {
            Ok(address) => {
                let has_tls = is_secure(&mut node)?;
                ports.entry(address.to_string()).or_default().insert(nqn, has_tls);
                node.finish(&[], report);
            }
            Err(reason) => report.warn(&node.place, format!("it is left out: {reason}")),
        }
    }
    let (mut text, mut plain) = (String::new(), BTreeSet::new());
    let mut unreached: BTreeSet<_> = subsystems.keys().collect();
    for (address, subsystems) in &ports {
        let has_tls = subsystems.values().any(|&it| it);
        if has_tls && !subsystems.values().all(|&it| it) {
            let stricter = "only some of its listeners are secure, and now all require TLS";
            report.warn(&format!("port {address}"), stricter);
        }
        let served = || subsystems.keys().filter(|it| !it.is_discovery());
        let mut table = Table::new("[[port]]");
        table.set("listen", address);
        table.set_list("subsystems", served());
        table.set_if_some("tls", has_tls.then_some("required"));
        // Hosts send what was waiting before they have learnt our limit.
        table.set_if_some("retry_oversized", has_large_commands.then_some(true));
        text += &table.into_text();
        plain.extend(served().filter(|_| !has_tls).cloned());
        served().for_each(|it| _ = unreached.remove(it));
    }
    if ports.is_empty() {
        report.warn("the top level", NO_PORT);
        text += SPARE_PORT;
    }
    for nqn in unreached {
        report.note(&place(nqn), "it is on no port, so no host can reach it");
    }
    Ok(Ports { text: text + &referrals(calls, report)?, plain })
}

fn is_secure(listener: &mut Node) -> Result<bool, Error> {
    Ok(listener.switch("secure_channel")?
        | listener.text("sock_impl").is_some_and(|it| it == "ssl"))
}

/// Says whether hosts have been allowed larger commands than they will be.
fn transports(calls: &mut Calls, report: &mut Report) -> Result<bool, Error> {
    let mut has_large_commands = false;
    for mut node in calls.take("nvmf_create_transport")? {
        has_large_commands |= node.parsed("max_io_size", "a size")? > Some(MAX_TRANSFER);
        if node.switch("dif_insert_or_strip")? {
            report.warn(
                &node.place,
                "dif_insert_or_strip is not carried: the server adds no metadata",
            );
        }
        let tuning = "the sizes of its queues and buffers are not carried: see [limits]";
        report.note("nvmf_create_transport", tuning);
    }
    Ok(has_large_commands)
}

fn referrals(calls: &mut Calls, report: &mut Report) -> Result<String, Error> {
    let mut text = String::new();
    for mut node in calls.take("nvmf_discovery_add_referral")? {
        let address = match address(&mut node, "address_") {
            Ok(address) => address,
            Err(reason) => {
                report.warn(&node.place, format!("it is left out: {reason}"));
                continue;
            }
        };
        if node.parsed::<Nqn>("subnqn", "an NQN")?.is_some_and(|it| !it.is_discovery()) {
            report.warn(
                &node.place,
                "it is left out: a referral leads to discovery, not to a subsystem",
            );
            continue;
        }
        let mut table = Table::new("[[referral]]");
        table.set("address", address.to_string());
        table.set_if_some("tls", node.switch("secure_channel")?.then_some("required"));
        text += &table.into_text();
        node.ignore(&["tgt_name"]);
        node.finish(&[], report);
    }
    Ok(text)
}
