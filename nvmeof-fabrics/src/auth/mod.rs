//! DH-HMAC-CHAP: in-band authentication of a queue, for the host and for the controller.
//!
//! A transaction is a [`HostTransaction`] on one side and a [`ControllerTransaction`] on the other.
//! The host's messages travel in [`AuthenticationSend`](crate::FabricsCommand::AuthenticationSend)
//! and the controller's in
//! [`AuthenticationReceive`](crate::FabricsCommand::AuthenticationReceive):
//!
//! | From | Message | Carries |
//! |---|---|---|
//! | host | Negotiate | the hashes and groups that it can use |
//! | controller | Challenge | its choice, a challenge and its DH value |
//! | host | Reply | its response, its DH value, and perhaps a challenge of its own |
//! | controller | Success1 or Failure1 | its response, if it was challenged |
//! | host | Success2 or Failure2 | only if it challenged the controller, or failed |
//!
//! Neither owns a socket, a clock or a source of randomness. To authenticate a queue again, make
//! new ones. The Diffie-Hellman arithmetic takes milliseconds; it is a step of its own, `compute`,
//! so that the transaction can be moved to another thread for it.
//!
//! ```
//! use nvmeof_fabrics::Nqn;
//! use nvmeof_fabrics::auth::{
//!     ControllerSettings, ControllerTransaction, Credentials, Entropy, HostSettings,
//!     HostTransaction,
//! };
//!
//! # let random = |bytes: &mut [u8]| Ok::<_, std::io::Error>(bytes.fill(7));
//! let key = "DHHC-1:00:ia6zGodOr4SEG0Zzaw398rpY0wqipUWj4jWjUh4HWUz6aQ2n:".parse()?;
//! let host_nqn: Nqn = "nqn.2026-12.example:gpu-1".parse()?;
//! let credentials = Credentials::new(host_nqn, Nqn::discovery(), key);
//!
//! let (settings, entropy) = (HostSettings::default(), Entropy::new(random)?);
//! let mut host = HostTransaction::new(credentials.clone(), settings, 1, entropy);
//! let (settings, entropy) = (ControllerSettings::default(), Entropy::new(random)?);
//! let mut controller = ControllerTransaction::new(credentials, settings, entropy);
//!
//! while let Some(message) = host.next_message() {
//!     controller.handle_message(&message);
//!     if host.outcome().is_none() {
//!         host.handle_message(&controller.next_message());
//!     }
//! }
//! assert!(matches!((host.outcome(), controller.outcome()), (Some(Ok(_)), Some(Ok(_)))));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod controller;
mod error;
mod group;
mod hash;
mod host;
mod key;
pub(crate) mod key_text;
pub mod message;
mod primes;
mod secret;
#[cfg(test)]
mod tests;
mod transaction;

pub use controller::{ControllerSettings, ControllerTransaction};
pub use error::{AuthError, FailureReason};
pub use group::{DhGroup, DhGroupError};
pub use hash::{Hash, HashError};
pub use host::{HostSettings, HostTransaction};
pub use key::{DhchapKey, KeyId};
pub use key_text::KeyError;
pub use secret::{Secret, SecretText};
pub use transaction::{Authenticated, Credentials, Dhchap, Entropy, SecureChannel};

/// No message is longer. A host asks for this many bytes, and the controller pads with zeros.
pub const MAX_MESSAGE_SIZE: usize = 4096;
