//! The three commands that zones add.

use super::ZoneState;
use crate::bits::{bytes_to_numd, numd_to_bytes};
use crate::command::Rest;
use crate::nvm::BlockCommand;
use crate::{CommandError, Lba, Nsid, Opcode, SubmissionEntry};

/// What a [`ZoneManagementSend`] does to a zone (ZSA).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SendAction {
    /// Closes it.
    Close = 0x01,
    /// Makes it full.
    Finish = 0x02,
    /// Opens it explicitly.
    Open = 0x03,
    /// Makes it empty.
    Reset = 0x04,
    /// Takes a read-only zone offline.
    Offline = 0x05,
    /// Gives an empty zone the descriptor extension in the data, and closes it.
    SetDescriptorExtension = 0x10,
    /// Commits its random write area up to the block named.
    FlushRandomWriteArea = 0x11,
}

enum_field!(SendAction: Close, Finish, Open, Reset, Offline, SetDescriptorExtension, FlushRandomWriteArea);

command! {
    /// Changes the state of one zone, or of all.
    pub struct ZoneManagementSend: ZONE_MANAGEMENT_SEND {
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// The first block of the zone.
        pub lba: Lba = cdw(10, 0..=63),
        /// What to do.
        pub action: SendAction = cdw(13, 0..=7),
        /// Ignores `lba`, and acts on every zone whose state allows it.
        pub select_all: bool = cdw(13, 8..=8),
    }
}

impl ZoneManagementSend {
    /// Acts on the zone that starts at `lba`.
    pub const fn new(nsid: Nsid, lba: Lba, action: SendAction) -> Self {
        Self { nsid, lba, action, select_all: false, rest: Rest::NONE }
    }
}

/// What a [`ZoneManagementReceive`] returns (ZRA).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReceiveAction {
    /// Zone descriptors.
    #[default]
    Report = 0,
    /// Zone descriptors, each followed by its extension.
    ExtendedReport = 1,
}

enum_field!(ReceiveAction: Report, ExtendedReport);

/// Which zones a report lists (ZRASF).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ZoneFilter {
    /// All.
    #[default]
    All = 0,
    /// The empty ones.
    Empty = 1,
    /// Those that a write opened.
    ImplicitlyOpen = 2,
    /// Those that a host opened.
    ExplicitlyOpen = 3,
    /// The closed ones.
    Closed = 4,
    /// The full ones.
    Full = 5,
    /// The read-only ones.
    ReadOnly = 6,
    /// Those that are offline.
    Offline = 7,
}

enum_field!(ZoneFilter: All, Empty, ImplicitlyOpen, ExplicitlyOpen, Closed, Full, ReadOnly, Offline);

impl ZoneFilter {
    /// Whether a zone in `state` is listed.
    pub fn matches(self, state: ZoneState) -> bool {
        state
            == match self {
                Self::All => return true,
                Self::Empty => ZoneState::EMPTY,
                Self::ImplicitlyOpen => ZoneState::IMPLICITLY_OPEN,
                Self::ExplicitlyOpen => ZoneState::EXPLICITLY_OPEN,
                Self::Closed => ZoneState::CLOSED,
                Self::Full => ZoneState::FULL,
                Self::ReadOnly => ZoneState::READ_ONLY,
                Self::Offline => ZoneState::OFFLINE,
            }
    }
}

command! {
    /// Lists zones: a [`ZoneReportHeader`](super::ZoneReportHeader) and what follows it.
    #[derive(Default)]
    pub struct ZoneManagementReceive: ZONE_MANAGEMENT_RECEIVE {
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// Any block of the first zone to look at.
        pub lba: Lba = cdw(10, 0..=63),
        /// Bytes to read, from 4 to 16 GiB. Encoding rounds up to whole dwords.
        pub length: u64 = cdw(12, 0..=31, numd_to_bytes, bytes_to_numd),
        /// The form of the report.
        pub action: ReceiveAction = cdw(13, 0..=7),
        /// Which zones.
        pub filter: ZoneFilter = cdw(13, 8..=15),
        /// The header counts only the zones that fit, not all that match.
        pub partial: bool = cdw(13, 16..=16),
    }
}

impl ZoneManagementReceive {
    /// Asks for `length` bytes of the report of all zones from `lba`.
    pub fn new(nsid: Nsid, lba: Lba, length: u64) -> Self {
        Self { nsid, lba, length, ..Self::default() }
    }
}

/// Writes at a zone's write pointer. The 64-bit result is the first block that was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ZoneAppend {
    /// The blocks. Their `lba` is the first block of the zone.
    pub io: BlockCommand,
    /// The controller adjusts the reference tags to where the blocks land (PIREMAP).
    pub remap_reference_tag: bool,
}

impl ZoneAppend {
    /// Appends the blocks of `io`.
    pub const fn new(io: BlockCommand) -> Self {
        Self { io, remap_reference_tag: false }
    }

    /// Decodes the command.
    ///
    /// # Errors
    /// Invalid Command Opcode for another command.
    pub fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        entry.expect(Opcode::ZONE_APPEND)?;
        let (io, remap_reference_tag) = BlockCommand::parse_with_flag(entry);
        Ok(Self { io, remap_reference_tag })
    }

    /// Encodes the command. The caller adds the command identifier and the data pointer.
    pub fn emit(&self) -> SubmissionEntry {
        self.io.emit_with_flag(Opcode::ZONE_APPEND, self.remap_reference_tag)
    }
}
