//! The memory that the connections of one worker share.

use std::collections::VecDeque;
use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use super::aligned::Pages;
use super::page_map::PageMap;
use super::{Buffer, Owner, PAGE_SIZE};

/// One piece of memory that buffers are cut from, through a [`Budget`](super::Budget).
///
/// It never moves or grows, so a fabric can register it with a device once. Pages become resident
/// when they are first used. Clones refer to the same pool.
#[derive(Clone)]
pub struct Pool(Arc<Shared>);

struct Shared {
    memory: Pages,
    size: usize,
    /// Who last saw each page, or zero if nobody has.
    last_owners: Box<[AtomicU64]>,
    state: Mutex<State>,
}

pub(super) struct State {
    pub(super) pages: PageMap,
    /// Budgets that wait for others to return memory, longest first. Only the [next](Self::next)
    /// may take any, so that small requests cannot starve a large one.
    pub(super) line: VecDeque<Waiter>,
    /// The bytes that unproven budgets may still take. One buffer may overdraw it.
    pub(super) for_unproven: isize,
}

impl State {
    /// The waiter whose turn it is.
    #[inline]
    pub(super) fn next(&self) -> Option<&Waiter> {
        self.line.iter().find(|waiter| waiter.is_proven || self.for_unproven > 0)
    }
}

pub(super) struct Waiter {
    pub(super) account: Owner,
    pub(super) is_proven: bool,
    pub(super) waker: Waker,
}

impl Pool {
    /// The largest buffer that every pool can supply.
    pub const MAX_BUFFER: usize = 1 << 20;

    /// The largest pool.
    pub const MAX_SIZE: usize = 1 << 30;

    /// Makes a pool of `size` bytes, rounded down to a multiple of 256 KiB and kept between
    /// [`Self::MAX_BUFFER`] and [`Self::MAX_SIZE`].
    pub fn new(size: usize) -> Self {
        let size = size.clamp(Self::MAX_BUFFER, Self::MAX_SIZE);
        let pages = size / PAGE_SIZE / PageMap::GRANULE * PageMap::GRANULE;
        Self(Arc::new(Shared {
            memory: Pages::zeroed(pages * PAGE_SIZE),
            size: pages * PAGE_SIZE,
            last_owners: (0..pages).map(|_| AtomicU64::new(0)).collect(),
            state: Mutex::new(State {
                pages: PageMap::new(pages),
                line: VecDeque::new(),
                for_unproven: (pages * PAGE_SIZE / 4 * 3) as isize,
            }),
        }))
    }

    /// The pool's size in bytes.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// How many bytes are in no buffer.
    pub fn available(&self) -> usize {
        self.state().pages.free_pages() * PAGE_SIZE
    }

    /// How many budgets are waiting for the others to return memory. This is no API.
    #[doc(hidden)]
    pub fn waiters(&self) -> usize {
        self.state().line.len()
    }

    /// All of the pool's memory, for registering with a device. It is valid while any clone of the
    /// pool lives. The device may touch only the bytes of buffers that the fabric holds.
    pub fn region(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.0.memory.page(0), self.0.size)
    }

    /// Whether `buffer` lies in [`Self::region`].
    #[inline]
    pub fn contains(&self, buffer: &Buffer) -> bool {
        buffer.as_ptr().addr().wrapping_sub(self.region().addr().get()) < self.0.size
    }

    #[inline]
    pub(super) fn memory(&self) -> &Pages {
        &self.0.memory
    }

    #[inline]
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records that `owner` is about to see `page`, and says whether it must be wiped first.
    #[inline]
    pub(super) fn hand_over(&self, page: usize, owner: Owner) -> bool {
        // Only the page's holder comes here, and the pool's lock orders one holder after the last.
        let slot = &self.0.last_owners[page];
        let last = slot.load(Relaxed);
        slot.store(owner.get(), Relaxed);
        last != 0 && last != owner.get()
    }
}

impl PartialEq for Pool {
    /// Whether both are the same pool.
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Pool {}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("size", &self.0.size).finish_non_exhaustive()
    }
}
