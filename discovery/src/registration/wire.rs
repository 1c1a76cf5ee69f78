//! The bytes of a registration: Base 2.2, figures 498 to 501.

use alloc::{vec, vec::Vec};

use nvmeof_fabrics::{AddressFamily, Nqn};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{Entity, Registered, Registration, RegistrationError};
use crate::extended::{Encode, Parsed, entries, entry};
use crate::{DiscoveryTask, Entry, EntryError, HostEntry, KeyType, SubsystemType, Text};

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct HeaderLayout {
    tdl: U32,
    reserved4: [u8; 4],
    nument: U64,
    entfmt: U16,
    etype: U16,
    portlcl: u8,
    reserved21: u8,
    ektype: U16,
    eid: [u8; Nqn::FIELD_SIZE],
    ename: [u8; 256],
    ever: [u8; 64],
    reserved600: [u8; 424],
}

const _: () = assert!(size_of::<HeaderLayout>() == Registration::HEADER_SIZE);

const BASIC: u16 = 1;
const EXTENDED: u16 = 2;

const HOST: u16 = 1;
const DIRECT: u16 = 2;
const CENTRAL: u16 = 3;

impl Registration {
    /// Reads and checks the data of a command that asks for `task`. Bytes beyond the length in its
    /// header are ignored.
    ///
    /// `nvme dim -t update` sends one entry where two are due. A host's single entry is therefore
    /// taken as both. The entity's name and version are only for show, and Linux fills them from
    /// files, so they are read with [`Text::lossy`].
    pub fn parse(task: DiscoveryTask, bytes: &[u8]) -> Result<Self, RegistrationError> {
        let (header, _) = HeaderLayout::ref_from_prefix(bytes)
            .map_err(|_| RegistrationError::ShortHeader(bytes.len()))?;
        let claimed = header.tdl.get();
        let body = bytes
            .get(Self::HEADER_SIZE..claimed as usize)
            .ok_or(RegistrationError::Length { claimed, present: bytes.len() })?;
        let entity = Entity {
            id: Nqn::from_field(&header.eid).map_err(RegistrationError::EntityId)?,
            name: Text::lossy(header.ename),
            version: Text::lossy(header.ever),
        };
        let (rest, entries) = header.entries(task, body)?;
        if !rest.is_empty() {
            let present = claimed as usize - rest.len();
            return Err(RegistrationError::Length { claimed, present });
        }
        Ok(Self { task, entity, entries })
    }

    /// The data to send.
    pub fn emit(&self) -> Vec<u8> {
        let mut header = HeaderLayout {
            nument: U64::new(self.entries.count() as u64),
            entfmt: EXTENDED.into(),
            ektype: U16::new(KeyType::Address as u16),
            eid: self.entity.id.to_field(),
            ename: self.entity.name.to_field(),
            ever: self.entity.version.to_field(),
            ..FromZeros::new_zeroed()
        };
        let mut bytes = vec![0; Self::HEADER_SIZE];
        match &self.entries {
            Registered::Host(entries) | Registered::Central(entries) => {
                let is_host = matches!(self.entries, Registered::Host(_));
                header.etype.set(if is_host { HOST } else { CENTRAL });
                entries.iter().for_each(|entry| entry.encode(true, &mut bytes));
            }
            Registered::Direct { entries, key_type, port_local } => {
                let extended = entries.iter().any(|entry| !entry.attributes.is_empty());
                header.etype.set(DIRECT);
                header.entfmt.set(if extended { EXTENDED } else { BASIC });
                header.ektype.set(*key_type as u16);
                header.portlcl = (*port_local).into();
                entries.iter().for_each(|entry| entry.encode(extended, &mut bytes));
            }
        }
        header.tdl.set(bytes.len().try_into().unwrap_or(u32::MAX));
        bytes[..Self::HEADER_SIZE].copy_from_slice(header.as_bytes());
        bytes
    }
}

impl HeaderLayout {
    fn entries<'a>(
        &self,
        task: DiscoveryTask,
        body: &'a [u8],
    ) -> Parsed<'a, Registered, RegistrationError> {
        let entity_type = self.etype.get();
        let direct = match entity_type {
            HOST | CENTRAL => false,
            DIRECT => true,
            other => return Err(RegistrationError::EntityType(other)),
        };
        let extended = match self.entfmt.get() {
            BASIC if direct => false,
            EXTENDED => true,
            other => return Err(RegistrationError::EntryFormat(other)),
        };
        let key_type = match self.ektype.get() {
            value if value == KeyType::Address as u16 => KeyType::Address,
            value if value == KeyType::PortId as u16 && direct => KeyType::PortId,
            other => return Err(RegistrationError::KeyType(other)),
        };
        let port_local = match self.portlcl {
            0 => false,
            1 if direct => true,
            other => return Err(RegistrationError::PortLocal(other)),
        };
        let is_update = task == DiscoveryTask::Update;
        let count = match self.nument.get() {
            1 if is_update && entity_type == HOST => 1,
            count if count == 0 || is_update && count != 2 => {
                return Err(RegistrationError::EntryCount(count));
            }
            count if count > Registration::MAX_ENTRIES as u64 => {
                return Err(RegistrationError::TooManyEntries(count));
            }
            count => count,
        };

        let fail = |index, cause| RegistrationError::Entry { index, cause };
        if direct {
            let one = |index, bytes| {
                let (rest, entry) = entry(bytes, extended)?;
                // Of an entry that only names another, just the key counts.
                let only_key = task == DiscoveryTask::Deregister || is_update && index == 0;
                Ok((rest, if only_key { entry } else { subsystem(entry)? }))
            };
            let (rest, entries) = entries(body, count, one, fail)?;
            return Ok((rest, Registered::Direct { entries, key_type, port_local }));
        }
        let (rest, mut entries) = entries(body, count, |_, bytes| host(bytes), fail)?;
        if is_update && count == 1 {
            entries.extend_from_within(..);
        }
        let registered = if entity_type == HOST { Registered::Host } else { Registered::Central };
        Ok((rest, registered(entries)))
    }
}

/// Refuses what would be of no use to the hosts that it is passed on to.
fn subsystem(entry: Entry) -> Result<Entry, EntryError> {
    check_address(&entry)?;
    let is_port = || entry.service_id.as_str().parse::<u16>().is_ok_and(|port| port != 0);
    if !(SubsystemType::REFERRAL..=SubsystemType::CURRENT_DISCOVERY).contains(&entry.subsystem_type)
    {
        Err(EntryError::SubsystemType(entry.subsystem_type.0))
    } else if is_ip(&entry) && !is_port() {
        Err(EntryError::NotAPort)
    } else if entry.attributes.host_id().is_some() {
        Err(EntryError::UnexpectedHostId)
    } else {
        Ok(entry)
    }
}

fn host(bytes: &[u8]) -> Parsed<'_, HostEntry> {
    let (rest, entry) = entry(bytes, true)?;
    check_address(&entry)?;
    let sent = entry.emit();
    let host = HostEntry::from_entry(entry)?;
    if host.fixed_part() == sent { Ok((rest, host)) } else { Err(EntryError::SubsystemField) }
}

fn check_address(entry: &Entry) -> Result<(), EntryError> {
    let left_to_the_receiver = is_ip(entry) && entry.address.is_empty();
    let valid = left_to_the_receiver || entry.address.canonical(entry.address_family).is_some();
    if valid { Ok(()) } else { Err(EntryError::AddressForm) }
}

fn is_ip(entry: &Entry) -> bool {
    matches!(entry.address_family, AddressFamily::IPV4 | AddressFamily::IPV6)
}
