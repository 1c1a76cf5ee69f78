//! The cipher suites, and the parts of TLS 1.3's key schedule that NVMe borrows.

use derive_more::Display;
use sha2::{Sha256, Sha384};

use crate::auth::{Hash, Secret};

/// A TLS 1.3 cipher suite. A key is as long as its suite's hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
#[display("{}", self.name())]
#[non_exhaustive]
pub enum Suite {
    /// `TLS_AES_128_GCM_SHA256`, which is hash 01.
    Aes128GcmSha256,
    /// `TLS_AES_256_GCM_SHA384`, which is hash 02.
    Aes256GcmSha384,
    /// `TLS_CHACHA20_POLY1305_SHA256`, which no identity names. See [`Suite::stand_in`].
    Chacha20Poly1305Sha256,
}

impl Suite {
    const ALL: [Self; 2] = [Self::Aes128GcmSha256, Self::Aes256GcmSha384];

    /// The suite whose keys have `length` bytes.
    pub fn for_key_len(length: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|suite| suite.key_len() == length)
    }

    /// The suite that uses `hash`. There is none for SHA-512.
    pub fn for_hash(hash: Hash) -> Option<Self> {
        Self::ALL.into_iter().find(|suite| suite.hash() == hash)
    }

    /// What Linux uses in its place, if it cannot use this one.
    ///
    /// `tlshd` 1.0 runs every key with SHA-256, as GnuTLS does by default. For a 48-byte key it
    /// offers only ciphers of 256 bits, and of those only ChaCha20 goes with that hash.
    pub fn stand_in(self) -> Option<Self> {
        (self == Self::Aes256GcmSha384).then_some(Self::Chacha20Poly1305Sha256)
    }

    /// Its hash.
    pub fn hash(self) -> Hash {
        match self {
            Self::Aes128GcmSha256 | Self::Chacha20Poly1305Sha256 => Hash::Sha256,
            Self::Aes256GcmSha384 => Hash::Sha384,
        }
    }

    /// The length of a pre-shared key for it.
    pub fn key_len(self) -> usize {
        self.hash().output_len()
    }

    /// Its name in the TLS registry.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aes128GcmSha256 => "TLS_AES_128_GCM_SHA256",
            Self::Aes256GcmSha384 => "TLS_AES_256_GCM_SHA384",
            Self::Chacha20Poly1305Sha256 => "TLS_CHACHA20_POLY1305_SHA256",
        }
    }

    /// Its number in the TLS registry, as it is on the wire.
    pub fn code(self) -> [u8; 2] {
        match self {
            Self::Aes128GcmSha256 => [0x13, 0x01],
            Self::Aes256GcmSha384 => [0x13, 0x02],
            Self::Chacha20Poly1305Sha256 => [0x13, 0x03],
        }
    }

    /// HKDF-Extract with a salt of zeros.
    pub(super) fn extract(self, input: &[u8]) -> Secret {
        self.hash().hmac(&[], &[input])
    }

    /// HKDF-Expand of an extracted key, to at most a few blocks.
    pub(super) fn expand(self, key: &Secret, info: &[&[u8]], length: usize) -> Secret {
        let (key, mut output) = (key.expose(), Secret::zeroed(length));
        let is_done = match self {
            Self::Aes128GcmSha256 | Self::Chacha20Poly1305Sha256 => {
                hkdf::Hkdf::<Sha256>::from_prk(key)
                    .is_ok_and(|hkdf| hkdf.expand_multi_info(info, output.expose_mut()).is_ok())
            }
            Self::Aes256GcmSha384 => hkdf::Hkdf::<Sha384>::from_prk(key)
                .is_ok_and(|hkdf| hkdf.expand_multi_info(info, output.expose_mut()).is_ok()),
        };
        assert!(is_done, "every key here is as long as its hash");
        output
    }

    /// HKDF-Expand-Label. The context has at most 255 bytes.
    pub(super) fn expand_label(
        self,
        key: &Secret,
        label: &str,
        context: &[u8],
        len: usize,
    ) -> Secret {
        debug_assert!(context.len() <= MAX_CONTEXT);
        let head = [0, len as u8, (LABEL_PREFIX.len() + label.len()) as u8];
        let info = [&head, LABEL_PREFIX, label.as_bytes(), &[context.len() as u8], context];
        self.expand(key, &info, len)
    }
}

pub(super) const LABEL_PREFIX: &[u8] = b"tls13 ";
pub(super) const MAX_CONTEXT: usize = 255;
