//! Structures that describe a namespace.

use crate::reserved::Reserved;
use crate::{Le16, Le32, Le64, Le128};

wire_struct! {
    /// Identify Namespace (CNS 00h). An inactive namespace is all zeroes.
    ///
    /// NVM 1.1, figure 114, "Identify Namespace Data Structure, NVM Command Set".
    pub struct IdentifyNamespace: 4096 {
        /// Size, in blocks.
        pub nsze: Le64,
        /// Most blocks that can be allocated at once.
        pub ncap: Le64,
        /// Blocks allocated.
        pub nuse: Le64,
        /// Features.
        pub nsfeat: NamespaceFeatures,
        /// LBA formats, zero-based.
        pub nlbaf: u8,
        /// The format in use; see [`lba_format`](Self::lba_format).
        pub flbas: u8,
        /// The bits of [`MetadataCapabilities`](crate::protection::MetadataCapabilities).
        pub mc: u8,
        /// The bits of [`ProtectionCapabilities`](crate::protection::ProtectionCapabilities).
        pub dpc: u8,
        /// [`ProtectionSettings`](crate::protection::ProtectionSettings).
        pub dps: u8,
        /// Sharing.
        pub nmic: NamespaceSharing,
        /// Reservation capabilities.
        pub rescap: ReservationCapabilities,
        /// Format progress.
        pub fpi: u8,
        /// What deallocated blocks do.
        pub dlfeat: DeallocateFeatures,
        /// Blocks written atomically in normal operation, zero-based.
        pub nawun: Le16,
        /// Blocks written atomically across a power failure, zero-based.
        pub nawupf: Le16,
        /// Blocks in an atomic Compare and Write, zero-based.
        pub nacwu: Le16,
        /// Blocks between atomic boundaries, zero-based; 0 for no boundaries.
        pub nabsn: Le16,
        /// The block at which the first atomic boundary lies.
        pub nabo: Le16,
        /// Like `nabsn`, across a power failure.
        pub nabspf: Le16,
        /// Blocks between boundaries that I/O had better not cross; 0 for none.
        pub noiob: Le16,
        /// Capacity, in bytes.
        pub nvmcap: Le128,
        /// Preferred write granularity, in blocks, zero-based.
        pub npwg: Le16,
        /// Preferred write alignment, in blocks, zero-based.
        pub npwa: Le16,
        /// Preferred deallocate granularity, in blocks, zero-based.
        pub npdg: Le16,
        /// Preferred deallocate alignment, in blocks, zero-based.
        pub npda: Le16,
        /// Optimal write size, in blocks, zero-based.
        pub nows: Le16,
        /// Most blocks in one source range of a Copy.
        pub mssrl: Le16,
        /// Most blocks in a Copy.
        pub mcl: Le32,
        /// Most source ranges in a Copy, zero-based.
        pub msrc: u8,
        reserved0: Reserved<11>,
        /// ANA group identifier.
        pub anagrpid: Le32,
        reserved1: Reserved<3>,
        /// Attributes.
        pub nsattr: NamespaceAttributes,
        /// NVM set identifier.
        pub nvmsetid: Le16,
        /// Endurance group identifier.
        pub endgid: Le16,
        /// Globally unique identifier, or zeroes.
        pub nguid: [u8; 16],
        /// IEEE extended unique identifier, or zeroes.
        pub eui64: [u8; 8],
        /// LBA formats.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub lbaf: [LbaFormat; 64],
        /// Vendor specific.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub vs: [u8; 3712],
    }
}

/// The index in an FLBAS field, whose two high bits lie above bit 4.
pub(crate) fn format_index(flbas: u8) -> u8 {
    (flbas >> 1) & 0x30 | flbas & 0x0f
}

impl IdentifyNamespace {
    /// The index of the format in use.
    pub fn format_index(&self) -> u8 {
        // The high bits count only with more than 16 formats.
        format_index(self.flbas) & if self.nlbaf >= 16 { 0x3f } else { 0x0f }
    }

    /// The format in use, or `None` if `flbas` points beyond the formats reported.
    pub fn lba_format(&self) -> Option<&LbaFormat> {
        let index = self.format_index();
        self.lbaf.get(usize::from(index)).filter(|_| index <= self.nlbaf)
    }

    /// Whether metadata travels at the end of each block, as fabrics require, and not in a buffer
    /// of its own.
    pub fn has_extended_blocks(&self) -> bool {
        self.flbas & 0x10 != 0
    }

    /// The bytes of data in a block, or `None` if the format in use is not valid.
    pub fn block_size(&self) -> Option<u32> {
        self.lba_format()?.block_size()
    }
}

wire_struct! {
    /// One way to format a namespace.
    ///
    /// NVM 1.1, figure 116, "LBA Format Data Structure, NVM Command Set Specific".
    pub struct LbaFormat: 4 {
        /// Bytes of metadata per block.
        pub ms: Le16,
        /// Bytes of data per block, as a power of two; 0 if the format is not available.
        pub lbads: u8,
        /// Relative performance, from 0 (best) to 3.
        pub rp: u8,
    }
}

impl LbaFormat {
    const MIN_LBADS: u8 = 9;

    /// A format without metadata. `None` unless `block_size` is a power of two from 512.
    pub fn new(block_size: u32) -> Option<Self> {
        let format = Self { lbads: block_size.trailing_zeros() as u8, ..Self::default() };
        (format.block_size() == Some(block_size)).then_some(format)
    }

    /// The bytes of data in a block, or `None` if that is under 512 or over 2 GiB.
    pub fn block_size(&self) -> Option<u32> {
        1u32.checked_shl(self.lbads.into()).filter(|_| self.lbads >= Self::MIN_LBADS)
    }
}

wire_struct! {
    /// What the NVM command set adds about a namespace (CNS 05h).
    ///
    /// NVM 1.1, figure 118, "I/O Command Set Specific Identify Namespace Data Structure (CSI 00h)".
    pub struct NvmNamespace: 4096 {
        /// Logical block storage tag mask.
        pub lbstm: Le64,
        /// Protection information capabilities.
        pub pic: u8,
        reserved0: Reserved<3>,
        /// The extension of each LBA format.
        #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))]
        pub elbaf: [Le32; 64],
        reserved1: Reserved<24>,
        /// The unit, in blocks, in which Get LBA Status tracks allocation; 0 if not reported.
        pub tlbaag: Le32,
        reserved2: Reserved<3800>,
    }
}

wire_struct! {
    /// What holds for a namespace in any command set (CNS 08h).
    ///
    /// Base 2.2, figure 320, "I/O Command Set Independent Identify Namespace Data Structure".
    pub struct IndependentNamespace: 4096 {
        /// Common features. Bit 3: its identifiers are never reused.
        pub nsfeat: u8,
        /// Sharing.
        pub nmic: NamespaceSharing,
        /// Reservation capabilities.
        pub rescap: ReservationCapabilities,
        /// Format progress.
        pub fpi: u8,
        /// ANA group identifier.
        pub anagrpid: Le32,
        /// Attributes.
        pub nsattr: NamespaceAttributes,
        reserved0: Reserved<1>,
        /// NVM set identifier.
        pub nvmsetid: Le16,
        /// Endurance group identifier.
        pub endgid: Le16,
        /// Status. Hosts pass over a namespace that is not ready.
        pub nstat: NamespaceStatus,
        reserved1: Reserved<4081>,
    }
}

flags! {
    /// Namespace features (NSFEAT).
    pub struct NamespaceFeatures: u8 {
        /// The capacity may be less than the size.
        const THIN_PROVISIONING = 1 << 0;
        /// `nawun`, `nawupf` and `nacwu` are valid.
        const ATOMICS = 1 << 1;
        /// Reading a deallocated block can be made an error.
        const DEALLOCATED_ERROR = 1 << 2;
        /// The NGUID and EUI64 are never given to another namespace.
        const IDS_NEVER_REUSED = 1 << 3;
        /// `npwg`, `npwa`, `npdg`, `npda` and `nows` are valid.
        const OPTIMAL_PERFORMANCE = 1 << 4;
    }
}

flags! {
    /// Multipath and sharing capabilities (NMIC).
    pub struct NamespaceSharing: u8 {
        /// Several controllers may have it attached at once.
        const SHARED = 1 << 0;
    }
}

flags! {
    /// Reservation capabilities (RESCAP).
    pub struct ReservationCapabilities: u8 {
        /// Reservations can outlast a power loss.
        const PERSIST_THROUGH_POWER_LOSS = 1 << 0;
        /// Type 1.
        const WRITE_EXCLUSIVE = 1 << 1;
        /// Type 2.
        const EXCLUSIVE_ACCESS = 1 << 2;
        /// Type 3.
        const WRITE_EXCLUSIVE_REGISTRANTS_ONLY = 1 << 3;
        /// Type 4.
        const EXCLUSIVE_ACCESS_REGISTRANTS_ONLY = 1 << 4;
        /// Type 5.
        const WRITE_EXCLUSIVE_ALL_REGISTRANTS = 1 << 5;
        /// Type 6.
        const EXCLUSIVE_ACCESS_ALL_REGISTRANTS = 1 << 6;
        /// Ignore Existing Key works as in revision 1.3 and later.
        const IGNORE_EXISTING_KEY_1_3 = 1 << 7;
    }
}

flags! {
    /// What deallocated blocks do (DLFEAT).
    pub struct DeallocateFeatures: u8 {
        /// They read as 00h.
        const READS_ZEROES = 1 << 0;
        /// They read as FFh. Excludes `READS_ZEROES`.
        const READS_ONES = 1 << 1;
        /// Write Zeroes takes the deallocate bit.
        const WRITE_ZEROES_DEALLOCATES = 1 << 3;
        /// Their guard field is the CRC of what they read as.
        const GUARD_IS_CRC = 1 << 4;
    }
}

flags! {
    /// Namespace attributes (NSATTR).
    pub struct NamespaceAttributes: u8 {
        /// Writes fail.
        const WRITE_PROTECTED = 1 << 0;
    }
}

flags! {
    /// Namespace status (NSTAT).
    pub struct NamespaceStatus: u8 {
        /// It can take I/O.
        const READY = 1 << 0;
    }
}
