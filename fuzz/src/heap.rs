//! Counting the heap, so that memory is bounded and leaks show without a sanitizer.

use test_support::Counting;

/// The most that may stay allocated between inputs.
const KEPT_LIMIT: usize = 10 << 20;

#[global_allocator]
static HEAP: Counting = Counting::new();

/// Runs `work`, which may use `limit` bytes and must give them back.
pub(crate) fn limited<T>(limit: usize, work: impl FnOnce() -> T) -> T {
    let before = HEAP.bytes();
    HEAP.take_peak();
    let result = work();
    let (used, kept) = (HEAP.take_peak().saturating_sub(before), HEAP.bytes());
    assert!(used <= limit, "the input took {used} bytes of heap; the limit is {limit}");
    assert!(kept <= KEPT_LIMIT, "the inputs so far have leaked {kept} bytes");
    result
}
