//! One record of the host discovery log.

use core::net::IpAddr;

use nvme_proto::ControllerId;
use nvmeof_fabrics::{AddressFamily, HostId, Nqn, TransportType};

use crate::extended::Encode;
use crate::{
    AddressSubtype, Attributes, Entry, EntryError, EntryFlags, ServiceId, SubsystemType,
    TransportAddress,
};

/// One interface of one host. It is always in the extended form.
///
/// Base 2.2, figure 300, "Host Extended Discovery Log Page Entry".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct HostEntry {
    /// The transport, and what is particular to it (TRTYPE and TSAS).
    pub transport: AddressSubtype,
    /// The kind of address (ADRFAM).
    pub address_family: AddressFamily,
    /// The host's address (TRADDR). In a registration, an empty one stands for the address that
    /// the command came from.
    pub address: TransportAddress,
    /// The host's name (HOSTNQN).
    pub nqn: Nqn,
    /// Only [`EntryFlags::NO_CDC_CONNECTIVITY`] applies (EFLAGS).
    pub flags: EntryFlags,
    /// The host identifier, which must be among them, and any others.
    pub attributes: Attributes,
}

impl HostEntry {
    /// An entry with no flags, and no attribute but the host identifier.
    pub fn new(
        transport: AddressSubtype,
        address_family: AddressFamily,
        address: TransportAddress,
        nqn: Nqn,
        id: HostId,
    ) -> Self {
        let (flags, attributes) = (EntryFlags::empty(), Attributes::of_host(id));
        Self { transport, address_family, address, nqn, flags, attributes }
    }

    /// Like [`new`](Self::new), for an IP address. An IPv4-mapped one becomes IPv4.
    pub fn ip(transport: AddressSubtype, ip: IpAddr, nqn: Nqn, id: HostId) -> Self {
        let (family, address) = TransportAddress::of_ip(ip);
        Self::new(transport, family, address, nqn, id)
    }

    /// Replaces the address and its family, as [`ip`](Self::ip) would set them.
    pub fn set_ip(&mut self, ip: IpAddr) {
        (self.address_family, self.address) = TransportAddress::of_ip(ip);
    }

    /// The address, if it is an IP address.
    pub fn ip_address(&self) -> Option<IpAddr> {
        self.address.ip(self.address_family)
    }

    /// The kind of fabric.
    pub const fn transport_type(&self) -> TransportType {
        self.transport.transport_type()
    }

    /// Keeps the fields that a host has. They sit where a subsystem's do.
    pub(crate) fn from_entry(entry: Entry) -> Result<Self, EntryError> {
        let Entry { transport, address_family, address, nqn, flags, attributes, .. } = entry;
        attributes.host_id().ok_or(EntryError::NoHostId)?;
        Ok(Self { transport, address_family, address, nqn, flags, attributes })
    }

    /// The same fields in a subsystem's entry, with zeros in the rest and no attributes.
    pub(crate) fn to_entry(&self) -> Entry {
        let (transport, address) = (self.transport.clone(), self.address.clone());
        let (family, nqn) = (self.address_family, self.nqn.clone());
        Entry {
            subsystem_type: SubsystemType(0),
            controller_id: ControllerId(0),
            admin_queue_size: 0,
            flags: self.flags,
            ..Entry::new(transport, family, address, ServiceId::default(), nqn)
        }
    }
}

impl Encode for HostEntry {
    fn fixed_part(&self) -> [u8; Entry::SIZE] {
        self.to_entry().emit()
    }

    fn tail(&self) -> &Attributes {
        &self.attributes
    }
}
