//! A stream of bytes in memory.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::coop;

/// The most that waits in each direction.
const CAPACITY: usize = 256 << 10;

/// One end of a connection of a [`PipeFabric`](crate::PipeFabric). Dropping it closes the connection.
///
/// It is an [`AsyncRead`] and an [`AsyncWrite`]. As a [`Read`] and a [`Write`] it is a socket that does
/// not block: those fail with [`ErrorKind::WouldBlock`]. Up to 256 KiB can wait in each direction.
pub struct Pipe {
    incoming: Arc<Mutex<Direction>>,
    outgoing: Arc<Mutex<Direction>>,
}

#[derive(Default)]
struct Direction {
    bytes: VecDeque<u8>,
    is_closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Direction {
    fn close(&mut self) {
        self.is_closed = true;
        wake(&mut self.reader);
        wake(&mut self.writer);
    }

    fn put(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.is_closed {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let before = self.bytes.len();
        for slice in slices {
            self.bytes.extend(&slice[..slice.len().min(CAPACITY - self.bytes.len())]);
        }
        wake(&mut self.reader);
        if before == CAPACITY {
            Err(ErrorKind::WouldBlock.into())
        } else {
            Ok(self.bytes.len() - before)
        }
    }
}

fn wake(waker: &mut Option<Waker>) {
    if let Some(waker) = waker.take() {
        waker.wake();
    }
}

impl Pipe {
    pub(crate) fn pair() -> (Self, Self) {
        let (incoming, outgoing) = Default::default();
        let other = Self { incoming: Arc::clone(&outgoing), outgoing: Arc::clone(&incoming) };
        (Self { incoming, outgoing }, other)
    }

    /// Ends this side's half of the stream, after what has been written.
    pub fn shut_down(&mut self) {
        self.outgoing.lock().close();
    }

    /// Waits for bytes, or for their end. Like a socket, it yields when the task has run for long.
    pub(crate) fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        let budget = ready!(coop::poll_proceed(cx));
        let mut incoming = self.incoming.lock();
        if incoming.bytes.is_empty() && !incoming.is_closed {
            incoming.reader = Some(cx.waker().clone());
            return Poll::Pending;
        }
        budget.made_progress();
        Poll::Ready(())
    }

    pub(crate) async fn peek(&self) -> io::Result<u8> {
        poll_fn(|cx| self.poll_readable(cx)).await;
        self.incoming.lock().bytes.front().copied().ok_or(ErrorKind::UnexpectedEof.into())
    }

    /// Fills `buffers` in turn with what is there, which may be nothing. `None` is the end.
    pub(crate) fn take_into<const N: usize>(&self, buffers: [&mut [u8]; N]) -> Option<usize> {
        let mut incoming = self.incoming.lock();
        let before = incoming.bytes.len();
        for buffer in buffers {
            let length = buffer.len().min(incoming.bytes.len());
            incoming.bytes.read_exact(&mut buffer[..length]).ok()?;
        }
        wake(&mut incoming.writer);
        (before > 0 || !incoming.is_closed).then(|| before - incoming.bytes.len())
    }

    pub(crate) fn poll_put(
        &self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut outgoing = self.outgoing.lock();
        match outgoing.put(slices) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                outgoing.writer = Some(cx.waker().clone());
                Poll::Pending
            }
            outcome => Poll::Ready(outcome),
        }
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.outgoing.lock().close();
        self.incoming.lock().close();
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wants_some = !buffer.is_empty();
        match self.take_into([buffer]) {
            Some(0) if wants_some => Err(ErrorKind::WouldBlock.into()),
            count => Ok(count.unwrap_or(0)),
        }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.outgoing.lock().put(&[IoSlice::new(bytes)])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(self.poll_readable(cx));
        let count = self.take_into([buffer.initialize_unfilled()]);
        buffer.advance(count.unwrap_or(0));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_put(cx, &[IoSlice::new(bytes)])
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shut_down();
        Poll::Ready(Ok(()))
    }
}

impl fmt::Debug for Pipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipe").finish_non_exhaustive()
    }
}
