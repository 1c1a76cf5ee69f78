//! Why a namespace serves no I/O, and what stands in for its storage meanwhile.

use std::io;

use async_trait::async_trait;
use nvmeof_backends::{Backend, BlockIo, Handle};
use nvmeof_io::Buffer;

/// Why a namespace serves no I/O.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outage {
    /// The kind of cause.
    pub kind: OutageKind,
    /// The cause, and what to do about it.
    pub message: String,
}

impl Outage {
    /// An outage of this kind.
    pub fn new(kind: OutageKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }
}

/// What can keep a namespace from serving I/O.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OutageKind {
    /// Its storage is not there, or has gone.
    Missing,
    /// Something else has its storage.
    InUse,
    /// It is not the disk that hosts may take it for, and waits to be
    /// [accepted](crate::Target::accept).
    Changed,
    /// Its backend has failed.
    Failed,
    /// Its backend has not answered for seconds.
    Stalled,
    /// It is no longer configured, and waits for its backend to finish its last commands and flush.
    Removing,
}

impl OutageKind {
    /// Its name in lower case, for labels.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::InUse => "in_use",
            Self::Changed => "changed",
            Self::Failed => "failed",
            Self::Stalled => "stalled",
            Self::Removing => "removing",
        }
    }
}

/// The backend of a namespace that is down. No command gets past the ANA check to it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct NoStorage {
    pub(crate) size: u64,
}

#[async_trait(?Send)]
impl Backend for NoStorage {
    fn size(&self) -> u64 {
        self.size
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(*self))
    }

    fn has_write_cache(&self) -> bool {
        false
    }
}

impl BlockIo for NoStorage {
    async fn read(&self, _: u64, _: Buffer) -> io::Result<Buffer> {
        Err(io::ErrorKind::NotConnected.into())
    }

    async fn write(&self, _: u64, _: Buffer) -> io::Result<()> {
        Err(io::ErrorKind::NotConnected.into())
    }

    async fn flush(&self) -> io::Result<()> {
        Err(io::ErrorKind::NotConnected.into())
    }
}
