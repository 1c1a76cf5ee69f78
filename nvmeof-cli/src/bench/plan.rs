//! The flags of a run, checked against the disk.

use std::ops::Range;
use std::time::Duration;

use nvme_proto::nvm::{BlockCommand, BlockCount};
use nvme_proto::{Lba, Nsid};
use nvmeof_host::{Controller, NamespaceInfo};
use nvmeof_transport::Pool;

use super::{BenchArgs, Pattern, Point};
use crate::Result;
use crate::units::show_size;

/// Verifying keeps four bytes for each extent.
const MAX_VERIFIED_EXTENTS: u64 = 1 << 28;

/// A run. Its span is a row of extents, each the size of one I/O.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) nsid: Nsid,
    pub(super) pattern: Pattern,
    pub(super) lba_size: usize,
    extent_blocks: BlockCount,
    pub(super) extents: u64,
    pub(super) depth: u16,
    pub(super) queues: u16,
    pub(super) time: Duration,
    pub(super) verify: bool,
    /// Tells this run's data from that of any other.
    pub(super) run_id: u64,
}

impl Plan {
    pub(super) fn new(
        args: &BenchArgs,
        Point { block_size: io_size, depth }: Point,
        disk: &NamespaceInfo,
        controller: &Controller,
    ) -> Result<Self> {
        let &BenchArgs { pattern, queues, verify, .. } = args;
        let (time, max_depth, max_queues) =
            (args.time(), controller.max_depth(), controller.io_queues());
        let (nsid, lba_size) = (disk.nsid, u64::from(disk.block_size));
        let max_size = lba_size * u64::from(disk.max_blocks);
        let fits = io_size.is_multiple_of(lba_size) && io_size <= max_size;
        let blocks = fits.then(|| BlockCount::new((io_size / lba_size) as u32)).flatten();
        let extent_blocks = blocks.ok_or_else(|| {
            format!("--block-size must be a multiple of {lba_size}, up to {}", show_size(max_size))
        })?;
        if pattern.writes() && disk.read_only {
            return Err(format!("namespace {nsid} is read-only"));
        }
        if queues > max_queues {
            return Err(format!(
                "--queues is more than the {max_queues} that the controller allows"
            ));
        }
        let capacity = disk.blocks.saturating_mul(lba_size);
        let span = args.size.unwrap_or(capacity);
        if span > capacity {
            return Err(format!(
                "--size is more than the {} of namespace {nsid}",
                show_size(capacity)
            ));
        }
        let extents = span / io_size;
        if extents < queues.into() {
            return Err(format!(
                "a span of {} has no room for an I/O on each queue",
                show_size(span)
            ));
        }
        let depth = depth.min(max_depth).max(1);
        let run_id = fastrand::u64(..);
        let lba_size = lba_size as usize;
        let mut plan = Self {
            nsid,
            pattern,
            lba_size,
            extent_blocks,
            extents,
            depth,
            queues,
            time,
            verify,
            run_id,
        };
        if plan.tracks_writes() {
            if extents > MAX_VERIFIED_EXTENTS {
                let most = show_size(MAX_VERIFIED_EXTENTS * io_size);
                return Err(format!(
                    "--verify covers up to {most} at this block size; give --size"
                ));
            }
            // Two I/Os to one extent at once could finish in either order.
            plan.depth = (extents / u64::from(queues)).min(depth.into()) as u16;
        }
        if plan.pool_size() > Pool::MAX_SIZE {
            return Err("--depth times --block-size is over 1 GiB".to_owned());
        }
        Ok(plan)
    }

    /// Whether the run knows what each extent must hold.
    pub(super) fn tracks_writes(&self) -> bool {
        self.verify && self.pattern.writes()
    }

    pub(super) fn io_size(&self) -> usize {
        self.extent_blocks.get() as usize * self.lba_size
    }

    /// Room for one queue's buffers, however the pool rounds them.
    pub(super) fn pool_size(&self) -> usize {
        let buffer = self.io_size().next_power_of_two().max(4096);
        (buffer * usize::from(self.depth)).next_multiple_of(Pool::MAX_BUFFER)
    }

    /// The extents that queue `index` uses, and no other does.
    pub(super) fn share(&self, index: u16) -> Range<u64> {
        let edge = |index: u16| {
            (u128::from(self.extents) * u128::from(index) / u128::from(self.queues)) as u64
        };
        edge(index)..edge(index + 1)
    }

    #[inline]
    pub(super) fn io(&self, extent: u64) -> BlockCommand {
        let lba = Lba(extent * u64::from(self.extent_blocks.get()));
        BlockCommand::new(self.nsid, lba, self.extent_blocks)
    }
}
