//! The hash functions, and HMAC over them.

use core::str::FromStr;

use derive_more::Display;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256, Sha384, Sha512};
use zeroize::Zeroize;

use super::Secret;

/// A hash function. Its name is `sha256`, `sha384` or `sha512`.
///
/// Base 2.2, figure 741, "DH-HMAC-CHAP hash function identifiers".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}", self.name())]
#[non_exhaustive]
pub enum Hash {
    /// SHA-256.
    Sha256 = 1,
    /// SHA-384.
    Sha384 = 2,
    /// SHA-512.
    Sha512 = 3,
}

impl Hash {
    /// Every hash, shortest first.
    pub const ALL: &[Self] = &[Self::Sha256, Self::Sha384, Self::Sha512];

    /// The hash with this identifier.
    pub fn from_id(id: u8) -> Option<Self> {
        Self::ALL.iter().copied().find(|hash| hash.id() == id)
    }

    /// Its identifier in messages, in the text of keys and in TLS identities.
    pub const fn id(self) -> u8 {
        self as u8
    }

    /// The length of its output, in bytes.
    pub const fn output_len(self) -> usize {
        match self {
            Self::Sha256 => 32,
            Self::Sha384 => 48,
            Self::Sha512 => 64,
        }
    }

    const fn name(self) -> &'static str {
        match self {
            Self::Sha256 => "sha256",
            Self::Sha384 => "sha384",
            Self::Sha512 => "sha512",
        }
    }

    pub(crate) fn digest(self, bytes: &[u8]) -> Secret {
        match self {
            Self::Sha256 => take(&mut Sha256::digest(bytes)),
            Self::Sha384 => take(&mut Sha384::digest(bytes)),
            Self::Sha512 => take(&mut Sha512::digest(bytes)),
        }
    }

    /// The HMAC of `parts`, one after the other.
    pub(crate) fn hmac(self, key: &[u8], parts: &[&[u8]]) -> Secret {
        match self {
            Self::Sha256 => mac::<Hmac<Sha256>>(key, parts),
            Self::Sha384 => mac::<Hmac<Sha384>>(key, parts),
            Self::Sha512 => mac::<Hmac<Sha512>>(key, parts),
        }
    }
}

fn mac<M: Mac + KeyInit>(key: &[u8], parts: &[&[u8]]) -> Secret {
    let mut mac = M::new_from_slice(key).expect("HMAC takes a key of any length");
    parts.iter().for_each(|part| mac.update(part));
    take(&mut mac.finalize().into_bytes())
}

fn take(bytes: &mut [u8]) -> Secret {
    let secret = Secret::new(bytes);
    bytes.zeroize();
    secret
}

impl FromStr for Hash {
    type Err = HashError;

    /// Also takes the form `hmac(sha256)`, which Linux uses.
    fn from_str(name: &str) -> Result<Self, HashError> {
        let bare = name.strip_prefix("hmac(").and_then(|rest| rest.strip_suffix(')'));
        let name = bare.unwrap_or(name);
        Self::ALL.iter().copied().find(|hash| hash.name() == name).ok_or(HashError)
    }
}

/// Some text is not the name of a [`Hash`](enum@Hash).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the hash must be sha256, sha384 or sha512")]
#[non_exhaustive]
pub struct HashError;
