//! One command while it runs, and all that its handler can ask of the queue.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use nvme_proto::{QueueId, Status, SubmissionEntry};
use nvmeof_io::{Buffer, Permit, Pool, Worker};
use nvmeof_transport::target::Tag;
use tokio::time::Instant;

use super::io::Grant;
use super::{Admission, Channel, LiveQueue};
use crate::completion::{Failure, Outcome, Reply, field};
use crate::model::TargetState;

/// The most data that one command can move (MDTS).
pub(crate) const MAX_TRANSFER: usize = Pool::MAX_BUFFER;

/// A command as it came from the fabric.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Command {
    /// First, so that it is aligned and quick to copy.
    pub(crate) entry: SubmissionEntry,
    pub(crate) tag: Tag,
    /// How many bytes its SGL describes.
    pub(crate) length: usize,
}

impl Command {
    /// Checks that the SGL has room for `needed` bytes, and is within the limit.
    pub(crate) fn check_length(&self, needed: u64) -> Result<(), Failure> {
        if needed > MAX_TRANSFER as u64 || self.length > MAX_TRANSFER {
            Err(Failure::invalid_field(field::SGL))
        } else if needed > self.length as u64 {
            Err(Failure::BAD_LENGTH)
        } else {
            Ok(())
        }
    }
}

/// The one record of a command that cannot be answered at once. Its queue and its handler share it.
pub(crate) struct Record {
    pub(crate) command: Command,
    pub(crate) arrival: Instant,
    pub(crate) phase: Cell<Phase>,
    /// Set by an Abort. The command ends as soon as nobody else has its buffer.
    pub(crate) is_aborted: Cell<bool>,
    /// How many of its queue's timer ticks have found it in a backend.
    pub(crate) ticks: Cell<u8>,
    /// What a fetch has brought, until the handler takes it.
    pub(crate) data: Cell<Option<Result<Buffer, Status>>>,
    /// The Compare that is fused with this Write.
    pub(crate) first_half: Option<Box<Self>>,
    /// A copy of its handler's, for a handover.
    pub(crate) grant: Option<Grant>,
}

/// What a command waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// A rate limit, a buffer or an event. It has had no effect, and has not asked for its data.
    Waiting,
    /// The host's data. The fabric has its buffer, and must give that back before the command can
    /// end. A queue numbers its fetches in order.
    Fetching(u64),
    /// Whatever comes after its data, or between two of its namespaces.
    Fetched,
    /// A range that another command holds, or a backend that has all the requests that it may.
    Locking,
    /// A backend, which has it or has had a part of it.
    Submitted,
}

impl Record {
    #[inline]
    pub(crate) fn new(command: Command, arrival: Instant) -> Self {
        let (phase, is_aborted, data) = (Phase::Waiting.into(), false.into(), None.into());
        let ticks = Cell::new(0);
        Self { command, arrival, phase, is_aborted, ticks, data, first_half: None, grant: None }
    }

    #[inline]
    pub(crate) fn is_submitted(&self) -> bool {
        self.phase.get() == Phase::Submitted
    }

    /// Moves on to `phase`, unless it is in [`Phase::Submitted`].
    #[inline]
    pub(crate) fn advance(&self, phase: Phase) {
        if !self.is_submitted() {
            self.phase.set(phase);
        }
    }
}

/// What Connect has agreed about a submission queue.
#[derive(Clone, Copy)]
pub(crate) struct SubmissionQueue {
    pub(crate) id: QueueId,
    /// `None` if the host wants no head pointers (SQHD).
    pub(crate) size: Option<u16>,
}

/// A queue, as its commands see it.
pub(crate) trait QueueContext {
    fn target(&self) -> &TargetState;

    fn admission(&self) -> &Admission;

    fn worker(&self) -> &Worker;

    /// Asks the fabric to fill `buffer`. With `None` the data will be put in the record, and the
    /// command resumed.
    fn fetch(&self, record: &Record, buffer: Buffer) -> Option<Buffer>;

    /// Fails if the queue or its controller has ended, or KATO has passed in silence.
    fn check_alive(&self) -> Result<(), Failure>;

    /// `command` has waited for a rate limit.
    fn throttled(&self, _command: &Command, _waited: Duration) {}

    /// Connect has succeeded. The host may still have to authenticate.
    fn connected(&self, _: SubmissionQueue) {}

    /// The host has proved all that it must.
    fn authenticated(&self, _: &LiveQueue) {}
}

/// A command together with the queue that it came on.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) context: &'a dyn QueueContext,
    pub(crate) record: &'a Record,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn command(self) -> &'a Command {
        &self.record.command
    }

    /// Waits for a buffer as long as the SGL, for data that does not go to a backend.
    pub(super) async fn buffer(self) -> Permit {
        let (admission, stats) = (self.context.admission(), &self.context.target().stats);
        admission.admit(admission.general(), self.command().length, stats).await
    }

    /// Gets the host's data. Its length has been checked, and is not zero.
    pub(super) async fn receive(self) -> Result<Buffer, Failure> {
        self.receive_into(self.buffer().await).await
    }

    pub(super) async fn receive_into(self, permit: Permit) -> Result<Buffer, Failure> {
        if let Some(filled) = self.context.fetch(self.record, permit.into_buffer()) {
            return Ok(filled);
        }
        let arrived = poll_fn(|_| self.record.data.take().map_or(Poll::Pending, Poll::Ready));
        arrived.await.map_err(Failure::retryable)
    }

    /// Answers with what `fill` writes over zeros. The reply is as long as the SGL, since hosts
    /// take a shorter one for a protocol error; `fill` gets only the `length` that was asked for.
    pub(super) async fn reply_with(
        self,
        length: u64,
        fill: impl FnOnce(&mut [u8]) -> Result<u32, Failure>,
    ) -> Outcome {
        self.command().check_length(length)?;
        if self.command().length == 0 {
            return fill(&mut []).map(Reply::result);
        }
        let mut buffer = self.buffer().await.into_buffer();
        buffer.fill(0);
        let result = fill(&mut buffer[..length as usize])?;
        Ok(Reply { result: result.into(), ..Reply::data(buffer) })
    }

    /// Waits for a place among the requests that the backend of `channel` may have. It comes after
    /// the command's buffer and data, so that no host can sit on one, and before any lock.
    pub(super) async fn enter(self, channel: &Channel) -> Result<Permit, Failure> {
        if let Some(permit) = channel.requests().try_acquire(1) {
            return Ok(permit);
        }
        self.context.check_alive()?;
        self.record.advance(Phase::Locking);
        Ok(channel.requests().acquire(1).await)
    }

    /// Says that a command for several namespaces is done with one, and so can be dropped again.
    pub(super) fn leave(self) {
        self.record.phase.set(Phase::Fetched);
    }

    /// Passes the point of no return: from here the command runs to its end, even if its
    /// connection dies. Fails if that has happened already.
    #[inline]
    pub(super) fn submit(self) -> Result<(), Failure> {
        self.context.check_alive()?;
        self.record.advance(Phase::Submitted);
        Ok(())
    }
}
