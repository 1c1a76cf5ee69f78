//! Read, Write and Flush.

use std::ops::Range;
use std::sync::Arc;

use nvme_proto::nvm::BlockCommand;
use nvmeof_backends::BlockIo as _;
use nvmeof_io::{Access, Buffer, Loan, Payload, Permit};

use super::marks::{check_readable, mend};
use super::{Arrived, byte_range};
use crate::command::io::durability::{check_nothing_lost, is_covered, may_cache};
use crate::command::io::{Attempt, Task};
use crate::command::{Channel, QueueContext};
use crate::completion::{Failure, Outcome, Reply};

/// Answers a read from the backend's own memory, if it lends that and a buffer is free.
#[inline]
pub(super) fn try_read(
    Arrived { context, channel, command, .. }: &Arrived<'_, impl QueueContext>,
    io: &BlockCommand,
    range: Range<u64>,
) -> Option<Reply> {
    let loan = lend(channel, io, range)?;
    let spill = context.admission().general().try_acquire(command.length)?;
    channel.counters().count_read(command.length as u64);
    Some(Reply::data(Payload::lent(loan, spill)))
}

#[inline]
fn lend(channel: &Channel, io: &BlockCommand, range: Range<u64>) -> Option<Loan> {
    let may_lend = !io.fua && !channel.namespace().marks.touch(&range);
    let loan = channel.inline_io().filter(|_| may_lend)?.lend(range)?;
    // A loan takes no range lock, so it could fall between two steps of a command. One that starts
    // after this look waits for the loan.
    (Arc::strong_count(&channel.namespace().stepwise) == 1).then_some(loan)
}

pub(super) async fn read(task: &Task<'_>, io: BlockCommand, permit: Permit) -> Outcome {
    let channel = task.channel()?;
    let range = byte_range(&channel, io.lba, io.blocks.get())?;
    let payload = match lend(&channel, &io, range.clone()) {
        Some(loan) => task.recheck().map(|_| Payload::lent(loan, permit))?,
        None => {
            let _guard = task.lock_to_read(&channel, range.clone(), io.fua).await?;
            read_exactly(&channel, range.start, permit.into_buffer()).await?.into()
        }
    };
    channel.counters().count_read(range.end - range.start);
    Ok(Reply::data(payload))
}

pub(super) async fn read_exactly(
    channel: &Channel,
    offset: u64,
    buffer: Buffer,
) -> Result<Buffer, Failure> {
    let length = buffer.len();
    check_readable(channel, &(offset..offset + length as u64))?;
    let read =
        channel.io().read(offset, buffer).await.and_then(|data| match data.len() == length {
            true => Ok(data),
            false => Err(std::io::Error::other("the backend returned a buffer of another length")),
        });
    Attempt::Read.judge(channel, read)
}

/// Writes straight from the capsule, if the data is there and nothing has to be waited for.
#[inline]
pub(super) fn try_write(
    Arrived { context, queue, channel, grant, .. }: &Arrived<'_, impl QueueContext>,
    io: &BlockCommand,
    range: Range<u64>,
    capsule: Option<&[u8]>,
) -> Result<Option<Reply>, Failure> {
    if let (Some(data), Some(backend)) = (capsule, channel.inline_io())
        && !io.fua
        && may_cache(queue, channel)
        && let Some(_guard) = channel.namespace().ranges.try_lock(range.clone(), Access::Exclusive)
    {
        // As in `Task::submit_under`, what another thread can change is checked under the lock.
        context.check_alive()?;
        grant.check(queue, channel)?;
        // Its mark counts after the write. Asking before spares nearly all that would be redone.
        let is_covered = || is_covered(queue, channel);
        let is_marked = channel.namespace().marks.touch(&range);
        if !is_marked && is_covered() && backend.try_write(range.start, data) && is_covered() {
            channel.counters().count_write(data.len() as u64);
            return Ok(Some(Reply::default()));
        }
    }
    Ok(None)
}

pub(super) async fn write(task: &Task<'_>, io: BlockCommand, permit: Permit) -> Outcome {
    let data = task.request.receive_into(permit).await?;
    let channel = task.channel()?;
    let range = byte_range(&channel, io.lba, io.blocks.get())?;
    let _guard = task.lock(&channel, range.clone(), Access::Exclusive).await?;
    store(task, &channel, range.start, data, io.fua).await?;
    Ok(Reply::default())
}

/// Writes to a range that the caller has locked.
pub(super) async fn store(
    task: &Task<'_>,
    channel: &Channel,
    offset: u64,
    data: Buffer,
    fua: bool,
) -> Result<(), Failure> {
    let length = data.len() as u64;
    if task.must_be_durable(channel, fua) {
        check_nothing_lost(task.queue, channel)?;
        Attempt::Sync.judge(channel, channel.io().write_durably(offset, data).await)?;
    } else {
        Attempt::Write.judge(channel, channel.io().write(offset, data).await)?;
        task.cover(channel).await?;
    }
    mend(task, channel, offset..offset + length).await?;
    channel.counters().count_write(length);
    Ok(())
}

pub(in crate::command::io) async fn flush(task: &Task<'_>) -> Outcome {
    let channel = task.channel()?;
    task.enter(&channel).await?;
    let tenure = task.own(&channel).await?;
    if let Some(tenure) = &tenure {
        task.check_as_owner(&channel, tenure)?;
    }
    task.sync(&channel).await.map(|()| Reply::default())
}
