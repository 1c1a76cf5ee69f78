//! Fields within an integer. Ranges run from the lowest bit to the highest.

use core::ops::RangeInclusive;

/// A value that a run of bits can hold.
pub(crate) trait Field {
    fn from_field(bits: u64) -> Self;
    fn into_field(self) -> u64;
}

impl Field for bool {
    #[inline]
    fn from_field(bits: u64) -> Self {
        bits != 0
    }

    #[inline]
    fn into_field(self) -> u64 {
        self.into()
    }
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl Field for $type {
            #[inline]
            fn from_field(bits: u64) -> Self {
                bits as Self
            }

            #[inline]
            fn into_field(self) -> u64 {
                self.into()
            }
        }
    )*};
}

integer_fields!(u8, u16, u32, u64);

/// Like a [`Field`], but some of its codes may be reserved.
pub(crate) trait CheckedField: Sized {
    fn from_bits(bits: u64) -> Option<Self>;
    fn into_bits(self) -> u64;
}

impl<T: Field> CheckedField for T {
    fn from_bits(bits: u64) -> Option<Self> {
        Some(Self::from_field(bits))
    }

    fn into_bits(self) -> u64 {
        self.into_field()
    }
}

#[inline]
fn mask(range: &RangeInclusive<u32>) -> u64 {
    (u64::MAX >> (63 - range.end())) & (u64::MAX << range.start())
}

#[inline]
pub(crate) fn extract<T: Field>(word: impl Into<u64>, range: RangeInclusive<u32>) -> T {
    T::from_field((word.into() & mask(&range)) >> range.start())
}

#[inline]
pub(crate) fn replace(word: u64, range: RangeInclusive<u32>, value: impl Field) -> u64 {
    word & !mask(&range) | (value.into_field() << range.start()) & mask(&range)
}

/// A dword that holds `value` in `range` and is otherwise zero.
#[inline]
pub(crate) fn place(value: impl Field, range: RangeInclusive<u32>) -> u32 {
    replace(0, range, value) as u32
}

#[inline]
pub(crate) fn join(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

/// The zero-based count of dwords that covers `bytes`, as far as the field can say.
#[inline]
pub(crate) fn bytes_to_numd(bytes: u64) -> u32 {
    u32::try_from(bytes.div_ceil(4).saturating_sub(1)).unwrap_or(u32::MAX)
}

#[inline]
pub(crate) fn numd_to_bytes(numd: u32) -> u64 {
    (u64::from(numd) + 1) * 4
}
