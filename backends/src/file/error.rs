//! Why a file could not be opened.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// Why [`File::open`](super::File::open) failed. It prints as one line with the path and the cause.
#[derive(Debug, thiserror::Error)]
#[error("cannot open {path:?}: {cause}")]
pub struct FileError {
    path: PathBuf,
    cause: Cause,
}

impl FileError {
    pub(super) fn new(path: &Path, cause: Cause) -> Self {
        Self { path: path.to_owned(), cause }
    }

    /// The path that was asked for.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The kind of cause. Storage that is mounted or in use gives [`ErrorKind::ResourceBusy`].
    pub fn kind(&self) -> ErrorKind {
        match &self.cause {
            Cause::System(error) | Cause::CannotLock(error) | Cause::Identity(error) => {
                error.kind()
            }
            Cause::WrongType(_) | Cause::Empty | Cause::TooSmall(_) => ErrorKind::InvalidInput,
            Cause::Claimed
            | Cause::Locked
            | Cause::BacksLoop(_)
            | Cause::Swap
            | Cause::Nvmet(_) => ErrorKind::ResourceBusy,
            Cause::ReadOnlyDevice => ErrorKind::ReadOnlyFilesystem,
            Cause::NoDirectIo | Cause::UnalignedTail(_) | Cause::NoIoUring(_) => {
                ErrorKind::Unsupported
            }
        }
    }
}

impl From<FileError> for io::Error {
    fn from(error: FileError) -> Self {
        Self::new(error.kind(), error)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    System(#[from] io::Error),
    #[error("it is {0}, not a regular file or block device")]
    WrongType(&'static str),
    #[error("it is empty")]
    Empty,
    #[error("it is smaller than one block of {0} bytes")]
    TooSmall(u32),
    #[error("it is mounted or in use")]
    Claimed,
    #[error("it is in use: another program or namespace has locked it")]
    Locked,
    #[error("it is in use as the backing file of {0}")]
    BacksLoop(String),
    #[error("it is in use as swap")]
    Swap,
    #[error("it is in use: the kernel's target serves it in {0:?}; disable that namespace first")]
    Nvmet(String),
    #[error("it cannot be locked: {0}")]
    CannotLock(io::Error),
    #[error("the device is read-only, and can only be opened as such")]
    ReadOnlyDevice,
    #[error("O_DIRECT was demanded, but its file system does not support it")]
    NoDirectIo,
    #[error(
        "O_DIRECT was demanded, but could not reach its end; extend it to a multiple of {0} bytes"
    )]
    UnalignedTail(u32),
    #[error("io_uring was demanded, but is unavailable: {0}")]
    NoIoUring(io::Error),
    #[error("its id cannot be read or stored: {0}")]
    Identity(io::Error),
}

impl From<rustix::io::Errno> for Cause {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::System(errno.into())
    }
}
