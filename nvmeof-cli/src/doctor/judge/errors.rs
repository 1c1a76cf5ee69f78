//! Error counters, and files that could not be read.

use nvmeof_rdma::port_counters::{CAUSES, Cause};

use crate::doctor::counters::{CEILINGS, Values};
use crate::doctor::facts::{Counters, Facts, Path};
use crate::doctor::finding::Level::{self, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::machine::family::Driver;
use crate::machine::rdma::{Port, Protocol};

const MOST_FILES_NAMED: usize = 8;

/// The port, device or interface that some counters belong to.
struct Owner<'a> {
    name: &'a str,
    /// The RDMA port that it is, or has.
    port: Option<&'a Port>,
    is_path_rdma: bool,
}

pub(super) fn judge(facts: &Facts, findings: &mut Findings) {
    let Counters { before, after, interval } = &facts.counters;
    for (subject, after) in after {
        let mut topic = findings.about("errors", subject);
        let owner = Owner::find(facts, subject);
        match before.get(subject).filter(|before| !before.is_empty() && !after.is_empty()) {
            Some(before) => {
                judge_counters(&mut topic, &owner, before, after, interval.as_secs_f64())
            }
            None => topic.report(
                Unknown,
                "it has no error counters to read",
                "the switch port's counters",
            ),
        }
    }
    for (path, cause) in facts.unread.iter().take(MOST_FILES_NAMED) {
        let hint = "run this as root, and outside any container";
        findings.about("unread", path.display()).report(Unknown, cause, hint);
    }
    if let Some(more @ 1..) = facts.unread.len().checked_sub(MOST_FILES_NAMED) {
        findings
            .about("unread", format!("{more} more files"))
            .report(Unknown, "likewise", "as above");
    }
}

fn judge_counters(topic: &mut Topic, owner: &Owner, before: &Values, after: &Values, seconds: f64) {
    let (mut is_quiet, mut earlier) = (true, Vec::new());
    for (cause, names) in CAUSES {
        let (level, meaning, fix) = owner.explain(cause);
        let mut rises = Vec::new();
        // A link drops once or twice while the machine starts.
        let usual = if cause == Cause::Flapping { 2 } else { 0 };
        for name in names {
            // A counter that went down was reset.
            match before.get(name).zip(after.get(name)) {
                Some((old, new)) if new > old => rises.push(format!("{name} +{}", new - old)),
                Some((_, &new)) if new > usual && level > Note => {
                    earlier.push(format!("{name} {new}"))
                }
                _ => {}
            }
        }
        if !rises.is_empty() {
            is_quiet = false;
            topic.report(level, format!("{meaning}: {} in {seconds:.1} s", rises.join(", ")), fix);
        }
    }
    for (name, ceiling) in
        CEILINGS.iter().filter(|(name, ceiling)| after.get(name) == Some(ceiling))
    {
        is_quiet = false;
        let port = owner.port.map(|port| format!(" -C {} -P {}", port.device, port.number));
        topic.report(
            Warning,
            format!("{name} has reached {ceiling}, where it stops counting"),
            format!(
                "reset the counters with `perfquery -R{}`, and run this again under load",
                port.unwrap_or_default()
            ),
        );
    }
    if is_quiet && earlier.is_empty() {
        topic.ok(format!("no errors in {seconds:.1} s, and no sign of earlier trouble"));
    } else if is_quiet {
        topic.report(
            Note,
            format!("none in {seconds:.1} s, but earlier: {}", earlier.join(", ")),
            "to see whether they still happen, run this with `--sample 60s` during your workload",
        );
    }
}

impl<'a> Owner<'a> {
    fn find(facts: &'a Facts, name: &'a str) -> Self {
        let is_it = |port: &&Port| {
            port.to_string() == name
                || port.device == name
                || port.interfaces.iter().any(|interface| interface == name)
        };
        let is_path_rdma = facts.path.as_ref().is_some_and(Path::is_rdma);
        Self { name, port: facts.ports.iter().find(is_it), is_path_rdma }
    }

    fn explain(&self, cause: Cause) -> (Level, &'static str, String) {
        let is_infiniband = self.port.is_some_and(|port| port.protocol == Protocol::InfiniBand);
        let ring = format!(
            "enlarge it with `ethtool -G {0} rx SIZE`, up to the size that `ethtool -g {0}` allows",
            self.name
        );
        let (meaning, fix) = match cause {
            Cause::Damage => (
                "data arrives damaged",
                "reseat or replace the cable, clean optical ends, or try another switch port",
            ),
            Cause::Flapping => (
                "the link keeps dropping",
                "replace the cable, and see that both ends agree on speed and FEC",
            ),
            Cause::Oversize => (
                "packets of the wrong size arrive",
                "give this interface the MTU that the other machines have",
            ),
            Cause::Loss if is_infiniband => (
                "packets are being lost and sent again",
                "`ibqueryerrors` shows which link or switch port drops them",
            ),
            Cause::Loss => (
                "packets are being lost and sent again",
                "see that the MTU is the same all along the path, and that PFC or pause frames are on \
             at both ends and in the switch; the switch's drop counters show where",
            ),
            Cause::Overrun => (
                "the card drops packets that it cannot deliver in time",
                if is_infiniband {
                    "check its PCIe link and the cable"
                } else {
                    "turn on PFC or pause frames, and check its PCIe link"
                },
            ),
            Cause::FullRing => (
                "the Ethernet driver's receive ring overflows, which slows TCP but is not used by RDMA",
                ring.as_str(),
            ),
            Cause::NoReceiver => (
                "a program takes its messages too slowly",
                "give the receiving program more CPU (for the server, `cores`), or lower the hosts' queue depth",
            ),
            Cause::Partition => (
                "packets are refused for their partition key",
                "put both ports in one partition, in the subnet manager's partitions.conf",
            ),
            Cause::Access => (
                "requests are refused for a bad key or length, which ends their connection",
                "find the program in `dmesg` or the target's log; it is a software fault, or a peer that went away mid-transfer",
            ),
            Cause::IgnoredCongestion => (
                "the network reports congestion, and the card ignores it",
                "turn on ECN for RoCE's priority on this card",
            ),
            Cause::Congestion => (
                "the network is congested, and ECN is slowing senders as it should",
                "if speed suffers, spread hosts over more target ports",
            ),
        };
        let fix = match (cause, self.port_drops()) {
            (Cause::Loss | Cause::FullRing, Some(command)) => {
                format!("{fix}. {command} counts what this port itself drops, RoCE included")
            }
            _ => fix.to_owned(),
        };
        let is_harmless =
            cause == Cause::Congestion || cause == Cause::FullRing && self.is_path_rdma;
        (if is_harmless { Note } else { Warning }, meaning, fix)
    }

    /// mlx5 has no file for the packets that overflow the port's buffer.
    fn port_drops(&self) -> Option<String> {
        let port = self.port.filter(|port| port.protocol == Protocol::Roce)?;
        let card = port.card.as_ref().filter(|card| card.driver() == Some(Driver::Mlx5))?;
        Some(format!("`ethtool -S {} | grep rx_discards_phy`", card.interfaces.first()?))
    }
}
