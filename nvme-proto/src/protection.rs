//! Metadata and end-to-end protection, with the 16-bit guard.
//!
//! A command asks for checks with [`ProtectionInfo`](crate::nvm::ProtectionInfo), and the tags to
//! expect are in its [`BlockCommand`](crate::nvm::BlockCommand).
//!
//! ```
//! use nvme_proto::protection::{ProtectionTuple, guard};
//!
//! let block = [0xa5; 512];
//! let tuple = ProtectionTuple::new(guard(0, &block), 0, 2048);
//! assert_eq!((tuple.guard(), tuple.reference_tag()), (guard(0, &block), 2048));
//! ```

flags! {
    /// How metadata can travel (MC).
    pub struct MetadataCapabilities: u8 {
        /// At the end of each block.
        const EXTENDED_BLOCKS = 1 << 0;
        /// In a buffer of its own.
        const SEPARATE_BUFFER = 1 << 1;
    }
}

flags! {
    /// The protection that a namespace can be formatted with (DPC).
    pub struct ProtectionCapabilities: u8 {
        /// Type 1.
        const TYPE_1 = 1 << 0;
        /// Type 2.
        const TYPE_2 = 1 << 1;
        /// Type 3.
        const TYPE_3 = 1 << 2;
        /// It can come first in the metadata.
        const FIRST = 1 << 3;
        /// It can come last in the metadata.
        const LAST = 1 << 4;
    }
}

code_field! {
    /// What the reference tag of a block means.
    pub struct ProtectionType {
        /// There is no protection.
        NONE = 0,
        /// It is the low bits of the block's address.
        TYPE_1 = 1,
        /// It counts up from a value in the command.
        TYPE_2 = 2,
        /// It is not checked.
        TYPE_3 = 3,
    }
}

bit_fields! {
    /// The protection that a namespace has (DPS).
    pub struct ProtectionSettings: u8 {
        /// Its type.
        protection_type, with_protection_type: ProtectionType = 0..=2,
        /// It comes first in the metadata, not last (PIP).
        first, with_first: bool = 3..=3,
    }
}

wire_struct! {
    /// The protection information of one block. Unlike the rest of NVMe it is big-endian.
    ///
    /// NVM 1.1, "16b Guard Protection Information Format when STS field is cleared to 0h".
    pub struct ProtectionTuple: 8 {
        guard: [u8; 2],
        application_tag: [u8; 2],
        reference_tag: [u8; 4],
    }
}

impl ProtectionTuple {
    /// A tuple of these values.
    pub const fn new(guard: u16, application_tag: u16, reference_tag: u32) -> Self {
        Self {
            guard: guard.to_be_bytes(),
            application_tag: application_tag.to_be_bytes(),
            reference_tag: reference_tag.to_be_bytes(),
        }
    }

    /// The [`guard`] of the block's data and of any metadata before the tuple.
    pub const fn guard(&self) -> u16 {
        u16::from_be_bytes(self.guard)
    }

    /// A value of the host's. FFFFh turns the checks off, in type 3 only with a reference tag of
    /// all ones.
    pub const fn application_tag(&self) -> u16 {
        u16::from_be_bytes(self.application_tag)
    }

    /// What ties the block to its address.
    pub const fn reference_tag(&self) -> u32 {
        u32::from_be_bytes(self.reference_tag)
    }
}

/// Continues the T10 DIF CRC `previous` over `bytes`. Start with 0.
pub fn guard(previous: u16, bytes: &[u8]) -> u16 {
    bytes.iter().fold(previous, |crc, &byte| crc << 8 ^ TABLE[usize::from((crc >> 8) as u8 ^ byte)])
}

const POLYNOMIAL: u16 = 0x8bb7;

static TABLE: [u16; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < table.len() {
        let (mut crc, mut bit) = ((byte as u16) << 8, 0);
        while bit < 8 {
            crc = crc << 1 ^ if crc & 0x8000 != 0 { POLYNOMIAL } else { 0 };
            bit += 1;
        }
        table[byte] = crc;
        byte += 1;
    }
    table
};
