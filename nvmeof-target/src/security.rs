//! Hosts' keys, and how connections prove that they have them.
//!
//! A host that has a key in its [`HostConfig`] must prove one on every queue, of every transport
//! and subsystem, and for discovery unless it is exempt. If it has a DH-HMAC-CHAP key it must
//! authenticate, and if it has only a TLS key it must use TLS. A port's
//! [`TlsPolicy`](crate::TlsPolicy) says whether its connections may or must use TLS, with the
//! host's TLS key or with one that authentication has generated. Keys admit nobody: a subsystem's
//! [`Hosts`](crate::Hosts) do that.
//!
//! A new configuration's keys hold from the next handshake on, and a controller that proved the
//! old ones stays. It is disconnected only if it lacks what is now required, or if the key that its
//! TLS rests on has been removed.
//!
//! A Linux host that reconnects with a key that has been replaced gives up for good. So keep that
//! as the [old key](HostConfig::old_dhchap_key) until no controller's [`KeyAge`] is `Old`.
//!
//! A name that has no key is open to whoever claims it. [`KeyedHosts`] keeps a name that loses its
//! key from becoming so.

#[doc(no_inline)]
pub use nvmeof_fabrics::auth::{DhGroup, DhchapKey, Hash, KeyId};
#[doc(no_inline)]
pub use nvmeof_fabrics::psk::{ConfiguredKey, Identity};

pub use crate::config::{HostConfig, KeySource};
pub use crate::model::security::{Dhchap, KeyAge, KeyedHosts, Security};
