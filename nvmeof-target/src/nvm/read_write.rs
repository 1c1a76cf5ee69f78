//! Read, Write and Flush.

use std::ops::Range;
use std::sync::Arc;

use nvme_proto::nvm::BlockCommand;
use nvmeof_backends::BlockIo as _;
use nvmeof_io::Access;
use nvmeof_transport::{Buffer, Loan, Payload};

use super::Task;
use super::durability::{check_nothing_lost, is_covered, may_cache};
use super::gate::{Attempt, Pass, backend_failure, byte_range, enter};
use crate::connection::{Failure, Outcome, Reply, Request, Session};
use crate::disk::Disk;

/// Answers a read from the backend's own memory, if it lends that and a buffer is free.
#[inline]
pub(super) fn try_read(
    request: Request<'_>,
    disk: &Disk,
    io: &BlockCommand,
    range: Range<u64>,
) -> Option<Reply> {
    let length = request.command.length;
    let loan = lend(disk, io, range)?;
    let spill = request.budget().try_reserve(length)?;
    disk.counters().count_read(length as u64);
    Some(Reply::data(Payload::lent(loan, spill)))
}

#[inline]
fn lend(disk: &Disk, io: &BlockCommand, range: Range<u64>) -> Option<Loan> {
    let namespace = disk.namespace();
    // A shared disk is used only under a tenure, which is where its reservations are checked.
    if io.fua || namespace.sharing.is_some() {
        return None;
    }
    // A loan takes no range lock, so it could fall between two steps of a command. One that starts
    // after this look waits for the loan.
    disk.io().lend(range).filter(|_| Arc::strong_count(&namespace.stepwise) == 1)
}

pub(super) async fn read(task: &Task<'_>, io: BlockCommand) -> Outcome {
    let length = task.request.command.length;
    let room = task.reserve(length).await?;
    let disk = task.disk()?;
    let range = byte_range(&disk, io.lba, io.blocks.get())?;
    let payload = match lend(&disk, &io, range.clone()) {
        Some(loan) => Payload::lent(loan, room),
        None => {
            let _guard = task.lock_to_read(&disk, range.clone(), io.fua).await?;
            read_exactly(&disk, range.start, room.into_buffer()).await?.into()
        }
    };
    disk.counters().count_read(length as u64);
    Ok(Reply::data(payload))
}

pub(super) async fn read_exactly(
    disk: &Disk,
    offset: u64,
    buffer: Buffer,
) -> Result<Buffer, Failure> {
    let length = buffer.len();
    let error = match disk.io().read(offset, buffer).await {
        Ok(data) if data.len() == length => return Ok(data),
        Ok(_) => std::io::Error::other("the backend returned a buffer of another length"),
        Err(error) => error,
    };
    Err(backend_failure(disk, Attempt::Read, &error))
}

/// Writes straight from the capsule, if the data is there and nothing has to be waited for.
#[inline]
pub(super) fn try_write(
    request: Request<'_>,
    session: &Session,
    (pass, disk): (&Pass, &Disk),
    io: &BlockCommand,
    range: Range<u64>,
) -> Result<Option<Reply>, Failure> {
    let Request { connection, command } = request;
    if io.fua || !may_cache(session, disk) || disk.namespace().sharing.is_some() {
        return Ok(None);
    }
    let write = |data: &[u8]| {
        let ranges = &disk.namespace().ranges;
        let Some(_guard) = ranges.try_lock(range.clone(), Access::Exclusive) else {
            return Ok(false);
        };
        // As in `Task::lock`, what another thread can change is checked under the lock.
        connection.check_alive()?;
        pass.check(session, disk)?;
        // Its mark counts after the write. Asking before spares nearly all that would be redone.
        let is_covered = || is_covered(session, disk);
        Ok::<_, Failure>(is_covered() && disk.io().try_write(range.start, data) && is_covered())
    };
    let is_written = connection.with_capsule_data(command.tag, write).unwrap_or(Ok(false))?;
    Ok(is_written.then(|| {
        disk.counters().count_write(command.length as u64);
        Reply::default()
    }))
}

pub(super) async fn write(task: &Task<'_>, io: BlockCommand) -> Outcome {
    let data = task.receive().await?;
    let disk = task.disk()?;
    let range = byte_range(&disk, io.lba, io.blocks.get())?;
    let _guard = task.lock(&disk, range.clone(), Access::Exclusive).await?;
    store(task, &disk, range.start, data, io.fua).await?;
    Ok(Reply::default())
}

/// Writes to a range that the caller has locked.
pub(super) async fn store(
    task: &Task<'_>,
    disk: &Disk,
    offset: u64,
    data: Buffer,
    fua: bool,
) -> Result<(), Failure> {
    let length = data.len() as u64;
    if task.must_be_durable(disk, fua) {
        check_nothing_lost(task.session, disk)?;
        let written = disk.io().write_durably(offset, data).await;
        written.map_err(|error| backend_failure(disk, Attempt::Sync, &error))?;
    } else {
        let written = disk.io().write(offset, data).await;
        written.map_err(|error| backend_failure(disk, Attempt::Write, &error))?;
        task.cover(disk).await?;
    }
    disk.counters().count_write(length);
    Ok(())
}

pub(super) async fn flush(task: &Task<'_>) -> Outcome {
    let disk = task.disk()?;
    let tenure = enter(task.request, &disk).await?;
    task.check_in_tenure(&disk, tenure.as_ref())?;
    task.sync(&disk).await.map(|()| Reply::default())
}
