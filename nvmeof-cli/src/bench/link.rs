//! How much the link to a target can carry, and whether a run filled it.

use std::fmt;

use nvmeof_fabrics::TransportType;
use serde::Serialize;

use crate::machine::Machine;
use crate::machine::interface::{Interface, roce_payload};
use crate::machine::kernel::Destination;
use crate::machine::rdma::{Protocol, port_for};
use crate::units::{show_rate, show_throughput};

/// Commands, completions and acknowledgements take some of the link too.
const FULL: f64 = 0.9;
/// Beyond this, the traffic cannot have crossed a link of that rate.
const IMPOSSIBLE: f64 = 1.1;
/// Preamble, header, checksum and the gap between frames.
const ETHERNET_OVERHEAD: u32 = 38;
/// UDP, the base transport header and the checksum.
const ROCE_HEADERS: u32 = 24;
const TCP_HEADER: u32 = 32;
/// 4096 bytes in a packet with its headers and checksums.
const INFINIBAND_EFFICIENCY: f64 = 4096.0 / 4122.0;

#[derive(Clone, Debug, Serialize)]
pub(super) struct Link {
    /// The interface or RDMA port that the route uses.
    name: Option<String>,
    is_local: bool,
    megabits_per_second: Option<u32>,
    /// The data that fits in that rate beside the packets' headers, in each direction.
    pub(super) ceiling_bytes_per_second: Option<f64>,
}

/// A link, and how much of it a run used.
#[derive(Serialize)]
pub(super) struct Usage {
    #[serde(flatten)]
    link: Link,
    pub(super) utilization: Option<f64>,
    pub(super) is_limit: bool,
}

impl Link {
    /// `given_rate` is what the user knows better, in Mb/s.
    pub(super) fn find(
        machine: &Machine,
        transport: TransportType,
        destination: &Destination,
        connections: u16,
        given_rate: Option<u32>,
    ) -> Self {
        let route = machine.kernel.route(destination).ok();
        let is_local = route.as_ref().is_some_and(|route| route.is_local);
        let route = route.filter(|_| !is_local);
        let stack = machine.stack(route.iter().map(|route| route.interface.clone()).collect());
        let is_rdma = transport == TransportType::RDMA;
        let ports = if is_rdma && route.is_some() { machine.rdma_ports() } else { Vec::new() };
        let port = route.as_ref().and_then(|route| port_for(&ports, route, &stack));

        let mtu = stack.first().and_then(|top| top.mtu).unwrap_or(1500).clamp(576, 65536);
        let ip_header = if destination.address.ip().to_canonical().is_ipv4() { 20 } else { 40 };
        let (payload, headers) =
            if is_rdma && port.is_none_or(|port| port.protocol != Protocol::Iwarp) {
                (roce_payload(mtu), ip_header + ROCE_HEADERS)
            } else {
                (mtu - ip_header - TCP_HEADER, ip_header + TCP_HEADER)
            };
        let mut efficiency = f64::from(payload) / f64::from(payload + headers + ETHERNET_OVERHEAD);
        let mut name = route.map(|route| route.interface);
        let mut megabits =
            stack.first().and_then(|top| rate(&stack, top, connections, stack.len()));
        if let Some(port) = port.filter(|port| port.protocol == Protocol::InfiniBand)
            && let Some(rate) = port.rate.as_ref().filter(|rate| rate.megabits > 0)
        {
            (name, megabits) = (Some(port.to_string()), Some(rate.megabits));
            efficiency = INFINIBAND_EFFICIENCY * rate.data_megabits() / f64::from(rate.megabits);
        }
        let megabits = given_rate.or(megabits);
        let ceiling = megabits.map(|megabits| f64::from(megabits) * 1e6 / 8.0 * efficiency);
        Self { name, is_local, megabits_per_second: megabits, ceiling_bytes_per_second: ceiling }
    }

    pub(super) fn usage(&self, bytes_per_second: f64) -> Usage {
        let utilization = self.ceiling_bytes_per_second.map(|ceiling| bytes_per_second / ceiling);
        let is_limit = utilization.is_some_and(|share| (FULL..IMPOSSIBLE).contains(&share));
        Usage { link: self.clone(), utilization, is_limit }
    }
}

/// The rate of the hardware under `interface`. What a virtual one claims, like veth's 10 Gb/s, is
/// made up. `levels` ends a loop.
fn rate(
    stack: &[Interface],
    interface: &Interface,
    connections: u16,
    levels: usize,
) -> Option<u32> {
    if interface.has_hardware {
        return interface.speed;
    }
    let levels = levels.checked_sub(1)?;
    let lower = stack.iter().filter(|lower| interface.lower.contains(&lower.name));
    let fastest = lower.filter_map(|lower| rate(stack, lower, connections, levels)).max()?;
    // A bond keeps each connection on one member.
    let total = interface.speed.filter(|_| interface.is_bond);
    Some(total.map_or(fastest, |total| total.min(fastest.saturating_mul(connections.into()))))
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.as_deref().unwrap_or("the path");
        match self.megabits_per_second.zip(self.ceiling_bytes_per_second) {
            Some((rate, ceiling)) => {
                write!(
                    f,
                    "{name} at {} carries up to {}",
                    show_rate(rate),
                    show_throughput(ceiling)
                )
            }
            None if self.is_local => write!(f, "none, as the target is on this machine"),
            None => write!(f, "{name} does not tell its rate; give --link-rate"),
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.link.fmt(f)?;
        let Some(share) = self.utilization else { return Ok(()) };
        write!(f, "; {:.0}% used", share * 100.0)?;
        match share {
            _ if self.is_limit => write!(f, ", so the link is the limit"),
            IMPOSSIBLE.. => write!(f, ", so that is not the real rate of the path"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::fixture::Fixture;

    fn link(fixture: &Fixture, transport: TransportType, connections: u16) -> Link {
        Link::find(&fixture.machine(), transport, &Fixture::destination(), connections, None)
    }

    #[test]
    fn ten_gigabits_are_the_limit_at_about_1_1_gigabytes() {
        let fixture = Fixture::roce();
        fixture.write("sys/class/net/eth1/speed", "10000");
        fixture.write("sys/class/net/eth1.100/mtu", "1500");
        let tcp = link(&fixture, TransportType::TCP, 1);
        assert_eq!(
            tcp.usage(1.1e9).to_string(),
            "eth1.100 at 10 Gb/s carries up to 1.18 GB/s; 93% used, so the link is the limit"
        );
        assert!(!tcp.usage(0.9e9).is_limit);
        assert!(tcp.usage(3e9).to_string().ends_with("not the real rate of the path"));
        assert!(link(&fixture, TransportType::RDMA, 1).to_string().ends_with("1.16 GB/s"));
    }

    #[test]
    fn infiniband_has_the_ports_rate_less_its_line_code() {
        let fixture = Fixture::infiniband();
        let said = || link(&fixture, TransportType::RDMA, 1).to_string();
        assert_eq!(said(), "mlx4_0 port 1 at 56 Gb/s carries up to 6.75 GB/s");
        fixture.write("sys/class/infiniband/mlx4_0/ports/1/rate", "40 Gb/sec (4X QDR)");
        assert_eq!(said(), "mlx4_0 port 1 at 40 Gb/s carries up to 3.97 GB/s");
    }

    #[test]
    fn a_bond_gives_each_connection_one_member() {
        let mut fixture = Fixture::roce();
        fixture.interface("bond0", &["eth1"]);
        fixture.write("sys/class/net/bond0/bonding/mode", "802.3ad 4");
        fixture.write("sys/class/net/bond0/speed", "50000");
        fixture.kernel.route_through("bond0");
        let rate =
            |connections| link(&fixture, TransportType::TCP, connections).megabits_per_second;
        assert_eq!([1, 2, 8].map(rate), [25_000, 50_000, 50_000].map(Some));
    }

    #[test]
    fn a_virtual_interface_has_no_rate_whatever_it_claims() {
        let mut fixture = Fixture::roce();
        fixture.interface("veth0", &["veth0"]);
        fixture.write("sys/class/net/veth0/speed", "10000");
        fixture.kernel.route_through("veth0");
        let usage = link(&fixture, TransportType::TCP, 1).usage(1.1e9);
        assert!(!usage.is_limit && usage.to_string().contains("--link-rate"));
    }
}
