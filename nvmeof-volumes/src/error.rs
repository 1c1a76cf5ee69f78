//! Why an operation on a pool failed.

use std::fmt::Display;
use std::io;

/// Why an operation failed. It prints as one line that names the cause.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// A kind of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// There is no such volume or snapshot.
    NotFound,
    /// Another volume has the name.
    Exists,
    /// It is being served, or something else has it open.
    InUse,
    /// The volume still has snapshots.
    HasSnapshots,
    /// The volume is larger than the size that it was to grow to.
    WouldShrink,
    /// The size, or the kind of name, does not suit the operation.
    Invalid,
    /// This pool cannot do it.
    Unsupported,
    /// The pool has too little space.
    Full,
    /// The pool cannot be reached, or its storage has failed.
    Storage,
}

impl Error {
    /// The kind of cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl ErrorKind {
    pub(crate) fn because(self, cause: impl Display) -> Error {
        Error { kind: self, message: cause.to_string() }
    }
}

pub(crate) trait Context<T> {
    /// Says what could not be done, in words that follow "cannot".
    fn or_cannot(self, action: impl Display) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn or_cannot(self, action: impl Display) -> Result<T, Error> {
        self.map_err(Into::into).map_err(|cause| {
            let kind = match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorKind::Full,
                io::ErrorKind::ResourceBusy => ErrorKind::InUse,
                io::ErrorKind::AlreadyExists => ErrorKind::Exists,
                io::ErrorKind::FileTooLarge => ErrorKind::Invalid,
                io::ErrorKind::Unsupported => ErrorKind::Unsupported,
                _ => ErrorKind::Storage,
            };
            kind.because(format!("cannot {action}: {cause}"))
        })
    }
}
