//! The buffer, and the ways to get one.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytes::{Bytes, BytesMut};

use crate::pages::{PAGE_SIZE, allocate};
use crate::quota::{Permit, Quota};

/// What keeps a buffer's bytes alive. They are reached only through the buffer's pointer.
enum Origin {
    Empty,
    Heap(BytesMut),
    Pool(Permit),
    Counted { _memory: Box<(Buffer, Permit)> },
}

/// The data of one command: page-aligned bytes that never move.
///
/// Whoever has the buffer has the only access to its bytes, so it can be handed to the kernel or
/// a network card for as long as they need it. Dropping it returns it to its [`Pool`](super::Pool),
/// from any thread.
///
/// # Why this is not `Bytes`
///
/// `O_DIRECT` needs aligned memory, and RDMA needs memory that was registered with the device.
/// [`BytesMut`] promises neither, and cannot point into a pool. [`Bytes`] can, but is read-only and
/// allocates a reference count for each buffer. So the data path uses this type, which converts to
/// and from `Bytes` at the edges.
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
        Self::on_heap(allocate(length))
    }

    /// Allocates a copy of `bytes` outside any pool.
    pub fn copy_of(bytes: &[u8]) -> Self {
        let mut buffer = Self::zeroed(bytes.len());
        buffer.copy_from_slice(bytes);
        buffer
    }

    fn on_heap(mut bytes: BytesMut) -> Self {
        let (length, start) = (bytes.len(), NonNull::from(&mut bytes[..]).cast());
        Self { start, length, origin: Origin::Heap(bytes) }
    }

    /// The quota of the pool that it lies in, if it does.
    #[inline]
    pub(super) fn quota(&self) -> Option<&Quota> {
        if let Origin::Pool(permit) = &self.origin { Some(permit.quota()) } else { None }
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

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
    }
}

impl From<Vec<u8>> for Buffer {
    /// Copies the bytes, unless they happen to start on a page.
    fn from(bytes: Vec<u8>) -> Self {
        Bytes::from(bytes).into()
    }
}

impl From<Buffer> for Bytes {
    /// Never copies. A buffer returns to its pool when the last clone is dropped.
    fn from(buffer: Buffer) -> Self {
        match buffer.origin {
            Origin::Heap(bytes) => bytes.freeze().slice(..buffer.length),
            _ => Self::from_owner(buffer),
        }
    }
}

impl From<Bytes> for Buffer {
    /// Takes the memory over if it starts on a page and [can become mutable](Bytes::try_into_mut),
    /// as that of [`Buffer::zeroed`] can once no clone is left. Any other has to be copied.
    fn from(bytes: Bytes) -> Self {
        if !bytes.as_ptr().addr().is_multiple_of(PAGE_SIZE) {
            return Self::copy_of(&bytes);
        }
        bytes.try_into_mut().map_or_else(|shared| Self::copy_of(&shared), Self::on_heap)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("length", &self.length).finish_non_exhaustive()
    }
}

impl Permit {
    /// A buffer of its [amount](Self::amount) of bytes, which keeps the permit.
    ///
    /// Under a pool's quota it holds zeros, or what the same [owner](crate::Quota::set_owner) left
    /// there. Under any other it is allocated.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        let length = self.amount();
        let Some((pages, first, owner)) = self.place() else {
            let memory = Box::new((Buffer::zeroed(length), self));
            let start = memory.0.start;
            return Buffer { start, length, origin: Origin::Counted { _memory: memory } };
        };
        for page in first..first + self.cost() / PAGE_SIZE {
            if pages.hand_over(page, owner) {
                // SAFETY: the pool's map gives each page to one permit until that is dropped, and
                // this one has lent out no reference.
                unsafe { pages.page(page).write_bytes(0, PAGE_SIZE) }
            }
        }
        Buffer { start: pages.page(first), length, origin: Origin::Pool(self) }
    }
}
