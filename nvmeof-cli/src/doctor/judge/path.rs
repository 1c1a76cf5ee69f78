//! The route to the target, and the size of packet that it carries.

use crate::doctor::facts::{Facts, Path};
use crate::doctor::finding::Level::{Failure, Note, Unknown, Warning};
use crate::doctor::finding::{Findings, Topic};
use crate::machine::interface::{Interface, ROCE_HEADROOM, roce_payload};
use crate::machine::kernel::Route;
use crate::machine::rdma::Protocol;

/// Timestamps, which nearly every connection has, take this much of a segment.
const TCP_OPTIONS: u32 = 12;

pub(super) fn judge(facts: &Facts, findings: &mut Findings) {
    let Some(path) = &facts.path else {
        let ports =
            facts.ports.iter().filter(|port| port.protocol == Protocol::Roce && port.is_active());
        for link in ports.flat_map(|port| &port.interfaces).filter_map(|name| facts.interface(name))
        {
            judge_roce_mtu(&mut findings.about("mtu", &link.name), link, None);
        }
        return;
    };
    let target = path.url.socket().ip();
    let mut topic = findings.about("route", target);
    let route = match &path.route {
        Ok(route) => route,
        Err(error) if path.is_unroutable() => {
            let is_steered =
                path.destination.source.is_some() || path.destination.interface.is_some();
            let flags = if is_steered {
                "check --host-traddr and --host-iface against `ip address`; "
            } else {
                ""
            };
            let fix = format!(
                "{flags}bring up the interface on the target's network, and give it an address \
                 there (`ip address add ADDRESS/PREFIX dev INTERFACE`) or a route"
            );
            return topic.report(Failure, format!("no route: {error}"), fix);
        }
        Err(error) => {
            let message = format!("cannot ask the kernel for the route: {error}");
            return topic.report(Unknown, message, format!("`ip route get {target}`"));
        }
    };
    judge_route(&mut topic, facts, path, route);
    let Some(link) = facts.interface(&route.interface) else { return };
    let mut topic = findings.about("mtu", &link.name);
    if !path.is_rdma() && !route.is_local {
        judge_tcp_mtu(&mut topic, facts, path, route, link);
    } else if path.has_port && facts.ports.iter().any(|port| port.protocol == Protocol::Roce) {
        judge_roce_mtu(&mut topic, link, route.mtu);
    }
}

fn judge_route(topic: &mut Topic, facts: &Facts, path: &Path, route: &Route) {
    let interface = &route.interface;
    let source = route.source.map_or(String::new(), |source| format!(" from {source}"));
    let way = match route.gateway {
        _ if route.is_local => format!("this machine itself, on {interface}"),
        Some(gateway) => format!("through {interface}{source}, by the router {gateway}"),
        None => format!("directly through {interface}{source}"),
    };
    if path.is_rdma() && !path.has_port && !facts.ports.is_empty() {
        let names: Vec<_> =
            facts.ports.iter().flat_map(|port| &port.interfaces).map(String::as_str).collect();
        let fix = format!(
            "use the target's address on the RDMA network, and see that an interface with RDMA ({}) \
             is up and has an address there",
            names.join(", ")
        );
        topic.report(Failure, format!("{way}, but {interface} has no RDMA device"), fix);
    } else if route.gateway.is_some() {
        let hint = "a router may be slower than the switch, and must keep the MTU and DSCP. If you \
                    expected none, check this machine's address and prefix on the storage network";
        topic.report(Note, way, hint);
    } else {
        topic.ok(way);
    }
}

fn judge_roce_mtu(topic: &mut Topic, link: &Interface, path_mtu: Option<u32>) {
    let (name, Some(mtu)) = (&link.name, link.mtu) else { return };
    let payload = roce_payload(mtu);
    match path_mtu {
        Some(path_mtu) if path_mtu < mtu && path_mtu < payload + ROCE_HEADROOM => topic.report(
            Failure,
            format!(
                "MTU {mtu}, but the path carries only {path_mtu}, and RoCE does not adapt to that"
            ),
            format!("raise the MTU all along the path, or `ip link set {name} mtu {path_mtu}`"),
        ),
        _ if payload < 4096 => topic.report(
            Note,
            format!("MTU {mtu} allows RoCE packets of {payload} bytes; 4096 are more efficient"),
            format!(
                "set MTU 9000 on the switch and the target, then `ip link set {name} mtu 9000`"
            ),
        ),
        _ => topic.ok(format!("MTU {mtu} allows RoCE's largest packets, of 4096 bytes")),
    }
}

fn judge_tcp_mtu(topic: &mut Topic, facts: &Facts, path: &Path, route: &Route, link: &Interface) {
    let (name, Some(mtu)) = (&link.name, link.mtu) else { return };
    let headers =
        TCP_OPTIONS + if path.url.socket().ip().to_canonical().is_ipv4() { 40 } else { 60 };
    let segment = facts.probe.as_ref().and_then(|probe| probe.segment_size);
    // A new connection's window, and so its segments, may be smaller than an MTU beyond this.
    let agreed =
        segment.map(|segment| segment.saturating_add(headers)).filter(|&agreed| agreed < 16_000);
    match agreed.into_iter().chain(route.mtu).min() {
        Some(smaller) if smaller < mtu => topic.report(
            Warning,
            format!("MTU {mtu}, but the target or the path allows only about {smaller}. TCP adapts; RoCE would stall"),
            format!("give both ends and every switch port the same MTU; for this end, `ip link set {name} mtu {smaller}`"),
        ),
        _ if agreed.is_some() => topic.ok(format!("MTU {mtu}, and the target agrees to packets that large")),
        _ => {}
    }
}
