//! TLS 1.3 with an external pre-shared key.
//!
//! The work is split as Linux splits it. OpenSSL runs the handshake and gives up the two traffic
//! secrets; [`Records`] then frames the records. So many records share one system call and are
//! encrypted where they lie, and an idle connection keeps only its keys. The ciphers are `ring`'s,
//! whose AES-GCM is twice as fast as OpenSSL's on a CPU that has VAES but no AVX-512.

#[cfg(not(feature = "tls"))]
mod absent;
#[cfg(feature = "tls")]
mod handshake;
#[cfg(feature = "tls")]
mod library;
#[cfg(feature = "tls")]
mod protection;
#[cfg(feature = "tls")]
mod records;

#[cfg(not(feature = "tls"))]
pub(crate) use self::absent::{Records, accept, connect};
#[cfg(feature = "tls")]
pub(crate) use self::{
    handshake::{accept, connect},
    records::Records,
};
use crate::socket::Socket;

/// The content types of records. No PDU has one of them as its type.
const ALERT: u8 = 21;
pub(crate) const HANDSHAKE: u8 = 22;

const FATAL: u8 = 2;
pub(crate) const HANDSHAKE_FAILURE: u8 = 40;

/// Whether the peer's first bytes are a TLS alert rather than a PDU.
pub(crate) fn is_alert(bytes: &[u8]) -> bool {
    bytes.starts_with(&[ALERT, 3])
}

/// Turns a peer away before there are keys. A host that speaks plain text can tell why from it too.
pub(crate) async fn refuse(socket: &mut Socket, alert: u8) {
    _ = socket.write_all(&[ALERT, 3, 3, 0, 2, FATAL, alert]).await;
    // Closing with input unread resets the connection, and the peer may then never see the alert.
    _ = socket.try_read(&mut [], &mut [0; 4096]);
}
