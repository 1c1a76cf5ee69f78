//! The key that an operator hands to both sides.

use alloc::{sync::Arc, vec::Vec};
use core::str::FromStr;

use subtle::ConstantTimeEq;

use super::{Derivation, Identity, IdentityError, IdentityVersion, Psk, Suite};
use crate::Nqn;
use crate::auth::{KeyError, KeyId, Secret, SecretText, key_text};

/// A configured key, written like `NVMeTLSkey-1:01:BASE64:`. Its length gives its [`Suite`].
///
/// Clones share the secret, and the last one wipes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfiguredKey {
    secret: Arc<Secret>,
    suite: Suite,
    /// The hash that binds it to a host's name, unless it is the retained key already.
    transform: Option<Suite>,
}

impl ConfiguredKey {
    /// What the text of every key starts with.
    pub const PREFIX: &str = "NVMeTLSkey-1";

    /// A key of 32 or 48 random bytes, which is transformed with the hash of that length.
    pub fn new(secret: &[u8]) -> Result<Self, KeyError> {
        let suite = Suite::for_key_len(secret.len()).ok_or(KeyError::Length)?;
        Ok(Self { secret: Arc::new(Secret::new(secret)), suite, transform: Some(suite) })
    }

    /// The suite that it is for.
    pub fn suite(&self) -> Suite {
        self.suite
    }

    /// What tells it from other keys.
    pub fn id(&self) -> KeyId {
        KeyId::of(&self.secret)
    }

    /// The key as nvme-cli reads it.
    pub fn to_text(&self) -> SecretText {
        key_text::emit(Self::PREFIX, self.transform.map(Suite::hash), &self.secret)
    }

    /// The key that `host` offers to `subsystem`.
    pub fn derive(
        &self,
        host: &Nqn,
        subsystem: &Nqn,
        version: IdentityVersion,
        derivation: Derivation,
    ) -> Result<Psk, IdentityError> {
        let (secret, name) = (self.secret.expose(), host.as_str().as_bytes());
        let retained = self.transform.map(|hash| derivation.derive(hash, secret, "HostNQN", name));
        let retained = retained.as_ref().map_or(secret, Secret::expose);
        Psk::derive(retained, Some(self.id()), host, subsystem, version, derivation)
    }

    /// The keys that a host with this one may mean by `identity`: at most one for each
    /// [`Derivation`]. There are none if the identity shows that the host has another key.
    pub fn candidates(&self, identity: &Identity) -> Vec<Psk> {
        let (host, subsystem, version) =
            (identity.host(), identity.subsystem(), identity.version());
        // The identity's digest is a function of the key, so a stranger must not learn it bytewise.
        let is_meant = |key: &Psk| {
            key.identity().as_str().as_bytes().ct_eq(identity.as_str().as_bytes()).into()
        };
        let derive = |derivation| self.derive(host, subsystem, version, derivation).ok();
        Derivation::ALL.iter().copied().filter_map(derive).filter(is_meant).collect()
    }
}

impl FromStr for ConfiguredKey {
    type Err = KeyError;

    /// White space around the key is ignored.
    fn from_str(text: &str) -> Result<Self, KeyError> {
        let (hash, secret) = key_text::parse(Self::PREFIX, text)?;
        let transform = hash.map(|hash| Suite::for_hash(hash).ok_or(KeyError::Hash)).transpose()?;
        Ok(Self { transform, ..Self::new(secret.expose())? })
    }
}
