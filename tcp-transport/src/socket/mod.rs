//! A connection's bytes, through the kernel or through memory. The rest of the crate sees no difference.

mod kernel;

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::task::{Context, Poll};

pub(crate) use self::kernel::{Kernel, listen};
use crate::pipe::Pipe;

/// One connection. The methods are those of [`Kernel`].
pub(crate) enum Socket {
    Kernel(Kernel),
    Pipe(Pipe),
}

impl Socket {
    pub(crate) fn move_here(self) -> io::Result<Self> {
        match self {
            Self::Kernel(socket) => socket.move_here().map(Self::Kernel),
            pipe @ Self::Pipe(_) => Ok(pipe),
        }
    }

    /// Another descriptor for it, unless it is in memory.
    pub(crate) fn duplicate(&self) -> io::Result<Option<OwnedFd>> {
        if let Self::Kernel(socket) = self { socket.duplicate().map(Some) } else { Ok(None) }
    }

    pub(crate) fn limit_unsent(&self, bytes: u32) -> io::Result<()> {
        if let Self::Kernel(socket) = self { socket.limit_unsent(bytes) } else { Ok(()) }
    }

    pub(crate) fn acknowledge_now(&self) {
        if let Self::Kernel(socket) = self {
            socket.acknowledge_now();
        }
    }

    #[inline]
    pub(crate) fn expect_input(&mut self) {
        if let Self::Kernel(socket) = self {
            socket.expect_input();
        }
    }

    pub(crate) async fn peek(&self) -> io::Result<u8> {
        match self {
            Self::Kernel(socket) => socket.peek().await,
            Self::Pipe(pipe) => pipe.peek().await,
        }
    }

    #[inline]
    pub(crate) fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Kernel(socket) => socket.poll_readable(cx),
            Self::Pipe(pipe) => pipe.poll_readable(cx).map(Ok),
        }
    }

    #[inline]
    pub(crate) fn try_read(&mut self, first: &mut [u8], second: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Kernel(socket) => socket.try_read(first, second),
            Self::Pipe(pipe) => {
                pipe.take_into([first, second]).ok_or(io::ErrorKind::UnexpectedEof.into())
            }
        }
    }

    #[inline]
    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
        length: usize,
    ) -> Poll<io::Result<usize>> {
        match self {
            Self::Kernel(socket) => socket.poll_write(cx, slices, length),
            Self::Pipe(pipe) => pipe.poll_put(cx, slices),
        }
    }

    pub(crate) fn shut_down(&mut self) -> io::Result<()> {
        match self {
            Self::Kernel(socket) => return socket.shut_down(),
            Self::Pipe(pipe) => pipe.shut_down(),
        }
        Ok(())
    }

    #[cfg(feature = "tls")]
    pub(crate) async fn read_exact(&mut self, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            poll_fn(|cx| self.poll_readable(cx)).await?;
            let count = self.try_read(&mut [], buffer)?;
            buffer = &mut buffer[count..];
        }
        Ok(())
    }

    pub(crate) async fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let count =
                poll_fn(|cx| self.poll_write(cx, &[IoSlice::new(bytes)], bytes.len())).await?;
            bytes = &bytes[count..];
        }
        Ok(())
    }
}
