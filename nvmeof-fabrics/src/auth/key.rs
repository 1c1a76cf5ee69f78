//! DH-HMAC-CHAP keys.

use core::str::FromStr;

use super::{Hash, KeyError, Secret, SecretText, key_text};
use crate::Nqn;

/// A host's or a controller's key, written `DHHC-1:hh:...:`. It is wiped on drop, and `Debug` does
/// not show it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DhchapKey {
    transform: Option<Hash>,
    secret: Secret,
}

/// Tells keys apart without showing them. It is a digest of the secret, so it is the same wherever
/// the key is, and it lets only a key that can be guessed be found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct KeyId(pub u64);

impl KeyId {
    pub(crate) fn of(secret: &Secret) -> Self {
        let digest = Hash::Sha256.hmac(secret.expose(), &[b"key id"]);
        Self(digest.expose().first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes)))
    }
}

impl DhchapKey {
    /// What the text of every key starts with.
    pub const PREFIX: &str = "DHHC-1";

    /// A key from a random secret of 32, 48 or 64 bytes. With a `transform`, what is used is an
    /// HMAC of the secret and its owner's NQN.
    ///
    /// Make the secret as long as the transform's output: older Linux hosts get any other length
    /// wrong.
    pub fn new(secret: Secret, transform: Option<Hash>) -> Result<Self, KeyError> {
        match secret.expose().len() {
            32 | 48 | 64 => Ok(Self { transform, secret }),
            _ => Err(KeyError::Length),
        }
    }

    /// The hash that binds the secret to an NQN. It has no bearing on the hash of a transaction.
    pub fn transform(&self) -> Option<Hash> {
        self.transform
    }

    /// What tells it from other keys.
    pub fn id(&self) -> KeyId {
        KeyId::of(&self.secret)
    }

    /// The text that `nvme connect --dhchap-secret` takes.
    pub fn to_text(&self) -> SecretText {
        key_text::emit(Self::PREFIX, self.transform, &self.secret)
    }

    /// What `owner` keys its responses with.
    pub(super) fn transformed(&self, owner: &Nqn) -> Secret {
        let parts = [owner.as_str().as_bytes(), b"NVMe-over-Fabrics"];
        match self.transform {
            Some(hash) => hash.hmac(self.secret.expose(), &parts),
            None => self.secret.clone(),
        }
    }
}

impl FromStr for DhchapKey {
    type Err = KeyError;

    /// White space around the key is ignored.
    fn from_str(text: &str) -> Result<Self, KeyError> {
        let (transform, secret) = key_text::parse(Self::PREFIX, text)?;
        Self::new(secret, transform)
    }
}
