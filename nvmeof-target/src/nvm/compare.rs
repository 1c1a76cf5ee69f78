//! Compare, alone and fused with Write.

use nvme_proto::Status;
use nvme_proto::nvm::{BlockCommand, NvmCommand};
use nvmeof_io::Access;
use nvmeof_transport::Buffer;

use super::gate::{Pass, Use, byte_range};
use super::read_write::{read_exactly, store};
use super::{Task, check_transfer};
use crate::connection::{Command, Failure, MAX_TRANSFER, Outcome, Reply, Request, Session, field};
use crate::disk::Disk;

/// How many blocks a write or a fused pair can cover atomically, whatever their size.
pub(crate) const ATOMIC_BLOCKS: u16 = (MAX_TRANSFER / 4096) as u16;

const OTHER_HALF_FAILED: Status = Status::ABORTED_FAILED_FUSED;

pub(super) async fn compare(task: &Task<'_>, io: BlockCommand) -> Outcome {
    let expected = task.receive().await?;
    let disk = task.disk()?;
    let range = byte_range(&disk, io.lba, io.blocks.get())?;
    let _guard = task.lock_to_read(&disk, range.clone(), io.fua).await?;
    check_contents(&disk, range.start, &expected).await.map(|()| Reply::default())
}

async fn check_contents(disk: &Disk, offset: u64, expected: &[u8]) -> Result<(), Failure> {
    // From the heap, since waiting for the pool while holding a buffer could deadlock. It is
    // bounded all the same: the caller holds a buffer of this size.
    let found = read_exactly(disk, offset, Buffer::zeroed(expected.len())).await?;
    disk.counters().count_read(expected.len() as u64);
    if *found == *expected { Ok(()) } else { Err(Failure::lasting(Status::COMPARE_FAILURE)) }
}

/// A Compare and a Write of the same blocks, which no other write can come between.
pub(crate) struct FusedPair {
    pub(crate) compare: Command,
    compare_fua: bool,
    write: BlockCommand,
    pass: Pass,
}

/// How the halves of a pair end when the Write does not succeed.
#[derive(Clone, Copy)]
pub(crate) struct PairFailure {
    /// `None` if the Compare succeeded.
    compare: Option<Failure>,
    pub(crate) write: Failure,
}

impl PairFailure {
    fn of_compare(failure: Failure) -> Self {
        Self { compare: Some(failure), write: other_half(failure) }
    }

    /// The Write failed before the Compare ran.
    pub(crate) fn of_write(failure: Failure) -> Self {
        Self { compare: Some(other_half(failure)), write: failure }
    }

    fn of_both(failure: Failure) -> Self {
        Self { compare: Some(failure), write: failure }
    }

    pub(crate) fn compare_outcome(&self) -> Outcome {
        self.compare.map_or(Ok(Reply::default()), Err)
    }
}

/// The innocent half may be retried only if the guilty one may.
fn other_half(cause: Failure) -> Failure {
    match cause.status.do_not_retry() {
        true => Failure::lasting(OTHER_HALF_FAILED),
        false => Failure::passing(OTHER_HALF_FAILED),
    }
}

impl FusedPair {
    pub(crate) fn new(
        session: &Session,
        first: Command,
        second: &Command,
    ) -> Result<Self, PairFailure> {
        let (Ok(NvmCommand::Compare(compare)), Ok(NvmCommand::Write(write))) =
            (NvmCommand::parse(&first.entry), NvmCommand::parse(&second.entry))
        else {
            return Err(PairFailure::of_both(Failure::invalid_field(field::FLAGS)));
        };
        if (compare.nsid, compare.lba, compare.blocks) != (write.nsid, write.lba, write.blocks) {
            return Err(PairFailure::of_both(Failure::invalid_field(field::CDW10)));
        }
        let (pass, disk) =
            Pass::issue(session, write.nsid, Use::Write).map_err(PairFailure::of_both)?;
        if write.blocks.get() > ATOMIC_BLOCKS.into() {
            let too_large = Failure::at(Status::ATOMIC_WRITE_UNIT_EXCEEDED, field::CDW12);
            return Err(PairFailure::of_both(too_large));
        }
        check_transfer(first.length, &disk, &compare).map_err(PairFailure::of_compare)?;
        check_transfer(second.length, &disk, &write).map_err(PairFailure::of_write)?;
        Ok(Self { compare: first, compare_fua: compare.fua, write, pass })
    }

    /// `request` is the Write.
    pub(crate) async fn execute(
        &self,
        request: Request<'_>,
        session: &Session,
    ) -> Result<(), PairFailure> {
        // The Compare's data moves to the heap, so that its buffer is not held while the Write
        // waits for one. The semaphore bounds that memory, and is never closed.
        let _memory =
            request.connection.fused_memory.acquire_many(self.compare.length as u32).await;
        let compare = Request { command: &self.compare, ..request };
        let expected = compare.receive().await.map_err(PairFailure::of_compare)?.to_vec();
        let task = Task::new(request, session, self.pass);
        task.disk().map_err(PairFailure::of_both)?;
        let data = task.receive().await.map_err(PairFailure::of_write)?;

        let disk = task.disk().map_err(PairFailure::of_both)?;
        let range = byte_range(&disk, self.write.lba, self.write.blocks.get());
        let range = range.map_err(PairFailure::of_compare)?;
        let guard = task.lock(&disk, range.clone(), Access::Exclusive).await;
        let _guard = guard.map_err(PairFailure::of_both)?;
        if self.compare_fua {
            task.sync(&disk).await.map_err(PairFailure::of_compare)?;
        }
        check_contents(&disk, range.start, &expected).await.map_err(PairFailure::of_compare)?;
        let stored = store(&task, &disk, range.start, data, self.write.fua).await;
        stored.map_err(|write| PairFailure { compare: None, write })
    }
}
