//! How a controller is secured.

use std::fmt;

use super::{DhGroup, Hash, HostConfig, Identity, KeyId};

/// How a queue is secured. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Security {
    /// The identity of its TLS key, if it uses TLS.
    pub tls: Option<Identity>,
    /// How it last authenticated, if it did. Inside TLS with a generated key it need not.
    pub dhchap: Option<Dhchap>,
    /// It is a plain admin queue on a port that requires TLS, there to generate the key.
    pub(crate) awaits_tls: bool,
    /// The key that it last proved, itself or through a generated TLS key.
    pub(crate) dhchap_key: Option<KeyId>,
    /// The configured key that its TLS uses.
    pub(crate) tls_key: Option<KeyId>,
}

/// What has become of the keys that a host has proved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum KeyAge {
    /// They are its current ones.
    Current,
    /// One is an [old key](HostConfig::old_dhchap_key), which still admits it.
    Old,
    /// One has been replaced, so it will be refused when it connects again.
    Replaced,
}

impl KeyAge {
    /// `current`, `old` or `replaced`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Current => "current",
            Self::Old => "old",
            Self::Replaced => "replaced",
        }
    }

    /// `accepted` has the current key first. Where none is asked for, none is out of date.
    fn of(proved: Option<KeyId>, accepted: impl Iterator<Item = KeyId>) -> Option<Self> {
        let (proved, mut accepted) = (proved?, accepted.peekable());
        accepted.peek()?;
        Some(match accepted.position(|id| id == proved) {
            Some(0) => Self::Current,
            Some(_) => Self::Old,
            None => Self::Replaced,
        })
    }
}

/// How a queue authenticated by DH-HMAC-CHAP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dhchap {
    /// The hash.
    pub hash: Hash,
    /// The Diffie-Hellman group.
    pub group: DhGroup,
    /// Whether the target proved its key too.
    pub mutual: bool,
}

impl Security {
    pub(crate) fn new(tls: Option<Identity>, awaits_tls: bool) -> Self {
        Self {
            tls_key: tls.as_ref().and_then(Identity::origin),
            tls,
            awaits_tls,
            ..Self::default()
        }
    }

    /// The age of the oldest key that it has proved, if `host` has these keys now.
    pub(crate) fn key_age(&self, host: &HostConfig) -> Option<KeyAge> {
        let dhchap = KeyAge::of(self.dhchap_key, host.dhchap_keys().map(|key| key.id()));
        dhchap.max(KeyAge::of(self.tls_key, host.tls_keys().map(|key| key.id())))
    }

    /// Whether the host has proved the name that it gave, by DH-HMAC-CHAP or by TLS.
    pub(crate) fn is_authenticated(&self) -> bool {
        self.dhchap.is_some() || self.tls.is_some()
    }

    /// Whether its TLS key came from secure channel concatenation.
    pub fn is_concatenated(&self) -> bool {
        self.tls.as_ref().is_some_and(Identity::is_generated)
    }

    /// Whether it has proved the host's DH-HMAC-CHAP key, itself or through its TLS key.
    pub(crate) fn rests_on_dhchap(&self) -> bool {
        self.dhchap.is_some() || self.is_concatenated()
    }
}

impl fmt::Display for Security {
    /// For example `none`, `tls` or `dhchap (sha256, ffdhe2048, mutual)`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_concatenated() { "tls (generated key)" } else { "tls" };
        let tls = self.tls.as_ref().map(|_| kind.to_owned());
        let dhchap = self.dhchap.map(|Dhchap { hash, group, mutual }| {
            format!("dhchap ({hash}, {group}, {})", if mutual { "mutual" } else { "one-way" })
        });
        let parts: Vec<_> = tls.into_iter().chain(dhchap).collect();
        if parts.is_empty() { f.pad("none") } else { f.pad(&parts.join(" + ")) }
    }
}
