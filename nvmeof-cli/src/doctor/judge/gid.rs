//! A RoCE port's addresses (GIDs), and the version of RoCE that they use.

use crate::doctor::facts::{Facts, is_usable};
use crate::doctor::finding::Level::{Failure, Note, Unknown, Warning};
use crate::doctor::finding::Topic;
use crate::machine::rdma::{Port, RoceVersion};

const CONFIGFS: &str = "/sys/kernel/config/rdma_cm";

pub(super) fn judge(topic: &mut Topic, facts: &Facts, port: &Port) {
    let route = facts.route().filter(|_| facts.path.as_ref().is_some_and(|path| path.has_port));
    let source = route.and_then(|route| route.source);
    let mut gids = port
        .gids
        .iter()
        .filter(|gid| source.map_or(is_usable(gid.address), |source| gid.address == source));
    let Some(best) = gids.clone().max_by_key(|gid| gid.version) else {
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
    let drawback = "which cannot cross a router or reach a card that has only v2";
    let directory = format!("{CONFIGFS}/{}", port.device);
    let setting = format!("{directory}/ports/{}/default_roce_mode", port.number);
    let has_v1 = gids.any(|gid| gid.version == Some(RoceVersion::V1));
    match (best.version, port.forced_version) {
        (Some(RoceVersion::V2), Some(RoceVersion::V1)) => topic.report(
            level,
            format!("connections from {address} are set to use RoCE v1, {drawback}"),
            format!("`echo 'RoCE v2' > {setting}`"),
        ),
        (Some(RoceVersion::V2), None) if has_v1 => topic.report(
            Note,
            format!("{address} has RoCE v1 and v2, and connects with v2 unless that default was changed"),
            format!("`mkdir -p {directory}; cat {setting}` shows which"),
        ),
        (Some(RoceVersion::V2), _) => topic.ok(format!("{address} uses RoCE v2")),
        // A listener takes any version that its port has, so only the host's setting counts.
        (Some(RoceVersion::V1), _) => topic.report(
            level,
            format!("{address} has only RoCE v1, {drawback}"),
            format!(
                "use a card that has RoCE v2 (ConnectX-3 Pro or later), or keep both ends in one subnet. \
                 If this is the target, set each host to v1: `mkdir -p {CONFIGFS}/DEVICE; \
                 echo 'IB/RoCE v1' > {CONFIGFS}/DEVICE/ports/PORT/default_roce_mode`"
            ),
        ),
        (None, _) => topic.report(Unknown, format!("cannot read the RoCE version of {address}"), "`ibv_devinfo -v`"),
    }
}
