//! A namespace as a stream of bytes.

use std::io::{self, ErrorKind, SeekFrom};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncSeek, AsyncWrite, ReadBuf};
use tokio::task::JoinHandle;

use super::Namespace;
use crate::Error;

/// A position in a [`Namespace`], to read, write and seek as in a file of its
/// [size](Namespace::size).
///
/// As with tokio's `File`, a write goes on in the background and the next call reports its failure.
/// So flush at the end, which also makes the data durable. Each call costs at least one command, and
/// a write to part of a block two, so put a `BufReader` or `BufWriter` before small ones.
#[derive(Debug)]
pub struct Cursor {
    disk: Namespace,
    position: u64,
    reading: Option<JoinHandle<Result<Vec<u8>, Error>>>,
    writing: Option<JoinHandle<Result<(), Error>>>,
    /// A flush that covers every write so far.
    flushing: Option<JoinHandle<Result<(), Error>>>,
}

impl Namespace {
    /// A cursor at its first byte.
    pub fn cursor(&self) -> Cursor {
        Cursor { disk: self.clone(), position: 0, reading: None, writing: None, flushing: None }
    }
}

impl Cursor {
    /// How many of `wanted` bytes lie on the disk, and within one command's reach.
    fn next_length(&self, wanted: usize) -> usize {
        let skip = (self.position % self.disk.block_size() as u64) as usize;
        let left = self.disk.size().saturating_sub(self.position);
        left.min(wanted.min(self.disk.max_transfer() - skip) as u64) as usize
    }
}

/// Waits for the task, if there is one, and forgets it.
fn poll_task<T: Default>(
    task: &mut Option<JoinHandle<Result<T, Error>>>,
    cx: &mut Context<'_>,
) -> Poll<io::Result<T>> {
    let Some(handle) = task else { return Poll::Ready(Ok(T::default())) };
    let outcome = ready!(Pin::new(handle).poll(cx));
    *task = None;
    Poll::Ready(Ok(outcome??))
}

impl AsyncRead for Cursor {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(poll_task(&mut self.writing, cx))?;
        let length = self.next_length(buffer.remaining());
        if self.reading.is_none() && length > 0 {
            let (disk, position, mut data) = (self.disk.clone(), self.position, vec![0; length]);
            let read = async move { disk.read_at(position, &mut data).await.map(|()| data) };
            self.reading = Some(tokio::spawn(read));
        }
        // The read may be that of an earlier call, with a larger buffer.
        let mut data = ready!(poll_task(&mut self.reading, cx))?;
        data.truncate(buffer.remaining());
        buffer.put_slice(&data);
        self.position += data.len() as u64;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Cursor {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        ready!(poll_task(&mut self.writing, cx))?;
        ready!(poll_task(&mut self.flushing, cx))?;
        self.reading = None;
        let length = self.next_length(data.len());
        let (disk, position, data) = (self.disk.clone(), self.position, data[..length].to_vec());
        self.writing = Some(tokio::spawn(async move { disk.write_at(position, &data).await }));
        self.position += length as u64;
        Poll::Ready(Ok(length))
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(poll_task(&mut self.writing, cx))?;
        if self.flushing.is_none() {
            let disk = self.disk.clone();
            self.flushing = Some(tokio::spawn(async move { disk.flush().await }));
        }
        poll_task(&mut self.flushing, cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

impl AsyncSeek for Cursor {
    fn start_seek(mut self: Pin<&mut Self>, target: SeekFrom) -> io::Result<()> {
        let position = match target {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(distance) => self.disk.size().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.position.checked_add_signed(distance),
        };
        let outside = || io::Error::new(ErrorKind::InvalidInput, "no disk has such a position");
        self.position = position.ok_or_else(outside)?;
        self.reading = None;
        Ok(())
    }

    fn poll_complete(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<u64>> {
        Poll::Ready(Ok(self.position))
    }
}
