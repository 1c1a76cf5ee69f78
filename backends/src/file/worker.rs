//! One worker's I/O on a file.

use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustix::io::Errno;
use tokio::sync::Semaphore;

use super::File;
use super::disk::{Disk, Offload};
use super::ring::{LocalDisk, Outcome, Ring};
use super::sync::Syncer;
use super::threads::Queue;
use super::transfer::{Direction, Transfer};
use crate::block_io::{copy_by_reading, zero_by_writing};
use crate::bounds::{span, within};
use crate::{BlockIo, Buffer};

pub(super) struct FileIo {
    disk: LocalDisk,
    ring: Option<Ring>,
    calls: Arc<Semaphore>,
    syncer: Arc<Syncer>,
}

impl FileIo {
    pub(super) fn new(file: &File, ring: Option<Ring>) -> Self {
        let disk = Rc::new(Arc::clone(&file.disk));
        Self { disk, ring, calls: Arc::clone(&file.calls), syncer: Arc::clone(&file.syncer) }
    }

    pub(super) fn check_writable(&self) -> io::Result<()> {
        if self.disk.read_only { Err(Errno::ROFS.into()) } else { self.disk.watch.check() }
    }

    async fn transfer(
        &self,
        direction: Direction,
        offset: u64,
        buffer: Buffer,
    ) -> io::Result<Buffer> {
        let (watch, length) = (&self.disk.watch, buffer.len() as u64);
        let range = span(offset, length, self.disk.size())?;
        if direction == Direction::Write {
            watch.glance_at_tail(&self.disk.file, range.end);
        }
        watch.check()?;
        let transfer = Transfer::new(direction, offset, buffer);
        #[cfg(test)]
        let transfer = transfer.in_calls_of(self.disk.hooks.max_call.get().copied());
        // Both engines glance at the storage before they write, and after they have read.
        let outcome = match &self.ring {
            Some(ring) => ring.run(&self.disk, transfer).await,
            None => Outcome::NeedsThread(transfer),
        };
        match outcome {
            Outcome::NeedsThread(transfer) => self.blocking(|disk| transfer.run(disk)).await,
            // Looking for its cause may block.
            Outcome::Done(Err(error)) if watch.failure().is_none() => {
                self.blocking(|_| Err(error)).await
            }
            Outcome::Done(result) => watch.check().and(result),
        }
    }

    /// Makes `call` on another thread. If the storage has failed for good, that is the error.
    pub(super) async fn blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Disk) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let turn = Arc::clone(&self.calls).acquire_owned().await.map_err(io::Error::other)?;
        let disk = Arc::clone(&self.disk);
        let call = move || {
            let _turn = turn;
            call(&disk).inspect_err(|error| disk.diagnose(error))
        };
        let result = Queue::Io(self.disk.device).run(call).await;
        self.disk.watch.check().and(result)
    }
}

// `write_durably` is the default, a write and a flush. A write with RWF_DSYNC could take a
// writeback error away from a sync that runs beside it.
impl BlockIo for FileIo {
    async fn read(&self, offset: u64, buffer: Buffer) -> io::Result<Buffer> {
        self.transfer(Direction::Read, offset, buffer).await
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        self.check_writable()?;
        self.transfer(Direction::Write, offset, data).await.map(drop)
    }

    async fn flush(&self) -> io::Result<()> {
        // A failed sync comes first, since storage that is gone has lost those writes all the same.
        self.syncer.check()?;
        self.disk.watch.check()?;
        if self.disk.is_open_for_writing {
            self.syncer.flush(&self.disk).await?;
        }
        self.disk.watch.check()
    }

    async fn write_zeroes(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        self.check_writable()?;
        let checked = within(range.clone(), self.disk.size())?;
        match self.blocking(move |disk| disk.zero(checked, deallocate)).await? {
            Offload::Done => Ok(()),
            Offload::Unsupported => zero_by_writing(self, range).await,
        }
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.check_writable()?;
        let range = within(range, self.disk.size())?;
        if self.disk.is_device {
            self.blocking(move |disk| disk.discard_on_device(range)).await
        } else if self.disk.punches_holes {
            self.write_zeroes(range, true).await
        } else {
            Ok(())
        }
    }

    async fn copy(&self, source: Range<u64>, destination: u64) -> io::Result<()> {
        self.check_writable()?;
        let checked = within(source.clone(), self.disk.size())?;
        span(destination, source.end - source.start, self.disk.size())?;
        if !self.disk.is_device
            && self.blocking(move |disk| disk.copy(disk, checked, destination)).await?
                == Offload::Done
        {
            return Ok(());
        }
        copy_by_reading(self, source, destination).await
    }
}
