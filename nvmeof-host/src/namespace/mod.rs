//! The I/O commands of a namespace.

mod cursor;
mod info;
mod reservation;
mod transfer;

use std::ops::Range;
use std::sync::Arc;

use nvme_proto::nvm::{
    BlockCommand, BlockCount, CopyCommand, CopyRange, DatasetAttributes, DatasetManagement,
    DatasetRange, Flush, NvmCommand, RangeCount, WriteZeroes,
};
use nvme_proto::{Lba, Nsid};
use nvmeof_transport::Buffer;
use zerocopy::IntoBytes;

pub use self::cursor::Cursor;
pub use self::info::NamespaceInfo;
pub use self::reservation::{Registrant, Reservations};
use crate::failover::Router;
use crate::operation::Operation;
use crate::{Error, IoQueue};

/// A disk that many tasks can use at once, from [`IoQueue::namespace`] or
/// [`Multipath::namespace`](crate::Multipath::namespace).
///
/// Reads and writes may have any size. One of more than [`NamespaceInfo::max_blocks`] is several
/// commands, one after another, so it can fail part of the way. Most other calls are one command. A
/// status other than success is [`Error::Status`].
#[derive(Clone, Debug)]
pub struct Namespace {
    info: NamespaceInfo,
    route: Route,
}

#[derive(Clone, Debug)]
pub(crate) enum Route {
    Queue(IoQueue),
    Paths(Arc<Router>),
}

impl IoQueue {
    /// Identifies a namespace, and gives a handle that sends its commands on this queue.
    pub async fn namespace(&self, nsid: Nsid) -> Result<Namespace, Error> {
        let info = self.controller().namespace_info(nsid).await?;
        Ok(Namespace::new(info, Route::Queue(self.clone())))
    }
}

impl Namespace {
    pub(crate) fn new(info: NamespaceInfo, route: Route) -> Self {
        Self { info, route }
    }

    /// What it was like when this handle was made. Blocks added since can be used all the same.
    pub fn info(&self) -> &NamespaceInfo {
        &self.info
    }

    /// Its size in blocks. That of a [`Multipath`](crate::Multipath) follows the target's; on a plain
    /// queue it is that of [`info`](Self::info).
    pub fn blocks(&self) -> u64 {
        match &self.route {
            Route::Queue(_) => self.info.blocks,
            Route::Paths(router) => router.table.blocks(),
        }
    }

    /// The same in bytes.
    pub fn size(&self) -> u64 {
        self.blocks().saturating_mul(self.info.block_size.into())
    }

    /// Puts every completed write on stable storage.
    pub async fn flush(&self) -> Result<(), Error> {
        self.send(NvmCommand::Flush(Flush::new(self.info.nsid)), &[]).await
    }

    /// Says that up to 256 ranges are no longer needed.
    pub async fn deallocate(&self, ranges: &[DatasetRange]) -> Result<(), Error> {
        let command = DatasetManagement::new(
            self.info.nsid,
            range_count(ranges.len())?,
            DatasetAttributes::DEALLOCATE,
        );
        self.send(NvmCommand::DatasetManagement(command), ranges.as_bytes()).await
    }

    /// Says that a range of any length is no longer needed.
    pub async fn deallocate_range(&self, Range { start, end }: Range<Lba>) -> Result<(), Error> {
        // Half of what a range can hold, so that every piece is aligned as the first one is.
        const STEP: u64 = 1 << 31;
        for first in (start.0..end.0).step_by(STEP as usize) {
            self.deallocate(&[DatasetRange::new(Lba(first), STEP.min(end.0 - first) as u32)])
                .await?;
        }
        Ok(())
    }

    /// Zeroes up to 65,536 blocks. With `deallocate` the controller may free their space.
    pub async fn write_zeroes(&self, lba: Lba, blocks: u32, deallocate: bool) -> Result<(), Error> {
        let mut command = WriteZeroes::new(self.extent(lba, blocks)?);
        command.deallocate = deallocate;
        self.send(NvmCommand::WriteZeroes(command), &[]).await
    }

    /// Fails with Compare Failure unless the blocks hold `expected`.
    pub async fn compare(&self, lba: Lba, expected: &[u8]) -> Result<(), Error> {
        self.send(NvmCommand::Compare(self.transfer(lba, expected.len())?), expected).await
    }

    /// Atomically writes `data` if the blocks hold `expected`, and otherwise fails with Compare
    /// Failure.
    pub async fn compare_and_write(
        &self,
        lba: Lba,
        expected: &[u8],
        data: &[u8],
    ) -> Result<(), Error> {
        if expected.len() != data.len() {
            return Err(Error::InvalidRequest("the old and new data differ in length".to_owned()));
        }
        let io = self.transfer(lba, data.len())?;
        self.run(Operation::CompareAndWrite { io, expected, data }).await.map(drop)
    }

    /// Has the controller check that it can read up to 65,536 blocks.
    pub async fn verify(&self, lba: Lba, blocks: u32) -> Result<(), Error> {
        self.send(NvmCommand::Verify(self.extent(lba, blocks)?), &[]).await
    }

    /// Has the controller copy up to 256 ranges, one after another, to `destination`.
    pub async fn copy(&self, sources: &[CopyRange], destination: Lba) -> Result<(), Error> {
        let command = CopyCommand::new(self.info.nsid, destination, range_count(sources.len())?);
        self.send(NvmCommand::Copy(command), sources.as_bytes()).await
    }

    async fn send(&self, command: NvmCommand, data: &[u8]) -> Result<(), Error> {
        self.run(Operation::Send(command, data)).await.map(drop)
    }

    async fn run(&self, operation: Operation<'_>) -> Result<Buffer, Error> {
        match &self.route {
            Route::Queue(queue) => Ok(operation.attempt(queue).await?),
            Route::Paths(router) => router.run(operation).await,
        }
    }

    /// The blocks that `length` bytes of data are for.
    fn transfer(&self, lba: Lba, length: usize) -> Result<BlockCommand, Error> {
        let NamespaceInfo { block_size, max_blocks, .. } = self.info;
        let blocks = length / block_size as usize;
        if !length.is_multiple_of(block_size as usize)
            || !(1..=max_blocks as usize).contains(&blocks)
        {
            return Err(Error::InvalidRequest(format!(
                "a command moves 1 to {max_blocks} blocks of {block_size} bytes, not {length} bytes"
            )));
        }
        self.extent(lba, blocks as u32)
    }

    fn extent(&self, lba: Lba, blocks: u32) -> Result<BlockCommand, Error> {
        let count = BlockCount::new(blocks).ok_or_else(|| {
            Error::InvalidRequest(format!("a command covers 1 to 65536 blocks, not {blocks}"))
        })?;
        Ok(BlockCommand::new(self.info.nsid, lba, count))
    }
}

fn range_count(ranges: usize) -> Result<RangeCount, Error> {
    let count = u32::try_from(ranges).ok().and_then(RangeCount::new);
    count.ok_or_else(|| {
        Error::InvalidRequest(format!("a command has 1 to 256 ranges, not {ranges}"))
    })
}
