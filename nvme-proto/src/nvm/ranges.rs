//! Commands whose data is a list of ranges: Dataset Management and Copy.

use super::{BlockCount, ProtectionInfo, RangeCount};
use crate::bits::{Field, extract, join, place};
use crate::reserved::Reserved;
use crate::{CommandError, Lba, Le16, Le32, Le64, Nsid, Opcode, SubmissionEntry};

flags! {
    /// What the host says about the ranges of a [`DatasetManagement`].
    pub struct DatasetAttributes: u8 {
        /// They will be read as a unit (IDR).
        const INTEGRAL_READ = 1 << 0;
        /// They will be written as a unit (IDW).
        const INTEGRAL_WRITE = 1 << 1;
        /// They may be deallocated (AD).
        const DEALLOCATE = 1 << 2;
    }
}

/// Discards ranges, or gives hints about them. Its data is a list of [`DatasetRange`].
///
/// NVM 1.1, figures 44 and 45, "Dataset Management".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct DatasetManagement {
    /// The namespace.
    pub nsid: Nsid,
    /// How many ranges the data holds.
    pub ranges: RangeCount,
    /// What applies to them.
    pub attributes: DatasetAttributes,
}

impl DatasetManagement {
    /// Applies `attributes` to the ranges in the data.
    pub const fn new(nsid: Nsid, ranges: RangeCount, attributes: DatasetAttributes) -> Self {
        Self { nsid, ranges, attributes }
    }

    #[inline]
    pub(super) fn parse(entry: &SubmissionEntry) -> Self {
        Self {
            nsid: entry.nsid(),
            ranges: extract(entry.cdw10(), 0..=7),
            attributes: DatasetAttributes(extract(entry.cdw11(), 0..=7)),
        }
    }

    pub(super) fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_namespace(Opcode::DATASET_MANAGEMENT, self.nsid);
        entry.set_cdw10(place(self.ranges, 0..=7));
        entry.set_cdw11(self.attributes.bits().into());
        entry
    }
}

wire_struct! {
    /// One range of a [`DatasetManagement`].
    ///
    /// NVM 1.1, figure 46, "Dataset Management – Range Definition".
    pub struct DatasetRange: 16 {
        /// Context attributes: hints about future access.
        pub cattr: Le32,
        /// Length in blocks. Unlike most counts it is not zero-based, and may be zero.
        pub nlb: Le32,
        /// The first block.
        pub slba: Le64,
    }
}

impl DatasetRange {
    /// A range without hints.
    pub fn new(lba: Lba, blocks: u32) -> Self {
        Self { cattr: Le32::new(0), nlb: blocks.into(), slba: lba.0.into() }
    }

    /// The first block.
    pub fn lba(&self) -> Lba {
        Lba(self.slba.get())
    }

    /// How many blocks.
    pub fn blocks(&self) -> u32 {
        self.nlb.get()
    }
}

/// Copies ranges to consecutive blocks of the same namespace. Its data is a list of [`CopyRange`].
///
/// NVM 1.1, figures 33 and 34, "Copy".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CopyCommand {
    /// The namespace.
    pub nsid: Nsid,
    /// The first block to write (SDLBA).
    pub destination: Lba,
    /// How many source ranges the data holds.
    pub ranges: RangeCount,
    /// Force Unit Access: the copy is on stable storage before the command completes.
    pub fua: bool,
    /// The controller should not try hard to recover from errors (LR).
    pub limited_retry: bool,
    /// End-to-end protection of the sources.
    pub read_protection: ProtectionInfo,
    /// End-to-end protection of the destination.
    pub write_protection: ProtectionInfo,
}

impl CopyCommand {
    /// A copy with no flags.
    pub const fn new(nsid: Nsid, destination: Lba, ranges: RangeCount) -> Self {
        Self {
            nsid,
            destination,
            ranges,
            fua: false,
            limited_retry: false,
            read_protection: ProtectionInfo::empty(),
            write_protection: ProtectionInfo::empty(),
        }
    }

    pub(super) fn parse(entry: &SubmissionEntry) -> Result<Self, CommandError> {
        let cdw12 = entry.cdw12();
        let descriptor_format: u8 = extract(cdw12, 8..=11);
        if descriptor_format != 0 {
            return Err(CommandError::invalid_bits(12, 8));
        }
        Ok(Self {
            nsid: entry.nsid(),
            destination: Lba(join(entry.cdw10(), entry.cdw11())),
            ranges: extract(cdw12, 0..=7),
            fua: extract(cdw12, 30..=30),
            limited_retry: extract(cdw12, 31..=31),
            read_protection: ProtectionInfo::from_bits_retain(extract(cdw12, 12..=15)),
            write_protection: ProtectionInfo::from_bits_retain(extract(cdw12, 26..=29)),
        })
    }

    pub(super) fn emit(&self) -> SubmissionEntry {
        let mut entry = SubmissionEntry::for_blocks(Opcode::COPY, self.nsid, self.destination);
        entry.set_cdw12(
            place(self.ranges, 0..=7)
                | place(self.read_protection.bits(), 12..=15)
                | place(self.write_protection.bits(), 26..=29)
                | place(self.fua, 30..=30)
                | place(self.limited_retry, 31..=31),
        );
        entry
    }
}

wire_struct! {
    /// One source range of a [`CopyCommand`], in descriptor format 0.
    ///
    /// NVM 1.1, figure 39, "Source Range Entries Copy Descriptor Format 0h and Format 2h".
    pub struct CopyRange: 32 {
        reserved0: Reserved<8>,
        /// The first block.
        pub slba: Le64,
        /// Length in blocks, zero-based.
        pub nlb: Le16,
        reserved1: Reserved<6>,
        /// Expected initial logical block reference tag.
        pub eilbrt: Le32,
        /// Expected logical block application tag.
        pub elbat: Le16,
        /// Expected logical block application tag mask.
        pub elbatm: Le16,
    }
}

impl CopyRange {
    /// A range without protection tags.
    pub fn new(lba: Lba, blocks: BlockCount) -> Self {
        Self { slba: lba.0.into(), nlb: (blocks.into_field() as u16).into(), ..Self::default() }
    }

    /// The first block.
    pub fn lba(&self) -> Lba {
        Lba(self.slba.get())
    }

    /// How many blocks.
    pub fn blocks(&self) -> BlockCount {
        BlockCount::from_field(self.nlb.get().into())
    }
}
