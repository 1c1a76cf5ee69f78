//! Announcing.

use alloc::{format, string::String, vec, vec::Vec};
use core::hash::{Hash, Hasher};
use core::net::SocketAddr;
use std::{fs, hash::DefaultHasher};

use mdns_sd::{IfKind, ServiceInfo};
use nvmeof_fabrics::Nqn;

use super::responder::Responder;
use super::{CENTRAL, Error};
use crate::{AddressSubtype, Entry, Protocol, RdmaProvider, TxtRecord};

/// The most of the machine's name that goes into a DNS label, which has 63 bytes.
const MAX_MACHINE_NAME: usize = 32;

/// One port of a discovery controller, to be announced.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Announcement {
    /// How to reach it.
    pub protocol: Protocol,
    /// Where it listens. A wildcard stands for each interface's own addresses of that family, as
    /// they come and go. Any other address is announced only on interfaces in its network.
    pub address: SocketAddr,
    /// Its subsystem: a unique name, or the well-known one.
    pub nqn: Nqn,
    /// Whether it is a central discovery controller, which also answers to the subtype `_cdc`.
    pub central: bool,
}

impl Announcement {
    /// A direct discovery controller.
    pub const fn new(protocol: Protocol, address: SocketAddr, nqn: Nqn) -> Self {
        Self { protocol, address, nqn, central: false }
    }

    /// The direct discovery controller that `entry` leads to, or `None` unless that is on TCP or
    /// RDMA and has an IP address and a port. RDMA counts as RoCE unless the entry says iWARP.
    pub fn for_entry(entry: &Entry) -> Option<Self> {
        let protocol = match entry.transport {
            AddressSubtype::Tcp { .. } => Protocol::Tcp,
            AddressSubtype::Rdma { provider: RdmaProvider::IWARP, .. } => Protocol::Iwarp,
            AddressSubtype::Rdma { .. } => Protocol::Roce,
            _ => return None,
        };
        Some(Self::new(protocol, entry.socket_address()?, entry.nqn.clone()))
    }

    /// The name of the instance. It is also that of its host, since addresses belong to a host and
    /// each port has its own. Any change makes another name, and so a new announcement.
    fn name(&self, machine: &str) -> String {
        let mut hasher = DefaultHasher::new();
        (machine, self).hash(&mut hasher);
        let label = machine.split('.').next().unwrap_or_default().chars();
        let label = label.filter(|&it| it.is_ascii_alphanumeric() || it == '-');
        let label: String = label.take(MAX_MACHINE_NAME).collect();
        let label = if label.is_empty() { "nvmeof" } else { &label };
        format!("{label}-{}-{}-{:08x}", self.protocol, self.address.port(), hasher.finish() as u32)
    }

    fn service(&self, machine: &str) -> Result<ServiceInfo, Error> {
        let subtype = if self.central { CENTRAL } else { "" };
        let service_type = format!("{subtype}{}.local.", self.protocol.service_type());
        let (name, ip) = (self.name(machine), self.address.ip().to_canonical());
        let (host, port) = (format!("{name}.local."), self.address.port());
        let addresses = if ip.is_unspecified() { Vec::new() } else { vec![ip] };
        let txt = TxtRecord::new(self.protocol, self.nqn.clone());
        let pairs: Vec<_> = txt.pairs().collect();
        let mut service =
            ServiceInfo::new(&service_type, &name, &host, &addresses[..], port, &pairs[..])
                .map_err(Error::responder)?;
        if ip.is_unspecified() {
            service.set_interfaces(vec![if ip.is_ipv4() { IfKind::IPv4 } else { IfKind::IPv6 }]);
            service = service.enable_addr_auto();
        }
        Ok(service)
    }
}

/// Announces discovery controllers and answers queries for them, until it is dropped.
#[derive(derive_more::Debug)]
#[debug("Announcer {{ .. }}")]
pub struct Announcer {
    responder: Responder,
    machine: String,
}

impl Announcer {
    /// Starts on the named interfaces and no others, with nothing to announce yet.
    pub fn start(interfaces: &[String]) -> Result<Self, Error> {
        let machine = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Ok(Self { responder: Responder::start(Some(interfaces))?, machine })
    }

    /// Makes these the announcements. Those that stay are not disturbed, and the rest are
    /// withdrawn. A new one goes out about a second later, once no other machine claims its name.
    pub fn set(&mut self, announcements: &[Announcement]) -> Result<(), Error> {
        let services = announcements.iter().map(|it| it.service(&self.machine));
        self.responder.set_services(services.collect::<Result<_, _>>()?)
    }

    /// Withdraws everything, and blocks until that has been sent. So does dropping it.
    pub fn stop(self) {
        drop(self.responder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn announcement(protocol: Protocol, address: &str) -> Announcement {
        Announcement::new(protocol, address.parse().unwrap(), Nqn::discovery())
    }

    #[test]
    fn a_service_has_the_type_and_keys_that_hosts_look_for() {
        let tcp =
            announcement(Protocol::Tcp, "192.0.2.1:8009").service("store-1.example\n").unwrap();
        assert!(tcp.get_fullname().starts_with("store-1-tcp-8009-"));
        assert_eq!((tcp.get_type(), tcp.get_subtype()), ("_nvme-disc._tcp.local.", &None));
        assert_eq!(tcp.get_property_val_str("p"), Some("tcp"));
        assert_eq!(tcp.get_property_val_str("nqn"), Some("nqn.2014-08.org.nvmexpress.discovery"));
        assert_eq!(
            (tcp.get_port(), tcp.get_addresses().len(), tcp.is_addr_auto()),
            (8009, 1, false)
        );

        let central = Announcement { central: true, ..announcement(Protocol::Roce, "[::]:4420") };
        let central = central.service("").unwrap();
        assert_eq!(central.get_subtype().as_deref(), Some("_cdc._sub._nvme-disc._udp.local."));
        assert!(central.is_addr_auto() && central.get_addresses().is_empty());
    }

    #[test]
    fn an_entry_gives_its_protocol() {
        let address = "192.0.2.1:8009";
        let entry = |transport| Entry::ip(transport, address.parse().unwrap(), Nqn::discovery());
        for (transport, protocol) in [
            (AddressSubtype::TCP, Some(Protocol::Tcp)),
            (AddressSubtype::rdma(RdmaProvider::IWARP), Some(Protocol::Iwarp)),
            (AddressSubtype::rdma(RdmaProvider::UNSPECIFIED), Some(Protocol::Roce)),
            (AddressSubtype::FibreChannel, None),
        ] {
            let expected = protocol.map(|protocol| announcement(protocol, address));
            assert_eq!(Announcement::for_entry(&entry(transport)), expected);
        }
        let portless = Entry { service_id: Default::default(), ..entry(AddressSubtype::TCP) };
        assert_eq!(Announcement::for_entry(&portless), None);
    }

    #[test]
    fn names_fit_a_label_and_differ_between_ports_and_machines() {
        let long = "é".repeat(9) + &"x".repeat(64);
        let name = |address, machine| announcement(Protocol::Iwarp, address).name(machine);
        assert!(name("192.0.2.1:65535", &long).len() <= 63);
        assert_ne!(name("192.0.2.1:8009", "a"), name("192.0.2.2:8009", "a"));
        assert_ne!(name("0.0.0.0:8009", "a.one"), name("0.0.0.0:8009", "a.two"));
    }

    /// Both are refused before any socket is opened.
    #[test]
    fn interfaces_must_be_named_and_exist() {
        assert_eq!(Announcer::start(&[]).unwrap_err(), Error::NoInterface);
        let name = String::from("no-such-interface");
        let refused = Announcer::start(core::slice::from_ref(&name)).unwrap_err();
        assert_eq!(refused, Error::UnknownInterface(name));
    }
}
