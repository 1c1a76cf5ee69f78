//! The keys that go in [`ConnectOptions`](crate::ConnectOptions), and what they have achieved.

#[doc(no_inline)]
pub use nvmeof_fabrics::auth::{DhGroup, Dhchap, DhchapKey, Hash};
#[doc(no_inline)]
pub use nvmeof_fabrics::psk::{ConfiguredKey, Derivation, Identity, IdentityVersion};

/// What protects a controller's connections. It holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Security {
    /// With TLS, the identity of the key. That names the cipher suite too.
    pub tls: Option<Identity>,
    /// With TLS, the derivation that the target turned out to use.
    pub tls_derivation: Option<Derivation>,
    /// How it last authenticated, if it did.
    pub dhchap: Option<Dhchap>,
}
