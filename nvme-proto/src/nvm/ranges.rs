//! Commands whose data is a list of ranges: Dataset Management and Copy.

use super::{BlockCount, ProtectionInfo, RangeCount};
use crate::bits::Field;
use crate::command::Rest;
use crate::reserved::Reserved;
use crate::{Flags16, Lba, Le16, Le32, Le64, Nsid};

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

newtype_fields!(DatasetAttributes);

command! {
    /// Discards ranges, or gives hints about them. Its data is a list of [`DatasetRange`].
    ///
    /// NVM 1.1, figures 44 and 45, "Dataset Management".
    pub struct DatasetManagement: DATASET_MANAGEMENT {
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// How many ranges the data holds.
        pub ranges: RangeCount = cdw(10, 0..=7),
        /// What applies to them.
        pub attributes: DatasetAttributes = cdw(11, 0..=7),
    }
}

impl DatasetManagement {
    /// Applies `attributes` to the ranges in the data.
    pub const fn new(nsid: Nsid, ranges: RangeCount, attributes: DatasetAttributes) -> Self {
        Self { nsid, ranges, attributes, rest: Rest::NONE }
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

code_field! {
    /// The layout of the source ranges of a [`CopyCommand`] (DESFMT).
    pub struct CopyFormat {
        /// A [`CopyRange`] in the destination's namespace.
        SAME_NAMESPACE = 0,
        /// The same in 40 bytes, for guards of 32 and 64 bits.
        SAME_NAMESPACE_WIDE = 1,
        /// A [`CopyRange`] that names its namespace.
        CROSS_NAMESPACE = 2,
        /// The same in 40 bytes, for guards of 32 and 64 bits.
        CROSS_NAMESPACE_WIDE = 3,
    }
}

command! {
    /// Copies ranges to consecutive blocks. Its data is a list of [`CopyRange`].
    ///
    /// NVM 1.1, figures 33 and 34, "Copy".
    pub struct CopyCommand: COPY {
        /// The namespace.
        pub nsid: Nsid = cdw(1, 0..=31),
        /// The first block to write (SDLBA).
        pub destination: Lba = cdw(10, 0..=63),
        /// How many source ranges the data holds.
        pub ranges: RangeCount = cdw(12, 0..=7),
        /// Force Unit Access: the copy is on stable storage before the command completes.
        pub fua: bool = cdw(12, 30..=30),
        /// The controller should not try hard to recover from errors (LR).
        pub limited_retry: bool = cdw(12, 31..=31),
        /// End-to-end protection of the sources.
        pub read_protection: ProtectionInfo = cdw(12, 12..=15),
        /// End-to-end protection of the destination.
        pub write_protection: ProtectionInfo = cdw(12, 26..=29),
        /// The layout of the source ranges.
        pub format: CopyFormat = cdw(12, 8..=11),
        /// The reference tag of the first block written (ILBRT).
        pub reference_tag: u32 = cdw(14, 0..=31),
        /// The application tag of the blocks written (LBAT).
        pub application_tag: u16 = cdw(14, 32..=47),
        /// The bits of it that are checked (LBATM).
        pub application_tag_mask: u16 = cdw(14, 48..=63),
    }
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
            format: CopyFormat::SAME_NAMESPACE,
            reference_tag: 0,
            application_tag: 0,
            application_tag_mask: 0,
            rest: Rest::NONE,
        }
    }

    /// The bytes in its list of ranges.
    pub const fn data_length(&self) -> u64 {
        self.ranges.bytes(match self.format {
            CopyFormat::SAME_NAMESPACE_WIDE | CopyFormat::CROSS_NAMESPACE_WIDE => 40,
            _ => CopyRange::SIZE as u32,
        })
    }
}

flags! {
    /// What the host asks of one source range (SOPT).
    pub struct CopyOptions: u16 {
        /// Fail rather than copy no faster than the host could (FCO).
        const FAST_COPY_ONLY = 1 << 15;
    }
}

wire_struct! {
    /// One source range of a [`CopyCommand`], in descriptor format 0 or 2.
    ///
    /// NVM 1.1, figure 39, "Source Range Entries Copy Descriptor Format 0h and Format 2h".
    pub struct CopyRange: 32 {
        /// In format 2, the namespace to read.
        pub snsid: Le32,
        reserved0: Reserved<4>,
        /// The first block.
        pub slba: Le64,
        /// Length in blocks, zero-based.
        pub nlb: Le16,
        reserved1: Reserved<4>,
        /// In format 2, the options.
        pub sopt: Flags16<CopyOptions>,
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
