//! A port's policy and keys for TLS.

use std::fmt::Debug;

use nvmeof_fabrics::psk::{Identity, Psk};

use crate::Error;

/// A port's settings for TLS. They are asked for at each connection, so they can change while the
/// port is open. The calls come from the workers, and must not block.
pub trait TlsSource: Debug + Send + Sync + 'static {
    /// Which connections the port takes now.
    fn policy(&self) -> TlsPolicy;

    /// The keys that a host may mean by `identity`, or why there are none, in words for the log.
    ///
    /// Nothing has been proved yet: anyone can name any identity.
    fn keys(&self, identity: &Identity) -> Result<Vec<Psk>, String>;
}

/// Whether the connections of a port use TLS.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsPolicy {
    /// None does.
    #[default]
    Off,
    /// Each host chooses.
    Optional,
    /// All do.
    Required,
}

impl TlsPolicy {
    /// Refuses a connection that does, or does not, start with TLS.
    pub fn check(self, uses_tls: bool) -> Result<(), Error> {
        let cause = match (self, uses_tls) {
            (Self::Off, true) => "the host started TLS, which is off on this port",
            (Self::Required, false) => "the host sent plain text, and this port requires TLS",
            _ => return Ok(()),
        };
        Err(Error::Tls(cause.to_owned()))
    }
}
