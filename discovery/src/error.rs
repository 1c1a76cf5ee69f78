//! What can be wrong with a log page.

use nvmeof_fabrics::NqnError;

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
    #[error("the service id {0}")]
    ServiceId(TextError),
    /// SUBNQN is not valid.
    #[error("{0}")]
    Nqn(NqnError),
    /// TRADDR is not valid.
    #[error("the address {0}")]
    Address(TextError),
}

/// Why some text does not fit an address or service id field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    /// It is longer than the field, which has this many bytes.
    #[error("is longer than {0} bytes")]
    TooLong(usize),
    /// It has something other than printable ASCII.
    #[error("is not printable ASCII")]
    NotPrintable,
}
