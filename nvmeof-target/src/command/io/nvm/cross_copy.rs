//! Copy with descriptor format 2, whose sources may be in other namespaces.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::rc::Rc;

use nvme_proto::nvm::{CopyCommand, CopyRange};
use nvme_proto::{Nsid, Status};
use nvmeof_backends::BlockIo as _;
use nvmeof_io::{Access, Buffer, RangeGuard};
use tokio::task::yield_now;

use super::bulk::{copied_blocks, span_of};
use super::byte_range;
use super::marks::{check_readable, mend};
use super::read_write::read_exactly;
use crate::command::Channel;
use crate::command::io::{Attempt, Grant, Task, find_namespace};
use crate::command::opcodes::AccessClass;
use crate::completion::{Failure, Outcome, Reply, field};
use crate::model::rate_limit::Cost;

/// How much is read and written at a time, where the backends have no better way.
const CHUNK: u64 = 128 << 10;
/// Incompatible Namespace or Format, whose code Fabrics commands use for something else.
const INCOMPATIBLE: Status = Status::INVALID_QUEUE_TYPE;

/// What a command reads of one namespace.
struct Source<'a> {
    task: Task<'a>,
    ranges: Vec<Range<u64>>,
}

pub(super) async fn copy(task: &Task<'_>, command: CopyCommand, listed: &[CopyRange]) -> Outcome {
    let destination = byte_range(&*task.channel()?, command.destination, copied_blocks(listed)?)?;
    let (mut sources, mut steps) = (BTreeMap::new(), Vec::new());
    for item in listed {
        let nsid = Nsid(item.snsid.get());
        let source = match sources.entry(nsid) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(open_source(task, command.nsid, nsid)?),
        };
        let range = byte_range(&*source.task.channel()?, item.lba(), item.blocks().get())?;
        if nsid == command.nsid && range.start < destination.end && destination.start < range.end {
            return Err(Failure::at(Status::OVERLAPPING_IO_RANGE, field::CDW10));
        }
        source.ranges.push(range.clone());
        steps.push((nsid, range));
    }
    task.throttle(Cost { commands: 0, bytes: destination.end - destination.start }).await?;
    for (_, source) in sources.iter().filter(|(nsid, _)| **nsid != command.nsid) {
        let bytes = source.ranges.iter().map(|it| it.end - it.start).sum();
        source.task.throttle_namespace(Cost { commands: 1, bytes }).await?;
    }

    let channel = task.channel()?;
    let own = sources.get(&command.nsid).into_iter().flat_map(|it| &it.ranges);
    let span = span_of(own.chain([&destination]));
    let mut wanted = vec![(Rc::clone(&channel), span.clone(), Access::Exclusive)];
    for (_, source) in sources.iter().filter(|(nsid, _)| **nsid != command.nsid) {
        wanted.push((source.task.channel()?, span_of(&source.ranges), Access::Shared));
    }
    let guards = task.submit_under(&channel, span.end, || lock_all(&wanted)).await?;
    for source in sources.values() {
        let channel = source.task.recheck()?;
        source.ranges.iter().try_for_each(|range| check_readable(&channel, range))?;
    }
    let (stepwise, mut next) = (channel.namespace().stepwise.clone(), destination.start);
    for (nsid, range) in steps {
        let from = wanted.iter().find(|it| it.0.export.nsid == nsid).map_or(&channel, |it| &it.0);
        let length = range.end - range.start;
        copy_range(from, range, &channel, next).await?;
        next += length;
        yield_now().await;
    }
    mend(task, &channel, destination).await?;
    drop((guards, stepwise));
    channel.counters().count_read(0);
    channel.counters().count_write(0);
    task.finish_change(&channel, command.fua).await.map(|()| Reply::default())
}

/// Checks that the host may read `nsid`, and that its blocks suit the destination.
fn open_source<'a>(task: &Task<'a>, destination: Nsid, nsid: Nsid) -> Result<Source<'a>, Failure> {
    let (to, from) = (task.channel()?, find_namespace(task.queue, nsid)?);
    let grant = Grant::new(task.queue, &from, AccessClass::Read)?;
    // Two servers that each waited for a second shared disk could wait for each other.
    let is_foreign = from.is_shared() || from.is_extended() || to.is_extended();
    if nsid != destination && is_foreign || from.namespace().block_size != to.namespace().block_size
    {
        return Err(Failure::do_not_retry(INCOMPATIBLE));
    }
    Ok(Source { task: Task::new(task.request, task.queue, grant), ranges: Vec::new() })
}

/// Locks a range of each namespace, and never waits for one while it holds another.
async fn lock_all(wanted: &[(Rc<Channel>, Range<u64>, Access)]) -> Vec<RangeGuard<'_>> {
    let claim = |index: usize| {
        let (channel, range, access) = &wanted[index];
        (&channel.namespace().ranges, channel.namespace().widen(range), *access)
    };
    let mut first = 0;
    loop {
        let (lock, range, access) = claim(first);
        let mut guards = vec![lock.lock(range, access).await];
        let busy = (0..wanted.len()).filter(|&index| index != first).find(|&index| {
            let (lock, range, access) = claim(index);
            lock.try_lock(range, access).map(|guard| guards.push(guard)).is_none()
        });
        let Some(busy) = busy else { return guards };
        first = busy;
        drop(guards);
        yield_now().await;
    }
}

async fn copy_range(
    from: &Channel,
    range: Range<u64>,
    to: &Channel,
    at: u64,
) -> Result<(), Failure> {
    if std::ptr::eq(from, to) {
        return Attempt::Write.judge(to, to.io().copy(range, at).await);
    }
    let (source, destination) = (from.namespace(), to.namespace());
    let written = at..at + (range.end - range.start);
    if source.widen(&range) == range && destination.widen(&written) == written {
        let copied = destination.backend().copy_from(&**source.backend(), range.clone(), at).await;
        if Attempt::Write.judge(to, copied)? {
            return Ok(());
        }
    }
    for start in range.clone().step_by(CHUNK as usize) {
        let data = read_exactly(from, start, Buffer::zeroed(CHUNK.min(range.end - start) as usize));
        Attempt::Write.judge(to, to.io().write(at + (start - range.start), data.await?).await)?;
        yield_now().await;
    }
    Ok(())
}
