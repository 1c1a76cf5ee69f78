//! The memory of a pool, and who last saw each page of it.
#![allow(unsafe_code)]

mod map;

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::{Buf as _, BytesMut};

pub(crate) use self::map::PageMap;

/// Buffers start on a multiple of this, which suits `O_DIRECT`, and pools count in it.
pub(crate) const PAGE_SIZE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// Every pool has at least this many bytes.
pub(crate) const MAX_BUFFER: usize = 1 << 20;

/// Someone who may see what they left in a recycled buffer, and nothing that others left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub(crate) u64);

impl Owner {
    /// An owner that equals no other.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// Allocates `length` zero bytes that start on a page.
pub(crate) fn allocate(length: usize) -> BytesMut {
    allocate_aligned(length, PAGE_SIZE)
}

fn allocate_aligned(length: usize, alignment: usize) -> BytesMut {
    // Asking the allocator for page alignment would make it write every byte. Aligning by hand
    // leaves a large allocation untouched, and so not resident, until it is used.
    let mut bytes = BytesMut::zeroed(length.saturating_add(alignment));
    bytes.advance(bytes.as_ptr().addr().wrapping_neg() % alignment);
    bytes.truncate(length);
    bytes
}

/// Zeroed, page-aligned memory that is only ever reached through raw pointers.
pub(crate) struct Pages {
    start: NonNull<u8>,
    _memory: BytesMut,
    /// Who last saw each page, or zero if nobody has.
    last_owners: Box<[AtomicU64]>,
}

// SAFETY: `Pages` owns its allocation and hands out only raw pointers.
unsafe impl Send for Pages {}
// SAFETY: as above; no method reads or writes the memory.
unsafe impl Sync for Pages {}

impl Pages {
    pub(crate) fn zeroed(count: usize) -> Self {
        let length = count * PAGE_SIZE;
        // A card can map a pool in huge pages only if all of it is in them.
        let alignment = if length.is_multiple_of(HUGE_PAGE) { HUGE_PAGE } else { PAGE_SIZE };
        let mut memory = allocate_aligned(length, alignment);
        let start = NonNull::from(&mut memory[..]).cast();
        Self { start, _memory: memory, last_owners: (0..count).map(|_| 0.into()).collect() }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.last_owners.len() * PAGE_SIZE
    }

    /// The address of page `index`.
    #[inline]
    pub(crate) fn page(&self, index: usize) -> NonNull<u8> {
        assert!(index < self.last_owners.len());
        // SAFETY: the page was just checked to be inside the allocation.
        unsafe { self.start.add(index * PAGE_SIZE) }
    }

    /// Records that `owner` is about to see `page`, and says whether it must be wiped first.
    #[inline]
    pub(crate) fn hand_over(&self, page: usize, owner: Owner) -> bool {
        // Only the page's holder comes here, and the pool's lock orders one holder after the last.
        let slot = &self.last_owners[page];
        let last = slot.load(Relaxed);
        slot.store(owner.0, Relaxed);
        last != 0 && last != owner.0
    }
}
