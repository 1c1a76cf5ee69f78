//! How a controller is secured.

use std::fmt;

use super::{DhGroup, Hash, Identity};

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
        Self { tls, dhchap: None, awaits_tls }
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
