//! The key that a handshake uses.

use alloc::{format, sync::Arc};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::suite::{LABEL_PREFIX, MAX_CONTEXT};
use super::{Identity, IdentityError, IdentityVersion, Suite};
use crate::Nqn;
use crate::auth::{KeyId, Secret};

/// How one key is made from another. Peers that differ in this get different keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Derivation {
    /// As RFC 8446 has it. SPDK does this, and libnvme since 1.16.
    Rfc,
    /// As libnvme 1.10 to 1.15 do, and later ones with `--compat`: a little-endian length, and no
    /// lengths before the label and the context.
    Compat,
}

impl Derivation {
    /// All of them, the standard one first.
    pub const ALL: &[Self] = &[Self::Rfc, Self::Compat];

    /// A key as long as `input`. The context has at most 255 bytes.
    pub(super) fn derive(self, hash: Suite, input: &[u8], label: &str, context: &[u8]) -> Secret {
        let (key, length) = (hash.extract(input), input.len());
        match self {
            Self::Rfc => hash.expand_label(&key, label, context, length),
            Self::Compat => {
                let info = [&[length as u8, 0], LABEL_PREFIX, label.as_bytes(), context];
                hash.expand(&key, &info, length)
            }
        }
    }
}

/// A key for the handshakes between one host and one subsystem, with its identity.
///
/// Clones share the secret, and the last one wipes it.
///
/// TCP 1.0, figure 18, "{TLS PSK, TLS Identity, Hash} Tuple Derivation".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Psk {
    identity: Identity,
    secret: Arc<Secret>,
}

impl Psk {
    /// The key for secure channel concatenation, from the one that authentication generated.
    ///
    /// That has 32 or 48 bytes. One from SHA-512 has no suite, and gives [`IdentityError::Hash`].
    pub fn generated(generated: &[u8], host: &Nqn, subsystem: &Nqn) -> Result<Self, IdentityError> {
        Self::derive(generated, None, host, subsystem, IdentityVersion::V1, Derivation::Rfc)
    }

    /// Puts a key together again from its [`identity`](Self::identity) and its
    /// [secret](Self::expose).
    pub fn from_parts(identity: Identity, secret: &[u8]) -> Self {
        Self { identity, secret: Arc::new(Secret::new(secret)) }
    }

    /// From the retained key of `origin`, or else from a generated key.
    pub(super) fn derive(
        input: &[u8],
        origin: Option<KeyId>,
        host: &Nqn,
        subsystem: &Nqn,
        version: IdentityVersion,
        derivation: Derivation,
    ) -> Result<Self, IdentityError> {
        let suite = Suite::for_key_len(input.len()).ok_or(IdentityError::Hash)?;
        let digest = (version == IdentityVersion::V1).then(|| {
            let message = format!("{host} {subsystem} NVMe-over-Fabrics");
            STANDARD.encode(suite.hash().hmac(input, &[message.as_bytes()]).expose())
        });
        let identity = Identity::new(origin.is_none(), suite, host, subsystem, digest.as_deref())?;
        let identity = identity.made_from(origin);
        let context = match digest {
            Some(digest) => format!("0{} {digest}", suite.hash().id()),
            None if identity.as_str().len() > MAX_CONTEXT => return Err(IdentityError::TooLong),
            None => identity.as_str().into(),
        };
        let secret = derivation.derive(suite, input, "nvme-tls-psk", context.as_bytes());
        Ok(Self { identity, secret: Arc::new(secret) })
    }

    /// Its name.
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The secret itself, for a TLS library.
    pub fn expose(&self) -> &[u8] {
        self.secret.expose()
    }
}
