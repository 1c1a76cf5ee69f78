//! One record of the log.

use core::fmt;
use core::hash::{Hash, Hasher};
use core::net::{IpAddr, SocketAddr};

use bitflags::bitflags;
use nvme_proto::{ControllerId, code_points};
use nvmeof_fabrics::fc::FcAddress;
use nvmeof_fabrics::{AddressFamily, Nqn, PortId, TransportType};
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{AddressSubtype, Attributes, EntryError, ServiceId, Text, TransportAddress};

/// One way to reach one subsystem.
///
/// Start from [`Entry::new`] or [`Entry::ip`], and set the fields that differ.
///
/// Base 2.2, figures 295 and 296, "Discovery Log Page Entry".
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Entry {
    /// The transport, and what is particular to it (TRTYPE and TSAS).
    pub transport: AddressSubtype,
    /// The kind of address (ADRFAM).
    pub address_family: AddressFamily,
    /// The port's address (TRADDR).
    pub address: TransportAddress,
    /// The service at that address (TRSVCID).
    pub service_id: ServiceId,
    /// The subsystem's name (SUBNQN).
    pub nqn: Nqn,
    /// The kind of subsystem (SUBTYPE).
    pub subsystem_type: SubsystemType,
    /// What the port requires and allows (TREQ).
    pub requirements: TransportRequirements,
    /// The port's identifier (PORTID).
    pub port_id: PortId,
    /// The controller to ask for in Connect (CNTLID).
    pub controller_id: ControllerId,
    /// The most entries that the admin submission queue may have (ASQSZ).
    pub admin_queue_size: u16,
    /// Facts about a discovery subsystem (EFLAGS).
    pub flags: EntryFlags,
    /// What only the extended form of the entry carries.
    pub attributes: Attributes,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct EntryLayout {
    trtype: u8,
    adrfam: u8,
    subtype: u8,
    treq: u8,
    portid: U16,
    cntlid: U16,
    asqsz: U16,
    eflags: U16,
    reserved12: [u8; 20],
    trsvcid: [u8; 32],
    reserved64: [u8; 192],
    subnqn: [u8; Nqn::FIELD_SIZE],
    traddr: [u8; 256],
    tsas: [u8; 256],
}

const _: () = assert!(size_of::<EntryLayout>() == Entry::SIZE);

impl Entry {
    /// The size of the basic form, in bytes.
    pub const SIZE: usize = 1024;

    /// An entry for an NVM subsystem with dynamic controllers, on port 0, with an admin queue of
    /// 32 entries and no requirements or flags.
    pub fn new(
        transport: AddressSubtype,
        address_family: AddressFamily,
        address: TransportAddress,
        service_id: ServiceId,
        nqn: Nqn,
    ) -> Self {
        Self {
            transport,
            address_family,
            address,
            service_id,
            nqn,
            subsystem_type: SubsystemType::NVM,
            requirements: TransportRequirements::empty(),
            port_id: PortId(0),
            controller_id: ControllerId::DYNAMIC,
            admin_queue_size: 32,
            flags: EntryFlags::empty(),
            attributes: Attributes::default(),
        }
    }

    /// Like [`new`](Self::new), for an IP address and port. An IPv4-mapped address, which a
    /// dual-stack listener reports, becomes IPv4. An IPv6 scope means nothing to a peer and is dropped.
    pub fn ip(transport: AddressSubtype, address: SocketAddr, nqn: Nqn) -> Self {
        let (family, ip) = TransportAddress::of_ip(address.ip());
        Self::new(transport, family, ip, address.port().into(), nqn)
    }

    /// Like [`new`](Self::new), for a Fibre Channel port.
    pub fn fibre_channel(address: FcAddress, nqn: Nqn) -> Self {
        let family = AddressFamily::FIBRE_CHANNEL;
        Self::new(AddressSubtype::FibreChannel, family, address.into(), ServiceId::none(), nqn)
    }

    /// Replaces the address and its family, as [`ip`](Self::ip) would set them.
    pub fn set_ip(&mut self, ip: IpAddr) {
        (self.address_family, self.address) = TransportAddress::of_ip(ip);
    }

    /// The kind of fabric.
    pub const fn transport_type(&self) -> TransportType {
        self.transport.transport_type()
    }

    /// The address and service id, if they are an IP address and a port number.
    pub fn socket_address(&self) -> Option<SocketAddr> {
        let ip = self.address.ip(self.address_family)?;
        Some(SocketAddr::new(ip, self.service_id.as_str().parse().ok()?))
    }

    /// The node and port names, if the address is a Fibre Channel one.
    pub fn fc_address(&self) -> Option<FcAddress> {
        self.address.fc(self.address_family)
    }

    /// Whether this leads to a discovery controller that may list other entries than the log that
    /// holds it does.
    pub fn is_worth_following(&self) -> bool {
        match self.subsystem_type {
            SubsystemType::REFERRAL => true,
            SubsystemType::CURRENT_DISCOVERY => {
                !self.flags.contains(EntryFlags::DUPLICATE_INFORMATION)
            }
            _ => false,
        }
    }

    /// Reads an entry in the basic form.
    pub fn parse(bytes: &[u8; Self::SIZE]) -> Result<Self, EntryError> {
        let layout: &EntryLayout = zerocopy::transmute_ref!(bytes);
        Ok(Self {
            transport: AddressSubtype::parse(TransportType(layout.trtype), &layout.tsas),
            address_family: AddressFamily(layout.adrfam),
            address: TransportAddress::from_field(&layout.traddr).map_err(EntryError::Address)?,
            service_id: ServiceId::from_field(&layout.trsvcid).map_err(EntryError::ServiceId)?,
            nqn: Nqn::from_field(&layout.subnqn).map_err(EntryError::Nqn)?,
            subsystem_type: SubsystemType(layout.subtype),
            requirements: TransportRequirements::from_bits_retain(layout.treq),
            port_id: PortId(layout.portid.get()),
            controller_id: ControllerId(layout.cntlid.get()),
            admin_queue_size: layout.asqsz.get(),
            flags: EntryFlags::from_bits_retain(layout.eflags.get()),
            attributes: Attributes::default(),
        })
    }

    /// The basic form, which leaves the attributes out.
    pub fn emit(&self) -> [u8; Self::SIZE] {
        zerocopy::transmute!(EntryLayout {
            trtype: self.transport_type().0,
            adrfam: self.address_family.0,
            subtype: self.subsystem_type.0,
            treq: self.requirements.bits(),
            portid: self.port_id.0.into(),
            cntlid: self.controller_id.0.into(),
            asqsz: self.admin_queue_size.into(),
            eflags: self.flags.bits().into(),
            trsvcid: self.service_id.to_field(),
            subnqn: self.nqn.to_field(),
            traddr: self.address.to_field(),
            tsas: self.transport.emit(),
            ..FromZeros::new_zeroed()
        })
    }
}

/// An entry of a log that is not valid, with what can be read of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OddEntry {
    /// Its position, from zero.
    pub index: usize,
    /// Its SUBNQN, with `?` for what is not printable ASCII.
    pub nqn: Text<{ Nqn::FIELD_SIZE }>,
    /// Its TRADDR, in the same way.
    pub address: TransportAddress,
    /// What is wrong with it.
    pub cause: EntryError,
    /// How many entries after it cannot be found, since its length is wrong.
    pub hidden: u64,
}

impl OddEntry {
    pub(crate) fn new(index: usize, bytes: &[u8], cause: EntryError) -> Self {
        let fields = EntryLayout::ref_from_prefix(bytes);
        let texts = fields.map(|(it, _)| (Text::lossy(it.subnqn), Text::lossy(it.traddr)));
        let (nqn, address) = texts.unwrap_or_default();
        Self { index, nqn, address, cause, hidden: 0 }
    }
}

impl fmt::Display for OddEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, nqn, address, cause, hidden } = self;
        write!(f, "entry {index}, for {nqn:?} at {address:?}, is left out")?;
        if *hidden > 0 {
            write!(f, " with the {hidden} after it")?;
        }
        write!(f, ": {cause}")
    }
}

impl Hash for OddEntry {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.index, &self.nqn, &self.address).hash(state);
    }
}

code_points! {
    /// The kind of subsystem that an entry leads to.
    pub struct SubsystemType: u8 {
        /// Another discovery subsystem.
        REFERRAL = 1 => "referral",
        /// A subsystem that may have namespaces.
        NVM = 2 => "nvm",
        /// The discovery subsystem that returned this log.
        CURRENT_DISCOVERY = 3 => "current discovery",
    }
}

bitflags! {
    /// Transport requirements. With neither secure channel flag, the matter is not specified.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct TransportRequirements: u8 {
        /// Connections must use a secure channel.
        const SECURE_CHANNEL_REQUIRED = 1 << 0;
        /// Connections need not use a secure channel.
        const SECURE_CHANNEL_NOT_REQUIRED = 1 << 1;
        /// A host may disable submission queue flow control.
        const SQ_FLOW_CONTROL_OPTIONAL = 1 << 2;
        /// A host may connect with an identifier of zero (ZHIDS).
        const ZERO_HOST_ID = 1 << 3;
        /// A host must authenticate, even if the answer to its Connect does not say so (TASC).
        const AUTHENTICATION_REQUIRED = 1 << 4;
        /// Likewise, and then set up a secure channel. Excludes `AUTHENTICATION_REQUIRED` (TASC).
        const CONCATENATION_REQUIRED = 1 << 5;
    }
}

bitflags! {
    /// Entry flags.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct EntryFlags: u16 {
        /// This discovery port returns the same log, so a host need not ask it (DUPRETINFO).
        const DUPLICATE_INFORMATION = 1 << 0;
        /// This discovery port supports persistent connections (EPCSD).
        const PERSISTENT_CONNECTIONS = 1 << 1;
        /// The port has no link to the central discovery controller (NCC).
        const NO_CDC_CONNECTIVITY = 1 << 2;
    }
}
