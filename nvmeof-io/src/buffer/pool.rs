//! The memory that the connections of one worker share.

use std::ptr::NonNull;

use super::Buffer;
use crate::pages::{self, PAGE_SIZE, PageMap, Pages};
use crate::quota::Quota;

/// One piece of memory that buffers are cut from, through its [quota](Self::quota).
///
/// It never moves or grows, so a fabric can register it with a device once. Pages become resident
/// when they are first used. Clones refer to the same pool, and are equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool(Quota);

impl Pool {
    /// The largest buffer that every pool can supply.
    pub const MAX_BUFFER: usize = pages::MAX_BUFFER;

    /// The largest buffer that a target gives a fabric from outside the pool, when that has none.
    pub const MAX_HEAP_BUFFER: usize = 16 << 10;

    /// The largest pool.
    pub const MAX_SIZE: usize = 1 << 30;

    /// Makes a pool of `size` bytes, rounded down to a multiple of 256 KiB and kept between
    /// [`Self::MAX_BUFFER`] and [`Self::MAX_SIZE`].
    pub fn new(size: usize) -> Self {
        let size = size.clamp(Self::MAX_BUFFER, Self::MAX_SIZE);
        Self(Quota::of_pages(size / PAGE_SIZE / PageMap::GRANULE * PageMap::GRANULE))
    }

    /// The pool that `buffer` lies in, if it lies in one.
    pub fn of(buffer: &Buffer) -> Option<Self> {
        Some(Self(buffer.quota()?.path().last()?.clone()))
    }

    /// The root of the quotas whose permits [become its buffers](crate::Permit::into_buffer). It
    /// grants whatever the pool has in one piece.
    #[inline]
    pub fn quota(&self) -> &Quota {
        &self.0
    }

    /// The pool's size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.pages().size()
    }

    /// How many bytes are in no buffer.
    pub fn available(&self) -> usize {
        self.size() - self.0.held()
    }

    /// All of the pool's memory, for registering with a device. It is valid while any clone of the
    /// pool lives. The device may touch only the bytes of buffers that the fabric holds.
    pub fn region(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.pages().page(0), self.size())
    }

    /// Whether `buffer` lies in [`Self::region`].
    #[inline]
    pub fn contains(&self, buffer: &Buffer) -> bool {
        buffer.as_ptr().addr().wrapping_sub(self.region().addr().get()) < self.size()
    }

    #[inline]
    fn pages(&self) -> &Pages {
        self.0.pages().expect("`new` gave the quota its pages")
    }
}
