//! The commands that act on many blocks and move no data over the fabric.

use std::ops::Range;
use std::sync::Arc;

use nvme_proto::nvm::{
    BlockCommand, CopyCommand, CopyRange, DatasetAttributes, DatasetManagement, DatasetRange,
    WriteZeroes,
};
use nvme_proto::{Lba, Status};
use nvmeof_backends::BlockIo as _;
use nvmeof_io::{Access, RangeGuard};
use zerocopy::{FromBytes, Immutable};

use super::Task;
use super::gate::{Attempt, Pass, Use, backend_failure, byte_range, visible_disk};
use super::read_write::{flush, read_exactly};
use crate::connection::{Failure, MAX_TRANSFER, Outcome, Reply, Request, Session, field};
use crate::disk::Disk;
use crate::namespace::Namespace;

/// The most blocks that one Copy may write, which keeps it well within a host's timeout.
pub(crate) const MAX_COPY_BLOCKS: u32 = 1 << 18;

pub(super) async fn verify(task: &Task<'_>, io: BlockCommand) -> Outcome {
    let whole = byte_range(&*task.disk()?, io.lba, io.blocks.get())?;
    let length = (whole.end - whole.start).min(MAX_TRANSFER as u64);
    let mut buffer = task.reserve(length as usize).await?.into_buffer();
    let disk = task.disk()?;
    for start in whole.clone().step_by(MAX_TRANSFER) {
        let end = whole.end.min(start + length);
        buffer.truncate((end - start) as usize);
        let _guard = task.lock_to_read(&disk, start..end, io.fua).await?;
        buffer = read_exactly(&disk, start, buffer).await?;
    }
    disk.counters().count_read(whole.end - whole.start);
    Ok(Reply::default())
}

pub(super) async fn write_zeroes(task: &Task<'_>, command: WriteZeroes) -> Outcome {
    let disk = task.disk()?;
    let range = byte_range(&disk, command.io.lba, command.io.blocks.get())?;
    let guard = task.lock(&disk, range.clone(), Access::Exclusive).await?;
    let stepwise = Arc::clone(&disk.namespace().stepwise);
    let zeroed = disk.io().write_zeroes(range, command.deallocate).await;
    zeroed.map_err(|error| backend_failure(&disk, Attempt::Write, &error))?;
    drop((guard, stepwise));
    finish(task, &disk, command.io.fua).await
}

pub(super) async fn manage_dataset(task: &Task<'_>, command: DatasetManagement) -> Outcome {
    let listed: Vec<DatasetRange> = receive_list(task, command.ranges.get()).await?;
    let disk = task.disk()?;
    // All are checked first, so that a bad command changes nothing.
    let listed = listed.iter().filter(|range| range.blocks() > 0);
    let ranges = listed.map(|range| byte_range(&disk, range.lba(), range.blocks()));
    let ranges = ranges.collect::<Result<Vec<_>, _>>()?;
    if !command.attributes.contains(DatasetAttributes::DEALLOCATE) {
        return Ok(Reply::default());
    }
    // Ranges that lie within the atomic size share a lock.
    let whole = span_of(&ranges);
    let is_atomic = whole.end - whole.start <= MAX_TRANSFER as u64;
    for group in ranges.chunk_by(|_, _| is_atomic) {
        let _guard = task.lock(&disk, span_of(group), Access::Exclusive).await?;
        let _stepwise = Arc::clone(&disk.namespace().stepwise);
        for range in group {
            let discarded = disk.io().discard(range.clone()).await;
            discarded.map_err(|error| backend_failure(&disk, Attempt::Write, &error))?;
        }
    }
    finish(task, &disk, false).await
}

pub(super) async fn copy(task: &Task<'_>, command: CopyCommand) -> Outcome {
    let listed: Vec<CopyRange> = receive_list(task, command.ranges.get()).await?;
    let disk = task.disk()?;
    let (sources, destination) = plan_copy(&disk, &listed, command.destination)?;
    let span = span_of(sources.iter().chain([&destination]));
    let lock = || lock_for_copy(disk.namespace(), &sources, &destination, &span);
    let guard = task.pass_under(&disk, span.end, lock).await?;
    let stepwise = Arc::clone(&disk.namespace().stepwise);
    let mut next = destination.start;
    for source in sources {
        let length = source.end - source.start;
        let copied = disk.io().copy(source, next).await;
        copied.map_err(|error| backend_failure(&disk, Attempt::Write, &error))?;
        next += length;
    }
    drop((guard, stepwise));
    // SMART counts a copy as a read and a write, but not its data.
    disk.counters().count_read(0);
    disk.counters().count_write(0);
    finish(task, &disk, command.fua).await
}

fn span_of<'a>(ranges: impl IntoIterator<Item = &'a Range<u64>>) -> Range<u64> {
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

fn plan_copy(
    disk: &Disk,
    listed: &[CopyRange],
    first: Lba,
) -> Result<(Vec<Range<u64>>, Range<u64>), Failure> {
    let lengths = || listed.iter().map(|range| range.blocks().get());
    let blocks = lengths().sum();
    if blocks > MAX_COPY_BLOCKS || lengths().any(|length| length > u16::MAX.into()) {
        return Err(Failure::at(Status::COMMAND_SIZE_LIMIT_EXCEEDED, field::CDW12));
    }
    let destination = byte_range(disk, first, blocks)?;
    let sources = listed.iter().map(|range| byte_range(disk, range.lba(), range.blocks().get()));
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

async fn finish(task: &Task<'_>, disk: &Disk, fua: bool) -> Outcome {
    match task.must_be_durable(disk, fua) {
        true => task.sync(disk).await?,
        false => task.cover(disk).await?,
    }
    Ok(Reply::default())
}

/// A Flush that names no namespace. It acts like one for each, and reports the first failure.
pub(super) async fn flush_broadcast(request: Request<'_>, session: &Session) -> Outcome {
    let mut result = Ok(());
    for nsid in session.disks.nsids() {
        if visible_disk(session, nsid).is_ok() {
            let flushed = match Pass::issue(session, nsid, Use::Flush) {
                Ok((pass, _)) => flush(&Task::new(request, session, pass)).await.map(drop),
                Err(failure) => Err(failure),
            };
            result = result.and(flushed);
        }
    }
    result.map(|()| Reply::default())
}

/// Flushes all that the controller could have written to, whatever it may do now.
pub(crate) async fn flush_all(request: Request<'_>, session: &Session) -> Result<(), Failure> {
    let mut result = Ok(());
    for nsid in session.disks.nsids() {
        if let Ok(disk) = visible_disk(session, nsid) {
            request.submit()?;
            let flushed = disk.io().flush().await;
            result = result.and(flushed.map_err(|it| backend_failure(&disk, Attempt::Sync, &it)));
        }
    }
    result
}
