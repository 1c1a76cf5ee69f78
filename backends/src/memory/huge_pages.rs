//! Gives huge pages to the parts of a disk that are written densely, and to no others.
//!
//! The mapping is advised against them, and a part is advised otherwise only during one write.
//! Lasting advice would split the mapping, and a process may have only so many.

use std::fs;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use memmap2::MmapRaw;

/// A huge page on x86-64, and on Arm with pages of 4 KiB.
pub(super) const HUGE_PAGE: u64 = 2 << 20;
/// What one bit of [`HugePages::written`] stands for.
const CHUNK: u64 = HUGE_PAGE / u64::BITS as u64;
/// All bits are set once half of them have been.
const DENSE: u64 = u64::MAX;
/// Linux has this from 6.1.
pub(super) const MADV_COLLAPSE: libc::c_int = 25;

#[derive(Debug)]
pub(super) struct HugePages {
    /// Where in a huge page the mapping starts.
    skew: u64,
    is_allowed: bool,
    /// The chunks of each huge page that have been written. A lost update costs only speed, and
    /// none makes a word zero while its page has data.
    written: Box<[AtomicU64]>,
}

impl HugePages {
    pub(super) fn new(map: &MmapRaw) -> Self {
        let _ = map.advise(memmap2::Advice::NoHugePage);
        // Collapsing would ignore this setting.
        let setting = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
        let is_allowed = !setting.is_ok_and(|it| it.contains("[never]"));
        let skew = map.as_ptr().addr() as u64 % HUGE_PAGE;
        let count = (skew + map.len() as u64).div_ceil(HUGE_PAGE);
        Self { skew, is_allowed, written: (0..count).map(|_| AtomicU64::new(0)).collect() }
    }

    /// Calls `store`, which writes to `range` of `map`.
    #[inline]
    pub(super) fn write(&self, map: &MmapRaw, range: Range<u64>, store: impl FnOnce()) {
        let (mut first, mut end) = (u64::MAX, 0);
        for page in self.pages_of(&range) {
            if self.note(page, &range) {
                (first, end) = (first.min(page), page + 1);
            }
        }
        if first >= end || !self.is_allowed {
            return store();
        }
        let offset = |page: u64| (page * HUGE_PAGE).saturating_sub(self.skew).min(map.len() as u64);
        let part = offset(first) as usize..offset(end) as usize;
        advise(map, &part, libc::MADV_HUGEPAGE);
        store();
        advise(map, &part, MADV_COLLAPSE);
        advise(map, &part, libc::MADV_NOHUGEPAGE);
    }

    /// Starts afresh where `range` was freed, which has broken up any huge page.
    pub(super) fn forget(&self, range: &Range<u64>) {
        for page in self.pages_of(range) {
            let start = page * HUGE_PAGE;
            let is_whole =
                self.skew + range.start <= start && start + HUGE_PAGE <= self.skew + range.end;
            let rest = |before| (before != 0).then_some(u64::from(!is_whole));
            _ = self.written[page as usize].try_update(Relaxed, Relaxed, rest);
        }
    }

    /// Whether `range` is known to be all zeros, without a look at it.
    pub(super) fn is_untouched(&self, range: &Range<u64>) -> bool {
        self.pages_of(range).all(|page| self.written[page as usize].load(Relaxed) == 0)
    }

    #[inline]
    fn pages_of(&self, range: &Range<u64>) -> Range<u64> {
        let first = (self.skew + range.start) / HUGE_PAGE;
        first..if range.is_empty() { first } else { (self.skew + range.end).div_ceil(HUGE_PAGE) }
    }

    /// Notes a write to `range`, and says whether `page` should now become a huge one.
    #[inline]
    fn note(&self, page: u64, range: &Range<u64>) -> bool {
        let Some(written) = self.written.get(page as usize) else { return false };
        let before = written.load(Relaxed);
        if before == DENSE {
            return false;
        }
        let [first, last] = [range.start, range.end - 1]
            .map(|at| (self.skew + at).saturating_sub(page * HUGE_PAGE).min(HUGE_PAGE - 1) / CHUNK);
        let after = before | (u64::MAX << first & u64::MAX >> (63 - last));
        let is_dense = after.count_ones() >= u64::BITS / 2;
        if after != before {
            written.fetch_or(if is_dense { DENSE } else { after }, Relaxed);
        }
        // Sequential writes then fault once for each huge page, and nothing is copied.
        let follows_dense = || page > 0 && self.written[page as usize - 1].load(Relaxed) == DENSE;
        is_dense || before == 0 && follows_dense()
    }
}

/// Small pages will do where this is refused.
#[cold]
fn advise(map: &MmapRaw, part: &Range<usize>, advice: libc::c_int) {
    // SAFETY: `part` is within the mapping, and advice on the size of pages changes none of its bytes.
    unsafe { libc::madvise(map.as_mut_ptr().add(part.start).cast(), part.len(), advice) };
}
