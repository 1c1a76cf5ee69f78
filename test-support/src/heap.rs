//! An allocator that counts, for tests and fuzzers.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

thread_local! {
    static THREAD_ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
    static THREAD_BYTES: Cell<isize> = const { Cell::new(0) };
}

/// The system's allocator, counted. Make it the `#[global_allocator]`.
///
/// Tests run side by side, so they go by the counts of their own thread.
#[derive(Debug, Default)]
pub struct Counting {
    bytes: AtomicUsize,
    peak: AtomicUsize,
}

impl Counting {
    /// One that has counted nothing.
    pub const fn new() -> Self {
        Self { bytes: AtomicUsize::new(0), peak: AtomicUsize::new(0) }
    }

    /// How often the calling thread has allocated.
    pub fn thread_allocations(&self) -> u64 {
        THREAD_ALLOCATIONS.get()
    }

    /// The bytes that the calling thread has allocated, less those that it has freed.
    pub fn thread_bytes(&self) -> isize {
        THREAD_BYTES.get()
    }

    /// The bytes that the process has now.
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// The most bytes that the process has had since the last call.
    pub fn take_peak(&self) -> usize {
        self.peak.swap(self.bytes(), Relaxed)
    }

    fn count(&self, layout: Layout) {
        THREAD_ALLOCATIONS.set(THREAD_ALLOCATIONS.get() + 1);
        THREAD_BYTES.set(THREAD_BYTES.get().wrapping_add_unsigned(layout.size()));
        let before = self.bytes.fetch_add(layout.size(), Relaxed);
        self.peak.fetch_max(before.saturating_add(layout.size()), Relaxed);
    }
}

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.count(layout);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.count(layout);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        THREAD_BYTES.set(THREAD_BYTES.get().wrapping_sub_unsigned(layout.size()));
        self.bytes.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}
