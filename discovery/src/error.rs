//! What can be wrong with a log page.

use nvme_proto::AsciiError;
use nvmeof_fabrics::NqnError;

use crate::AttributeError;

/// Why some bytes are not a discovery log page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LogError {
    /// There are only this many bytes, too few for the header's fields.
    #[error("{0} bytes are too few for a discovery log header")]
    ShortHeader(usize),
    /// The record format is not zero.
    #[error("discovery log record format {0} is not supported")]
    RecordFormat(u16),
    /// The header counts more entries than follow it.
    #[error("the discovery log claims {claimed} entries but holds {present}")]
    MissingEntries {
        /// The count in the header.
        claimed: u64,
        /// How many whole entries follow.
        present: usize,
    },
    /// The header gives a total length that cannot hold its entries, or is more than they can fill.
    #[error("{entries} discovery log entries cannot take {length} bytes")]
    Length {
        /// The length in the header.
        length: u32,
        /// The count in the header.
        entries: u64,
    },
    /// An entry is not valid.
    #[error("discovery log entry {index}: {cause}")]
    Entry {
        /// Its position, from zero.
        index: usize,
        /// What is wrong with it.
        cause: EntryError,
    },
}

/// Why some bytes are not a log entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum EntryError {
    /// TRSVCID is not valid.
    #[error("the service id is {0}")]
    ServiceId(AsciiError),
    /// SUBNQN is not valid.
    #[error("{0}")]
    Nqn(NqnError),
    /// TRADDR is not valid.
    #[error("the address is {0}")]
    Address(AsciiError),
    /// The data ends within the entry.
    #[error("the data ends within the entry")]
    Truncated,
    /// TEL has this value, which is not the length of the entry with its attributes.
    #[error("the total length {0} does not match the entry's attributes")]
    Length(u32),
    /// An extended attribute is not valid.
    #[error("{0}")]
    Attribute(#[from] AttributeError),
    /// A host's entry lacks the host identifier.
    #[error("a host's entry needs a host identifier")]
    NoHostId,
    /// A subsystem's entry in a registration has a host identifier.
    #[error("a subsystem's entry cannot have a host identifier")]
    UnexpectedHostId,
    /// A host's entry in a registration sets a field that only subsystems have.
    #[error("a host's entry sets a field that only subsystems have")]
    SubsystemField,
    /// TRADDR in a registration is not an address of the family that ADRFAM names.
    #[error("the address is not one of its address family")]
    AddressForm,
    /// TRSVCID in a registration is not a port number, though the address is an IP one.
    #[error("the service id is not a port number")]
    NotAPort,
    /// SUBTYPE in a registration has this reserved value.
    #[error("subsystem type {0} is reserved")]
    SubsystemType(u8),
}
