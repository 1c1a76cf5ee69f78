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
use crate::machine::Machine;
use crate::machine::interface::Interface;
use crate::machine::kernel::{Destination, Route};
use crate::machine::pci::Card;
use crate::machine::rdma::{Port, port_for};
use crate::machine::system::{Memlock, Module};

pub(super) struct Facts {
    pub(super) path: Option<Path>,
    /// The drivers of the kernel's own host.
    pub(super) host_modules: Vec<(&'static str, Module)>,
    /// Unless RDMA plays no part.
    pub(super) rdma: Option<RdmaSupport>,
    /// The port that the path uses. Without one, all of them, unless it is TCP on Ethernet.
    pub(super) ports: Vec<Port>,
    /// The path's interface first, if there is one.
    pub(super) interfaces: Vec<Interface>,
    pub(super) addresses: Option<Vec<(String, IpAddr)>>,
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

/// What programs need to use RDMA.
pub(super) struct RdmaSupport {
    pub(super) modules: [(&'static str, Module); 2],
    /// Whether this user may open `rdma_cm`, if it is there.
    pub(super) may_open: Option<bool>,
    pub(super) missing_libraries: Vec<&'static str>,
    pub(super) memlock: Option<Memlock>,
    pub(super) has_ports: bool,
    /// Cards that could do RDMA, and have no RDMA device.
    pub(super) idle_cards: Vec<Card>,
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
        let rdma = may_use_rdma.then(|| RdmaSupport::read(machine, &ports));
        let rdma =
            rdma.filter(|rdma| path.is_some() || rdma.has_ports || !rdma.idle_cards.is_empty());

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
            let configured = addresses.iter().flatten().filter(|(_, address)| is_usable(*address));
            names.extend(configured.map(|(name, _)| name.clone()).filter(is_wanted));
        }
        if !path.as_ref().is_some_and(|path| path.has_port) {
            names.extend(ports.iter().flat_map(|port| port.interfaces.iter().cloned()));
        }

        let uses_tcp = path.as_ref().is_none_or(|path| !path.is_rdma());
        let host_modules = [("nvme_tcp", uses_tcp), ("nvme_rdma", rdma.is_some())];
        let host_modules = host_modules.into_iter().filter(|&(_, is_used)| is_used);
        Self {
            path,
            host_modules: host_modules.map(|(name, _)| (name, machine.module(name))).collect(),
            rdma,
            ports,
            interfaces: machine.stack(names),
            addresses,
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
        Some(addresses.any(|(name, address)| interfaces.contains(name) && is_usable(*address)))
    }
}

/// Every interface has a link-local address, whether anyone has set it up or not.
pub(super) fn is_usable(address: IpAddr) -> bool {
    !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
}

impl RdmaSupport {
    fn read(machine: &Machine, ports: &[Port]) -> Self {
        let nodes = machine.root.join("dev/infiniband");
        let mut idle_cards = machine.rdma_cards();
        idle_cards.retain(|card| {
            let is_in_use =
                ports.iter().flat_map(|port| &port.card).any(|used| used.slot == card.slot);
            let is_given_away = card.driver.as_ref().is_some_and(|driver| driver.contains("vfio"));
            // A hypervisor's spare virtual functions are meant to be idle.
            !(is_in_use || is_given_away || card.is_virtual_function && !ports.is_empty())
        });
        let libraries = ["libibverbs.so.1", "librdmacm.so.1"].into_iter();
        Self {
            modules: ["ib_uverbs", "rdma_ucm"].map(|name| (name, machine.module(name))),
            may_open: nodes.has("rdma_cm").then(|| nodes.may_write("rdma_cm")),
            missing_libraries: libraries.filter(|name| !machine.has_library(name)).collect(),
            memlock: machine.memlock(),
            has_ports: !ports.is_empty(),
            idle_cards,
        }
    }
}
