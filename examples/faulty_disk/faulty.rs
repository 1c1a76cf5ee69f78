//! A backend that wraps another, and makes some of its operations slow or fail.

use std::io::{self, ErrorKind};
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use clap::{Args, ValueEnum};
use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, async_trait};

/// Which operations suffer, and how. They are counted, not drawn by lot, so a run can be repeated.
#[derive(Debug, Args)]
pub(crate) struct Faults {
    /// The operations that count
    #[arg(long, value_name = "LIST", value_delimiter = ',', default_value = "read,write,flush")]
    on: Vec<Operation>,
    /// How long a slow operation waits, in milliseconds
    #[arg(long, value_name = "MS")]
    delay: Option<u64>,
    /// Delay only every Nth operation
    #[arg(long, value_name = "N", default_value = "1", requires = "delay")]
    delay_every: NonZero<u64>,
    /// Fail every Nth operation
    #[arg(long, value_name = "N")]
    fail_every: Option<NonZero<u64>>,
    /// The status that the host then gets
    #[arg(long, default_value = "media", requires = "fail_every")]
    status: Status,
    #[arg(skip)]
    count: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Operation {
    Read,
    Write,
    Flush,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Status {
    /// Unrecovered Read Error or Write Fault, with Do Not Retry
    Media,
    /// Internal Path Error, which a host may retry; Write Fault for a Flush or a FUA write
    Path,
    /// Capacity Exceeded, with Do Not Retry
    Full,
}

impl Faults {
    async fn inject(&self, operation: Operation) -> io::Result<()> {
        if !self.on.contains(&operation) {
            return Ok(());
        }
        let number = self.count.fetch_add(1, Ordering::Relaxed) + 1;
        if let Some(delay) = self.delay.filter(|_| number % self.delay_every == 0) {
            // Sleeping the thread would hold up every host that this worker serves.
            tokio::time::sleep(Duration::from_millis(delay)).await;
        }
        if self.fail_every.is_none_or(|every| number % every != 0) {
            return Ok(());
        }
        // The target chooses the status by the kind of error.
        let kind = match self.status {
            Status::Media => ErrorKind::Other,
            Status::Path => ErrorKind::TimedOut,
            Status::Full => ErrorKind::StorageFull,
        };
        Err(io::Error::new(kind, "an injected fault"))
    }
}

/// `T` is the backend that all workers share, or one worker's handle on it.
#[derive(Debug)]
pub(crate) struct Faulty<T> {
    pub(crate) inner: T,
    pub(crate) faults: Arc<Faults>,
}

#[async_trait(?Send)]
impl Backend for Faulty<Box<dyn Backend>> {
    fn size(&self) -> u64 {
        self.inner.size()
    }

    fn inner(&self) -> Option<&dyn Backend> {
        Some(&*self.inner)
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(Faulty { inner: self.inner.open().await?, faults: self.faults.clone() }))
    }
}

// The defaults of the other methods are built on these three, so nothing gets past the faults.
impl BlockIo for Faulty<Handle> {
    async fn read(&self, offset: u64, buffer: Buffer) -> io::Result<Buffer> {
        self.faults.inject(Operation::Read).await?;
        self.inner.read(offset, buffer).await
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        self.faults.inject(Operation::Write).await?;
        self.inner.write(offset, data).await
    }

    async fn flush(&self) -> io::Result<()> {
        self.faults.inject(Operation::Flush).await?;
        self.inner.flush().await
    }
}
