//! Sealing and opening one record, in place (RFC 8446, section 5.2).

use std::io;
use std::ops::Range;

use nvmeof_fabrics::auth::Secret;
use nvmeof_fabrics::psk::{Suite, TrafficSecret};
use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;
use openssl::error::ErrorStack;

pub(super) const APPLICATION_DATA: u8 = 23;
pub(super) const HEADER_LEN: usize = 5;
const TAG_LEN: usize = 16;
/// What a record adds to its content: the header, the real content type and the tag.
pub(super) const OVERHEAD: usize = HEADER_LEN + 1 + TAG_LEN;
pub(super) const MAX_CONTENT: usize = 1 << 14;
/// The longest record that a peer may send, with its header.
pub(super) const MAX_RECORD: usize = HEADER_LEN + MAX_CONTENT + 256;

/// The length of the record that starts with `header`, itself included.
pub(super) fn record_len(header: &[u8; HEADER_LEN]) -> usize {
    HEADER_LEN + usize::from(u16::from_be_bytes([header[3], header[4]]))
}

/// Why a record was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The peer has closed its side, in good order.
    Closed,
    Alert(u8),
    Forged,
    TooLong,
    KeyUpdate,
    Unexpected,
}

impl Fault {
    /// The alert that tells the peer, if it does not know already.
    pub(super) fn alert(self) -> Option<u8> {
        match self {
            Self::Closed | Self::Alert(_) => None,
            Self::KeyUpdate | Self::Unexpected => Some(10),
            Self::Forged => Some(20),
            Self::TooLong => Some(22),
        }
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        let cause = match fault {
            Fault::Closed => return io::ErrorKind::UnexpectedEof.into(),
            Fault::Alert(alert) => &format!("the peer ended TLS with alert {alert}"),
            Fault::Forged => "a TLS record was damaged or forged",
            Fault::TooLong => "a TLS record is too long",
            Fault::KeyUpdate => "the peer sent a TLS KeyUpdate, which is not supported",
            Fault::Unexpected => "a TLS record has a type that cannot follow the handshake",
        };
        Self::new(io::ErrorKind::InvalidData, cause)
    }
}

/// The key of one direction, and the number of its next record.
pub(super) struct Protection {
    cipher: CipherCtx,
    iv: Secret,
    sequence: u64,
}

impl Protection {
    pub(super) fn new(secret: &TrafficSecret) -> io::Result<Self> {
        let algorithm = match secret.suite() {
            Suite::Aes128GcmSha256 => Cipher::aes_128_gcm(),
            Suite::Aes256GcmSha384 => Cipher::aes_256_gcm(),
            Suite::Chacha20Poly1305Sha256 => Cipher::chacha20_poly1305(),
            other => return Err(io::Error::other(format!("there is no cipher for {other}"))),
        };
        let mut cipher = CipherCtx::new()?;
        // These ciphers have one key schedule for both directions.
        cipher.encrypt_init(Some(algorithm), Some(secret.key().expose()), None)?;
        Ok(Self { cipher, iv: secret.iv(), sequence: 0 })
    }

    /// No connection lives for 2^64 records, so none is used twice.
    fn next_nonce(&mut self) -> [u8; 12] {
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.sequence.to_be_bytes());
        nonce.iter_mut().zip(self.iv.expose()).for_each(|(byte, iv)| *byte ^= iv);
        self.sequence += 1;
        nonce
    }

    /// `record` has its content after room for the header, and [`OVERHEAD`] bytes of room in all.
    pub(super) fn seal(&mut self, kind: u8, record: &mut [u8]) -> Result<(), ErrorStack> {
        let (header, rest) = record.split_at_mut(HEADER_LEN);
        let [high, low] = (rest.len() as u16).to_be_bytes();
        header.copy_from_slice(&[APPLICATION_DATA, 3, 3, high, low]);
        let length = rest.len() - TAG_LEN;
        let (inner, tag) = rest.split_at_mut(length);
        inner[length - 1] = kind;

        let nonce = self.next_nonce();
        self.cipher.encrypt_init(None, None, Some(&nonce))?;
        self.cipher.cipher_update(header, None)?;
        self.cipher.cipher_update_inplace(inner, length)?;
        self.cipher.cipher_final(&mut [])?;
        self.cipher.tag(tag)
    }

    /// Verifies a whole record, and gives its real type and where in it the content now lies.
    pub(super) fn open(&mut self, record: &mut [u8]) -> Result<(u8, Range<usize>), Fault> {
        let (header, rest) = record.split_at_mut(HEADER_LEN);
        if header[0] != APPLICATION_DATA {
            return Err(Fault::Unexpected);
        }
        let (inner, tag) = rest.split_last_chunk_mut::<TAG_LEN>().ok_or(Fault::Forged)?;
        self.decrypt(header, inner, tag).map_err(|_| Fault::Forged)?;
        if inner.len() > MAX_CONTENT + 1 {
            return Err(Fault::TooLong);
        }
        // Zeros may pad the record, after its type.
        let length = inner.iter().rposition(|&byte| byte != 0).ok_or(Fault::Unexpected)?;
        Ok((inner[length], HEADER_LEN..HEADER_LEN + length))
    }

    fn decrypt(&mut self, header: &[u8], inner: &mut [u8], tag: &[u8]) -> Result<(), ErrorStack> {
        let nonce = self.next_nonce();
        self.cipher.decrypt_init(None, None, Some(&nonce))?;
        self.cipher.set_tag(tag)?;
        self.cipher.cipher_update(header, None)?;
        self.cipher.cipher_update_inplace(inner, inner.len())?;
        self.cipher.cipher_final(&mut []).map(drop)
    }
}
