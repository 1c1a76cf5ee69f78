//! The key that an operator hands to both sides.

use alloc::{string::String, sync::Arc, vec::Vec};
use core::{fmt, str::FromStr};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use super::suite::Bytes;
use super::{Derivation, Identity, IdentityError, IdentityVersion, Psk, Suite};
use crate::Nqn;

const PREFIX: &str = "NVMeTLSkey-1";

/// A configured key, written like `NVMeTLSkey-1:01:BASE64:`. Its length gives its [`Suite`].
///
/// Clones share the secret, and the last one wipes it.
#[derive(Clone)]
pub struct ConfiguredKey {
    secret: Arc<Bytes>,
    suite: Suite,
    /// The hash that binds it to a host's name, unless it is the retained key already.
    transform: Option<Suite>,
}

impl ConfiguredKey {
    /// A key of 32 or 48 random bytes, which is transformed with the hash of that length.
    pub fn new(secret: &[u8]) -> Option<Self> {
        let suite = Suite::for_key_len(secret.len())?;
        Some(Self { secret: Arc::new(secret.to_vec().into()), suite, transform: Some(suite) })
    }

    /// The suite that it is for.
    pub fn suite(&self) -> Suite {
        self.suite
    }

    /// The key as nvme-cli reads it.
    pub fn expose_text(&self) -> Zeroizing<String> {
        let mut raw = Zeroizing::new(Vec::with_capacity(52));
        raw.extend_from_slice(&self.secret);
        raw.extend(crc32fast::hash(&self.secret).to_le_bytes());
        let mut text = Zeroizing::new(String::with_capacity(128));
        text.push_str(&alloc::format!("{PREFIX}:0{}:", self.transform.map_or(0, Suite::hash_id)));
        STANDARD.encode_string(&*raw, &mut text);
        text.push(':');
        text
    }

    /// The key that `host` offers to `subsystem`.
    pub fn derive(
        &self,
        host: &Nqn,
        subsystem: &Nqn,
        version: IdentityVersion,
        derivation: Derivation,
    ) -> Result<Psk, IdentityError> {
        let retained = self
            .transform
            .map(|hash| derivation.derive(hash, &self.secret, "HostNQN", host.as_str().as_bytes()));
        let retained = retained.as_ref().unwrap_or(&self.secret);
        Psk::derive(retained, false, host, subsystem, version, derivation)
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
        Derivation::ALL.into_iter().filter_map(derive).filter(is_meant).collect()
    }
}

impl FromStr for ConfiguredKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let fields: Vec<_> = text.trim().split(':').collect();
        let [PREFIX, hash, data, ""] = fields[..] else { return Err("not a TLS key") };
        let transform = match hash.parse() {
            Ok(0) => None,
            id => Some(id.ok().and_then(Suite::from_hash_id).ok_or("unknown hash")?),
        };
        let raw = Zeroizing::new(STANDARD.decode(data).map_err(|_| "not base64")?);
        let (secret, checksum) = raw.split_last_chunk().ok_or("too short")?;
        if crc32fast::hash(secret).to_le_bytes() != *checksum {
            return Err("wrong checksum");
        }
        Ok(Self { transform, ..Self::new(secret).ok_or("wrong length")? })
    }
}

impl PartialEq for ConfiguredKey {
    fn eq(&self, other: &Self) -> bool {
        self.transform == other.transform && bool::from(self.secret.ct_eq(&other.secret))
    }
}

impl Eq for ConfiguredKey {}

impl fmt::Debug for ConfiguredKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConfiguredKey").field("suite", &self.suite).finish_non_exhaustive()
    }
}
