//! Compare, alone and fused with Write.

use nvme_proto::Status;
use nvme_proto::nvm::{BlockCommand, NvmCommand};
use nvmeof_io::{Access, Buffer, Permit};

use super::read_write::{read_exactly, store};
use super::{byte_range, check_transfer};
use crate::command::io::{Grant, Task, find_namespace};
use crate::command::opcodes::AccessClass;
use crate::command::{Channel, Command, LiveQueue, MAX_TRANSFER, Request};
use crate::completion::{Failure, Outcome, Reply, field};
use crate::model::rate_limit::Cost;

/// How many blocks a write or a fused pair can cover atomically, whatever their size.
pub(crate) const ATOMIC_BLOCKS: u16 = (MAX_TRANSFER / 4096) as u16;

const OTHER_HALF_FAILED: Status = Status::ABORTED_FAILED_FUSED;

pub(super) async fn compare(task: &Task<'_>, io: BlockCommand, permit: Permit) -> Outcome {
    let expected = task.request.receive_into(permit).await?;
    let channel = task.channel()?;
    let range = byte_range(&channel, io.lba, io.blocks.get())?;
    let _guard = task.lock_to_read(&channel, range.clone(), io.fua).await?;
    check_contents(&channel, range.start, &expected).await.map(|()| Reply::default())
}

async fn check_contents(channel: &Channel, offset: u64, expected: &[u8]) -> Result<(), Failure> {
    // From the heap, since waiting for the pool while holding a buffer could deadlock. It is
    // bounded all the same: the caller holds a buffer of this size.
    let found = read_exactly(channel, offset, Buffer::zeroed(expected.len())).await?;
    channel.counters().count_read(expected.len() as u64);
    if *found == *expected { Ok(()) } else { Err(Failure::do_not_retry(Status::COMPARE_FAILURE)) }
}

/// A Compare and a Write of the same blocks, which no other write can come between.
pub(crate) struct FusedPair {
    compare_fua: bool,
    write: BlockCommand,
    pub(crate) grant: Grant,
}

/// How the halves of a pair end when the Write does not succeed.
pub(crate) struct PairFailure {
    /// `None` if the Compare succeeded.
    pub(crate) compare: Option<Failure>,
    pub(crate) write: Failure,
}

impl PairFailure {
    fn of_compare(failure: Failure) -> Self {
        Self { write: other_half(&failure), compare: Some(failure) }
    }

    /// The Write failed before the Compare ran.
    pub(crate) fn of_write(failure: Failure) -> Self {
        Self { compare: Some(other_half(&failure)), write: failure }
    }

    fn of_both(failure: Failure) -> Self {
        Self { compare: Some(failure.clone()), write: failure }
    }
}

/// The innocent half may be retried only if the guilty one may.
fn other_half(cause: &Failure) -> Failure {
    match cause.status.do_not_retry() {
        true => Failure::do_not_retry(OTHER_HALF_FAILED),
        false => Failure::retryable(OTHER_HALF_FAILED),
    }
}

impl FusedPair {
    pub(crate) fn new(
        queue: &LiveQueue,
        first: &Command,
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
        let channel = find_namespace(queue, write.nsid).map_err(PairFailure::of_both)?;
        if channel.namespace().extension.as_ref().is_some_and(|it| !it.has_blocks()) {
            return Err(PairFailure::of_both(Failure::invalid_field(field::FLAGS)));
        }
        let grant =
            Grant::new(queue, &channel, AccessClass::Write).map_err(PairFailure::of_both)?;
        if write.blocks.get() > ATOMIC_BLOCKS.into() {
            let too_large = Failure::at(Status::ATOMIC_WRITE_UNIT_EXCEEDED, field::CDW12);
            return Err(PairFailure::of_both(too_large));
        }
        check_transfer(first.length, &channel, &compare).map_err(PairFailure::of_compare)?;
        check_transfer(second.length, &channel, &write).map_err(PairFailure::of_write)?;
        Ok(Self { compare_fua: compare.fua, write, grant })
    }

    pub(crate) async fn execute(
        &self,
        compare: Request<'_>,
        write: Request<'_>,
        queue: &LiveQueue,
    ) -> Result<(), PairFailure> {
        let (task, length) = (Task::new(write, queue, self.grant), write.command().length);
        let cost = Cost { commands: 2, bytes: 2 * length as u64 };
        task.throttle(cost).await.map_err(PairFailure::of_both)?;
        // The Compare's data moves to the heap, so that its buffer is not held while the Write
        // waits for one. A quota of its own bounds that memory.
        let _memory = write.context.admission().fused.acquire(length).await;
        let expected = compare.receive().await.map_err(PairFailure::of_compare)?.to_vec();
        let permit = task.admit(length).await.map_err(PairFailure::of_both)?;
        let data = write.receive_into(permit).await.map_err(PairFailure::of_write)?;

        let channel = task.channel().map_err(PairFailure::of_both)?;
        let range = byte_range(&channel, self.write.lba, self.write.blocks.get());
        let range = range.map_err(PairFailure::of_compare)?;
        let guard = task.lock(&channel, range.clone(), Access::Exclusive).await;
        let _guard = guard.map_err(PairFailure::of_both)?;
        if self.compare_fua {
            task.sync(&channel).await.map_err(PairFailure::of_compare)?;
        }
        check_contents(&channel, range.start, &expected).await.map_err(PairFailure::of_compare)?;
        let stored = store(&task, &channel, range.start, data, self.write.fua).await;
        stored.map_err(|write| PairFailure { compare: None, write })
    }
}
