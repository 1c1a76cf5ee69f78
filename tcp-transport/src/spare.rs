//! Memory that a thread's connections borrow while they need it, so that idle ones hold none and
//! busy ones do not allocate.

use std::cell::RefCell;
use std::mem;
use std::ops::{Deref, DerefMut};
use std::thread::LocalKey;

use nvmeof_fabrics::tcp::{DIGEST_LEN, MAX_DATA_OFFSET};

use crate::CAPSULE_DATA_SIZE;

/// The size of a receive buffer.
pub(crate) const LARGE: usize = 256 * 1024;
/// The size of the longest PDU that is ever buffered whole.
const SMALL: usize = MAX_DATA_OFFSET + CAPSULE_DATA_SIZE + DIGEST_LEN;
/// The most that a thread keeps of each size while nobody uses it.
const KEPT_BYTES: usize = 4 << 20;

type Shelf = RefCell<Vec<Vec<u8>>>;

thread_local! {
    static LARGE_SHELF: Shelf = const { RefCell::new(Vec::new()) };
    static SMALL_SHELF: Shelf = const { RefCell::new(Vec::new()) };
}

/// Borrowed bytes. Dropping them gives them to the thread that does so.
#[derive(Default)]
pub(crate) struct Spare(Vec<u8>);

impl Spare {
    /// [`LARGE`] bytes, which hold what another connection left there.
    pub(crate) fn large() -> Self {
        Self(take(&LARGE_SHELF).unwrap_or_else(|| vec![0; LARGE]))
    }

    /// A copy of at most one PDU.
    pub(crate) fn copy_of(bytes: &[u8]) -> Self {
        if bytes.is_empty() {
            return Self::default();
        }
        let mut copy = take(&SMALL_SHELF).unwrap_or_else(|| Vec::with_capacity(SMALL));
        copy.clear();
        copy.extend_from_slice(bytes);
        Self(copy)
    }

    pub(crate) fn is_large(&self) -> bool {
        self.0.len() == LARGE
    }
}

fn take(shelf: &'static LocalKey<Shelf>) -> Option<Vec<u8>> {
    shelf.try_with(|shelf| shelf.borrow_mut().pop()).ok().flatten()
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
