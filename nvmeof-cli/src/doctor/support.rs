//! What programs need to use RDMA: modules, device files, libraries and locked memory.

use std::collections::{BTreeMap, BTreeSet};

use crate::machine::Machine;
use crate::machine::pci::Card;
use crate::machine::rdma::Port;
use crate::machine::system::{Memlock, Module};

const LIBIBVERBS: &str = "libibverbs.so.1";

pub(super) struct RdmaSupport {
    pub(super) modules: [(&'static str, Module); 2],
    pub(super) connection_manager: Node,
    /// The ports' files in `/dev/infiniband`, by name.
    pub(super) verbs: BTreeMap<String, Node>,
    pub(super) missing_libraries: Vec<&'static str>,
    /// The plug-ins for the ports' devices that libibverbs lacks.
    pub(super) missing_providers: BTreeSet<&'static str>,
    pub(super) memlock: Option<Memlock>,
    pub(super) has_ports: bool,
}

/// A device file, as this user finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Node {
    Usable,
    Forbidden,
    Missing,
}

impl RdmaSupport {
    pub(super) fn read(machine: &Machine, ports: &[Port]) -> Self {
        let nodes = machine.root.join("dev/infiniband");
        let node = |name: &str| match (nodes.has(name), nodes.may_write(name)) {
            (false, _) => Node::Missing,
            (true, false) => Node::Forbidden,
            (true, true) => Node::Usable,
        };
        let verbs = ports.iter().filter_map(|port| machine.verbs_node(&port.device));
        let mut missing_libraries = vec![LIBIBVERBS, "librdmacm.so.1"];
        missing_libraries.retain(|name| !machine.has_library(name));
        let has_libibverbs = !missing_libraries.contains(&LIBIBVERBS);
        let mut missing_providers: BTreeSet<_> = ports.iter().filter_map(Port::provider).collect();
        missing_providers.retain(|name| has_libibverbs && !machine.has_provider(name));
        Self {
            modules: ["ib_uverbs", "rdma_ucm"].map(|name| (name, machine.module(name))),
            connection_manager: node("rdma_cm"),
            verbs: verbs.map(|name| (name.clone(), node(&name))).collect(),
            missing_libraries,
            missing_providers,
            memlock: machine.memlock(),
            has_ports: !ports.is_empty(),
        }
    }
}

/// Cards that could do RDMA, and have none of this machine's `ports`.
pub(super) fn idle_cards(machine: &Machine, ports: &[Port]) -> Vec<Card> {
    let mut cards = machine.rdma_cards();
    cards.retain(|card| {
        let is_in_use = ports.iter().flat_map(|port| &port.card).any(|it| card.is_served_by(it));
        let is_given_away = card.pci_driver.as_ref().is_some_and(|driver| driver.contains("vfio"));
        // A hypervisor's spare virtual functions are meant to be idle.
        !(is_in_use || is_given_away || card.is_virtual_function && !ports.is_empty())
    });
    cards
}
