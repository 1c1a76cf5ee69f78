//! What makes two registered entries the same one.

use nvmeof_fabrics::{AddressFamily, Nqn, PortId};

use crate::{AddressSubtype, Entry, HostEntry, ServiceId, TransportAddress};

/// Which fields identify a registered entry (EKTYPE). The NQN, the transport with its subtype, the
/// address family and the service id always count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum KeyType {
    /// The port identifier counts too, so an entry can change its address. Not for hosts.
    PortId = 0x3f,
    /// The address counts too.
    #[default]
    Address = 0x5f,
}

/// The fields of an entry that a [`KeyType`] names. Keys of different types never match. Two
/// spellings of one IP or Fibre Channel address do.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EntryKey {
    nqn: Nqn,
    place: Place,
    service_id: ServiceId,
    address_family: AddressFamily,
    transport: AddressSubtype,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Place {
    Port(PortId),
    Address(TransportAddress),
}

impl Entry {
    /// What identifies this entry among those that one entity has registered.
    pub fn key(&self, key_type: KeyType) -> EntryKey {
        let place = match key_type {
            KeyType::PortId => Place::Port(self.port_id),
            KeyType::Address => Place::Address(
                self.address.canonical(self.address_family).unwrap_or_else(|| self.address.clone()),
            ),
        };
        EntryKey {
            nqn: self.nqn.clone(),
            place,
            service_id: self.service_id.clone(),
            address_family: self.address_family,
            transport: self.transport.clone(),
        }
    }
}

impl HostEntry {
    /// What identifies this entry among those that one entity has registered.
    pub fn key(&self) -> EntryKey {
        self.to_entry().key(KeyType::Address)
    }
}
