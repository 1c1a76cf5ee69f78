//! Get LBA Status, and the list that it returns.

use zerocopy::FromBytes;

use crate::bits::{bytes_to_numd, numd_to_bytes};
use crate::command::Rest;
use crate::reserved::Reserved;
use crate::{DataError, Lba, Le32, Le64, Nsid};

/// Which blocks a [`GetLbaStatus`] asks about (ATYPE).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LbaStatusAction {
    /// Those that are allocated.
    Allocated = 0x02,
    /// Those that may be unreadable, as far as a scan finds them.
    ScanUnrecoverable = 0x10,
    /// Those that the controller already knows may be unreadable.
    TrackedUnrecoverable = 0x11,
}

enum_field!(LbaStatusAction: Allocated, ScanUnrecoverable, TrackedUnrecoverable);

command! {
    /// Lists ranges of blocks: an [`LbaStatusHeader`] and what follows it.
    ///
    /// NVM 1.1, "Get LBA Status command".
    pub struct GetLbaStatus: GET_LBA_STATUS {
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// Which blocks to list.
        pub action: LbaStatusAction = cdw(13, 24..=31),
        /// The first block to look at.
        pub lba: Lba = cdw(10, 0..=63),
        /// How many blocks to look at; 0 for all up to the end of the namespace (RL).
        pub range_length: u16 = cdw(13, 0..=15),
        /// Most bytes to return, from 4 to 16 GiB. Encoding rounds up to whole dwords (MNDW).
        pub length: u64 = cdw(12, 0..=31, numd_to_bytes, bytes_to_numd),
    }
}

impl GetLbaStatus {
    /// Asks for `length` bytes about the blocks from `lba` to the end.
    pub const fn new(nsid: Nsid, action: LbaStatusAction, lba: Lba, length: u64) -> Self {
        Self { nsid, action, lba, range_length: 0, length, rest: Rest::NONE }
    }
}

code_field! {
    /// Why a list of [`LbaStatusDescriptor`] ends (CMPC).
    pub struct LbaStatusCompletion {
        /// The controller does not say.
        NOT_REPORTED = 0,
        /// It was full, or the scan did not finish: there may be more.
        INCOMPLETE = 1,
        /// The whole range was covered.
        COMPLETE = 2,
    }
}

wire_struct! {
    /// The start of what [`GetLbaStatus`] returns.
    ///
    /// NVM 1.1, "LBA Status Descriptor List".
    pub struct LbaStatusHeader: 8 {
        /// How many descriptors follow.
        pub nlsd: Le32,
        /// Why there are no more.
        pub cmpc: LbaStatusCompletion,
        reserved0: Reserved<3>,
    }
}

impl LbaStatusHeader {
    /// Divides a list into its header and its descriptors.
    ///
    /// # Errors
    /// If it ends before all that the header counts.
    pub fn parse(list: &[u8]) -> Result<(&Self, &[LbaStatusDescriptor]), DataError> {
        let truncated = DataError::truncated("LBA status descriptor list");
        let (header, rest) = Self::ref_from_prefix(list).map_err(|_| truncated)?;
        let count = header.nlsd.get() as usize;
        let (descriptors, _) =
            FromBytes::ref_from_prefix_with_elems(rest, count).map_err(|_| truncated)?;
        Ok((header, descriptors))
    }
}

wire_struct! {
    /// One range that [`GetLbaStatus`] found.
    ///
    /// NVM 1.1, "LBA Status Descriptor Entry".
    pub struct LbaStatusDescriptor: 16 {
        /// The first block.
        pub dslba: Le64,
        /// Length in blocks, zero-based.
        pub nlb: Le32,
        reserved0: Reserved<1>,
        /// What is known of the range, which depends on the action.
        pub status: u8,
        reserved1: Reserved<2>,
    }
}
