//! Discovery, connecting, and how long answers take.

use std::time::Duration;

use crate::doctor::facts::{Facts, Path};
use crate::doctor::finding::Level::{Failure, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::doctor::probe::{Fault, FaultKind, Latency, Listing, Probe, Visit};
use crate::units::show_size;

/// Several times what one switch and two idle machines take.
const SLOW_RDMA: Duration = Duration::from_micros(300);
const SLOW_TCP: Duration = Duration::from_millis(1);

struct Context<'a> {
    facts: &'a Facts,
    path: &'a Path,
    probe: &'a Probe,
}

pub(super) fn judge(facts: &Facts, findings: &mut Findings) {
    let Some(path) = &facts.path else { return };
    let Some(probe) = &facts.probe else {
        let hint = "mend the failures above, and run this again";
        return findings.about("connect", path.url).report(Unknown, "not tried", hint);
    };
    let context = Context { facts, path, probe };
    match &probe.discovery {
        Ok(listing) => context.judge_listing(&mut findings.about("discovery", path.url), listing),
        Err(fault) if matches!(probe.visit, Some(Ok(_))) => {
            findings.about("discovery", path.url).report(
                Note,
                format!("not served here: {}", fault.message),
                "connect with --nqn, or discover at port 8009",
            )
        }
        Err(fault) => context.report(findings, "discovery", fault),
    }
    match &probe.visit {
        Some(Ok(visit)) => context.judge_visit(findings, visit),
        Some(Err(fault)) => context.report(findings, "connect", fault),
        None => {}
    }
}

impl Context<'_> {
    fn admit(&self) -> String {
        format!(
            "on the target, add {} to the subsystem's hosts (`--allow-host`, or `hosts` in its \
             configuration), or give the name that it expects with --host-nqn",
            self.probe.host_nqn
        )
    }

    fn judge_listing(&self, topic: &mut Topic, listing: &Listing) {
        let is_named = self.probe.visit.is_some();
        match (listing.subsystems_here, listing.elsewhere.first()) {
            (1, _) => topic.ok("offers 1 subsystem to this host"),
            (count @ 2.., _) => topic
                .ok(format!("offers {count} subsystems to this host; --nqn chooses which to try")),
            (0, Some(other)) => topic.report(
                if is_named { Note } else { Unknown },
                "offers subsystems only at other addresses, which were not tried",
                format!("`nvmeof doctor {other}`; `nvmeof discover` lists them all"),
            ),
            (0, None) => {
                let level = if is_named { Note } else { Failure };
                topic.report(level, "answers, but offers no subsystem to this host", self.admit());
            }
        }
    }

    fn judge_visit(&self, findings: &mut Findings, visit: &Visit) {
        let url = self.path.url;
        findings
            .about("connect", url)
            .ok(format!("connected to {} ({}); {}", visit.nqn, visit.model, visit.security));
        match &visit.round_trip {
            Ok(latency) => self.judge_latency(&mut findings.about("latency", url), *latency),
            Err(fault) => self.report(findings, "latency", fault),
        }
        let reads = match &visit.reads {
            Some(Ok(reads)) => reads,
            Some(Err(fault)) => return self.report(findings, "read", fault),
            None => {
                let fix = "add a namespace to the subsystem on the target";
                return findings.about("read", url).report(
                    Warning,
                    "the subsystem has no disks",
                    fix,
                );
            }
        };
        match &reads.large {
            Ok(bytes) => findings.about("read", url).ok(format!(
                "a block of namespace {} takes {}, and a read of {} arrives whole",
                reads.nsid,
                show(reads.one_block),
                show_size(*bytes as u64)
            )),
            Err(fault) => self.report(findings, "read", fault),
        }
    }

    fn judge_latency(&self, topic: &mut Topic, latency: Latency) {
        let has_card = self.path.has_port && self.facts.ports.iter().all(|port| !port.is_software);
        let limit = if has_card { SLOW_RDMA } else { SLOW_TCP };
        let message = format!("a round trip takes {}", show(latency));
        if latency.median <= limit {
            return topic.ok(message);
        }
        topic.report(
            Warning,
            format!("{message}; on one network it should be under {} us", limit.as_micros()),
            "look for a router or a full link on the path, and for busy CPUs at either end; turn \
             down power saving there (`tuned-adm profile network-latency`)",
        );
    }

    fn report(&self, findings: &mut Findings, check: &'static str, fault: &Fault) {
        let (url, cause) = (self.path.url, &fault.message);
        let (ip, port) = (url.socket().ip(), url.socket().port());
        let link = self.facts.route().and_then(|route| self.facts.interface(&route.interface));
        let (message, fix) = match fault.kind {
            FaultKind::Local => (
                format!("this machine cannot use the transport: {cause}"),
                "mend what the message names, and any failure above".to_owned(),
            ),
            FaultKind::NotListening => (
                format!("the machine answers, but takes no connection there: {cause}"),
                format!(
                    "start the target with `--listen {url}`. If it runs, `reference-server status` \
                     there shows its ports: check the transport and the port number"
                ),
            ),
            FaultKind::Unreachable => (format!("no answer: {cause}"), {
                let vlans = self.facts.interfaces.iter().find_map(|link| link.settings.vlan.as_ref());
                let vlan = vlans.map_or("are in one VLAN".to_owned(), |vlan| format!("carry VLAN {}", vlan.id));
                let is_infiniband = link.is_some_and(|link| link.is_infiniband);
                let vlan = if is_infiniband { "are in one partition".to_owned() } else { vlan };
                let passage = if self.path.is_rdma() && is_infiniband {
                    "the target has an active RDMA port".to_owned()
                } else if self.path.is_rdma() {
                    "the target has an active RDMA port that offers the RoCE version that this end connects with, and UDP port 4791 is open".to_owned()
                } else {
                    format!("no firewall drops TCP port {port}")
                };
                format!("if `ping {ip}` fails, check the address and that both switch ports {vlan}. If it works, check that {passage}")
            }),
            FaultKind::Stalled => {
                let (name, mtu) = link.map_or(("INTERFACE", None), |link| (&link.name, link.mtu));
                let mtu = mtu.unwrap_or(1500);
                let payload = mtu.saturating_sub(if ip.is_ipv4() { 28 } else { 48 });
                let is_local = self.facts.route().is_some_and(|route| route.is_local);
                // Only a command with more data than any before it says something about size.
                let is_first_large = match &self.probe.visit {
                    Some(Ok(visit)) => matches!(visit.reads, Some(Ok(_))) && check == "read",
                    _ => self.probe.discovery.is_err(),
                };
                if is_local || !is_first_large {
                    (format!("the target stopped answering: {cause}"), "see its log, and whether its disks respond".to_owned())
                } else {
                    return findings.about("mtu", url).report(
                        Failure,
                        format!("small packets get through, and then the connection stalls or breaks ({cause}). Most likely the path drops large ones"),
                        format!(
                            "give the target and every switch port this end's MTU of {mtu}, or lower it here (`ip link set {name} mtu SIZE`). \
                             If `ping -M do -s {payload} {ip}` works, the MTU is not the cause: see the target's log"
                        ),
                    );
                }
            }
            FaultKind::Garbled => (
                format!("what listens there does not take this host's NVMe: {cause}"),
                "check the port number, and whether the target requires TLS (--tls-key-file); its log tells why it hung up".to_owned(),
            ),
            FaultKind::HostNotAllowed => ("the subsystem does not admit this host".to_owned(), self.admit()),
            FaultKind::NoSuchSubsystem => (
                "that port has no such subsystem".to_owned(),
                format!("`nvmeof discover {url}` lists those that it has; for a target without discovery there, give --nqn"),
            ),
            FaultKind::Security => (
                cause.clone(),
                format!("give the keys that the target has for {}; `nvmeof doctor --help` lists the flags", self.probe.host_nqn),
            ),
            FaultKind::Other if check == "read" => {
                let fix = "see the target's log. A standby path (ANA) and a disk that another host has reserved refuse reads by design";
                return findings.about(check, url).report(Warning, format!("cannot read the first namespace: {cause}"), fix);
            }
            FaultKind::Other => (cause.clone(), "see the target's log".to_owned()),
        };
        findings.about(check, url).report(Failure, message, fix);
    }
}

fn show(latency: Latency) -> String {
    format!("{} us (worst {})", latency.median.as_micros(), latency.worst.as_micros())
}
