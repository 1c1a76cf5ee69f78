//! Which pages of a pool are free.

use std::ops::Range;

const WORD: usize = u64::BITS as usize;

/// A first-fit bitmap allocator.
///
/// The lowest free pages go first. That keeps the pages in use few and warm, and leaves the top of
/// the pool whole for large transfers.
#[derive(Debug)]
pub(super) struct PageMap {
    /// A set bit is a free page.
    words: Box<[u64]>,
    free: usize,
}

impl PageMap {
    /// The size of a map is a multiple of this many pages.
    pub(super) const GRANULE: usize = WORD;

    pub(super) fn new(pages: usize) -> Self {
        let words: Box<[u64]> = vec![u64::MAX; pages / WORD].into();
        Self { free: words.len() * WORD, words }
    }

    pub(super) fn free_pages(&self) -> usize {
        self.free
    }

    /// Takes at least `count` adjacent pages. More than a word's worth is rounded up to words.
    #[inline]
    pub(super) fn take(&mut self, count: usize) -> Option<Range<u32>> {
        let pages = if count <= WORD { self.find_in_word(count) } else { self.find_words(count) }?;
        self.flip(pages.clone());
        self.free -= pages.len();
        Some(pages.start as u32..pages.end as u32)
    }

    /// Returns what `take` gave.
    #[inline]
    pub(super) fn give_back(&mut self, pages: Range<u32>) {
        self.free += pages.len();
        self.flip(pages.start as usize..pages.end as usize);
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
