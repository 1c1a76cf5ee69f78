//! A connection's stream of bytes, in the clear or inside TLS.

use std::io::{self, IoSlice};
use std::task::{Context, Poll};

use crate::memory::Memory;
use crate::socket::Socket;
use crate::tls::Records;

/// What the PDUs travel in. The methods are those of [`Socket`].
pub(crate) struct Channel {
    pub(crate) socket: Socket,
    pub(crate) memory: Memory,
    tls: Option<Box<Records>>,
    /// Whether TLS has delivered bytes since [`Self::ask_for_the_rest`].
    has_new_records: bool,
}

impl Channel {
    pub(crate) fn new(socket: Socket, memory: Memory, tls: Option<Records>) -> Self {
        Self { socket, memory, tls: tls.map(Box::new), has_new_records: false }
    }

    pub(crate) fn tls(&self) -> Option<&Records> {
        self.tls.as_deref()
    }

    #[inline]
    pub(crate) fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.tls {
            None => self.socket.poll_readable(cx),
            Some(tls) => tls.poll_readable(cx, &mut self.socket, &self.memory),
        }
    }

    #[inline]
    pub(crate) fn try_read(&mut self, first: &mut [u8], second: &mut [u8]) -> io::Result<usize> {
        match &mut self.tls {
            None => self.socket.try_read(first, second),
            Some(tls) => tls
                .try_read(&mut self.socket, &self.memory, [first, second])
                .inspect(|&count| self.has_new_records |= count > 0),
        }
    }

    /// To be called when input stops in the middle of a PDU. SPDK's TLS socket holds one record, and
    /// would wait 40 ms for a delayed acknowledgement before each next one.
    #[inline]
    pub(crate) fn ask_for_the_rest(&mut self) {
        if std::mem::take(&mut self.has_new_records) {
            self.socket.acknowledge_now();
        }
    }

    /// Some of what this takes may not have left before [`Self::poll_drain`] is ready.
    #[inline]
    pub(crate) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
        length: usize,
    ) -> Poll<io::Result<usize>> {
        match &mut self.tls {
            None => self.socket.poll_write(cx, slices, length),
            Some(tls) => tls.poll_write(cx, &mut self.socket, &self.memory, slices, length),
        }
    }

    #[inline]
    pub(crate) fn poll_drain(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.tls {
            None => Poll::Ready(Ok(())),
            Some(tls) => tls.poll_drain(cx, &mut self.socket, &self.memory),
        }
    }

    pub(crate) fn shut_down(&mut self) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            tls.say_goodbye(&mut self.socket);
        }
        self.socket.shut_down()
    }
}
