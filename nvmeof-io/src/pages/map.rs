//! Which pages of a pool are free.

use std::ops::Range;

use super::PAGE_SIZE;

const WORD: usize = u64::BITS as usize;

/// A first-fit bitmap allocator.
///
/// The lowest free pages go first. That keeps the pages in use few and warm, and leaves the top of
/// the pool whole for large transfers.
#[derive(Debug)]
pub(crate) struct PageMap {
    /// A set bit is a free page.
    words: Box<[u64]>,
}

impl PageMap {
    /// The size of a map is a multiple of this many pages.
    pub(crate) const GRANULE: usize = WORD;

    pub(crate) fn new(pages: usize) -> Self {
        Self { words: vec![u64::MAX; pages / WORD].into() }
    }

    /// How many bytes a buffer of `length` takes up: whole pages, and whole words if over one.
    #[inline]
    pub(crate) fn footprint(length: usize) -> usize {
        let pages = length.div_ceil(PAGE_SIZE).max(1);
        if pages <= WORD { pages } else { pages.next_multiple_of(WORD) }.saturating_mul(PAGE_SIZE)
    }

    /// Takes the adjacent pages of a [footprint](Self::footprint), and returns the first.
    #[inline]
    pub(crate) fn take(&mut self, footprint: usize) -> Option<u32> {
        let count = footprint / PAGE_SIZE;
        let pages = if count <= WORD { self.find_in_word(count) } else { self.find_words(count) }?;
        self.flip(pages.clone());
        Some(pages.start as u32)
    }

    /// Returns what `take` gave.
    #[inline]
    pub(crate) fn give_back(&mut self, first: u32, footprint: usize) {
        self.flip(first as usize..first as usize + footprint / PAGE_SIZE);
    }

    #[inline]
    fn find_in_word(&self, count: usize) -> Option<Range<usize>> {
        self.words.iter().enumerate().find_map(|(index, &word)| {
            // A bit stays set only if `run` free pages start there.
            let (mut starts, mut run) = (word, 1);
            while run < count && starts != 0 {
                let step = run.min(count - run);
                starts &= starts >> step;
                run += step;
            }
            let first = index * WORD + starts.trailing_zeros() as usize;
            (starts != 0).then_some(first..first + count)
        })
    }

    fn find_words(&self, count: usize) -> Option<Range<usize>> {
        let words = count.div_ceil(WORD);
        let all_free = |run: &[u64]| run.iter().all(|&word| word == u64::MAX);
        let first = self.words.windows(words).position(all_free)?;
        Some(first * WORD..(first + words) * WORD)
    }

    #[inline]
    fn flip(&mut self, pages: Range<usize>) {
        let mask = (u64::MAX >> (WORD - pages.len().min(WORD))) << (pages.start % WORD);
        for word in &mut self.words[pages.start / WORD..pages.end.div_ceil(WORD)] {
            *word ^= mask;
        }
    }
}
