//! The keys of the record layer, for a transport that encrypts records itself.

use super::Suite;
use crate::auth::Secret;

/// The secret that protects one direction of a connection after its handshake.
#[derive(Debug)]
pub struct TrafficSecret {
    suite: Suite,
    secret: Secret,
}

impl TrafficSecret {
    /// Takes a secret from a TLS library, if it has the length that `suite` needs.
    pub fn new(suite: Suite, secret: &[u8]) -> Option<Self> {
        (secret.len() == suite.key_len()).then(|| Self { suite, secret: Secret::new(secret) })
    }

    /// The suite that it is for.
    pub fn suite(&self) -> Suite {
        self.suite
    }

    /// The cipher's key.
    pub fn key(&self) -> Secret {
        let length = match self.suite {
            Suite::Aes128GcmSha256 => 16,
            Suite::Aes256GcmSha384 | Suite::Chacha20Poly1305Sha256 => 32,
        };
        self.suite.expand_label(&self.secret, "key", &[], length)
    }

    /// The 12 bytes that a record's number is added to, to make its nonce.
    pub fn iv(&self) -> Secret {
        self.suite.expand_label(&self.secret, "iv", &[], 12)
    }
}
