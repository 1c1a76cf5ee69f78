//! Why a file could not be opened.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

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

    /// The kind of cause.
    ///
    /// | Kind | Meaning |
    /// |---|---|
    /// | [`NotFound`](ErrorKind::NotFound) | It is missing: there is no such path, no device behind the node, or a device with no capacity |
    /// | [`ResourceBusy`](ErrorKind::ResourceBusy) | It is mounted or in use |
    /// | [`OutOfMemory`](ErrorKind::OutOfMemory) | The process lacks memory, descriptors or threads for now |
    /// | [`InvalidInput`](ErrorKind::InvalidInput), [`Unsupported`](ErrorKind::Unsupported), [`ReadOnlyFilesystem`](ErrorKind::ReadOnlyFilesystem), [`PermissionDenied`](ErrorKind::PermissionDenied) | The path or an option is wrong |
    /// | Any other | What the system reported, such as an I/O error |
    pub fn kind(&self) -> ErrorKind {
        match &self.cause {
            Cause::System(error)
            | Cause::CannotLock(error)
            | Cause::Identity(error)
            | Cause::Identify(error) => match Errno::from_io_error(error) {
                _ if is_gone(error) => ErrorKind::NotFound,
                _ if lacks_descriptors(error) => ErrorKind::OutOfMemory,
                Some(Errno::TXTBSY) => ErrorKind::ResourceBusy,
                _ => error.kind(),
            },
            Cause::NoCapacity => ErrorKind::NotFound,
            Cause::NoThread(_) => ErrorKind::OutOfMemory,
            Cause::WrongType(_) | Cause::Empty | Cause::TooSmall(_) => ErrorKind::InvalidInput,
            Cause::Claimed
            | Cause::Locked
            | Cause::BacksLoop(_)
            | Cause::Swap
            | Cause::Nvmet(_) => ErrorKind::ResourceBusy,
            Cause::ReadOnlyDevice => ErrorKind::ReadOnlyFilesystem,
            Cause::NotNvme
            | Cause::NotVendorOpcode(_)
            | Cause::NoDirectIo
            | Cause::OpenOtherwise(_)
            | Cause::UnalignedTail(_)
            | Cause::NoIoUring(_) => ErrorKind::Unsupported,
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
    #[error("the device has no capacity: it is gone, or has no media")]
    NoCapacity,
    #[error("no thread can be started: {0}")]
    NoThread(io::Error),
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
    #[error("it is open with another setting for `{0}`; remove its namespace, and add it again")]
    OpenOtherwise(&'static str),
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
    #[error("it is not a whole NVMe namespace that has both a generic and a block device")]
    NotNvme,
    #[error("the drive does not answer Identify: {0}")]
    Identify(io::Error),
    #[error("I/O opcode {0:#04x} cannot be listed, since only those from 0x80 are a vendor's")]
    NotVendorOpcode(u8),
}

impl From<Errno> for Cause {
    fn from(errno: Errno) -> Self {
        Self::System(errno.into())
    }
}

/// Whether the kernel says that the device is not there.
pub(super) fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NODEV | Errno::NXIO | Errno::NOMEDIUM))
}

pub(super) fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}
