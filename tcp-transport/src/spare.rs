//! Memory that a thread's connections borrow while they need it, so that idle ones hold none and
//! busy ones do not allocate.

use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut, Range};
use std::thread::LocalKey;

use nvmeof_fabrics::tcp::{DIGEST_SIZE, MAX_DATA_OFFSET};

use crate::CAPSULE_DATA_SIZE;
use crate::allowance::{Charge, Standing};

/// The size of a buffer while the allowance has room for it.
pub(crate) const LARGE: usize = 256 * 1024;
/// The size of a buffer otherwise. It holds the longest PDU that is ever buffered whole, and the
/// longest TLS record.
pub(crate) const SMALL: usize = 17 * 1024;
const _: () = assert!(MAX_DATA_OFFSET + CAPSULE_DATA_SIZE + DIGEST_SIZE <= SMALL);
/// The most that a thread keeps of each size while nobody uses it.
const KEPT_BYTES: usize = 4 << 20;

type Shelf = RefCell<Vec<Vec<u8>>>;

thread_local! {
    static LARGE_SHELF: Shelf = const { RefCell::new(Vec::new()) };
    static SMALL_SHELF: Shelf = const { RefCell::new(Vec::new()) };
}

/// Borrowed bytes, which hold what another connection left there. Dropping them gives them to the
/// thread that does so.
#[derive(Default)]
pub(crate) struct Spare(Vec<u8>, #[expect(dead_code, reason = "it is only dropped")] Charge);

impl Spare {
    /// Moves the bytes in `kept`, which fit a small buffer, to the start of the best one to be had.
    pub(crate) fn make_room(&mut self, kept: &mut Range<usize>, standing: Standing) {
        if !self.is_large() && standing.has_room(LARGE) {
            self.replace(kept, Self(take(&LARGE_SHELF, LARGE), standing.charge(LARGE)));
        } else if self.0.is_empty() {
            self.replace(kept, Self::small());
        } else if kept.start > 0 {
            self.0.copy_within(kept.clone(), 0);
            *kept = 0..kept.len();
        }
    }

    /// Gives back all that is not needed for the bytes in `kept`, which fit a small buffer.
    pub(crate) fn shrink(&mut self, kept: &mut Range<usize>) {
        if kept.start == kept.end {
            (*self, *kept) = (Self::default(), 0..0);
        } else if self.is_large() {
            self.replace(kept, Self::small());
        }
    }

    pub(crate) fn is_large(&self) -> bool {
        self.0.len() == LARGE
    }

    fn small() -> Self {
        Self(take(&SMALL_SHELF, SMALL), Charge::default())
    }

    fn replace(&mut self, kept: &mut Range<usize>, mut new: Self) {
        new[..kept.len()].copy_from_slice(&self[kept.clone()]);
        (*self, *kept) = (new, 0..kept.len());
    }
}

fn take(shelf: &'static LocalKey<Shelf>, size: usize) -> Vec<u8> {
    let kept = shelf.try_with(|shelf| shelf.borrow_mut().pop());
    kept.ok().flatten().unwrap_or_else(|| vec![0; size])
}

impl Drop for Spare {
    fn drop(&mut self) {
        if self.0.is_empty() {
            return;
        }
        let shelf = if self.is_large() { &LARGE_SHELF } else { &SMALL_SHELF };
        // This fails only while the thread exits, and the bytes are then freed.
        let _ = shelf.try_with(|shelf| {
            let mut shelf = shelf.borrow_mut();
            if shelf.len() * self.0.capacity() < KEPT_BYTES {
                shelf.push(mem::take(&mut self.0));
            }
        });
    }
}

impl Deref for Spare {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Spare {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
