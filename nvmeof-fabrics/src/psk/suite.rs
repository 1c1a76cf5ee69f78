//! The two cipher suites, and the parts of TLS 1.3's key schedule that NVMe borrows.

use alloc::vec::Vec;
use core::fmt;

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha384};
use zeroize::Zeroizing;

pub(super) type Bytes = Zeroizing<Vec<u8>>;

/// A TLS 1.3 cipher suite. A key is as long as its suite's hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Suite {
    /// `TLS_AES_128_GCM_SHA256`, which is hash 01.
    Aes128GcmSha256,
    /// `TLS_AES_256_GCM_SHA384`, which is hash 02.
    Aes256GcmSha384,
}

impl Suite {
    const ALL: [Self; 2] = [Self::Aes128GcmSha256, Self::Aes256GcmSha384];

    /// The suite whose keys have `length` bytes.
    pub fn for_key_len(length: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|suite| suite.key_len() == length)
    }

    pub(super) fn from_hash_id(id: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|suite| suite.hash_id() == id)
    }

    /// The length of its hash, and of a pre-shared key for it.
    pub fn key_len(self) -> usize {
        match self {
            Self::Aes128GcmSha256 => 32,
            Self::Aes256GcmSha384 => 48,
        }
    }

    /// Its name in the TLS registry.
    pub fn name(self) -> &'static str {
        match self {
            Self::Aes128GcmSha256 => "TLS_AES_128_GCM_SHA256",
            Self::Aes256GcmSha384 => "TLS_AES_256_GCM_SHA384",
        }
    }

    /// Its number in the TLS registry, as it is on the wire.
    pub fn code(self) -> [u8; 2] {
        [0x13, self.hash_id()]
    }

    pub(super) fn hash_id(self) -> u8 {
        match self {
            Self::Aes128GcmSha256 => 1,
            Self::Aes256GcmSha384 => 2,
        }
    }

    pub(super) fn hash(self, message: &[u8]) -> Vec<u8> {
        match self {
            Self::Aes128GcmSha256 => Sha256::digest(message).to_vec(),
            Self::Aes256GcmSha384 => Sha384::digest(message).to_vec(),
        }
    }

    pub(super) fn hmac(self, key: &[u8], parts: &[&[u8]]) -> Bytes {
        fn run<M: Mac + KeyInit>(key: &[u8], parts: &[&[u8]]) -> Bytes {
            let mut mac = M::new_from_slice(key).expect("HMAC takes any key");
            parts.iter().for_each(|part| mac.update(part));
            Zeroizing::new(mac.finalize().as_bytes().to_vec())
        }
        match self {
            Self::Aes128GcmSha256 => run::<Hmac<Sha256>>(key, parts),
            Self::Aes256GcmSha384 => run::<Hmac<Sha384>>(key, parts),
        }
    }

    /// HKDF-Extract with a salt of zeros.
    pub(super) fn extract(self, input: &[u8]) -> Bytes {
        self.hmac(&[], &[input])
    }

    /// HKDF-Expand of an extracted key, to at most a few blocks.
    pub(super) fn expand(self, key: &[u8], info: &[&[u8]], length: usize) -> Bytes {
        let mut output = Zeroizing::new(alloc::vec![0; length]);
        let is_done = match self {
            Self::Aes128GcmSha256 => hkdf::Hkdf::<Sha256>::from_prk(key)
                .is_ok_and(|hkdf| hkdf.expand_multi_info(info, &mut output).is_ok()),
            Self::Aes256GcmSha384 => hkdf::Hkdf::<Sha384>::from_prk(key)
                .is_ok_and(|hkdf| hkdf.expand_multi_info(info, &mut output).is_ok()),
        };
        assert!(is_done, "every key here is as long as its hash");
        output
    }

    /// HKDF-Expand-Label. The context has at most 255 bytes.
    pub(super) fn expand_label(self, key: &[u8], label: &str, context: &[u8], len: usize) -> Bytes {
        debug_assert!(context.len() <= MAX_CONTEXT);
        let head = [0, len as u8, (LABEL_PREFIX.len() + label.len()) as u8];
        let info = [&head, LABEL_PREFIX, label.as_bytes(), &[context.len() as u8], context];
        self.expand(key, &info, len)
    }
}

pub(super) const LABEL_PREFIX: &[u8] = b"tls13 ";
pub(super) const MAX_CONTEXT: usize = 255;

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The secret that protects one direction of a connection after its handshake.
pub struct TrafficSecret {
    suite: Suite,
    secret: Bytes,
}

impl TrafficSecret {
    /// Takes a secret from a TLS library, if it has the length that `suite` needs.
    pub fn new(suite: Suite, secret: &[u8]) -> Option<Self> {
        (secret.len() == suite.key_len()).then(|| Self { suite, secret: secret.to_vec().into() })
    }

    /// The suite that it is for.
    pub fn suite(&self) -> Suite {
        self.suite
    }

    /// The AES key.
    pub fn key(&self) -> Zeroizing<Vec<u8>> {
        let length = match self.suite {
            Suite::Aes128GcmSha256 => 16,
            Suite::Aes256GcmSha384 => 32,
        };
        self.suite.expand_label(&self.secret, "key", &[], length)
    }

    /// The value that a record's number is added to, to make its nonce.
    pub fn iv(&self) -> Zeroizing<[u8; 12]> {
        let mut iv = Zeroizing::new([0; 12]);
        iv.copy_from_slice(&self.suite.expand_label(&self.secret, "iv", &[], 12));
        iv
    }

    /// The secret that follows a KeyUpdate.
    #[must_use]
    pub fn next(&self) -> Self {
        let Self { suite, secret } = self;
        Self { suite: *suite, secret: suite.expand_label(secret, "traffic upd", &[], secret.len()) }
    }
}

impl fmt::Debug for TrafficSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrafficSecret").field("suite", &self.suite).finish_non_exhaustive()
    }
}
