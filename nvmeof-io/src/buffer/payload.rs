//! Data on its way to a host: in a buffer, or still in a backend's memory.

use std::fmt;
use std::ops::{Deref, Range};
use std::rc::Rc;

use super::Buffer;
use crate::quota::Permit;

/// Storage that lets a fabric send straight from its memory.
pub trait Lender {
    /// The bytes of a range that is on loan. They stay the same until the loan ends.
    fn bytes(&self, range: Range<u64>) -> &[u8];

    /// Ends one loan of `range`, so that it can be written again.
    fn end_loan(&self, range: Range<u64>);
}

/// Bytes of a [`Lender`] that nobody can change until this is dropped.
///
/// Writers wait for it, so it must never be held while waiting for a peer.
pub struct Loan {
    lender: Rc<dyn Lender>,
    range: Range<u64>,
}

impl Loan {
    /// Wraps a range that `lender` has already protected from writers.
    #[inline]
    pub fn new(lender: Rc<dyn Lender>, range: Range<u64>) -> Self {
        Self { lender, range }
    }
}

impl Deref for Loan {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.lender.bytes(self.range.clone())
    }
}

impl Drop for Loan {
    #[inline]
    fn drop(&mut self) {
        self.lender.end_loan(self.range.clone());
    }
}

impl fmt::Debug for Loan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loan").field("range", &self.range).finish_non_exhaustive()
    }
}

/// The data that goes out with a completion. Its bytes do not change while it lives.
#[derive(Debug)]
pub struct Payload(Source);

#[derive(Debug)]
enum Source {
    Owned(Buffer),
    Lent { loan: Loan, spill: Permit },
}

impl Payload {
    /// Data that is still in a backend's memory. `spill` is where it is copied if the fabric
    /// cannot send it at once, and must be as long as the loan.
    #[inline]
    pub fn lent(loan: Loan, spill: Permit) -> Self {
        Self(Source::Lent { loan, spill })
    }

    /// Ends the loan, if this is one, by copying its bytes. A fabric calls this on all that it
    /// could not send before it waits.
    pub fn settle(&mut self) {
        if matches!(self.0, Source::Lent { .. }) {
            let lent = std::mem::replace(self, Buffer::default().into());
            *self = lent.into_buffer().into();
        }
    }

    /// The data in a buffer, for a fabric that cannot send from a loan.
    #[inline]
    pub fn into_buffer(self) -> Buffer {
        match self.0 {
            Source::Owned(buffer) => buffer,
            Source::Lent { loan, spill } => {
                let mut buffer = spill.into_buffer();
                buffer.copy_from_slice(&loan);
                buffer
            }
        }
    }
}

impl From<Buffer> for Payload {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self(Source::Owned(buffer))
    }
}

impl Deref for Payload {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Source::Owned(buffer) => buffer,
            Source::Lent { loan, .. } => loan,
        }
    }
}
