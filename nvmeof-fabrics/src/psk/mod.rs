//! Pre-shared keys for TLS 1.3.
//!
//! An operator gives both sides one [`ConfiguredKey`]. From it each derives a [`Psk`] for a pair of
//! NQNs, which the host names in its handshake by an [`Identity`]. With secure channel
//! concatenation, authentication yields the [`Psk`] instead.
//!
//! ```
//! use nvmeof_fabrics::psk::{ConfiguredKey, Derivation, Identity, IdentityVersion};
//!
//! let key: ConfiguredKey =
//!     "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:".parse()?;
//! let (host, subsystem) = ("nqn.2026-12.example:gpu-1".parse()?, "nqn.2026-12.example:a".parse()?);
//! let offered = key.derive(&host, &subsystem, IdentityVersion::V1, Derivation::Compat)?;
//!
//! // The target has only the identity to go by.
//! let identity = Identity::parse(offered.identity().as_str().as_bytes())?;
//! assert_eq!(identity.host(), &host);
//! assert_eq!(key.candidates(&identity), [offered]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Keys are wiped when they are dropped, compare in constant time, and are in no error or `Debug`.

mod configured;
mod hello;
mod identity;
mod key;
mod suite;
#[cfg(test)]
mod tests;
mod traffic;

pub use configured::ConfiguredKey;
pub use hello::{ClientHello, HelloError, Offer};
pub use identity::{Identity, IdentityError, IdentityVersion};
pub use key::{Derivation, Psk};
pub use suite::Suite;
pub use traffic::TrafficSecret;
