//! Aligned memory and the buffers that point into it. Outside tests, all unsafe code is here.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::fmt;
use std::ops::{Deref, DerefMut, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use super::PAGE_SIZE;
use super::budget::{Account, Owner};
use super::page_map::PageMap;

/// Zeroed, page-aligned memory that is only ever reached through raw pointers.
pub(super) struct Pages {
    allocation: NonNull<u8>,
    layout: Layout,
}

// SAFETY: `Pages` owns its allocation and hands out only raw pointers.
unsafe impl Send for Pages {}
// SAFETY: as above; no method reads or writes the memory.
unsafe impl Sync for Pages {}

impl Pages {
    pub(super) fn zeroed(length: usize) -> Self {
        // Asking the allocator for page alignment would make it write every byte. Aligning by
        // hand leaves a large allocation untouched, and so not resident, until it is used.
        let layout = Layout::array::<u8>(length.saturating_add(PAGE_SIZE))
            .expect("a buffer is smaller than the address space");
        // SAFETY: the layout is at least a page long.
        let allocation = unsafe { alloc::alloc_zeroed(layout) };
        let Some(allocation) = NonNull::new(allocation) else { alloc::handle_alloc_error(layout) };
        Self { allocation, layout }
    }

    /// The address of page `index`.
    pub(super) fn page(&self, index: usize) -> NonNull<u8> {
        let padding = self.allocation.addr().get().wrapping_neg() % PAGE_SIZE;
        let offset = padding + index * PAGE_SIZE;
        assert!(offset < self.layout.size());
        // SAFETY: the offset was just checked to be inside the allocation.
        unsafe { self.allocation.add(offset) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: allocated in `zeroed` with this layout, and freed only here.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

/// What keeps a buffer's bytes alive, and whom to tell when it is dropped.
enum Origin {
    Empty,
    Heap { _pages: Pages, charged_to: Option<Arc<Account>> },
    Pool { account: Arc<Account>, pages: Range<u32> },
}

/// The data of one command: page-aligned bytes that never move.
///
/// Whoever has the buffer has the only access to its bytes, so it can be handed to the kernel or
/// a network card for as long as they need it. Dropping it returns it to its [`Pool`](super::Pool),
/// from any thread.
pub struct Buffer {
    start: NonNull<u8>,
    length: usize,
    origin: Origin,
}

// SAFETY: a buffer is the only way to its bytes, like a `Box<[u8]>`.
unsafe impl Send for Buffer {}
// SAFETY: as above; a shared reference only reads.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates `length` zero bytes outside any pool.
    pub fn zeroed(length: usize) -> Self {
        Self::on_heap(length, None)
    }

    /// Allocates a copy of `bytes` outside any pool.
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::zeroed(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    fn on_heap(length: usize, charged_to: Option<Arc<Account>>) -> Self {
        let pages = Pages::zeroed(length);
        Self { start: pages.page(0), length, origin: Origin::Heap { _pages: pages, charged_to } }
    }

    /// Shortens the buffer to `length` bytes, if it is longer.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}

impl Default for Buffer {
    /// An empty buffer, which allocates nothing.
    fn default() -> Self {
        Self { start: NonNull::dangling(), length: 0, origin: Origin::Empty }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `origin` keeps these initialised bytes alive, and no other buffer overlaps them.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` makes this the only reference.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        match &self.origin {
            Origin::Pool { account, pages } => account.release(pages.clone()),
            Origin::Heap { charged_to: Some(account), .. } => account.release_reserve(),
            Origin::Heap { charged_to: None, .. } | Origin::Empty => {}
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("length", &self.length).finish_non_exhaustive()
    }
}

/// Room for a [`Buffer`] that has been set aside but not touched.
///
/// It may still hold another host's data, so it cannot be read until it has become a buffer.
#[derive(Debug)]
pub struct Reservation {
    buffer: Buffer,
    owner: Owner,
}

impl Reservation {
    /// Takes `length` bytes of the pool of `account`, if it has them in one piece.
    ///
    /// `free_pages` is that pool's map, which gives each page to one caller until it is
    /// released. Every `unsafe` block in this file relies on that.
    #[inline]
    pub(super) fn pooled(
        account: &Arc<Account>,
        length: usize,
        owner: Owner,
        free_pages: &mut PageMap,
    ) -> Option<Self> {
        let pages = free_pages.take(length.div_ceil(PAGE_SIZE).max(1))?;
        let start = account.pool().memory().page(pages.start as usize);
        let origin = Origin::Pool { account: Arc::clone(account), pages };
        Some(Self { buffer: Buffer { start, length, origin }, owner })
    }

    /// The one small buffer that `account` may have outside its pool.
    pub(super) fn from_reserve(account: &Arc<Account>, length: usize, owner: Owner) -> Self {
        Self { buffer: Buffer::on_heap(length, Some(Arc::clone(account))), owner }
    }

    /// The buffer. Its bytes are zeros, or what the same host left in them.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        if let Origin::Pool { account, pages } = &self.buffer.origin {
            let pool = account.pool();
            for page in pages.start as usize..pages.end as usize {
                if pool.hand_over(page, self.owner) {
                    // SAFETY: the whole page is this buffer's, which has lent out no reference.
                    unsafe { pool.memory().page(page).write_bytes(0, PAGE_SIZE) }
                }
            }
        }
        self.buffer
    }
}
