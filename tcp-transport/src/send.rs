//! PDUs that wait to be sent.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::mem;
use std::task::{Context, Poll, ready};

use nvmeof_fabrics::tcp::DIGEST_SIZE;

use crate::channel::Channel;
use crate::crc::crc32c_before;

/// The most slices that the kernel takes in one call.
const MAX_SLICES: usize = 1024;

/// A connection's output. All but the payloads is in one vector, so that whatever lies between two
/// of them is one slice. `P` holds or names a payload.
pub(crate) struct Output<P> {
    headers: Vec<u8>,
    headers_sent: usize,
    payloads: VecDeque<Attached<P>>,
    /// How much of the first payload has been sent.
    payload_sent: usize,
    payload_unsent: usize,
    /// How many of the last payloads are followed by a digest that is not filled in yet.
    undigested: usize,
    total_sent: u64,
}

struct Attached<P> {
    /// How many bytes of `headers` go before it.
    after: usize,
    length: usize,
    payload: P,
}

/// A place in the stream of all that a connection sends.
#[derive(Clone, Copy)]
pub(crate) struct Mark(u64);

impl<P> Output<P> {
    pub(crate) fn new() -> Self {
        Self {
            headers: Vec::new(),
            headers_sent: 0,
            payloads: VecDeque::new(),
            payload_sent: 0,
            payload_unsent: 0,
            undigested: 0,
            total_sent: 0,
        }
    }

    /// Makes it one for other payloads, if all of it has been sent.
    pub(crate) fn recast<Q>(self) -> Option<Output<Q>> {
        self.has_sent(self.mark()).then(|| Output { total_sent: self.total_sent, ..Output::new() })
    }

    /// Where to append a header.
    #[inline]
    pub(crate) fn headers(&mut self) -> &mut Vec<u8> {
        &mut self.headers
    }

    /// Appends the data for the last header, and its digest. All payloads have one, or none has.
    #[inline]
    pub(crate) fn attach(&mut self, payload: P, length: usize, has_digest: bool) {
        self.payloads.push_back(Attached { after: self.headers.len(), length, payload });
        self.payload_unsent += length;
        if has_digest {
            self.headers.extend_from_slice(&[0; DIGEST_SIZE]);
            self.undigested += 1;
        }
    }

    /// Digests are taken for a whole batch, so that each payload loads while the last is summed.
    fn fill_in_digests(&mut self, store: &(impl Store<P> + ?Sized)) {
        let first = self.payloads.len() - mem::take(&mut self.undigested);
        let mut payloads = self.payloads.range(first..).peekable();
        while let Some(Attached { after, payload, .. }) = payloads.next() {
            let following = payloads.peek().map_or(&[][..], |next| store.bytes(&next.payload));
            let digest = crc32c_before(store.bytes(payload), following);
            self.headers[*after..][..DIGEST_SIZE].copy_from_slice(&digest.to_le_bytes());
        }
    }

    #[inline]
    pub(crate) fn unsent_header_bytes(&self) -> usize {
        self.headers.len() - self.headers_sent
    }

    #[inline]
    pub(crate) fn unsent_payloads(&self) -> usize {
        self.payloads.len()
    }

    pub(crate) fn payloads_mut(&mut self) -> impl Iterator<Item = &mut P> {
        self.payloads.iter_mut().map(|attached| &mut attached.payload)
    }

    /// A copy of all that a flush has left.
    pub(crate) fn unsent(&self, store: &(impl Store<P> + ?Sized)) -> Vec<u8> {
        debug_assert_eq!(self.undigested, 0);
        let mut bytes = Vec::with_capacity(self.unsent_header_bytes() + self.payload_unsent);
        let (mut position, mut skip) = (self.headers_sent, self.payload_sent);
        for attached in &self.payloads {
            bytes.extend_from_slice(&self.headers[position..attached.after]);
            bytes.extend_from_slice(&store.bytes(&attached.payload)[skip..]);
            (position, skip) = (attached.after, 0);
        }
        bytes.extend_from_slice(&self.headers[position..]);
        bytes
    }

    /// The end of what has been appended so far.
    #[inline]
    pub(crate) fn mark(&self) -> Mark {
        Mark(self.total_sent + (self.unsent_header_bytes() + self.payload_unsent) as u64)
    }

    #[inline]
    pub(crate) fn total_sent(&self) -> u64 {
        self.total_sent
    }

    /// Whether all before `mark` has been sent.
    #[inline]
    pub(crate) fn has_sent(&self, mark: Mark) -> bool {
        self.total_sent >= mark.0
    }

    /// Sends as much as the socket takes, and drops each payload that is done. After an error
    /// nothing is left.
    pub(crate) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        channel: &mut Channel,
        store: &(impl Store<P> + ?Sized),
    ) -> Poll<io::Result<()>> {
        if self.undigested > 0 {
            self.fill_in_digests(store);
        }
        while self.unsent_header_bytes() > 0 || !self.payloads.is_empty() {
            // The array is initialised in full, so a small batch gets a small one.
            let sent = match 2 * self.payloads.len() + 1 {
                ..=8 => self.poll_send::<8>(cx, channel, store),
                9..=128 => self.poll_send::<128>(cx, channel, store),
                _ => self.poll_send::<MAX_SLICES>(cx, channel, store),
            };
            match ready!(sent) {
                Ok(count) => self.advance(count),
                Err(error) => {
                    *self = Self { total_sent: self.total_sent, ..Self::new() };
                    return Poll::Ready(Err(error));
                }
            }
        }
        channel.poll_drain(cx)
    }

    // Inlining would give every batch the stack frame of the largest.
    #[inline(never)]
    fn poll_send<const SLICES: usize>(
        &self,
        cx: &mut Context<'_>,
        channel: &mut Channel,
        store: &(impl Store<P> + ?Sized),
    ) -> Poll<io::Result<usize>> {
        let mut slices = [IoSlice::new(&[]); SLICES];
        let (mut used, mut length) = (0, 0);
        let mut push = |bytes| {
            let slice = IoSlice::new(bytes);
            if !slice.is_empty() {
                slices[used] = slice;
                used += 1;
                length += slice.len();
            }
        };
        let fitting = (SLICES - 1) / 2;
        let (mut position, mut skip) = (self.headers_sent, self.payload_sent);
        for attached in self.payloads.iter().take(fitting) {
            push(&self.headers[position..attached.after]);
            push(&store.bytes(&attached.payload)[skip..]);
            (position, skip) = (attached.after, 0);
        }
        let end = self.payloads.get(fitting).map_or(self.headers.len(), |next| next.after);
        push(&self.headers[position..end]);
        channel.poll_write(cx, &slices[..used], length)
    }

    fn advance(&mut self, mut count: usize) {
        self.total_sent += count as u64;
        while let Some(first) = self.payloads.front() {
            let of_headers = count.min(first.after - self.headers_sent);
            let of_payload = (count - of_headers).min(first.length - self.payload_sent);
            count -= of_headers + of_payload;
            self.headers_sent += of_headers;
            self.payload_sent += of_payload;
            self.payload_unsent -= of_payload;
            if self.payload_sent < first.length {
                break;
            }
            self.payload_sent = 0;
            self.payloads.pop_front();
        }
        self.headers_sent += count;

        // Waiting for the vector to empty would let it grow for ever behind a slow reader.
        if self.headers_sent >= self.unsent_header_bytes() {
            self.headers.drain(..self.headers_sent);
            self.payloads.iter_mut().for_each(|attached| attached.after -= self.headers_sent);
            self.headers_sent = 0;
        }
    }
}

/// Where the bytes of payloads are.
pub(crate) trait Store<P> {
    fn bytes<'a>(&'a self, payload: &'a P) -> &'a [u8];
}

/// The store for payloads that hold their own bytes.
pub(crate) struct SelfContained;

impl<P: std::ops::Deref<Target = [u8]>> Store<P> for SelfContained {
    #[inline]
    fn bytes<'a>(&'a self, payload: &'a P) -> &'a [u8] {
        payload
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_that_never_catches_up_costs_no_more_over_time() {
        let mut output = Output::new();
        for round in 0..10_000 {
            output.headers().extend([0; 24]);
            output.attach((), 100, true);
            output.advance(if round < 10 { 7 } else { 128 });
        }
        assert_eq!(output.unsent_payloads(), 10);
        assert_eq!(output.mark().0, 10_000 * 128);
        assert!(output.headers.capacity() < 2048);
    }
}
