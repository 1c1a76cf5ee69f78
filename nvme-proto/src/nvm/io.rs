//! Commands on one run of blocks, and Flush.

use super::BlockCount;
use crate::bits::{extract, join, place};
use crate::{Lba, Nsid, Opcode, SubmissionEntry};

flags! {
    /// What to do about end-to-end protection (PRINFO).
    ///
    /// NVM 1.1, figure 11, "Protection Information Field Definition".
    pub struct ProtectionInfo: u8 {
        /// Check the reference tag.
        const CHECK_REFERENCE_TAG = 1 << 0;
        /// Check the application tag.
        const CHECK_APPLICATION_TAG = 1 << 1;
        /// Check the guard.
        const CHECK_GUARD = 1 << 2;
        /// The controller inserts and strips the information (PRACT).
        const ACTION = 1 << 3;
    }
}

newtype_fields!(ProtectionInfo);

/// The fields that Read, Write, Compare, Verify and Write Zeroes share.
///
/// NVM 1.1, figures 52 and 53, "Read".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct BlockCommand {
    /// The namespace.
    pub nsid: Nsid,
    /// The first block.
    pub lba: Lba,
    /// How many blocks.
    pub blocks: BlockCount,
    /// Force Unit Access: the blocks are on stable storage before the command completes.
    pub fua: bool,
    /// The controller should not try hard to recover from errors (LR).
    pub limited_retry: bool,
    /// End-to-end protection.
    pub protection: ProtectionInfo,
}

impl BlockCommand {
    /// Addresses `blocks` blocks from `lba`, with no flags.
    #[inline]
    pub const fn new(nsid: Nsid, lba: Lba, blocks: BlockCount) -> Self {
        Self {
            nsid,
            lba,
            blocks,
            fua: false,
            limited_retry: false,
            protection: ProtectionInfo::empty(),
        }
    }

    #[inline]
    pub(super) fn parse(entry: &SubmissionEntry) -> Self {
        let cdw12 = entry.cdw12();
        Self {
            nsid: entry.nsid(),
            lba: Lba(join(entry.cdw10(), entry.cdw11())),
            blocks: extract(cdw12, 0..=15),
            fua: extract(cdw12, 30..=30),
            limited_retry: extract(cdw12, 31..=31),
            protection: extract(cdw12, 26..=29),
        }
    }

    #[inline]
    pub(super) fn emit(&self, opcode: Opcode) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_blocks(opcode, self.nsid, self.lba);
        entry.set_cdw12(
            place(self.blocks, 0..=15)
                | place(self.protection, 26..=29)
                | place(self.fua, 30..=30)
                | place(self.limited_retry, 31..=31),
        );
        entry
    }
}

/// Puts every completed write on stable storage.
///
/// Base 2.2, section 7.2, "Flush command".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Flush {
    /// The namespace, or [`Nsid::BROADCAST`] for all.
    pub nsid: Nsid,
}

impl Flush {
    /// Flushes `nsid`.
    pub const fn new(nsid: Nsid) -> Self {
        Self { nsid }
    }
}

/// Makes blocks read as zeroes.
///
/// NVM 1.1, figures 81 and 82, "Write Zeroes".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct WriteZeroes {
    /// The blocks.
    pub io: BlockCommand,
    /// The host would like them deallocated as well (DEAC).
    pub deallocate: bool,
}

impl WriteZeroes {
    /// Zeroes the blocks of `io`, and keeps them allocated.
    pub const fn new(io: BlockCommand) -> Self {
        Self { io, deallocate: false }
    }

    #[inline]
    pub(super) fn parse(entry: &SubmissionEntry) -> Self {
        Self { io: BlockCommand::parse(entry), deallocate: extract(entry.cdw12(), 25..=25) }
    }

    pub(super) fn emit(&self) -> SubmissionEntry {
        let mut entry = self.io.emit(Opcode::WRITE_ZEROES);
        entry.set_cdw12(entry.cdw12() | place(self.deallocate, 25..=25));
        entry
    }
}
