//! The name that a host gives its key in a handshake.

use alloc::{format, string::String, sync::Arc};
use core::hash;

use derive_more::Display;

use super::Suite;
use crate::auth::{Hash, KeyId};
use crate::{Nqn, NqnError};

/// The form of an [`Identity`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum IdentityVersion {
    /// Names only the host and the subsystem. It is the only one that SPDK knows.
    V0,
    /// Adds a digest of the key, so that two keys never have one name.
    V1,
}

/// A PSK identity, like `NVMe0R01 HOST-NQN SUBSYSTEM-NQN`. It is sent in the clear, and is no secret.
///
/// Clones share the text.
#[derive(Clone, Eq, Display, derive_more::Debug)]
#[debug("{text:?}")]
#[display("{text}")]
pub struct Identity {
    text: Arc<str>,
    version: IdentityVersion,
    is_generated: bool,
    suite: Suite,
    host: Nqn,
    subsystem: Nqn,
    origin: Option<KeyId>,
}

/// Only the text counts.
impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl hash::Hash for Identity {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        hash::Hash::hash(&self.text, state);
    }
}

/// Why there is no such [`Identity`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IdentityError {
    /// It does not have the parts of one.
    #[error("the PSK identity is not of the form \"NVMe0R01 HOST-NQN SUBSYSTEM-NQN\"")]
    Malformed,
    /// Its version is neither 0 nor 1.
    #[error("the PSK identity has a version other than 0 and 1")]
    Version,
    /// Its hash is neither 01 nor 02.
    #[error("the PSK identity names a hash other than SHA-256 and SHA-384")]
    Hash,
    /// One of its names is not an NQN.
    #[error("the PSK identity has a bad name: {0}")]
    Nqn(#[from] NqnError),
    /// The end of the host's name could not be told.
    #[error("a host NQN with a space in it cannot be part of a PSK identity")]
    SpaceInHostNqn,
    /// The key of a version 0 identity is derived from its text, which can have only 255 bytes.
    #[error("the two NQNs are too long for a version 0 PSK identity; use version 1")]
    TooLong,
}

impl Identity {
    /// A version 1 identity if there is a digest, and else a version 0 one.
    pub(super) fn new(
        is_generated: bool,
        suite: Suite,
        host: &Nqn,
        subsystem: &Nqn,
        digest: Option<&str>,
    ) -> Result<Self, IdentityError> {
        if host.as_str().contains(' ') {
            return Err(IdentityError::SpaceInHostNqn);
        }
        let (kind, hash) = (if is_generated { 'G' } else { 'R' }, suite.hash().id());
        let (version, text): (_, String) = match digest {
            None => (IdentityVersion::V0, format!("NVMe0{kind}0{hash} {host} {subsystem}")),
            Some(digest) => {
                (IdentityVersion::V1, format!("NVMe1{kind}0{hash} {host} {subsystem} {digest}"))
            }
        };
        let (host, subsystem) = (host.clone(), subsystem.clone());
        Ok(Self { text: text.into(), version, is_generated, suite, host, subsystem, origin: None })
    }

    pub(super) fn made_from(self, origin: Option<KeyId>) -> Self {
        Self { origin, ..self }
    }

    /// The configured key behind the [`Psk`](super::Psk) that it was taken from. The text of
    /// version 0 is the same for all keys, so one that was only read has none.
    pub fn origin(&self) -> Option<KeyId> {
        self.origin
    }

    /// Reads an identity as it is in a ClientHello.
    pub fn parse(bytes: &[u8]) -> Result<Self, IdentityError> {
        use IdentityError::{Malformed, Version};
        let [b'N', b'V', b'M', b'e', version, kind @ (b'R' | b'G'), tens, ones, b' ', names @ ..] =
            bytes
        else {
            return Err(Malformed);
        };
        let suite = Hash::from_id(ones.wrapping_sub(b'0')).and_then(Suite::for_hash);
        let suite = suite.filter(|_| *tens == b'0').ok_or(IdentityError::Hash)?;
        let names = str::from_utf8(names).map_err(|_| NqnError::NotUtf8)?;
        let (host, rest) = names.split_once(' ').ok_or(Malformed)?;
        let is_digest = |text: &str| {
            text.len() == suite.key_len().div_ceil(3) * 4
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
        };
        let (subsystem, digest) = match (version, rest.rsplit_once(' ')) {
            (b'0', _) => (rest, None),
            (b'1', Some((subsystem, digest))) if is_digest(digest) => (subsystem, Some(digest)),
            (b'1', _) => return Err(Malformed),
            _ => return Err(Version),
        };
        Self::new(*kind == b'G', suite, &host.parse()?, &subsystem.parse()?, digest)
    }

    /// The text, which has no control characters.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Its form.
    pub fn version(&self) -> IdentityVersion {
        self.version
    }

    /// Whether the key came from authentication, rather than from a configured one.
    pub fn is_generated(&self) -> bool {
        self.is_generated
    }

    /// The suite that the key is meant for.
    pub fn suite(&self) -> Suite {
        self.suite
    }

    /// The host, which Connect must name too.
    pub fn host(&self) -> &Nqn {
        &self.host
    }

    /// The subsystem, which Connect must name too.
    pub fn subsystem(&self) -> &Nqn {
        &self.subsystem
    }
}
