//! The discovery log that a host sees.

mod config;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use nvmeof_discovery::{Entry, EntryFlags, Log, SubsystemType, TransportRequirements};
use nvmeof_fabrics::PortId;

pub use self::config::{DiscoveryConfig, Referral};
use crate::controller::Controller;
use crate::port::Port;
use crate::shared::{Shared, Topology};
use crate::{ControllerId, Hosts, Nqn, StaticController};

/// The log for `controller`: each port that its host can use, with the subsystems that admit it.
///
/// It is built once for each generation. A reload changes the entries before it moves the
/// generation, and libnvme fails when one generation has two contents.
pub(crate) fn log(shared: &Shared, controller: &Controller) -> Arc<Log> {
    // Read first: if entries change meanwhile, the host finds a higher generation afterwards.
    let generation = shared.discovery_generation.load(SeqCst);
    let kept = controller.state().discovery_log.clone();
    kept.filter(|log| log.generation == generation).unwrap_or_else(|| {
        let log = Arc::new(Log { generation, entries: entries(shared, controller) });
        controller.state().discovery_log = Some(Arc::clone(&log));
        log
    })
}

fn entries(shared: &Shared, controller: &Controller) -> Vec<Entry> {
    let (topology, host) = (shared.topology.get(), &controller.host.nqn);
    let mut entries = Vec::new();
    for port in &topology.ports {
        let config = port.config();
        let Some(port_entry) = port_entry(port, controller).filter(|_| !config.retired) else {
            continue;
        };
        let mut own = port_entry.clone();
        own.subsystem_type = SubsystemType::CURRENT_DISCOVERY;
        own.flags = EntryFlags::DUPLICATE_INFORMATION | EntryFlags::PERSISTENT_CONNECTIONS;
        entries.push(own);

        for subsystem in topology.subsystems.values().filter(|it| it.admits(host, &config).is_ok())
        {
            let mut ids: Vec<_> = subsystem.layout.get().static_ids(host, &config).collect();
            if ids.is_empty() {
                ids.push(ControllerId::DYNAMIC);
            }
            entries.extend(ids.into_iter().map(|id| {
                let mut entry = port_entry.clone();
                (entry.nqn, entry.controller_id) = (subsystem.nqn.clone(), id);
                entry
            }));
        }
    }
    entries
}

/// What all entries of a port have in common, unless the host could not reach it.
fn port_entry(port: &Arc<Port>, controller: &Controller) -> Option<Entry> {
    let listening = port.listening.get();
    let listening = listening.as_ref().as_ref().ok()?;
    let address = reachable(listening.address.socket(), controller.fabric.local.socket().ip())?;
    let mut entry = Entry::ip(listening.subtype.clone(), address, Nqn::discovery());
    entry.port_id = port.id;
    entry.requirements = TransportRequirements::SQ_FLOW_CONTROL_OPTIONAL;
    Some(entry)
}

/// Where a host that came in through `via` finds the port that listens on `bound`.
fn reachable(bound: SocketAddr, via: IpAddr) -> Option<SocketAddr> {
    let via = via.to_canonical();
    if bound.ip().is_unspecified() {
        (bound.is_ipv4() == via.is_ipv4()).then_some(SocketAddr::new(via, bound.port()))
    } else {
        (via.is_loopback() || !bound.ip().is_loopback()).then_some(bound)
    }
}

/// All of a configuration that any host's log depends on.
#[derive(PartialEq)]
pub(crate) struct Listing {
    ports: Vec<(PortId, Vec<Nqn>)>,
    subsystems: Vec<(Nqn, Hosts, Vec<StaticController>)>,
}

impl Listing {
    pub(crate) fn of(topology: &Topology) -> Self {
        let ports = topology.ports.iter().map(|port| (port.id, port.config()));
        let ports = ports.filter(|(_, config)| !config.retired).map(|(id, config)| {
            (id, topology.subsystems.keys().filter(|nqn| config.serves(nqn)).cloned().collect())
        });
        let subsystems = topology.subsystems.iter().map(|(nqn, subsystem)| {
            let layout = subsystem.layout.get();
            (nqn.clone(), layout.hosts.clone(), layout.static_controllers.clone())
        });
        Self { ports: ports.collect(), subsystems: subsystems.collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_given_only_addresses_that_they_can_use() {
        for (bound, via, expected) in [
            ("0.0.0.0:4420", "192.0.2.1", Some("192.0.2.1:4420")),
            ("[::]:4420", "2001:db8::1", Some("[2001:db8::1]:4420")),
            ("[::]:4420", "192.0.2.1", None),
            ("127.0.0.1:4420", "192.0.2.1", None),
            ("127.0.0.1:4420", "::1", Some("127.0.0.1:4420")),
            ("192.0.2.2:4421", "192.0.2.1", Some("192.0.2.2:4421")),
        ] {
            let found = reachable(bound.parse().unwrap(), via.parse().unwrap());
            assert_eq!(found.map(|address| address.to_string()).as_deref(), expected);
        }
    }
}
