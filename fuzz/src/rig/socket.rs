//! The fuzzer's end of a connection, on loopback or in memory.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use nvmeof_fabrics::tcp::{Codec, Frame};
use socket2::SockRef;

/// A socket that never blocks. It is no part of the runtime, so it moves only when it is pumped.
pub(crate) struct Socket<S = TcpStream> {
    pub(crate) stream: S,
    pub(crate) unsent: Vec<u8>,
    received: Vec<u8>,
    pub(crate) is_closed: bool,
}

impl Socket {
    pub(crate) fn kernel(stream: TcpStream) -> Self {
        stream.set_nonblocking(true).and(stream.set_nodelay(true)).expect("socket options");
        // A reset leaves nothing in TIME_WAIT, which would soon use up all ports.
        SockRef::from(&stream).set_linger(Some(Duration::ZERO)).expect("socket options");
        Self::new(stream)
    }
}

impl<S: Read + Write> Socket<S> {
    pub(crate) fn new(stream: S) -> Self {
        Self { stream, unsent: Vec::new(), received: Vec::new(), is_closed: false }
    }

    /// Sends up to `limit` bytes, and says whether any left.
    pub(crate) fn send(&mut self, limit: usize) -> bool {
        let length = limit.min(self.unsent.len());
        let sent = if length == 0 { Ok(0) } else { self.stream.write(&self.unsent[..length]) };
        let sent = sent.unwrap_or(0);
        self.unsent.drain(..sent);
        sent > 0
    }

    /// Reads all that is there, and says whether that was anything.
    pub(crate) fn receive(&mut self) -> bool {
        let before = self.received.len();
        if !self.is_closed {
            let end = self.stream.read_to_end(&mut self.received);
            self.is_closed = !end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        }
        self.received.len() > before
    }

    /// The next whole PDU and its data. Whatever our code sends must be valid.
    pub(crate) fn next_pdu(&mut self, codec: &Codec) -> Option<(Frame, Vec<u8>)> {
        let frame = codec.decode(&self.received).expect("the PDU is valid")?;
        let pdu = self.received.get(..frame.pdu_len())?;
        let (data, digest) = pdu[frame.data_offset..].split_at(frame.data_len);
        if frame.has_data_digest {
            assert_eq!(codec.data_digest(data).expect("digests are on"), digest, "a wrong digest");
        }
        let data = data.to_vec();
        self.received.drain(..frame.pdu_len());
        Some((frame, data))
    }

    /// Queues a PDU's data and its digest. Says whether the digest is spoiled, as asked.
    pub(crate) fn append_data(&mut self, codec: &Codec, data: &[u8], spoil: bool) -> bool {
        self.unsent.extend_from_slice(data);
        let Some(mut digest) = codec.data_digest(data) else { return false };
        digest[0] ^= u8::from(spoil);
        self.unsent.extend(digest);
        spoil
    }
}
