//! What both sides of a transaction have, and the values that both compute.

use nvme_proto::code_points;

use super::{DhGroup, DhchapKey, Hash, Secret};
use crate::Nqn;

const MAX_CHALLENGE_LEN: usize = 64;
/// 512 bits: RFC 7919 asks for 400 with the largest group.
const EXPONENT_LEN: usize = 64;

code_points! {
    /// What a host asks of secure channel concatenation (SC_C).
    ///
    /// Base 2.2, figure 733, "Secure channel protocol identifiers".
    pub struct SecureChannel: u8 {
        /// Nothing.
        NONE = 0 => "none",
        /// On a plain connection: a TLS key, with which the host will connect again.
        NEW_TLS_KEY = 2 => "new TLS key",
        /// Inside TLS: a key that takes the place of the generated one.
        REPLACE_TLS_KEY = 3 => "replace TLS key",
    }
}

/// Who authenticates to whom, and with which keys. Both sides have the same.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials {
    /// The host's name, as in Connect.
    pub host_nqn: Nqn,
    /// The subsystem's name, as in Connect.
    pub subsystem_nqn: Nqn,
    /// The key by which the host proves itself.
    pub host_key: DhchapKey,
    /// The key by which the controller proves itself. A host that has one insists on it.
    pub controller_key: Option<DhchapKey>,
}

impl Credentials {
    /// Credentials for one-way authentication.
    pub fn new(host_nqn: Nqn, subsystem_nqn: Nqn, host_key: DhchapKey) -> Self {
        Self { host_nqn, subsystem_nqn, host_key, controller_key: None }
    }
}

/// All the randomness that one side needs for one transaction.
#[derive(Debug)]
pub struct Entropy(Secret);

impl Entropy {
    /// Calls `fill`, which must be a cryptographically secure source such as `getrandom::fill`.
    pub fn new<E>(fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<Self, E> {
        let mut bytes = Secret::zeroed(MAX_CHALLENGE_LEN + EXPONENT_LEN + size_of::<u32>());
        fill(bytes.expose_mut())?;
        // With its top bit set the exponent is never 0 or 1.
        bytes.expose_mut()[MAX_CHALLENGE_LEN] |= 0x80;
        Ok(Self(bytes))
    }

    pub(super) fn challenge(&self, hash: Hash) -> &[u8] {
        &self.0.expose()[..hash.output_len()]
    }

    pub(super) fn exponent(&self) -> &[u8] {
        &self.0.expose()[MAX_CHALLENGE_LEN..][..EXPONENT_LEN]
    }

    /// A sequence number. Zero would mean that there is none.
    pub(super) fn sequence(&self) -> u32 {
        self.0.expose().last_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes)).max(1)
    }
}

/// What a transaction that succeeded has established.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Authenticated {
    /// The hash that was used.
    pub hash: Hash,
    /// The group that was used.
    pub group: DhGroup,
    /// Whether the controller proved itself too.
    pub mutual: bool,
    /// With secure channel concatenation, the generated PSK. The TLS key and its identity are
    /// derived from it with `hash`.
    pub generated_key: Option<Secret>,
    /// Whether the host proved the controller's
    /// [old credentials](super::ControllerTransaction::with_old_credentials). Only a controller knows.
    pub is_old: bool,
}

impl Authenticated {
    /// All of it but the key.
    pub fn dhchap(&self) -> Dhchap {
        Dhchap { hash: self.hash, group: self.group, mutual: self.mutual }
    }
}

/// How a queue authenticated by DH-HMAC-CHAP. It holds no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dhchap {
    /// The hash that the controller chose.
    pub hash: Hash,
    /// The Diffie-Hellman group that it chose.
    pub group: DhGroup,
    /// Whether it proved that it has the controller key.
    pub mutual: bool,
}

/// What Negotiate and Challenge have settled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Negotiated {
    pub(super) transaction: u16,
    pub(super) secure_channel: SecureChannel,
    pub(super) hash: Hash,
    pub(super) group: DhGroup,
}

impl Negotiated {
    /// TLS has no cipher suite with SHA-512.
    pub(super) fn allows_hash(secure_channel: SecureChannel, hash: Hash) -> bool {
        secure_channel == SecureChannel::NONE || hash != Hash::Sha512
    }

    /// Without a key exchange, a generated key would be no secret.
    pub(super) fn allows_group(secure_channel: SecureChannel, group: DhGroup) -> bool {
        secure_channel == SecureChannel::NONE || group != DhGroup::Null
    }
}

/// Whose response it is.
#[derive(Clone, Copy)]
pub(super) enum Prover<'a> {
    Host,
    Controller(&'a DhchapKey),
}

/// What was negotiated, and the outcome of the key exchange.
#[derive(Debug)]
pub(super) struct Session {
    pub(super) negotiated: Negotiated,
    /// The hash of the shared secret; none with the null group.
    pub(super) key: Option<Secret>,
}

impl Session {
    /// Slow, unless the group is null.
    pub(super) fn agree(negotiated: Negotiated, peer_value: &[u8], entropy: &Entropy) -> Self {
        let shared = negotiated.group.power(peer_value, entropy.exponent());
        let key =
            (negotiated.group != DhGroup::Null).then(|| negotiated.hash.digest(shared.expose()));
        Self { negotiated, key }
    }

    /// The response to `challenge`. `hashed_channel` is the SC_C that goes into it: the real one,
    /// or none as older Linux has it.
    pub(super) fn response(
        &self,
        credentials: &Credentials,
        prover: Prover<'_>,
        (challenge, sequence): (&[u8], u32),
        hashed_channel: SecureChannel,
    ) -> Secret {
        let Credentials { host_nqn, subsystem_nqn, host_key, .. } = credentials;
        let (key, label, own, other) = match prover {
            Prover::Host => (host_key, "HostHost", host_nqn, subsystem_nqn),
            Prover::Controller(key) => (key, "Controller", subsystem_nqn, host_nqn),
        };
        let hash = self.negotiated.hash;
        let augmented = self.key.as_ref().map(|key| hash.hmac(key.expose(), &[challenge]));
        let parts = [
            augmented.as_ref().map_or(challenge, Secret::expose),
            &sequence.to_le_bytes(),
            &self.negotiated.transaction.to_le_bytes(),
            &[hashed_channel.0],
            label.as_bytes(),
            own.as_str().as_bytes(),
            &[0],
            other.as_str().as_bytes(),
        ];
        hash.hmac(key.transformed(own).expose(), &parts)
    }

    /// The outcome, given the controller's challenge and the host's.
    pub(super) fn conclude(&self, challenges: [&[u8]; 2], mutual: bool) -> Authenticated {
        let Negotiated { hash, group, secure_channel, .. } = self.negotiated;
        let key = self.key.as_ref().filter(|_| secure_channel != SecureChannel::NONE);
        let generated_key = key.map(|key| hash.hmac(key.expose(), &challenges));
        Authenticated { hash, group, mutual, generated_key, is_old: false }
    }
}
