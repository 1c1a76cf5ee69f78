//! The check that keeps a request inside its disk.

use std::io;
use std::ops::Range;

/// The `length` bytes at `offset`, if a disk of `size` bytes has them.
#[inline]
pub(crate) fn span(offset: u64, length: u64, size: u64) -> io::Result<Range<u64>> {
    match offset.checked_add(length) {
        Some(end) if end <= size => Ok(offset..end),
        _ => Err(outside(offset, length, size)),
    }
}

/// `range`, if a disk of `size` bytes has it.
#[inline]
pub(crate) fn within(range: Range<u64>, size: u64) -> io::Result<Range<u64>> {
    span(range.start, range.end.wrapping_sub(range.start), size)
}

#[cold]
fn outside(offset: u64, length: u64, size: u64) -> io::Error {
    let message = format!("{length} bytes at {offset} are outside a disk of {size} bytes");
    io::Error::new(io::ErrorKind::InvalidInput, message)
}
