//! What can be wrong with a registration, and the status for each.

use nvme_proto::Status;
use nvmeof_fabrics::NqnError;

use crate::{AttributeError, EntryError, Registration};

/// Why some bytes are not the data of Discovery Information Management.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RegistrationError {
    /// There are only this many bytes, too few for the header.
    #[error("{0} bytes are too few for a registration's header")]
    ShortHeader(usize),
    /// TDL is more than was sent, or is not where the last entry ends.
    #[error("the registration claims {claimed} bytes but has {present}")]
    Length {
        /// The length in the header.
        claimed: u32,
        /// How many bytes were sent, or how many the header and the entries take.
        present: usize,
    },
    /// NUMENT has this value: zero, or not two in an update.
    #[error("the task cannot have {0} entries")]
    EntryCount(u64),
    /// NUMENT has this value, more than [`Registration::MAX_ENTRIES`].
    #[error("{0} entries are more than the {max} of one command", max = Registration::MAX_ENTRIES)]
    TooManyEntries(u64),
    /// ETYPE has this reserved value.
    #[error("entity type {0} is reserved")]
    EntityType(u16),
    /// ENTFMT has this value, which is reserved, or is the basic format for hosts.
    #[error("entry format {0} is not valid for this entity")]
    EntryFormat(u16),
    /// EKTYPE has this value, which is reserved, or goes by port for hosts.
    #[error("entry key type {0:#x} is not valid for this entity")]
    KeyType(u16),
    /// PORTLCL has this value, which is reserved, or is set for hosts.
    #[error("port local value {0} is not valid for this entity")]
    PortLocal(u8),
    /// EID is not valid.
    #[error("the entity identifier is not valid: {0}")]
    EntityId(NqnError),
    /// An entry is not valid.
    #[error("registration entry {index}: {cause}")]
    Entry {
        /// Its position, from zero.
        index: usize,
        /// What is wrong with it.
        cause: EntryError,
    },
}

impl RegistrationError {
    /// The status to complete the command with. It has Do Not Retry set.
    pub const fn status(&self) -> Status {
        let status = match self {
            Self::TooManyEntries(_)
            | Self::Entry { cause: EntryError::Attribute(AttributeError::TooLarge), .. } => {
                Status::INSUFFICIENT_DISCOVERY_RESOURCES
            }
            Self::ShortHeader(_)
            | Self::Length { .. }
            | Self::EntryCount(_)
            | Self::EntityType(_)
            | Self::EntryFormat(_)
            | Self::KeyType(_)
            | Self::PortLocal(_)
            | Self::Entry { cause: EntryError::Attribute(AttributeError::Length { .. }), .. } => {
                Status::INVALID_FIELD
            }
            Self::EntityId(_) | Self::Entry { .. } => Status::INVALID_DISCOVERY_INFORMATION,
        };
        status.with_do_not_retry()
    }
}

impl From<RegistrationError> for Status {
    fn from(error: RegistrationError) -> Self {
        error.status()
    }
}
