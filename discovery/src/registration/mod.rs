//! The data of Discovery Information Management.

mod error;
mod wire;

use alloc::vec::Vec;
use core::{net::IpAddr, ops::Range};

use nvmeof_fabrics::{AddressFamily, Nqn};

use crate::extended::Encode;
use crate::{DiscoveryTask, Entry, HostEntry, KeyType, Text, TransportAddress};
pub use error::RegistrationError;

/// One Discovery Information Management command: who registers, removes or updates which entries.
///
/// Base 2.2, figure 498, "Discovery Information Management – Data".
///
/// ```
/// use nvmeof_discovery::{AddressSubtype, DiscoveryTask, Entity, Entry, Registered, Registration};
///
/// let entry = Entry::ip(AddressSubtype::TCP, "0.0.0.0:4420".parse()?, "disks".parse()?);
/// let entity = Entity::new("nqn.2026-12.example:target-1".parse()?);
/// let sent = Registration::new(DiscoveryTask::Register, entity, Registered::direct(vec![entry]));
///
/// let mut received = Registration::parse(sent.task, &sent.emit())?;
/// received.resolve_addresses("192.0.2.1".parse()?);
/// let Registered::Direct { entries, .. } = received.entries else { panic!() };
/// assert_eq!(entries[0].address.as_str(), "192.0.2.1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "DIM")]
pub struct Registration {
    /// What to do. It travels in the command, not in the data.
    pub task: DiscoveryTask,
    /// Who asks. This is the sender's word; compare it with what the connection proves.
    pub entity: Entity,
    /// At least one entry. An update has two: the one to replace, and its replacement.
    pub entries: Registered,
}

/// The sender of a [`Registration`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Entity {
    /// What identifies it in the fabric (EID). Linux gives its host NQN.
    pub id: Nqn,
    /// Its name for people, such as a host name (ENAME). May be empty.
    pub name: Text<256>,
    /// Its operating system or firmware (EVER). May be empty.
    pub version: Text<64>,
}

impl Entity {
    /// An entity with no name or version.
    pub fn new(id: Nqn) -> Self {
        Self { id, name: Text::default(), version: Text::default() }
    }
}

/// The entries of a [`Registration`], by the kind of entity that sends it (ETYPE).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Registered {
    /// A host describes itself.
    Host(Vec<HostEntry>),
    /// A direct discovery controller describes subsystems and referrals.
    Direct {
        /// The entries. They are sent in the extended form if any has attributes.
        entries: Vec<Entry>,
        /// Which of their fields identify them (EKTYPE).
        key_type: KeyType,
        /// Whether they are only those of the port that the sender uses (PORTLCL).
        port_local: bool,
    },
    /// A central discovery controller describes hosts to a direct one.
    Central(Vec<HostEntry>),
}

impl Registered {
    /// A direct discovery controller's entries, of any of its ports, identified by address.
    pub const fn direct(entries: Vec<Entry>) -> Self {
        Self::Direct { entries, key_type: KeyType::Address, port_local: false }
    }

    /// How many entries there are.
    pub const fn count(&self) -> usize {
        match self {
            Self::Host(entries) | Self::Central(entries) => entries.len(),
            Self::Direct { entries, .. } => entries.len(),
        }
    }

    fn part(&self, range: Range<usize>) -> Self {
        match *self {
            Self::Host(ref entries) => Self::Host(entries[range].to_vec()),
            Self::Central(ref entries) => Self::Central(entries[range].to_vec()),
            Self::Direct { ref entries, key_type, port_local } => {
                Self::Direct { entries: entries[range].to_vec(), key_type, port_local }
            }
        }
    }
}

impl Registration {
    /// The most entries in one command. More take several commands.
    pub const MAX_ENTRIES: usize = 1024;
    /// The size of what comes before the entries, in bytes.
    pub const HEADER_SIZE: usize = 1024;

    /// Puts the parts together. [`parse`](Self::parse) is what checks them.
    pub const fn new(task: DiscoveryTask, entity: Entity, entries: Registered) -> Self {
        Self { task, entity, entries }
    }

    /// The same entries in parts that each fit one command of `max_size` bytes. An update is never
    /// divided, and a part is larger if one entry alone is.
    pub fn split(&self, max_size: usize) -> impl Iterator<Item = Self> {
        let largest = match &self.entries {
            Registered::Host(entries) | Registered::Central(entries) => {
                entries.iter().map(|entry| entry.encoded_size(true)).max()
            }
            Registered::Direct { entries, .. } => {
                entries.iter().map(|entry| entry.encoded_size(!entry.attributes.is_empty())).max()
            }
        };
        let fit = max_size.saturating_sub(Self::HEADER_SIZE) / largest.unwrap_or(Entry::SIZE);
        let count = self.entries.count();
        let each = if self.task == DiscoveryTask::Update { count } else { fit };
        let each = each.clamp(1, Self::MAX_ENTRIES);
        (0..count).step_by(each).map(move |start| {
            let entries = self.entries.part(start..count.min(start + each));
            Self::new(self.task, self.entity.clone(), entries)
        })
    }

    /// Puts `sender`, the address that the command came from, into each IP entry whose address is
    /// empty or a wildcard. Linux always leaves its address empty. Do this before taking keys.
    pub fn resolve_addresses(&mut self, sender: IpAddr) {
        let is_open = |family, address: &TransportAddress| {
            matches!(family, AddressFamily::IPV4 | AddressFamily::IPV6)
                && (address.is_empty() || address.ip(family).is_some_and(|ip| ip.is_unspecified()))
        };
        match &mut self.entries {
            Registered::Host(entries) | Registered::Central(entries) => entries
                .iter_mut()
                .filter(|entry| is_open(entry.address_family, &entry.address))
                .for_each(|entry| entry.set_ip(sender)),
            Registered::Direct { entries, .. } => entries
                .iter_mut()
                .filter(|entry| is_open(entry.address_family, &entry.address))
                .for_each(|entry| entry.set_ip(sender)),
        }
    }
}
