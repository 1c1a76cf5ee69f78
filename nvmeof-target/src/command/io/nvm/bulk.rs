//! The commands that act on many blocks and move no data over the fabric.

use std::ops::Range;
use std::sync::Arc;

use nvme_proto::nvm::{
    BlockCommand, CopyCommand, CopyFormat, CopyRange, DatasetAttributes, DatasetManagement,
    DatasetRange, WriteZeroes,
};
use nvme_proto::{Lba, Status};
use nvmeof_backends::BlockIo as _;
use nvmeof_io::{Access, Permit, RangeGuard};
use tokio::task::yield_now;
use zerocopy::{FromBytes, Immutable};

use super::marks::{check_readable, mend};
use super::read_write::read_exactly;
use super::{byte_range, cross_copy};
use crate::command::io::{Attempt, Task};
use crate::command::{Channel, MAX_TRANSFER};
use crate::completion::{Failure, Outcome, Reply, field};
use crate::model::namespace::Namespace;
use crate::model::rate_limit::Cost;

/// The most blocks that one Copy may write, which keeps it well within a host's timeout.
pub(crate) const MAX_COPY_BLOCKS: u32 = 1 << 18;

pub(super) fn verify_buffer_size(channel: &Channel, io: &BlockCommand) -> Result<usize, Failure> {
    let whole = byte_range(channel, io.lba, io.blocks.get())?;
    Ok((whole.end - whole.start).min(MAX_TRANSFER as u64) as usize)
}

pub(super) async fn verify(task: &Task<'_>, io: BlockCommand, permit: Permit) -> Outcome {
    let (channel, mut buffer) = (task.channel()?, permit.into_buffer());
    let whole = byte_range(&channel, io.lba, io.blocks.get())?;
    for start in whole.clone().step_by(MAX_TRANSFER) {
        yield_unless(start == whole.start).await;
        let end = whole.end.min(start + MAX_TRANSFER as u64);
        buffer.truncate((end - start) as usize);
        let _guard = task.lock_to_read(&channel, start..end, io.fua).await?;
        buffer = read_exactly(&channel, start, buffer).await?;
    }
    channel.counters().count_read(whole.end - whole.start);
    Ok(Reply::default())
}

pub(super) async fn write_zeroes(task: &Task<'_>, command: WriteZeroes) -> Outcome {
    let channel = task.channel()?;
    let range = byte_range(&channel, command.io.lba, command.io.blocks.get())?;
    let guard = task.lock(&channel, range.clone(), Access::Exclusive).await?;
    let stepwise = Arc::clone(&channel.namespace().stepwise);
    Attempt::Write
        .judge(&channel, channel.io().write_zeroes(range.clone(), command.deallocate).await)?;
    mend(task, &channel, range).await?;
    drop((guard, stepwise));
    finish(task, &channel, command.io.fua).await
}

pub(super) async fn manage_dataset(task: &Task<'_>, command: DatasetManagement) -> Outcome {
    let listed: Vec<DatasetRange> = receive_list(task, command.ranges.get()).await?;
    let channel = task.channel()?;
    // All are checked first, so that a bad command changes nothing.
    let listed = listed.iter().filter(|range| range.blocks() > 0);
    let ranges = listed.map(|range| byte_range(&channel, range.lba(), range.blocks()));
    let ranges = ranges.collect::<Result<Vec<_>, _>>()?;
    if !command.attributes.contains(DatasetAttributes::DEALLOCATE) {
        return Ok(Reply::default());
    }
    // Ranges that lie within the atomic size share a lock.
    let whole = span_of(&ranges);
    let is_atomic = whole.end - whole.start <= MAX_TRANSFER as u64;
    for (index, group) in ranges.chunk_by(|_, _| is_atomic).enumerate() {
        yield_unless(index == 0).await;
        let _guard = task.lock(&channel, span_of(group), Access::Exclusive).await?;
        let _stepwise = Arc::clone(&channel.namespace().stepwise);
        for range in group {
            Attempt::Write.judge(&channel, channel.io().discard(range.clone()).await)?;
            mend(task, &channel, range.clone()).await?;
        }
    }
    finish(task, &channel, false).await
}

pub(super) async fn copy(task: &Task<'_>, command: CopyCommand) -> Outcome {
    let listed: Vec<CopyRange> = receive_list(task, command.ranges.get()).await?;
    if command.format == CopyFormat::CROSS_NAMESPACE {
        return cross_copy::copy(task, command, &listed).await;
    }
    let (sources, destination) = plan_copy(&*task.channel()?, &listed, command.destination)?;
    task.throttle(Cost { commands: 0, bytes: destination.end - destination.start }).await?;
    let channel = task.channel()?;
    let span = span_of(sources.iter().chain([&destination]));
    let lock = || lock_for_copy(channel.namespace(), &sources, &destination, &span);
    let guard = task.submit_under(&channel, span.end, lock).await?;
    sources.iter().try_for_each(|source| check_readable(&channel, source))?;
    let stepwise = Arc::clone(&channel.namespace().stepwise);
    let mut next = destination.start;
    for source in sources {
        yield_unless(next == destination.start).await;
        let length = source.end - source.start;
        Attempt::Write.judge(&channel, channel.io().copy(source, next).await)?;
        next += length;
    }
    mend(task, &channel, destination.clone()).await?;
    drop((guard, stepwise));
    // SMART counts a copy as a read and a write, but not its data.
    channel.counters().count_read(0);
    channel.counters().count_write(0);
    finish(task, &channel, command.fua).await
}

/// Comes before each step of a command, since a backend that never waits would keep the worker.
async fn yield_unless(is_first_step: bool) {
    if !is_first_step {
        yield_now().await;
    }
}

pub(super) fn span_of<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>) -> Range<u64> {
    let span = ranges.into_iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    span.unwrap_or_default()
}

/// Waiting for one range while holding another could deadlock. So if any is taken, this waits for
/// the whole `span` of them instead.
async fn lock_for_copy<'a>(
    namespace: &'a Namespace,
    sources: &[Range<u64>],
    destination: &Range<u64>,
    span: &Range<u64>,
) -> Vec<RangeGuard<'a>> {
    let wanted =
        sources.iter().map(|it| (it, Access::Shared)).chain([(destination, Access::Exclusive)]);
    let taken =
        wanted.map(|(range, access)| namespace.ranges.try_lock(namespace.widen(range), access));
    match taken.collect() {
        Some(guards) => guards,
        None => vec![namespace.ranges.lock(namespace.widen(span), Access::Exclusive).await],
    }
}

/// How many blocks a Copy writes.
pub(super) fn copied_blocks(listed: &[CopyRange]) -> Result<u32, Failure> {
    let lengths = || listed.iter().map(|range| range.blocks().get());
    let blocks = lengths().sum();
    if blocks > MAX_COPY_BLOCKS || lengths().any(|length| length > u16::MAX.into()) {
        return Err(Failure::at(Status::COMMAND_SIZE_LIMIT_EXCEEDED, field::CDW12));
    }
    Ok(blocks)
}

fn plan_copy(
    channel: &Channel,
    listed: &[CopyRange],
    first: Lba,
) -> Result<(Vec<Range<u64>>, Range<u64>), Failure> {
    let destination = byte_range(channel, first, copied_blocks(listed)?)?;
    let sources = listed.iter().map(|range| byte_range(channel, range.lba(), range.blocks().get()));
    let sources = sources.collect::<Result<Vec<_>, _>>()?;
    if sources.iter().any(|it| it.start < destination.end && destination.start < it.end) {
        return Err(Failure::at(Status::OVERLAPPING_IO_RANGE, field::CDW10));
    }
    Ok((sources, destination))
}

async fn receive_list<T: FromBytes + Immutable + Clone>(
    task: &Task<'_>,
    count: u32,
) -> Result<Vec<T>, Failure> {
    let data = task.request.receive().await?;
    let list = <[T]>::ref_from_prefix_with_elems(&data, count as usize);
    list.map(|(list, _)| list.to_vec()).map_err(|_| Failure::BAD_LENGTH)
}

async fn finish(task: &Task<'_>, channel: &Channel, fua: bool) -> Outcome {
    task.finish_change(channel, fua).await.map(|()| Reply::default())
}
