//! An iWARP host on a plain TCP socket, which sees the keys that verbs would hide from it.
//!
//! The formats are those of MPA (RFC 5044 and 6581), DDP (RFC 5041) and RDMAP (RFC 5040).

use nvmeof_transport::Address;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::ffi::Remote;

/// DDP's control byte for the last segment of a message, in version 1.
const TAGGED: u8 = 0xc1;
const UNTAGGED: u8 = 0x41;
/// RDMAP's control bytes, in version 1.
const WRITE: u8 = 0x40;
const READ_REQUEST: u8 = 0x41;
const READ_RESPONSE: u8 = 0x42;
const SEND: u8 = 0x43;

pub(crate) struct MpaPeer {
    stream: TcpStream,
    sent: u32,
}

impl MpaPeer {
    /// Connects without markers or CRCs, and offers to answer one RDMA READ at a time.
    pub(crate) async fn connect(address: Address, private_data: &[u8]) -> Self {
        let mut stream = TcpStream::connect(address.socket()).await.unwrap();
        let (enhanced_revision_2, ird_and_ord) = ([0x10, 2], [0, 1, 0, 0]);
        let length = (4 + private_data.len() as u16).to_be_bytes();
        let key = &b"MPA ID Req Frame"[..];
        let request = [key, &enhanced_revision_2, &length, &ird_and_ord, private_data].concat();
        stream.write_all(&request).await.unwrap();
        let mut reply = [0; 18];
        stream.read_exact(&mut reply).await.unwrap();
        assert_eq!(&reply, b"MPA ID Rep Frame\x10\x02");
        let length = stream.read_u16().await.unwrap();
        stream.read_exact(&mut vec![0; length.into()]).await.unwrap();
        Self { stream, sent: 0 }
    }

    pub(crate) async fn send(&mut self, message: &[u8]) {
        self.sent += 1;
        // No key to invalidate, queue 0, the sequence number and offset 0.
        let header = [0, 0, self.sent, 0].map(u32::to_be_bytes);
        self.frame(&[&[UNTAGGED, SEND], header.as_flattened(), message]).await;
    }

    pub(crate) async fn write(&mut self, to: Remote, data: &[u8]) {
        self.tagged(WRITE, to, data).await;
    }

    /// Answers the next RDMA READ with `data`, and returns where it said to put that.
    pub(crate) async fn answer_read(&mut self, data: &[u8]) -> Remote {
        let mut header = [0; 20];
        self.stream.read_exact(&mut header).await.unwrap();
        assert_eq!(header[2..4], [UNTAGGED, READ_REQUEST]);
        let key = self.stream.read_u32().await.unwrap();
        let sink = Remote { key, address: self.stream.read_u64().await.unwrap() };
        assert_eq!(self.stream.read_u32().await.unwrap() as usize, data.len());
        // The source's key and address, and the CRC.
        self.stream.read_exact(&mut [0; 16]).await.unwrap();
        self.tagged(READ_RESPONSE, sink, data).await;
        sink
    }

    async fn tagged(&mut self, operation: u8, to: Remote, data: &[u8]) {
        let (key, address) = (to.key.to_be_bytes(), to.address.to_be_bytes());
        self.frame(&[&[TAGGED, operation], &key, &address, data]).await;
    }

    async fn frame(&mut self, parts: &[&[u8]]) {
        let segment = parts.concat();
        let mut frame = [&(segment.len() as u16).to_be_bytes()[..], &segment].concat();
        // Padding, and the place of the CRC.
        frame.resize(frame.len().next_multiple_of(4) + 4, 0);
        // The target may have ended the connection, which the test learns from the target.
        _ = self.stream.write_all(&frame).await;
    }
}
