//! Why a command or a data structure could not be parsed.

use crate::Status;

/// A command that is wrong in itself, with what its completion and the error log need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{status} at byte {offset} of the command")]
#[non_exhaustive]
pub struct CommandError {
    /// The status to complete with.
    pub status: Status,
    /// The byte offset of the guilty field within the submission entry.
    pub offset: u8,
}

impl CommandError {
    /// The opcode is not known.
    pub const INVALID_OPCODE: Self = Self::new(Status::INVALID_OPCODE, 0);

    /// Blames the field at byte `offset`. Sets Do Not Retry, as the same command would fail again.
    pub const fn new(status: Status, offset: u8) -> Self {
        Self { status: status.with_do_not_retry(), offset }
    }

    /// Invalid Field in Command, at byte `offset`.
    pub const fn invalid_field(offset: u8) -> Self {
        Self::new(Status::INVALID_FIELD, offset)
    }

    pub(crate) const fn invalid_bits(dword: u8, lowest_bit: u8) -> Self {
        Self::invalid_field(dword * 4 + lowest_bit / 8)
    }
}

impl From<CommandError> for Status {
    fn from(error: CommandError) -> Self {
        error.status
    }
}

/// Data of variable length that contradicts itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DataError {
    /// The bytes end within a structure.
    #[error("the data ends within the {structure}")]
    Truncated {
        /// What was cut short.
        structure: &'static str,
    },
    /// A namespace identification descriptor has the wrong length for its type.
    #[error("a namespace identifier of type {kind} cannot be {length} bytes long")]
    DescriptorLength {
        /// The type (NIDT).
        kind: u8,
        /// The length that it claims (NIDL).
        length: u8,
    },
}

impl DataError {
    pub(crate) const fn truncated(structure: &'static str) -> Self {
        Self::Truncated { structure }
    }
}
