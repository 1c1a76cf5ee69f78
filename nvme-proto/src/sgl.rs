//! The scatter gather list descriptors that fabrics use.

use crate::{Le64, Status};

// The descriptor type is in the high nibble, its subtype in the low one.
const DATA_BLOCK_ADDRESS: u8 = 0x00;
const DATA_BLOCK_OFFSET: u8 = 0x01;
const KEYED: u8 = 0x40;
const KEYED_INVALIDATE: u8 = 0x4f;
const TRANSPORT: u8 = 0x5a;

wire_struct! {
    /// An SGL descriptor as it travels: 16 bytes, unchecked. [`Sgl`] is its meaning.
    ///
    /// Base 2.2, figure 115, "Generic SGL Descriptor Format".
    pub struct SglDescriptor: 16 {
        address: Le64,
        specific: [u8; 7],
        identifier: u8,
    }
}

/// Where a command's data is.
///
/// Base 2.2, section 4.3.2, "Scatter Gather List (SGL)".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Sgl {
    /// In the command capsule.
    InCapsule {
        /// Bytes from the start of the capsule's data.
        offset: u64,
        /// Bytes of data.
        length: u32,
    },
    /// Moved by the transport's own messages, as in NVMe/TCP.
    Transport {
        /// Bytes of data.
        length: u32,
    },
    /// In host memory that RDMA can reach.
    Keyed {
        /// The remote address.
        address: u64,
        /// Bytes of data, at most [`Sgl::MAX_KEYED_LENGTH`].
        length: u32,
        /// The remote key.
        key: u32,
        /// Whether the host asks for the key to be invalidated with the completion.
        invalidate: bool,
    },
}

impl Sgl {
    /// The most that the 24-bit length of a keyed descriptor can hold.
    pub const MAX_KEYED_LENGTH: u32 = 0xff_ffff;

    /// Decodes a descriptor. A plain data block of no bytes, such as an all-zero descriptor,
    /// means "no data" and becomes an empty [`Sgl::Transport`].
    ///
    /// # Errors
    /// [`Status::SGL_DESCRIPTOR_TYPE_INVALID`] with Do Not Retry, for any other type or subtype.
    #[inline]
    pub fn parse(descriptor: &SglDescriptor) -> Result<Self, Status> {
        let address = descriptor.address.get();
        let [a, b, c, d, e, f, g] = descriptor.specific;
        let length = u32::from_le_bytes([a, b, c, d]);
        match descriptor.identifier {
            DATA_BLOCK_OFFSET => Ok(Self::InCapsule { offset: address, length }),
            TRANSPORT => Ok(Self::Transport { length }),
            KEYED | KEYED_INVALIDATE => Ok(Self::Keyed {
                address,
                length: length & Self::MAX_KEYED_LENGTH,
                key: u32::from_le_bytes([d, e, f, g]),
                invalidate: descriptor.identifier == KEYED_INVALIDATE,
            }),
            DATA_BLOCK_ADDRESS if length == 0 => Ok(Self::Transport { length }),
            _ => Err(Status::SGL_DESCRIPTOR_TYPE_INVALID.with_do_not_retry()),
        }
    }

    /// Encodes the descriptor. A keyed length is capped at [`Sgl::MAX_KEYED_LENGTH`].
    #[inline]
    pub fn emit(&self) -> SglDescriptor {
        let (identifier, address, specific) = match *self {
            Self::InCapsule { offset, length } => (DATA_BLOCK_OFFSET, offset, u64::from(length)),
            Self::Transport { length } => (TRANSPORT, 0, u64::from(length)),
            Self::Keyed { address, length, key, invalidate } => (
                if invalidate { KEYED_INVALIDATE } else { KEYED },
                address,
                u64::from(length.min(Self::MAX_KEYED_LENGTH)) | u64::from(key) << 24,
            ),
        };
        let [specific @ .., _] = specific.to_le_bytes();
        SglDescriptor { address: address.into(), specific, identifier }
    }

    /// Bytes of data.
    #[inline]
    pub const fn length(&self) -> u32 {
        match *self {
            Self::InCapsule { length, .. }
            | Self::Transport { length }
            | Self::Keyed { length, .. } => length,
        }
    }
}
