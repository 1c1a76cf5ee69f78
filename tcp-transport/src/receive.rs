//! Bytes that have been read from a socket but not yet used.

use std::io;
use std::ops::Range;
use std::task::{Context, Poll};

use crate::channel::Channel;
use crate::staging::{LARGE, Staging};

/// A transfer this long costs more to copy than to read with a system call of its own.
const BULK: usize = 32 * 1024;
/// How far to read while bulk data may come next: enough for a burst of headers.
const SHORT_READ_AHEAD: usize = 2048;

/// A connection's input. It has a receive buffer only while the socket has bytes for it.
pub(crate) struct Input {
    bytes: Staging,
    unread: Range<usize>,
    /// How many bulk transfers the peer has been asked for.
    bulk_due: usize,
    /// How far to read while some are due. It grows as long as other PDUs come instead.
    read_ahead: usize,
}

impl Input {
    pub(crate) fn new() -> Self {
        Self { bytes: Staging::default(), unread: 0..0, bulk_due: 0, read_ahead: SHORT_READ_AHEAD }
    }

    /// Starts with the bytes that another process had not used.
    pub(crate) fn refill(&mut self, unread: &[u8]) -> io::Result<()> {
        (self.bytes, self.unread) = (Staging::holding(&[unread])?, 0..unread.len());
        Ok(())
    }

    #[inline]
    pub(crate) fn unread(&self) -> &[u8] {
        &self.bytes[self.unread.clone()]
    }

    /// Marks `count` bytes as used, and says where they start.
    #[inline]
    pub(crate) fn consume(&mut self, count: usize) -> usize {
        debug_assert!(count <= self.unread.len());
        let start = self.unread.start;
        self.unread.start += count;
        start
    }

    /// Bytes that were consumed. They stay until the next [`Self::poll_read`].
    #[inline]
    pub(crate) fn consumed(&self, range: Range<usize>) -> &[u8] {
        &self.bytes[range]
    }

    /// Notes that the peer was asked for `length` bytes.
    #[inline]
    pub(crate) fn expect_transfer(&mut self, length: usize) {
        self.bulk_due += usize::from(length >= BULK);
    }

    /// Notes that a transfer which was expected is over.
    #[inline]
    pub(crate) fn end_transfer(&mut self, length: usize) {
        self.bulk_due -= usize::from(length >= BULK);
    }

    /// Reads once: first into `direct`, and then on to the unread bytes, which must be less than a
    /// PDU. Says how many bytes `direct` got.
    pub(crate) fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        channel: &mut Channel,
        direct: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        if channel.poll_readable(cx)?.is_pending() {
            if !direct.is_empty() || !self.unread.is_empty() {
                channel.ask_for_the_rest();
            }
            self.bytes.shrink(&mut self.unread, &channel.memory);
            self.read_ahead = SHORT_READ_AHEAD;
            return Poll::Pending;
        }
        self.bytes.make_room(&mut self.unread, &channel.memory);
        if direct.len() >= BULK / 2 {
            self.read_ahead = SHORT_READ_AHEAD;
        }
        let room = &mut self.bytes[self.unread.end..];
        let limit = if self.bulk_due > 0 { self.read_ahead.min(room.len()) } else { room.len() };
        let count = channel.try_read(direct, &mut room[..limit])?;
        let buffered = count.saturating_sub(direct.len());
        self.unread.end += buffered;
        if buffered == limit {
            self.read_ahead = (self.read_ahead * 4).min(LARGE);
        }
        Poll::Ready(Ok(count - buffered))
    }

    /// Throws input away. It is ready when the stream has ended or failed.
    pub(crate) fn poll_discard(&mut self, cx: &mut Context<'_>, channel: &mut Channel) -> Poll<()> {
        loop {
            self.unread = 0..0;
            if std::task::ready!(self.poll_read(cx, channel, &mut [])).is_err() {
                self.bytes.shrink(&mut self.unread, &channel.memory);
                return Poll::Ready(());
            }
        }
    }

    /// Whether it holds a buffer that needs a permit.
    pub(crate) fn is_large(&self) -> bool {
        self.bytes.is_large()
    }
}
