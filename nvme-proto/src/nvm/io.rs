//! Commands on one run of blocks, and Flush.

use super::BlockCount;
use crate::bits::{extract, join};
use crate::command::Rest;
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

/// The fields that Read, Write, Compare, Verify, Write Zeroes and Zone Append share.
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
    /// The reference tag of the first block (ILBRT or EILBRT).
    pub reference_tag: u32,
    /// The application tag (LBAT or ELBAT).
    pub application_tag: u16,
    /// The bits of the application tag that are checked (LBATM or ELBATM).
    pub application_tag_mask: u16,
    /// The kind of directive in a write, of four bits; 0 for none (DTYPE).
    pub directive_type: u8,
    /// The directive's value, such as a stream or a placement identifier (DSPEC).
    pub directive_specific: u16,
    /// Hints about how the blocks are accessed (DSM).
    pub access_hints: u8,
    rest: Rest,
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
            reference_tag: 0,
            application_tag: 0,
            application_tag_mask: 0,
            directive_type: 0,
            directive_specific: 0,
            access_hints: 0,
            rest: Rest::NONE,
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
            reference_tag: entry.cdw14(),
            application_tag: extract(entry.cdw15(), 0..=15),
            application_tag_mask: extract(entry.cdw15(), 16..=31),
            directive_type: extract(cdw12, 20..=23),
            directive_specific: extract(entry.cdw13(), 16..=31),
            access_hints: extract(entry.cdw13(), 0..=7),
            rest: Rest::of(entry),
        }
    }

    #[inline]
    pub(super) fn emit(&self, opcode: Opcode) -> SubmissionEntry {
        let mut entry = self.rest.emit(opcode);
        entry.set_nsid(self.nsid);
        entry.set_field(10, 0..=63, self.lba);
        entry.set_field(12, 0..=15, self.blocks);
        entry.set_field(12, 20..=23, self.directive_type);
        entry.set_field(12, 26..=29, self.protection);
        entry.set_field(12, 30..=30, self.fua);
        entry.set_field(12, 31..=31, self.limited_retry);
        entry.set_field(13, 0..=7, self.access_hints);
        entry.set_field(13, 16..=31, self.directive_specific);
        entry.set_cdw14(self.reference_tag);
        entry.set_cdw15(
            u32::from(self.application_tag_mask) << 16 | u32::from(self.application_tag),
        );
        entry
    }

    /// Also takes out bit 25 of dword 12, to which Write Zeroes and Zone Append each give a meaning,
    /// so that it does not follow these fields into another command.
    pub(crate) fn parse_with_flag(entry: &SubmissionEntry) -> (Self, bool) {
        let mut shared = *entry;
        shared.set_field(12, 25..=25, false);
        (Self::parse(&shared), extract(entry.cdw12(), 25..=25))
    }

    pub(crate) fn emit_with_flag(&self, opcode: Opcode, flag: bool) -> SubmissionEntry {
        let mut entry = self.emit(opcode);
        entry.set_field(12, 25..=25, flag);
        entry
    }
}

command! {
    /// Puts every completed write on stable storage.
    ///
    /// Base 2.2, section 7.2, "Flush command".
    pub struct Flush: FLUSH {
        /// The namespace, or [`Nsid::BROADCAST`] for all.
        pub nsid: Nsid = cdw(1, 0..=31),
    }
}

impl Flush {
    /// Flushes `nsid`.
    pub const fn new(nsid: Nsid) -> Self {
        Self { nsid, rest: Rest::NONE }
    }
}

command! {
    /// Makes reads of blocks fail until they are written again.
    ///
    /// NVM 1.1, "Write Uncorrectable command".
    pub struct WriteUncorrectable: WRITE_UNCORRECTABLE {
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// The first block.
        pub lba: Lba = cdw(10, 0..=63),
        /// How many blocks.
        pub blocks: BlockCount = cdw(12, 0..=15),
    }
}

impl WriteUncorrectable {
    /// Marks `blocks` blocks from `lba`.
    pub const fn new(nsid: Nsid, lba: Lba, blocks: BlockCount) -> Self {
        Self { nsid, lba, blocks, rest: Rest::NONE }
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
        let (io, deallocate) = BlockCommand::parse_with_flag(entry);
        Self { io, deallocate }
    }

    pub(super) fn emit(&self) -> SubmissionEntry {
        self.io.emit_with_flag(Opcode::WRITE_ZEROES, self.deallocate)
    }
}
