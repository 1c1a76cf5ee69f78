//! Sealing and opening one record, in place (RFC 8446, section 5.2).

use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;

use nvmeof_fabrics::auth::Secret;
use nvmeof_fabrics::psk::{Suite, TrafficSecret};
use nvmeof_transport::Parcel;
use ring::aead::{self, Aad, LessSafeKey, Nonce, Tag, UnboundKey};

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
    key: Box<Key>,
    iv: Secret,
    sequence: u64,
    /// What `key` was made from, which `ring` does not give back.
    source: (Suite, Secret),
}

/// A key schedule that is wiped when it is dropped, which `ring` does not do.
struct Key(ManuallyDrop<LessSafeKey>);

impl Drop for Key {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        const { assert!(!std::mem::needs_drop::<LessSafeKey>()) };
        // SAFETY: the value owns nothing, and is neither read nor dropped after this.
        unsafe { zeroize::zeroize_flat_type(&raw mut self.0) }
    }
}

impl Protection {
    pub(super) fn new(secret: &TrafficSecret) -> io::Result<Self> {
        Self::with(secret.suite(), secret.key(), secret.iv(), 0)
    }

    fn with(suite: Suite, secret: Secret, iv: Secret, sequence: u64) -> io::Result<Self> {
        let no_cipher = || io::Error::other(format!("there is no cipher for {suite}"));
        let algorithm = match suite {
            Suite::Aes128GcmSha256 => &aead::AES_128_GCM,
            Suite::Aes256GcmSha384 => &aead::AES_256_GCM,
            Suite::Chacha20Poly1305Sha256 => &aead::CHACHA20_POLY1305,
            _ => return Err(no_cipher()),
        };
        let key = UnboundKey::new(algorithm, secret.expose()).map_err(|_| no_cipher())?;
        let key = Box::new(Key(ManuallyDrop::new(LessSafeKey::new(key))));
        Ok(Self { key, iv, sequence, source: (suite, secret) })
    }

    /// For another process, which must be the only one to use it from here on.
    pub(super) fn pack(&self) -> io::Result<Parcel> {
        let (suite, key) = &self.source;
        let secrets = [key, &self.iv].map(|it| Parcel::new(it.expose()));
        Ok(Parcel::of(&(suite.name(), self.sequence))?.with_parts(secrets))
    }

    pub(super) fn unpack(mut parcel: Parcel) -> io::Result<Self> {
        let (name, sequence): (String, u64) = parcel.record()?;
        let [key, iv] = parcel.take_first()?.map(|it| Secret::new(it.bytes()));
        let suites =
            [Suite::Aes128GcmSha256, Suite::Aes256GcmSha384, Suite::Chacha20Poly1305Sha256];
        let suite = suites.into_iter().find(|it| it.name() == name);
        Self::with(suite.ok_or_else(|| Parcel::malformed("a suite is unknown"))?, key, iv, sequence)
    }

    /// No connection lives for 2^64 records, so none is used twice.
    fn next_nonce(&mut self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.sequence.to_be_bytes());
        nonce.iter_mut().zip(self.iv.expose()).for_each(|(byte, iv)| *byte ^= iv);
        self.sequence += 1;
        Nonce::assume_unique_for_key(nonce)
    }

    /// `record` has its content after room for the header, and [`OVERHEAD`] bytes of room in all.
    pub(super) fn seal(&mut self, kind: u8, record: &mut [u8]) -> io::Result<()> {
        let (header, rest) = record.split_at_mut(HEADER_LEN);
        let [high, low] = (rest.len() as u16).to_be_bytes();
        header.copy_from_slice(&[APPLICATION_DATA, 3, 3, high, low]);
        let length = rest.len() - TAG_LEN;
        let (inner, tag) = rest.split_at_mut(length);
        inner[length - 1] = kind;

        let nonce = self.next_nonce();
        let sealed = self.key.0.seal_in_place_separate_tag(nonce, Aad::from(header), inner);
        tag.copy_from_slice(sealed.map_err(|_| Fault::TooLong)?.as_ref());
        Ok(())
    }

    /// Verifies a whole record, and gives its real type and where in it the content now lies.
    pub(super) fn open(&mut self, record: &mut [u8]) -> Result<(u8, Range<usize>), Fault> {
        let (header, rest) = record.split_at_mut(HEADER_LEN);
        if header[0] != APPLICATION_DATA {
            return Err(Fault::Unexpected);
        }
        let (inner, tag) = rest.split_last_chunk_mut::<TAG_LEN>().ok_or(Fault::Forged)?;
        let (nonce, header, tag) = (self.next_nonce(), Aad::from(header), Tag::from(*tag));
        let opened = self.key.0.open_in_place_separate_tag(nonce, header, tag, inner, 0..);
        let inner = opened.map_err(|_| Fault::Forged)?;
        if inner.len() > MAX_CONTENT + 1 {
            return Err(Fault::TooLong);
        }
        // Zeros may pad the record, after its type.
        let length = inner.iter().rposition(|&byte| byte != 0).ok_or(Fault::Unexpected)?;
        Ok((inner[length], HEADER_LEN..HEADER_LEN + length))
    }
}
