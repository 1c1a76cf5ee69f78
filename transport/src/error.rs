//! Why a port or a connection failed.

use std::io;

/// Why a port or a connection failed. The message names the cause, but not the address.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The peer closed the connection. On an I/O queue, any other error ends the association.
    #[error("the peer closed the connection")]
    Closed,
    /// The connection was torn down without being closed, by the peer or by the network.
    #[error("the connection was reset")]
    Reset,
    /// The peer broke a rule of the transport, or says that we did.
    #[error("{0}")]
    Protocol(Box<dyn std::error::Error + Send + Sync>),
    /// One side refused the other's key, or its use of TLS or of plain text.
    #[error("{0}")]
    Tls(String),
    /// An address or a device is not there now, but may come. A target keeps trying such a port.
    #[error("{0}")]
    Down(String),
    /// This machine cannot run the transport as it is set up. The message names the fix.
    #[error("{0}")]
    Unsupported(String),
    /// The operating system or the device reported an error.
    #[error("{0}")]
    Io(io::Error),
}

impl Error {
    /// A broken rule of the transport.
    pub fn protocol(rule: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Protocol(rule.into())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            // A reset that follows a close shows as a broken pipe.
            BrokenPipe | UnexpectedEof => Self::Closed,
            ConnectionReset => Self::Reset,
            _ => Self::Io(error),
        }
    }
}
