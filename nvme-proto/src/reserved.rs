//! The bytes of a layout that later revisions may give a meaning.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// Bytes that this crate gives no meaning. They are kept as they came.
// Not exported, but `pub` because the `KnownLayout` derive names the type of a last field.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
    Unaligned,
    derive_more::Debug,
)]
#[debug("..")]
#[repr(transparent)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Reserved<const N: usize>(
    #[cfg_attr(feature = "serde", serde(with = "crate::serial::array"))] [u8; N],
);
