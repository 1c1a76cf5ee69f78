//! A raw socket, and the bytes of PDUs.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub(crate) const WRITE: u8 = 0x01;
pub(crate) const READ: u8 = 0x02;
pub(crate) const IN_CAPSULE: u8 = 0x01;
pub(crate) const TRANSPORT: u8 = 0x5a;
pub(crate) const LAST: u8 = 4;
pub(crate) const SUCCESS: u8 = 8;

/// Fails a test that would otherwise hang.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("nothing happened")
}

pub(crate) struct Peer(pub(crate) TcpStream);

impl Peer {
    pub(crate) fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self(stream)
    }

    pub(crate) async fn send(&mut self, bytes: &[u8]) {
        soon(self.0.write_all(bytes)).await.unwrap();
    }

    pub(crate) async fn expect(&mut self, expected: &[u8]) {
        let mut received = vec![0; expected.len()];
        soon(self.0.read_exact(&mut received)).await.unwrap();
        if let Some(at) = received.iter().zip(expected).position(|(a, b)| a != b) {
            let near = at.saturating_sub(16)..expected.len().min(at + 16);
            panic!("byte {at}: {:02x?}, not {:02x?}", &received[near.clone()], &expected[near]);
        }
    }

    /// Expects the stream to end in order, rather than by a reset, and closes it.
    pub(crate) async fn expect_end(mut self) {
        let mut rest = Vec::new();
        soon(self.0.read_to_end(&mut rest)).await.unwrap();
        assert_eq!(rest, [0_u8; 0]);
    }
}

/// The DGST field, and the padding that the receiver wants.
#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub(crate) digests: u8,
    pub(crate) alignment: usize,
}

pub(crate) const PLAIN: Format = Format { digests: 0, alignment: 4 };
pub(crate) const DIGESTS: Format = Format { digests: 3, alignment: 4 };

impl Format {
    fn pdu(self, kind: u8, flags: u8, specific: &[u8], data: &[u8]) -> Vec<u8> {
        let digests = self.digests & if data.is_empty() { 1 } else { 3 };
        let hlen = 8 + specific.len();
        let header_end = hlen + 4 * usize::from(digests & 1);
        let pdo = if data.is_empty() { 0 } else { header_end.next_multiple_of(self.alignment) };
        let plen = header_end.max(pdo) + data.len() + 2 * usize::from(digests & 2);
        let mut pdu = vec![kind, flags | digests, hlen as u8, pdo as u8];
        pdu.extend((plen as u32).to_le_bytes());
        pdu.extend(specific);
        if digests & 1 != 0 {
            pdu.extend(crc32c::crc32c(&pdu).to_le_bytes());
        }
        pdu.resize(header_end.max(pdo), 0);
        pdu.extend(data);
        if digests & 2 != 0 {
            pdu.extend(crc32c::crc32c(data).to_le_bytes());
        }
        pdu
    }

    /// A capsule whose SGL is `(type, offset, length)`.
    pub(crate) fn command(self, opcode: u8, id: u16, sgl: (u8, u64, u32), data: &[u8]) -> Vec<u8> {
        let mut entry = [0; 64];
        (entry[0], entry[1], entry[39]) = (opcode, 0x40, sgl.0);
        entry[2..4].copy_from_slice(&id.to_le_bytes());
        entry[24..32].copy_from_slice(&sgl.1.to_le_bytes());
        entry[32..36].copy_from_slice(&sgl.2.to_le_bytes());
        self.pdu(4, 0, &entry, data)
    }

    pub(crate) fn read(self, id: u16, length: usize) -> Vec<u8> {
        self.command(READ, id, (TRANSPORT, 0, length as u32), &[])
    }

    pub(crate) fn write_by_r2t(self, id: u16, length: usize) -> Vec<u8> {
        self.command(WRITE, id, (TRANSPORT, 0, length as u32), &[])
    }

    pub(crate) fn write_in_capsule(self, id: u16, data: &[u8]) -> Vec<u8> {
        self.command(WRITE, id, (IN_CAPSULE, 0, data.len() as u32), data)
    }

    pub(crate) fn response(self, id: u16, status: u16) -> Vec<u8> {
        let entry = [&[0; 12][..], &id.to_le_bytes(), &(status << 1).to_le_bytes()].concat();
        self.pdu(5, 0, &entry, &[])
    }

    pub(crate) fn h2c_data(self, flags: u8, id: u16, tag: u16, at: usize, data: &[u8]) -> Vec<u8> {
        self.pdu(6, flags, &transfer(id, tag, at, data.len()), data)
    }

    pub(crate) fn c2h_data(self, flags: u8, id: u16, at: usize, data: &[u8]) -> Vec<u8> {
        self.pdu(7, flags, &transfer(id, 0, at, data.len()), data)
    }

    pub(crate) fn r2t(self, id: u16, tag: u16, at: usize, length: usize) -> Vec<u8> {
        self.pdu(9, 0, &transfer(id, tag, at, length), &[])
    }

    pub(crate) fn ic_request(self) -> Vec<u8> {
        self.initialize(0, 0)
    }

    pub(crate) fn ic_response(self, max_h2c_data: u32) -> Vec<u8> {
        self.initialize(1, max_h2c_data)
    }

    fn initialize(self, kind: u8, max: u32) -> Vec<u8> {
        let pda = (self.alignment / 4 - 1) as u8;
        let mut pdu = vec![kind, 0, 128, 0, 128, 0, 0, 0, 0, 0, pda, self.digests];
        pdu.extend(max.to_le_bytes());
        pdu.resize(128, 0);
        pdu
    }
}

fn transfer(id: u16, tag: u16, offset: usize, length: usize) -> Vec<u8> {
    let (offset, length) = ((offset as u32).to_le_bytes(), (length as u32).to_le_bytes());
    [&id.to_le_bytes()[..], &tag.to_le_bytes(), &offset, &length, &[0; 4]].concat()
}

/// An H2CTermReq (`kind` 2) or C2HTermReq (3) that quotes `header`.
pub(crate) fn termination(kind: u8, fes: u8, fei: u32, header: &[u8]) -> Vec<u8> {
    let start = [kind, 0, 24, 0, 24 + header.len() as u8, 0, 0, 0, fes, 0];
    [&start[..], &fei.to_le_bytes(), &[0; 10], header].concat()
}

/// The header that a termination request quotes from `pdu`.
pub(crate) fn header_of(pdu: &[u8]) -> &[u8] {
    &pdu[..match pdu[0] {
        0 | 1 => 128,
        4 => 72,
        2..=7 | 9 => 24,
        _ => 8,
    }]
}

pub(crate) fn patched(mut pdu: Vec<u8>, at: usize, value: u8) -> Vec<u8> {
    pdu[at] = value;
    pdu
}

/// `pdu` with a bit of its data or data digest flipped.
pub(crate) fn damaged(mut pdu: Vec<u8>) -> Vec<u8> {
    let at = pdu.len() - 5;
    pdu[at] ^= 1;
    pdu
}

pub(crate) fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
