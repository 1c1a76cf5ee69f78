//! What subsystems' and hosts' entries have in common.

use std::net::IpAddr;

use nvmeof_discovery::{
    AddressSubtype, Entry, EntryFlags, EntryKey, HostEntry, KeyType, RdmaProvider,
};
use nvmeof_fabrics::{AddressFamily, Nqn};

use super::Refusal;

pub(super) trait Item: Clone + PartialEq {
    fn nqn(&self) -> &Nqn;

    fn flags_mut(&mut self) -> &mut EntryFlags;

    /// Its name, transport and address. Unlike the protocol's key this leaves out the transport's
    /// details, or one peer could put an entry without TLS beside another's that has it.
    fn place(&self) -> EntryKey;
}

impl Item for Entry {
    fn nqn(&self) -> &Nqn {
        &self.nqn
    }

    fn flags_mut(&mut self) -> &mut EntryFlags {
        &mut self.flags
    }

    fn place(&self) -> EntryKey {
        let (transport, nqn) = (plain(&self.transport), self.nqn.clone());
        let bare = match self.socket_address() {
            Some(socket) => Self::ip(transport, socket, nqn),
            None => {
                let (address, service) = (self.address.clone(), self.service_id.clone());
                Self::new(transport, self.address_family, address, service, nqn)
            }
        };
        bare.key(KeyType::Address)
    }
}

impl Item for HostEntry {
    fn nqn(&self) -> &Nqn {
        &self.nqn
    }

    fn flags_mut(&mut self) -> &mut EntryFlags {
        &mut self.flags
    }

    fn place(&self) -> EntryKey {
        let mut bare = self.clone();
        bare.transport = plain(&self.transport);
        if let Some(ip) = self.ip_address() {
            bare.set_ip(ip);
        }
        bare.key()
    }
}

fn plain(transport: &AddressSubtype) -> AddressSubtype {
    match transport {
        AddressSubtype::Tcp { .. } => AddressSubtype::TCP,
        AddressSubtype::Rdma { .. } => AddressSubtype::rdma(RdmaProvider::UNSPECIFIED),
        other => AddressSubtype::Other {
            transport_type: other.transport_type(),
            bytes: Box::new([0; _]),
        },
    }
}

pub(super) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

/// Another machine's loopback address would lead hosts to themselves.
pub(super) fn check_address(entry: &Entry, sender: IpAddr) -> Result<(), Refusal> {
    let is_usable = match entry.socket_address() {
        Some(socket) => {
            let ip = socket.ip().to_canonical();
            let is_one_machine = !ip.is_unspecified() && !ip.is_multicast();
            is_one_machine && socket.port() != 0 && (is_loopback(sender) || !ip.is_loopback())
        }
        None => {
            let others = [AddressFamily::FIBRE_CHANNEL, AddressFamily::INFINIBAND];
            others.contains(&entry.address_family) && !entry.address.is_empty()
        }
    };
    if is_usable { Ok(()) } else { Err(Refusal::UselessAddress(entry.nqn.clone())) }
}
