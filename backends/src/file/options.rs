//! The choices made when a file is opened.

use std::fmt;

use super::Inherited;

/// How to open a [`File`](super::File).
///
/// ```
/// let mut options = nvmeof_backends::FileOptions::default();
/// options.read_only = true;
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileOptions {
    /// Whether to refuse all changes.
    pub read_only: bool,
    /// Whether to bypass the page cache.
    pub direct: DirectIo,
    /// What carries out reads and writes.
    pub engine: Engine,
    /// Whether a regular file keeps the space of what is discarded or zeroed.
    pub keep_allocated: bool,
    /// The storage of the process that this one takes over from.
    pub inherited: Inherited,
}

/// Whether to bypass the page cache with `O_DIRECT`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DirectIo {
    /// Where the storage allows it, and it can reach every 512-byte block.
    #[default]
    Auto,
    /// Always. Opening fails where the storage does not allow it.
    On,
    /// Never.
    Off,
}

/// What carries out reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Engine {
    /// io_uring, or threads where it is blocked, as it is in most containers.
    #[default]
    Auto,
    /// One io_uring per worker. Opening fails where it is blocked.
    IoUring,
    /// Blocking calls on threads that all files share, up to 32 at a time for each file.
    Threads,
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::IoUring => "io_uring",
            Self::Threads => "threads",
        })
    }
}
