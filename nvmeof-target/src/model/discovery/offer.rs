//! The target's own entries: one snapshot, from which every host's log is cut.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use nvmeof_discovery::{
    AddressSubtype, Entry, EntryFlags, RdmaProvider, SubsystemType, TcpSecurity,
    TransportRequirements,
};
use nvmeof_fabrics::{PortId, TransportType};

use super::Referral;
use super::visibility::{Rows, Visibility};
use crate::model::Topology;
use crate::model::controller::Controller;
use crate::model::port::Port;
use crate::{Address, Nqn, TlsPolicy};

/// What a target offers at one moment, to be announced or registered elsewhere.
#[derive(Debug, PartialEq)]
pub struct Offer {
    nqn: Nqn,
    ports: Vec<OfferedPort>,
    referrals: Vec<Referral>,
}

#[derive(Debug, PartialEq)]
struct OfferedPort {
    id: PortId,
    configured: Address,
    /// Where hosts are told that it is.
    bound: Address,
    subtype: AddressSubtype,
    tls: TlsPolicy,
    is_discovery_only: bool,
    visibility: Visibility,
}

/// Neighbouring entries of one host's log.
#[derive(Clone)]
pub(super) enum Run {
    One(Entry),
    /// Entries that differ from this one only by their rows.
    Subsystems(Entry, Rows),
}

impl Offer {
    pub(super) fn nothing() -> Self {
        Self { nqn: Nqn::discovery(), ports: Vec::new(), referrals: Vec::new() }
    }

    /// What `topology` offers, sharing all that it can with `self`.
    pub(super) fn next(&self, topology: &Topology, referrals: Vec<Referral>) -> Self {
        let unique = topology.unique_discovery.as_ref();
        let ports = topology.ports.iter().filter_map(|port| self.next_port(topology, port));
        Self {
            nqn: unique.map_or_else(Nqn::discovery, |it| it.nqn.clone()),
            ports: ports.collect(),
            referrals,
        }
    }

    fn next_port(&self, topology: &Topology, port: &Port) -> Option<OfferedPort> {
        let (config, listening) = (port.config(), port.listening.load_full());
        let listening = listening.as_ref().as_ref().ok().filter(|_| !config.retired)?;
        let previous = self.ports.iter().find(|it| it.id == port.id).map(|it| &it.visibility);
        Some(OfferedPort {
            id: port.id,
            configured: config.address,
            bound: config.advertise.unwrap_or(listening.address),
            subtype: listening.subtype.clone(),
            tls: config.tls,
            is_discovery_only: config.subsystems.as_ref().is_some_and(BTreeSet::is_empty),
            visibility: Visibility::new(topology, &config, previous),
        })
    }

    pub(super) fn referrals(&self) -> &[Referral] {
        &self.referrals
    }

    /// The unique discovery NQN, or the well-known one if there is no other.
    pub fn nqn(&self) -> &Nqn {
        &self.nqn
    }

    /// The discovery entries of the ports to announce: those that are up, but for any that has a
    /// discovery-only port of its transport at its address. A wildcard address is left as it is.
    pub fn entrances(&self) -> impl Iterator<Item = Entry> {
        let is_covered = |port: &OfferedPort| self.ports.iter().any(|it| it.stands_in_for(port));
        let ports = self.ports.iter().filter(move |port| !is_covered(port));
        ports.map(|port| self.discovery_entry(port, port.bound.socket()))
    }

    /// An entry for each subsystem that admits some host, on each port that serves it, as they
    /// look from where this machine has the address `via`.
    ///
    /// That address takes the place of a wildcard. Wildcard ports of the other address family are
    /// left out, and so are loopback ports unless `via` is one too.
    pub fn subsystems(&self, via: IpAddr) -> impl Iterator<Item = Entry> {
        self.reachable_ports(via).flat_map(|(port, address)| {
            port.visibility.subsystems.iter().map(move |nqn| port.entry(address, nqn.clone()))
        })
    }

    fn reachable_ports(&self, via: IpAddr) -> impl Iterator<Item = (&OfferedPort, SocketAddr)> {
        self.ports.iter().filter_map(move |it| Some((it, reachable(it.bound.socket(), via)?)))
    }

    fn discovery_entry(&self, port: &OfferedPort, address: SocketAddr) -> Entry {
        let mut entry = port.entry(address, self.nqn.clone());
        entry.subsystem_type = SubsystemType::CURRENT_DISCOVERY;
        entry.flags = EntryFlags::DUPLICATE_INFORMATION | EntryFlags::PERSISTENT_CONNECTIONS;
        entry
    }

    /// The log for `controller`: each port that its host can use, with the subsystems that admit
    /// it, and then the referrals.
    pub(super) fn runs(&self, controller: &Controller) -> Vec<Run> {
        let (via, here) = (dialled(controller), controller.port.config().address);
        let mut runs = Vec::new();
        for (port, address) in self.reachable_ports(via) {
            // A port with other referrals is no duplicate. Listed without that flag, hosts would
            // ask it, and find the referrals that are not meant for them.
            let is_alike =
                |it: &Referral| it.is_shown_through(here) == it.is_shown_through(port.configured);
            if self.referrals.iter().all(is_alike) {
                runs.push(Run::One(self.discovery_entry(port, address)));
            }
            for rows in
                port.visibility.rows(&controller.host.nqn).iter().filter(|it| !it.is_empty())
            {
                let template = port.entry(address, Nqn::discovery());
                runs.push(Run::Subsystems(template, Arc::clone(rows)));
            }
        }
        let referrals = self.referrals.iter().filter(|it| it.is_shown_through(here));
        runs.extend(referrals.filter_map(|it| referral_entry(it, via)).map(Run::One));
        runs
    }
}

impl OfferedPort {
    fn stands_in_for(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.bound.socket().ip(), other.bound.socket().ip());
        (self.is_discovery_only && !other.is_discovery_only)
            && self.bound.transport() == other.bound.transport()
            && (ours == theirs || ours.is_unspecified() && ours.is_ipv4() == theirs.is_ipv4())
    }

    fn entry(&self, address: SocketAddr, nqn: Nqn) -> Entry {
        let mut entry = Entry::ip(self.subtype.clone(), address, nqn);
        entry.port_id = self.id;
        entry.requirements = TransportRequirements::SQ_FLOW_CONTROL_OPTIONAL;
        secured(entry, self.tls)
    }
}

impl Run {
    /// Its entry, or what its entries have in common.
    pub(super) fn common(&self) -> &Entry {
        let (Self::One(entry) | Self::Subsystems(entry, _)) = self;
        entry
    }

    pub(super) fn len(&self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Subsystems(_, rows) => rows.len(),
        }
    }

    pub(super) fn entry(&self, index: usize) -> Entry {
        let mut entry = self.common().clone();
        if let Self::Subsystems(_, rows) = self {
            (entry.nqn, entry.controller_id) = rows[index].clone();
        }
        entry
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::One(a), Self::One(b)) => a == b,
            (Self::Subsystems(a, ours), Self::Subsystems(b, theirs)) => {
                Arc::ptr_eq(ours, theirs) && a == b
            }
            _ => false,
        }
    }
}

fn referral_entry(referral: &Referral, via: IpAddr) -> Option<Entry> {
    let subtype = match referral.address.transport() {
        TransportType::TCP => AddressSubtype::TCP,
        TransportType::RDMA => AddressSubtype::rdma(RdmaProvider::UNSPECIFIED),
        transport_type => AddressSubtype::Other { transport_type, bytes: Box::new([0; _]) },
    };
    let nqn = referral.nqn.clone().unwrap_or_else(Nqn::discovery);
    let mut entry = Entry::ip(subtype, reachable(referral.address.socket(), via)?, nqn);
    entry.subsystem_type = SubsystemType::REFERRAL;
    Some(secured(entry, referral.tls))
}

/// Optional TLS leaves the requirement unspecified. Told "not required", libnvme asks for secure
/// concatenation, and fails on a host that has no DH-HMAC-CHAP key.
fn secured(mut entry: Entry, tls: TlsPolicy) -> Entry {
    if let AddressSubtype::Tcp { security, .. } = &mut entry.transport {
        *security = if tls == TlsPolicy::Off { TcpSecurity::NONE } else { TcpSecurity::TLS_1_3 };
    }
    let is_required = tls == TlsPolicy::Required;
    entry.requirements.set(TransportRequirements::SECURE_CHANNEL_REQUIRED, is_required);
    entry
}

/// The IP address that the host of `controller` has used, which a forwarder hides.
pub(super) fn dialled(controller: &Controller) -> IpAddr {
    let address = controller.port.config().advertise.unwrap_or(controller.fabric.local);
    address.socket().ip().to_canonical()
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
