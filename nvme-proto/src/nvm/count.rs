//! Counts that travel zero-based.

use crate::bits::Field;

/// A count from 1 to `MAX`.
///
/// The wire holds one less, so an unchecked count of zero would turn into the largest one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Count<const MAX: u32>(u32);

/// The logical blocks of one command or Copy range.
pub type BlockCount = Count<65536>;

/// The ranges of a Dataset Management or Copy command.
pub type RangeCount = Count<256>;

impl<const MAX: u32> Count<MAX> {
    /// The smallest count.
    pub const ONE: Self = Self(1);
    /// The largest count.
    pub const MAX: Self = Self(MAX);

    /// `None` unless `count` is from 1 to `MAX`.
    #[inline]
    pub const fn new(count: u32) -> Option<Self> {
        if count >= 1 && count <= MAX { Some(Self(count)) } else { None }
    }

    /// The true count, which is never zero.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }

    /// The size of this many items of `item_size` bytes.
    #[inline]
    pub const fn bytes(self, item_size: u32) -> u64 {
        self.0 as u64 * item_size as u64
    }
}

impl<const MAX: u32> Field for Count<MAX> {
    #[inline]
    fn from_field(bits: u64) -> Self {
        Self(bits as u32 + 1)
    }

    #[inline]
    fn into_field(self) -> u64 {
        u64::from(self.0 - 1)
    }
}
