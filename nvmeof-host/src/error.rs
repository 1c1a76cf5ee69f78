//! Why a command or a connection failed.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::{Nsid, Status};
use nvmeof_fabrics::FabricsError;
use nvmeof_fabrics::auth::AuthError;
use nvmeof_transport::host::Response;
use nvmeof_transport::{Address, AddressError, Error as TransportError};

/// Why a command or a connection failed. The message names the cause, and starts with the address if
/// the network did not let a connection be made.
///
/// It converts to an [`io::Error`], which keeps it inside. A command's [`Status`] is then in the
/// chain of [sources](std::error::Error::source), where `nvmeof-target` finds it to pass it on.
#[derive(Clone, Debug, derive_more::Display, derive_more::From)]
#[non_exhaustive]
pub enum Error {
    /// The controller completed the command with this status.
    #[display("{_0}")]
    Status(Status),
    /// The target refused a Connect.
    #[display("{_0}")]
    Refused(FabricsError),
    /// One side did not accept the other's DH-HMAC-CHAP key or messages.
    #[display("authentication failed: {_0}")]
    Authentication(AuthError),
    /// The connection could not be made, or was lost.
    #[display("{_0}")]
    #[from(nvmeof_transport::Error)]
    Transport(Arc<nvmeof_transport::Error>),
    /// The target took too long.
    #[display("{}{what} took more than {limit:?}", address.map(|it| format!("{it}: ")).unwrap_or_default())]
    #[non_exhaustive]
    Timeout {
        /// What was waited for.
        what: &'static str,
        /// The time limit.
        limit: Duration,
        /// Where it was connecting to, if that is what it waited for.
        address: Option<Address>,
    },
    /// A host name has no address.
    #[display("{_0}")]
    Lookup(AddressError),
    /// The target broke a rule of the protocol.
    #[display("the target misbehaved: {_0}")]
    Protocol(String),
    /// The target lacks something that is needed, or needs something that this host lacks.
    #[display("{_0}")]
    Unsupported(String),
    /// The arguments do not make a valid command, so none was sent.
    #[display("{_0}")]
    InvalidRequest(String),
    /// The controller has no such namespace.
    #[display("there is no namespace {_0}")]
    NoNamespace(Nsid),
    /// The namespace at this address is not the disk that a [`Multipath`](crate::Multipath) is for.
    #[display("the namespace at {_0} is a different disk")]
    DifferentDisk(Address),
    /// This host has shut down, reset or disconnected the controller or the queue.
    #[display("the queue has been closed")]
    Closed,
    /// No path could take the command in time. This holds the last failure.
    #[display("no path to the namespace works: {_0}")]
    NoPath(Box<Error>),
    /// A path was lost under a command that is not safe to send twice.
    #[display("the command may or may not have taken effect: {_0}")]
    OutcomeUnknown(Box<Error>),
    /// A flush cannot vouch for writes that completed earlier, since the target may have restarted.
    /// See [`Multipath::accept_lost_writes`](crate::Multipath::accept_lost_writes).
    #[display("the target may have restarted, and lost writes that were not flushed")]
    WritesLost,
}

impl Error {
    /// The status that the controller gave, if it gave one. To test for one, use [`is`](Self::is).
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Status(status) => Some(*status),
            Self::Refused(refusal) => Some(refusal.status()),
            Self::NoPath(last) => last.status(),
            _ => None,
        }
    }

    /// Whether the controller gave `status`, with or without flags such as Do Not Retry.
    pub fn is(&self, status: Status) -> bool {
        self.status().is_some_and(|given| given.code() == status.code())
    }

    /// Whether the same call may succeed later: after a status without Do Not Retry as it is, and
    /// after a lost connection or a timeout on a new controller.
    ///
    /// That does not make it safe. A command that was lost with its connection may have run, or may
    /// still run, which only a [`Multipath`](crate::Multipath) rules out.
    pub fn is_retryable(&self) -> bool {
        use TransportError::{Closed, Down, Io, Reset};
        match self {
            Self::Transport(error) => matches!(**error, Closed | Reset | Down(_) | Io(_)),
            Self::Timeout { .. } | Self::Lookup(_) => true,
            Self::NoPath(last) => last.is_retryable(),
            _ => self.status().is_some_and(|status| !status.do_not_retry()),
        }
    }

    /// Names `address` in a failure to connect, in whose message the network has not.
    pub(crate) fn at(mut self, address: Address) -> Self {
        match &mut self {
            Self::Timeout { address: place, .. } => *place = Some(address),
            Self::Transport(error) => match Arc::get_mut(error) {
                Some(TransportError::Down(cause)) => *cause = format!("{address}: {cause}"),
                Some(TransportError::Io(error)) => {
                    let cause = std::mem::replace(error, ErrorKind::Other.into());
                    *error = io::Error::new(cause.kind(), Unreachable { address, cause });
                }
                _ => {}
            },
            _ => {}
        }
        self
    }

    fn kind(&self) -> ErrorKind {
        match self {
            Self::Status(status) => match status.code() {
                Status::CAPACITY_EXCEEDED => ErrorKind::StorageFull,
                Status::NAMESPACE_WRITE_PROTECTED => ErrorKind::ReadOnlyFilesystem,
                Status::ACCESS_DENIED | Status::RESERVATION_CONFLICT => ErrorKind::PermissionDenied,
                Status::INVALID_OPCODE => ErrorKind::Unsupported,
                Status::INVALID_FIELD | Status::LBA_OUT_OF_RANGE => ErrorKind::InvalidInput,
                _ if status.is_path_error() => ErrorKind::NotConnected,
                _ => ErrorKind::Other,
            },
            Self::Refused(_) => ErrorKind::ConnectionRefused,
            Self::Authentication(_) => ErrorKind::PermissionDenied,
            Self::Timeout { .. } => ErrorKind::TimedOut,
            // A target that breaks the protocol loses its connections.
            Self::Transport(_) | Self::Protocol(_) | Self::Closed | Self::NoPath(_) => {
                ErrorKind::NotConnected
            }
            Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::InvalidRequest(_) => ErrorKind::InvalidInput,
            Self::NoNamespace(_) | Self::Lookup(_) => ErrorKind::NotFound,
            Self::OutcomeUnknown(cause) => cause.kind(),
            Self::DifferentDisk(_) | Self::WritesLost => ErrorKind::Other,
        }
    }

    pub(crate) fn is_tls_refusal(&self) -> bool {
        matches!(self, Self::Transport(error) if matches!(**error, nvmeof_transport::Error::Tls(_)))
    }

    pub(crate) fn protocol(rule: impl ToString) -> Self {
        Self::Protocol(rule.to_string())
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Status(status) => Some(status),
            // Not its status, whose code means something else to any command but Connect.
            Self::Refused(refusal) => Some(refusal),
            Self::Authentication(cause) => Some(cause),
            Self::Transport(cause) => match &**cause {
                TransportError::Io(cause) => Some(cause),
                other => Some(other),
            },
            Self::Lookup(cause) => Some(cause),
            Self::NoPath(cause) | Self::OutcomeUnknown(cause) => Some(&**cause),
            _ => None,
        }
    }
}

/// A lost connection is [`ErrorKind::NotConnected`], and a timeout [`ErrorKind::TimedOut`].
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{address}: {cause}")]
struct Unreachable {
    address: Address,
    #[source]
    cause: io::Error,
}

/// Turns a failed completion into an error.
pub(crate) fn successful(response: Response) -> Result<Response, Error> {
    let status = response.completion.status();
    if status.is_success() { Ok(response) } else { Err(Error::Status(status)) }
}

/// Tells a refusal, which leaves the connection usable, from other failures.
pub(crate) fn refusable<T>(outcome: Result<T, Error>) -> Result<Result<T, Status>, Error> {
    match outcome {
        Err(Error::Status(status)) => Ok(Err(status)),
        outcome => outcome.map(Ok),
    }
}

/// Passes over a refusal of something optional, but not over a broken connection.
pub(crate) fn optional<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    refusable(outcome).map(Result::ok)
}

pub(crate) async fn within<T>(
    limit: Duration,
    what: &'static str,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    tokio::time::timeout(limit, work).await.unwrap_or(Err(Error::Timeout {
        what,
        limit,
        address: None,
    }))
}
