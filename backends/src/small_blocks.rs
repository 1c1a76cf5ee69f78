//! Small blocks over storage that only does large ones.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use nvmeof_io::{Access, Pool, RangeGuard, RangeLock};

use crate::block_io::chunks;
use crate::bounds::{span, within};
use crate::{Backend, BlockIo, Buffer, Handle, Loan, Worker};

/// Offers smaller blocks than the backend inside it can do, such as 512 bytes on a 4Kn disk.
///
/// A write to part of a large block reads that block, changes it and writes it back, under a lock
/// that all workers share. Requests for whole large blocks pass through without a copy. A power
/// failure that tears a large block can damage all the small blocks in it.
#[derive(Debug)]
pub struct SmallBlocks {
    inner: Arc<dyn Backend>,
    block_size: u32,
    lock: Arc<RangeLock>,
}

impl SmallBlocks {
    /// Offers blocks of `block_size` bytes on `inner`, which nothing else may write to.
    ///
    /// # Panics
    ///
    /// If `block_size` is not a power of two, 512 or more.
    pub fn new(inner: Arc<dyn Backend>, block_size: u32) -> Self {
        assert!(
            block_size.is_power_of_two() && block_size >= 512,
            "no block has {block_size} bytes"
        );
        Self { inner, block_size, lock: Arc::default() }
    }
}

#[async_trait(?Send)]
impl Backend for SmallBlocks {
    fn size(&self) -> u64 {
        let size = self.inner.size();
        size - size % u64::from(self.inner.block_size().max(self.block_size))
    }

    async fn open(&self) -> io::Result<Handle> {
        self.open_on(&Worker::new()).await
    }

    async fn open_on(&self, worker: &Worker) -> io::Result<Handle> {
        Ok(Handle::new(SmallBlocksIo {
            inner: self.inner.open_on(worker).await?,
            backend: Arc::clone(&self.inner),
            large: self.inner.block_size().into(),
            lock: Arc::clone(&self.lock),
        }))
    }

    fn block_size(&self) -> u32 {
        self.block_size
    }

    fn inner(&self) -> Option<&dyn Backend> {
        Some(&*self.inner)
    }

    async fn next_allocated(&self, offset: u64) -> io::Result<Option<Range<u64>>> {
        self.inner.next_allocated(offset).await
    }

    fn discard_zeroes(&self) -> bool {
        self.inner.discard_zeroes()
    }
}

struct SmallBlocksIo {
    inner: Handle,
    backend: Arc<dyn Backend>,
    /// The inner block size.
    large: u64,
    /// Held over whole large blocks.
    lock: Arc<RangeLock>,
}

impl SmallBlocksIo {
    fn span(&self, offset: u64, length: usize) -> io::Result<Range<u64>> {
        span(offset, length as u64, self.round_down(self.backend.size()))
    }

    fn within(&self, range: Range<u64>) -> io::Result<Range<u64>> {
        within(range, self.round_down(self.backend.size()))
    }

    fn round_down(&self, offset: u64) -> u64 {
        offset & !(self.large - 1)
    }

    fn is_aligned(&self, range: &Range<u64>) -> bool {
        (range.start | range.end) & (self.large - 1) == 0
    }

    /// The large blocks that `range` touches.
    fn widen(&self, range: &Range<u64>) -> Range<u64> {
        self.round_down(range.start)..range.end.next_multiple_of(self.large)
    }

    async fn lock(&self, range: &Range<u64>, access: Access) -> RangeGuard<'_> {
        self.lock.lock(self.widen(range), access).await
    }

    /// The large blocks that `range` touches, in runs that fit a buffer.
    fn runs(&self, range: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let blocks = self.widen(range);
        let end = blocks.end;
        let run = move |start: u64| start..end.min(start.saturating_add(Pool::MAX_BUFFER as u64));
        blocks.step_by(Pool::MAX_BUFFER).map(run)
    }

    async fn read_unaligned(&self, range: Range<u64>, buffer: &mut [u8]) -> io::Result<()> {
        for run in self.runs(&range) {
            let blocks = self.inner.read(run.start, buffer_for(&run)).await?;
            buffer[overlap(&range, &run)].copy_from_slice(&blocks[overlap(&run, &range)]);
        }
        Ok(())
    }

    /// Writes `data` to `range`, whose large blocks are locked, and keeps the rest of them.
    async fn patch(&self, range: Range<u64>, data: &[u8]) -> io::Result<()> {
        for run in self.runs(&range) {
            let mut blocks = buffer_for(&run);
            let first = (run.start < range.start).then_some(run.start);
            let last = (range.end < run.end).then_some(run.end - self.large);
            for start in first.into_iter().chain(last.filter(|_| last != first)) {
                let edge = start..start + self.large;
                let old = self.inner.read(start, buffer_for(&edge)).await?;
                blocks[overlap(&run, &edge)].copy_from_slice(&old);
            }
            blocks[overlap(&run, &range)].copy_from_slice(&data[overlap(&range, &run)]);
            self.inner.write(run.start, blocks).await?;
        }
        Ok(())
    }

    /// Copies `source` to `destination`, whose large blocks are locked.
    async fn copy_unaligned(&self, source: Range<u64>, destination: u64) -> io::Result<()> {
        for (offset, length) in chunks(source.clone()) {
            let (mut data, to) = (Buffer::zeroed(length), destination + (offset - source.start));
            self.read_unaligned(offset..offset + length as u64, &mut data).await?;
            self.patch(to..to + length as u64, &data).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// The large blocks that lie wholly in `range`.
    fn middle(&self, range: &Range<u64>) -> Range<u64> {
        let start = range.start.next_multiple_of(self.large).min(range.end);
        start..self.round_down(range.end).max(start)
    }

    /// Zeroes what `range`, which is locked, has on either side of its middle.
    async fn zero_edges(&self, range: &Range<u64>) -> io::Result<()> {
        let middle = self.middle(range);
        for edge in [range.start..middle.start, middle.end..range.end] {
            if !edge.is_empty() {
                self.patch(edge.clone(), &buffer_for(&edge)).await?;
            }
        }
        Ok(())
    }
}

fn buffer_for(range: &Range<u64>) -> Buffer {
    Buffer::zeroed((range.end - range.start) as usize)
}

/// Where the bytes that it shares with `other` lie in a buffer that holds `range`.
fn overlap(range: &Range<u64>, other: &Range<u64>) -> Range<usize> {
    let index = |offset: u64| (offset.clamp(range.start, range.end) - range.start) as usize;
    index(other.start)..index(other.end)
}

impl BlockIo for SmallBlocksIo {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        let range = self.span(offset, buffer.len())?;
        let _held = self.lock(&range, Access::Shared).await;
        if self.is_aligned(&range) {
            return self.inner.read(offset, buffer).await;
        }
        self.read_unaligned(range, &mut buffer).await?;
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        let range = self.span(offset, data.len())?;
        let _held = self.lock(&range, Access::Exclusive).await;
        if self.is_aligned(&range) {
            self.inner.write(offset, data).await
        } else {
            self.patch(range, &data).await
        }
    }

    async fn flush(&self) -> io::Result<()> {
        self.inner.flush().await
    }

    async fn write_durably(&self, offset: u64, data: Buffer) -> io::Result<()> {
        let range = self.span(offset, data.len())?;
        let held = self.lock(&range, Access::Exclusive).await;
        if self.is_aligned(&range) {
            return self.inner.write_durably(offset, data).await;
        }
        self.patch(range, &data).await?;
        drop(held);
        self.inner.flush().await
    }

    async fn write_zeroes(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        let range = self.within(range)?;
        let _held = self.lock(&range, Access::Exclusive).await;
        self.zero_edges(&range).await?;
        match self.middle(&range) {
            middle if middle.is_empty() => Ok(()),
            middle => self.inner.write_zeroes(middle, deallocate).await,
        }
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        let range = self.within(range)?;
        let _held = self.lock(&range, Access::Exclusive).await;
        if self.backend.discard_zeroes() {
            self.zero_edges(&range).await?;
        }
        match self.middle(&range) {
            middle if middle.is_empty() => Ok(()),
            middle => self.inner.discard(middle).await,
        }
    }

    async fn copy(&self, source: Range<u64>, destination: u64) -> io::Result<()> {
        let source = self.within(source)?;
        let written =
            self.within(destination..destination.wrapping_add(source.end - source.start))?;
        let _held = self.lock(&written, Access::Exclusive).await;
        if !self.is_aligned(&source) || !self.is_aligned(&written) {
            return self.copy_unaligned(source, destination).await;
        }
        self.inner.copy(source, destination).await
    }

    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        if !self.is_aligned(&range) {
            return None;
        }
        // A change that is made in several steps must not be seen between two of them.
        let _held = self.lock.try_lock(range.clone(), Access::Shared)?;
        self.inner.lend(range)
    }

    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        let range = self.span(offset, data.len()).ok().filter(|range| self.is_aligned(range));
        let held = range.and_then(|range| self.lock.try_lock(range, Access::Exclusive));
        held.is_some() && self.inner.try_write(offset, data)
    }
}
