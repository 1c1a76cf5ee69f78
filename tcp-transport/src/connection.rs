//! What the two sides share: taking PDUs from a socket, and ending a connection.

use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use nvmeof_fabrics::tcp::{Codec, DIGEST_SIZE, Frame, Header, PduError, PduType, Side};
use nvmeof_transport::Error;
use tokio::time::{Sleep, sleep};

use crate::channel::Channel;
use crate::crc::crc32c;
use crate::receive::Input;
use crate::send::{Output, Store};

/// How long a peer gets to take a termination request and close its end.
const LINGER: Duration = Duration::from_secs(2);

/// One end of a connection. `P` is a payload that waits to be sent.
pub(crate) struct Connection<P> {
    pub(crate) codec: Codec,
    pub(crate) input: Input,
    pub(crate) output: Output<P>,
    pub(crate) channel: Channel,
    /// Runs from when a termination request is queued.
    linger: Option<Pin<Box<Sleep>>>,
    is_shut_down: bool,
}

/// The data of an H2CData or C2HData PDU, on its way into a command's buffer.
pub(crate) struct Body {
    pub(crate) range: Range<usize>,
    pub(crate) filled_to: usize,
    pub(crate) has_digest: bool,
}

impl<P> Connection<P> {
    pub(crate) fn new(side: Side, channel: Channel) -> Self {
        Self {
            codec: Codec::new(side, crc32c),
            input: Input::new(),
            output: Output::new(),
            channel,
            linger: None,
            is_shut_down: false,
        }
    }

    /// Makes it one for other payloads, if it has nothing to send.
    pub(crate) fn recast<Q>(self) -> Option<Connection<Q>> {
        let Self { codec, input, output, channel, linger, is_shut_down } = self;
        Some(Connection { codec, input, output: output.recast()?, channel, linger, is_shut_down })
    }

    /// Waits for the next header, which stays unread. It is never a termination request.
    #[inline(always)]
    pub(crate) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Frame, Error>> {
        loop {
            match self.codec.decode(self.input.unread()) {
                Ok(Some(Frame { header: Header::Termination(reason), .. })) => {
                    let message = format!("the peer ended the connection: {reason}");
                    return Poll::Ready(Err(Error::protocol(message)));
                }
                Ok(Some(frame)) => return Poll::Ready(Ok(frame)),
                Ok(None) => _ = ready!(self.input.poll_read(cx, &mut self.channel, &mut []))?,
                Err(rule) => return Poll::Ready(Err(self.terminate(rule))),
            }
        }
    }

    /// Waits until `length` bytes are unread. That must be no more than the longest capsule.
    #[inline]
    pub(crate) fn poll_buffered(
        &mut self,
        cx: &mut Context<'_>,
        length: usize,
    ) -> Poll<Result<(), Error>> {
        while self.input.unread().len() < length {
            ready!(self.input.poll_read(cx, &mut self.channel, &mut []))?;
        }
        Poll::Ready(Ok(()))
    }

    /// Consumes the header of a data PDU whose data belongs at `offset`.
    #[inline]
    pub(crate) fn start_body(&mut self, frame: &Frame, offset: usize) -> Body {
        self.input.consume(frame.data_offset);
        let range = offset..offset + frame.data_len;
        Body { range, filled_to: offset, has_digest: frame.has_data_digest }
    }

    /// Moves the data into `buffer`, straight from the socket where it has not been read yet.
    /// Says whether it arrived intact.
    #[inline]
    pub(crate) fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut Body,
        buffer: &mut [u8],
    ) -> Poll<Result<bool, Error>> {
        let buffered = self.input.unread().len().min(body.range.end - body.filled_to);
        buffer[body.filled_to..][..buffered].copy_from_slice(&self.input.unread()[..buffered]);
        self.input.consume(buffered);
        body.filled_to += buffered;
        while body.filled_to < body.range.end {
            let rest = &mut buffer[body.filled_to..body.range.end];
            body.filled_to += ready!(self.input.poll_read(cx, &mut self.channel, rest))?;
        }
        if !body.has_digest {
            return Poll::Ready(Ok(true));
        }
        ready!(self.poll_buffered(cx, DIGEST_SIZE))?;
        let intact = self.is_intact(&buffer[body.range.clone()], self.input.unread());
        self.input.consume(DIGEST_SIZE);
        Poll::Ready(Ok(intact))
    }

    /// Whether `following` starts with the digest of `data`, if there has to be one.
    #[inline]
    pub(crate) fn is_intact(&self, data: &[u8], following: &[u8]) -> bool {
        self.codec.data_digest(data).is_none_or(|digest| following.starts_with(&digest))
    }

    /// Queues a termination request, because the first unread PDU breaks `rule`.
    #[cold]
    pub(crate) fn terminate(&mut self, rule: PduError) -> Error {
        if self.linger.is_none() {
            self.codec.encode_termination(self.output.headers(), &rule, self.input.unread());
            self.linger = Some(Box::pin(sleep(LINGER)));
        }
        Error::protocol(rule)
    }

    /// Terminates because the first unread PDU has a type that cannot be handled now.
    #[cold]
    pub(crate) fn terminate_out_of_sequence(&mut self) -> Error {
        let pdu_type = PduType(self.input.unread().first().copied().unwrap_or_default());
        self.terminate(PduError::OutOfSequence(pdu_type))
    }

    #[inline]
    pub(crate) fn poll_flush(
        &mut self,
        cx: &mut Context<'_>,
        store: &(impl Store<P> + ?Sized),
    ) -> Poll<Result<(), Error>> {
        self.output.poll_flush(cx, &mut self.channel, store).map_err(Error::from)
    }

    /// Whether a termination request has been queued.
    pub(crate) fn is_terminating(&self) -> bool {
        self.linger.is_some()
    }

    /// Sends what is left and ends the stream.
    ///
    /// Closing a socket that has input resets the connection, which can destroy what the peer has
    /// not read yet. So input is thrown away: after a termination request, until the peer closes.
    pub(crate) fn poll_close(
        &mut self,
        cx: &mut Context<'_>,
        store: &(impl Store<P> + ?Sized),
    ) -> Poll<()> {
        if self.linger.as_mut().is_some_and(|linger| linger.as_mut().poll(cx).is_ready()) {
            return Poll::Ready(());
        }
        // This comes first, as the peer may not read until it has finished writing.
        let peer_closed = self.input.poll_discard(cx, &mut self.channel).is_ready();
        if !self.is_shut_down {
            if ready!(self.poll_flush(cx, store)).is_err() || self.channel.shut_down().is_err() {
                return Poll::Ready(());
            }
            self.is_shut_down = true;
        }
        if peer_closed || !self.is_terminating() { Poll::Ready(()) } else { Poll::Pending }
    }
}
