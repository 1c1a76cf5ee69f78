//! The NVM command set: checking each command, and answering at once those that can be.

mod bulk;
mod compare;
mod durability;
mod gate;
mod read_write;
mod reservations;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use nvme_proto::Status;
use nvme_proto::nvm::{BlockCommand, NvmCommand};
use nvmeof_backends::{BlockIo as _, Tenure};
use nvmeof_io::{Access, RangeGuard};
use nvmeof_transport::{Buffer, Reservation};

pub(crate) use self::bulk::{MAX_COPY_BLOCKS, flush_all};
pub(crate) use self::compare::{ATOMIC_BLOCKS, FusedPair, PairFailure};
pub(crate) use self::durability::forgive_lost_writes;
use self::durability::{check_nothing_lost, is_covered, may_cache};
use self::gate::{Attempt, Pass, Use, backend_failure, byte_range};
pub(crate) use self::reservations::{set_persistence, tell_of_reservations};
use crate::Nsid;
use crate::backlog::Share;
use crate::connection::{Failure, MAX_TRANSFER, Outcome, Reply, Request, Session, field};
use crate::disk::Disk;

pub(crate) enum Started {
    Done(Reply),
    Later(Accepted),
}

/// A command that has passed every check that needs none of its data. A Flush of all namespaces
/// has no pass, and is `None`.
pub(crate) struct Accepted(Option<(NvmCommand, Pass)>);

/// Checks a command that has just arrived, and carries it out if that needs no waiting.
#[inline]
pub(crate) fn start(request: Request<'_>, session: &Session) -> Result<Started, Failure> {
    let command = NvmCommand::parse(&request.command.entry)?;
    let what = match command {
        NvmCommand::Read(_) | NvmCommand::Compare(_) | NvmCommand::Verify(_) => Use::Read,
        NvmCommand::Flush(flush) if flush.nsid == Nsid::BROADCAST => {
            return Ok(Started::Later(Accepted(None)));
        }
        NvmCommand::Flush(_) => Use::Flush,
        NvmCommand::ReservationRegister(_)
        | NvmCommand::ReservationAcquire(_)
        | NvmCommand::ReservationRelease(_)
        | NvmCommand::ReservationReport(_) => Use::Reservations,
        _ => Use::Write,
    };
    let (pass, disk) = Pass::issue(session, command.nsid(), what)?;
    let reply = match &command {
        NvmCommand::Read(io) => {
            let range = check_read_or_write(request, &disk, io)?;
            read_write::try_read(request, &disk, io, range)
        }
        NvmCommand::Write(io) => {
            let range = check_read_or_write(request, &disk, io)?;
            read_write::try_write(request, session, (&pass, &disk), io, range)?
        }
        NvmCommand::Compare(io) => {
            check_transfer(request.command.length, &disk, io).map(|_| None)?
        }
        // Linux describes a whole page for a discard, however few ranges it has.
        _ if what == Use::Reservations && !disk.namespace().reservations.are_supported() => {
            return Err(Failure::at(Status::INVALID_OPCODE, 0));
        }
        other => {
            request.check_length(other.data_length(disk.namespace().block_size)).map(|()| None)?
        }
    };
    Ok(reply.map_or(Started::Later(Accepted(Some((command, pass)))), Started::Done))
}

/// A port may ask hosts to send again what is too large, once they have learned our limit.
#[inline]
fn check_read_or_write(
    request: Request<'_>,
    disk: &Disk,
    io: &BlockCommand,
) -> Result<Range<u64>, Failure> {
    let Request { connection, command } = request;
    check_transfer(command.length, disk, io).map_err(|failure| {
        let is_retried = command.length > MAX_TRANSFER && connection.port.config().retry_oversized;
        if is_retried { Failure::passing(Status::INTERNAL_PATH_ERROR) } else { failure }
    })
}

/// Checks a command that moves blocks, and returns the bytes that it covers.
#[inline]
fn check_transfer(length: usize, disk: &Disk, io: &BlockCommand) -> Result<Range<u64>, Failure> {
    let bytes = io.blocks.bytes(disk.namespace().block_size);
    if bytes > MAX_TRANSFER as u64 {
        Err(Failure::invalid_field(field::CDW12))
    } else if bytes != length as u64 {
        Err(Failure::BAD_LENGTH)
    } else {
        byte_range(disk, io.lba, io.blocks.get())
    }
}

pub(crate) async fn execute(
    request: Request<'_>,
    session: &Session,
    accepted: Accepted,
) -> Outcome {
    let Some((command, pass)) = accepted.0 else {
        return Box::pin(bulk::flush_broadcast(request, session)).await;
    };
    let task = Task::new(request, session, pass);
    match command {
        NvmCommand::Read(io) => read_write::read(&task, io).await,
        NvmCommand::Write(io) => read_write::write(&task, io).await,
        NvmCommand::Flush(_) => read_write::flush(&task).await,
        _ => Box::pin(execute_rare(&task, command)).await,
    }
}

async fn execute_rare(task: &Task<'_>, command: NvmCommand) -> Outcome {
    match command {
        NvmCommand::Compare(io) => compare::compare(task, io).await,
        NvmCommand::Verify(io) => bulk::verify(task, io).await,
        NvmCommand::WriteZeroes(fields) => bulk::write_zeroes(task, fields).await,
        NvmCommand::DatasetManagement(fields) => bulk::manage_dataset(task, fields).await,
        NvmCommand::Copy(fields) => bulk::copy(task, fields).await,
        NvmCommand::ReservationRegister(fields) => reservations::register(task, fields).await,
        NvmCommand::ReservationAcquire(fields) => reservations::acquire(task, fields).await,
        NvmCommand::ReservationRelease(fields) => reservations::release(task, fields).await,
        NvmCommand::ReservationReport(fields) => reservations::report(task, fields).await,
        _ => Err(Failure::at(Status::INVALID_OPCODE, 0)),
    }
}

/// A locked range, of a disk that no other server can take meanwhile.
type Hold<'a> = (RangeGuard<'a>, Option<Tenure>);

/// An accepted command while it runs.
struct Task<'a> {
    request: Request<'a>,
    session: &'a Session,
    pass: Pass,
    share: RefCell<Option<Share>>,
}

impl<'t> Task<'t> {
    fn new(request: Request<'t>, session: &'t Session, pass: Pass) -> Self {
        Self { request, session, pass, share: RefCell::new(None) }
    }

    /// Sets aside the buffer that the command will give to the backend.
    async fn reserve(&self, length: usize) -> Result<Reservation, Failure> {
        let backlog = self.disk()?.backlog(self.request.budget().pool());
        let tenancies = &self.request.connection.tenancies;
        let (room, share) = tenancies.reserve(backlog, self.request, length).await;
        self.share.replace(Some(share));
        Ok(room)
    }

    /// Gets blocks from the host.
    async fn receive(&self) -> Result<Buffer, Failure> {
        self.request.receive_into(self.reserve(self.request.command.length).await?).await
    }

    fn disk(&self) -> Result<Rc<Disk>, Failure> {
        self.pass.disk(self.session)
    }

    /// Locks `range`, and lets the command through to the backend if it still may.
    async fn lock<'a>(
        &self,
        disk: &'a Disk,
        range: Range<u64>,
        access: Access,
    ) -> Result<Hold<'a>, Failure> {
        let namespace = disk.namespace();
        self.pass_under(disk, range.end, || namespace.ranges.lock(namespace.widen(&range), access))
            .await
    }

    /// Takes a `lock` on bytes before `end`, and lets the command through if it still may.
    ///
    /// The order matters. A write that passes holds the lock, so every newer write waits for it;
    /// one whose controller died while it waited does not pass.
    async fn pass_under<F: Future>(
        &self,
        disk: &Disk,
        end: u64,
        lock: impl FnOnce() -> F,
    ) -> Result<(F::Output, Option<Tenure>), Failure> {
        self.request.wait_for_storage();
        if let Some(share) = &mut *self.share.borrow_mut() {
            share.enter_storage();
        }
        let tenure = gate::enter(self.request, disk).await?;
        let guard = lock().await;
        self.check_in_tenure(disk, tenure.as_ref())?;
        if end > self.disk()?.export.size() {
            return Err(gate::OUT_OF_RANGE);
        }
        self.request.submit()?;
        Ok((guard, tenure))
    }

    /// The reservations of a disk that servers share count only once this one holds it.
    fn check_in_tenure(&self, disk: &Disk, tenure: Option<&Tenure>) -> Result<(), Failure> {
        tenure.map_or(Ok(()), |_| self.pass.check_reservations(self.session, disk))
    }

    /// Locks `range` for reading. With `fua` what is read is what is on stable storage, so the
    /// flush comes under the lock.
    async fn lock_to_read<'a>(
        &self,
        disk: &'a Disk,
        range: Range<u64>,
        fua: bool,
    ) -> Result<Hold<'a>, Failure> {
        let guard = self.lock(disk, range, Access::Shared).await?;
        if fua {
            self.sync(disk).await?;
        }
        Ok(guard)
    }

    /// Whether a change must be on stable storage before the command completes.
    fn must_be_durable(&self, disk: &Disk, fua: bool) -> bool {
        fua || !may_cache(self.session, disk)
    }

    /// Follows a change that need not be durable. If its loss would go unnoticed, it is flushed.
    async fn cover(&self, disk: &Disk) -> Result<(), Failure> {
        if is_covered(self.session, disk) { Ok(()) } else { self.flush(disk).await }
    }

    /// Flushes `disk` for a host that relies on that.
    async fn sync(&self, disk: &Disk) -> Result<(), Failure> {
        check_nothing_lost(self.session, disk)?;
        self.flush(disk).await
    }

    async fn flush(&self, disk: &Disk) -> Result<(), Failure> {
        self.request.submit()?;
        disk.io().flush().await.map_err(|error| backend_failure(disk, Attempt::Sync, &error))
    }
}
