//! Buffers that connections borrow while they have bytes for them, so that idle ones hold none and
//! busy ones do not allocate.

use std::ops::{Deref, DerefMut, Range};
use std::{io, mem};

use nvmeof_fabrics::tcp::{DIGEST_SIZE, MAX_DATA_OFFSET};
use nvmeof_transport::{Parcel, Permit};

use crate::CAPSULE_DATA_SIZE;
use crate::memory::{Memory, Peer};

/// The size of a buffer while there is memory for it.
pub(crate) const LARGE: usize = 256 * 1024;
/// The size of a buffer otherwise. It holds the longest PDU that is ever buffered whole, and the
/// longest TLS record.
pub(crate) const SMALL: usize = 17 * 1024;
const _: () = assert!(MAX_DATA_OFFSET + CAPSULE_DATA_SIZE + DIGEST_SIZE <= SMALL);
/// The most that is kept of each size while nobody uses it.
const KEPT_BYTES: usize = 4 << 20;

/// Bytes on their way from or to a socket. The rest hold what another connection left there.
#[derive(Default)]
pub(crate) struct Staging {
    bytes: Vec<u8>,
    _permit: Option<Permit>,
}

impl Staging {
    /// One that starts with `parts`, which another process had in one. It needs no permit.
    pub(crate) fn holding(parts: &[&[u8]]) -> io::Result<Self> {
        let mut bytes = parts.concat();
        let size = [0, SMALL, LARGE].into_iter().find(|&size| size >= bytes.len());
        bytes.resize(size.ok_or_else(|| Parcel::malformed("a buffer is too long"))?, 0);
        Ok(Self { bytes, _permit: None })
    }

    /// Moves the bytes in `kept`, which fit a small buffer, to the start of the best one to be had.
    pub(crate) fn make_room(&mut self, kept: &mut Range<usize>, memory: &Memory) {
        if !self.is_large()
            && let permit = memory.try_acquire(LARGE)
            && (permit.is_some() || memory.peer == Peer::Target)
        {
            self.replace(kept, Self::take(LARGE, permit, memory), memory);
        } else if self.is_empty() {
            self.replace(kept, Self::take(SMALL, None, memory), memory);
        } else if kept.start > 0 {
            self.copy_within(kept.clone(), 0);
            *kept = 0..kept.len();
        }
    }

    /// Gives back all that is not needed for the bytes in `kept`, which fit a small buffer.
    pub(crate) fn shrink(&mut self, kept: &mut Range<usize>, memory: &Memory) {
        if kept.start == kept.end {
            self.replace(kept, Self::default(), memory);
        } else if self.is_large() {
            self.replace(kept, Self::take(SMALL, None, memory), memory);
        }
    }

    pub(crate) fn is_large(&self) -> bool {
        self.len() == LARGE
    }

    fn take(size: usize, permit: Option<Permit>, memory: &Memory) -> Self {
        let free = memory.shared.free[usize::from(size == LARGE)].lock().pop();
        Self { bytes: free.unwrap_or_else(|| vec![0; size]), _permit: permit }
    }

    fn replace(&mut self, kept: &mut Range<usize>, mut new: Self, memory: &Memory) {
        new[..kept.len()].copy_from_slice(&self[kept.clone()]);
        *kept = 0..kept.len();
        let old = mem::replace(self, new);
        if !old.is_empty() {
            let mut free = memory.shared.free[usize::from(old.is_large())].lock();
            if free.len() * old.len() < KEPT_BYTES {
                free.push(old.bytes);
            }
        }
    }
}

impl Deref for Staging {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Staging {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}
