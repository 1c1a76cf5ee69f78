//! All that the doctor judges, narrowed to what the path to the target uses.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use nvmeof_fabrics::TransportType;
use nvmeof_transport::Address;
use rustix::io::Errno;

use super::counters::{self, Sample};
use super::probe::Probe;
use super::support::{RdmaSupport, idle_cards};
use crate::machine::Machine;
use crate::machine::family::Family;
use crate::machine::interface::Interface;
use crate::machine::kernel::{Destination, LocalAddress, Route};
use crate::machine::pci::Card;
use crate::machine::rdma::{Port, port_for};
use crate::machine::system::Module;

pub(super) struct Facts {
    pub(super) path: Option<Path>,
    /// The drivers of the kernel's own host.
    pub(super) host_modules: Vec<(&'static str, Module)>,
    /// Unless RDMA plays no part.
    pub(super) rdma: Option<RdmaSupport>,
    /// Cards that could do RDMA, and have no RDMA device.
    pub(super) idle_cards: Vec<Card>,
    /// The port that the path uses. Without one, all of them, unless it is TCP on Ethernet.
    pub(super) ports: Vec<Port>,
    /// The path's interface first, if there is one.
    pub(super) interfaces: Vec<Interface>,
    pub(super) addresses: Option<Vec<LocalAddress>>,
    pub(super) arp_conflicts: Vec<ArpConflict>,
    pub(super) probe: Option<Probe>,
    pub(super) counters: Counters,
    pub(super) unread: Vec<(PathBuf, String)>,
}

pub(super) struct Path {
    pub(super) url: Address,
    pub(super) destination: Destination,
    pub(super) route: io::Result<Route>,
    /// Whether the route leads through an RDMA port.
    pub(super) has_port: bool,
}

/// An address of an RDMA card, for which another interface in its subnet answers ARP too.
pub(super) struct ArpConflict {
    pub(super) address: LocalAddress,
    pub(super) rival: String,
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) before: Sample,
    pub(super) after: Sample,
    pub(super) interval: Duration,
}

impl Path {
    pub(super) fn is_rdma(&self) -> bool {
        self.url.transport() == TransportType::RDMA
    }

    /// Whether the kernel said that there is no route, as opposed to not answering.
    pub(super) fn is_unroutable(&self) -> bool {
        // The last three are for blackhole and prohibit routes, and an unknown interface.
        let answers =
            [Errno::NETUNREACH, Errno::HOSTUNREACH, Errno::INVAL, Errno::ACCESS, Errno::NODEV];
        let code = self.route.as_ref().err().and_then(Errno::from_io_error);
        code.is_some_and(|code| answers.contains(&code))
    }
}

impl Facts {
    pub(super) fn gather(machine: &Machine, goal: Option<(Address, Destination)>) -> Self {
        let mut path = goal.map(|(url, destination)| Path {
            url,
            route: machine.kernel.route(&destination),
            destination,
            has_port: false,
        });
        let addresses = machine.kernel.addresses().ok();
        let may_use_rdma = path.as_ref().is_none_or(Path::is_rdma);
        // TCP over InfiniBand depends on the port too.
        let is_over_infiniband = path.iter().flat_map(|path| &path.route).any(|route| {
            machine.stack(vec![route.interface.clone()]).iter().any(|link| link.is_infiniband)
        });
        let mut ports =
            if may_use_rdma || is_over_infiniband { machine.rdma_ports() } else { Vec::new() };
        let idle_cards = if may_use_rdma { idle_cards(machine, &ports) } else { Vec::new() };
        let wants_rdma = path.is_some()
            || !ports.is_empty()
            || idle_cards.iter().filter_map(|card| card.family).any(Family::is_meant_for_rdma);

        let mut names = Vec::new();
        if let Some(Path { route: Ok(route), has_port, .. }) = &mut path {
            names.push(route.interface.clone());
            if let Some(port) = port_for(&ports, route, &machine.stack(names.clone())) {
                (ports, *has_port) = (vec![port.clone()], true);
            }
        } else {
            // A link that is down takes its routes along, so any may be the one that is missed.
            let is_wanted = |name: &String| {
                let files = machine.interfaces().join(name);
                files.has("device")
                    || files.names().iter().any(|entry| entry.starts_with("lower_"))
                        && machine.stack(vec![name.clone()]).iter().any(|link| link.has_hardware)
            };
            let configured = addresses.iter().flatten().filter(|address| is_usable(address.ip));
            names.extend(configured.map(|address| address.interface.clone()).filter(is_wanted));
        }
        if !path.as_ref().is_some_and(|path| path.has_port) {
            names.extend(ports.iter().flat_map(|port| port.interfaces.iter().cloned()));
        }

        let rdma = (may_use_rdma && wants_rdma).then(|| RdmaSupport::read(machine, &ports));
        let arp_conflicts = match &addresses {
            Some(addresses) if may_use_rdma => arp_conflicts(machine, &ports, addresses),
            _ => Vec::new(),
        };
        let uses_tcp = path.as_ref().is_none_or(|path| !path.is_rdma());
        let host_modules = [("nvme_tcp", uses_tcp), ("nvme_rdma", rdma.is_some())];
        let host_modules = host_modules.into_iter().filter(|&(_, is_used)| is_used);
        Self {
            path,
            host_modules: host_modules.map(|(name, _)| (name, machine.module(name))).collect(),
            rdma,
            idle_cards,
            ports,
            interfaces: machine.stack(names),
            addresses,
            arp_conflicts,
            probe: None,
            counters: Counters::default(),
            unread: Vec::new(),
        }
    }

    /// Trying RDMA would make the kernel load what is missing, and the doctor changes nothing.
    pub(super) fn may_probe(&self) -> bool {
        let is_ready = |rdma: &RdmaSupport| {
            rdma.has_ports && rdma.modules.iter().all(|(_, module)| *module == Module::Loaded)
        };
        !self.path.as_ref().is_some_and(Path::is_unroutable)
            && self.rdma.as_ref().is_none_or(is_ready)
    }

    pub(super) fn is_worth_sampling(&self) -> bool {
        !self.ports.is_empty() || self.interfaces.iter().any(|link| link.has_hardware)
    }

    /// Reads the counters again, `interval` after `before`.
    pub(super) fn finish(&mut self, machine: &Machine, before: &Sample, interval: Duration) {
        self.counters =
            Counters { before: before.clone(), after: counters::read(machine, self), interval };
        self.unread = machine.root.unread();
    }

    pub(super) fn route(&self) -> Option<&Route> {
        self.path.as_ref()?.route.as_ref().ok()
    }

    pub(super) fn interface(&self, name: &str) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.name == name)
    }

    /// Whether any of these interfaces has an address, unless addresses could not be read.
    pub(super) fn has_address(&self, interfaces: &[String]) -> Option<bool> {
        let mut addresses = self.addresses.as_ref()?.iter();
        Some(addresses.any(|it| interfaces.contains(&it.interface) && is_usable(it.ip)))
    }
}

/// Every interface has a link-local address, whether anyone has set it up or not.
pub(super) fn is_usable(address: IpAddr) -> bool {
    !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

fn arp_conflicts(machine: &Machine, ports: &[Port], all: &[LocalAddress]) -> Vec<ArpConflict> {
    let is_on_card = |address: &&LocalAddress| {
        ports.iter().any(|port| !port.is_software && port.interfaces.contains(&address.interface))
    };
    let conflict = |address: &LocalAddress| {
        let rival = all.iter().find(|other| {
            other.interface != address.interface
                && other.is_in_ipv4_subnet_of(address)
                && machine.interface(&other.interface).is_some_and(|it| it.is_up == Some(true))
                && machine.answers_arp_for_others(&other.interface) == Some(true)
        })?;
        Some(ArpConflict { address: address.clone(), rival: rival.interface.clone() })
    };
    all.iter().filter(is_on_card).filter_map(conflict).collect()
}
