//! Why a command or a connection failed.

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::{Nsid, Status};
use nvmeof_fabrics::FabricsError;
use nvmeof_fabrics::auth::AuthError;
use nvmeof_transport::Address;
use nvmeof_transport::host::Response;

/// Why a command or a connection failed. The message names the cause.
#[derive(Clone, Debug, thiserror::Error, derive_more::From)]
#[non_exhaustive]
pub enum Error {
    /// The controller completed the command with this status.
    #[error("{0}")]
    Status(Status),
    /// The target refused a Connect.
    #[error("{0}")]
    Refused(FabricsError),
    /// One side did not accept the other's DH-HMAC-CHAP key or messages.
    #[error("authentication failed: {0}")]
    Authentication(AuthError),
    /// The connection could not be made, or was lost.
    #[error("{0}")]
    #[from(nvmeof_transport::Error)]
    Transport(Arc<nvmeof_transport::Error>),
    /// The target took too long.
    #[error("{what} took more than {limit:?}")]
    #[non_exhaustive]
    Timeout {
        /// What was waited for.
        what: &'static str,
        /// The time limit.
        limit: Duration,
    },
    /// The target broke a rule of the protocol.
    #[error("the target misbehaved: {0}")]
    Protocol(String),
    /// The target lacks something that is needed, or needs something that this host lacks.
    #[error("{0}")]
    Unsupported(String),
    /// The arguments do not make a valid command, so none was sent.
    #[error("{0}")]
    InvalidRequest(String),
    /// The controller has no such namespace.
    #[error("there is no namespace {0}")]
    NoNamespace(Nsid),
    /// The namespace at this address is not the disk that a [`Multipath`](crate::Multipath) is for.
    #[error("the namespace at {0} is a different disk")]
    DifferentDisk(Address),
    /// This host has shut down, reset or disconnected the controller or the queue.
    #[error("the queue has been closed")]
    Closed,
    /// No path could take the command in time. This holds the last failure.
    #[error("no path to the namespace works: {0}")]
    NoPath(Box<Error>),
    /// A path was lost under a command that is not safe to send twice.
    #[error("the command may or may not have taken effect: {0}")]
    OutcomeUnknown(Box<Error>),
}

impl Error {
    /// The status that the controller gave, if it gave one. Compare its [`Status::code`].
    pub fn status(&self) -> Option<Status> {
        match self {
            Self::Status(status) => Some(*status),
            Self::Refused(refusal) => Some(refusal.status()),
            Self::NoPath(last) => last.status(),
            _ => None,
        }
    }

    pub(crate) fn is_tls_refusal(&self) -> bool {
        matches!(self, Self::Transport(error) if matches!(**error, nvmeof_transport::Error::Tls(_)))
    }

    pub(crate) fn protocol(rule: impl ToString) -> Self {
        Self::Protocol(rule.to_string())
    }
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
    tokio::time::timeout(limit, work).await.unwrap_or(Err(Error::Timeout { what, limit }))
}
