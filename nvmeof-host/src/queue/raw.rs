//! A queue with one owner, who submits commands and reaps their responses.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use nvme_proto::{CommandId, Fuse, Opcode, QueueId, SubmissionEntry};
use nvmeof_fabrics::FabricsCommand;
use nvmeof_transport::Buffer;
use nvmeof_transport::host::{Queue, QueueOptions, Response};
use tokio::sync::oneshot;
use tokio::time::{Sleep, sleep};

use super::Association;
use crate::Error;

/// Commands age by the ticks of one timer, so that none needs a timer or the clock.
const TICKS_PER_TIMEOUT: u8 = 4;

/// A queue with one owner. A command costs it no task switch, lock or allocation.
///
/// Submitted commands leave together once [`reap`](Self::reap) finds no response waiting. So
/// answering each response with a new command keeps the queue full, in batches:
///
/// ```
/// # use nvmeof_host::{Buffer, Error, RawQueue};
/// # async fn example(mut queue: RawQueue, read: nvme_proto::SubmissionEntry) -> Result<(), Error> {
/// while queue.submit(read, Buffer::zeroed(4096)).is_ok() {}
/// loop {
///     let response = queue.reap().await?;
///     queue.submit(read, response.data).expect("a command has just completed");
/// }
/// # }
/// ```
///
/// Use it on the runtime that opened it. It makes progress, and notices failure, only while it is
/// polled. A target may close the whole controller when a queue is dropped without a Disconnect.
pub struct RawQueue {
    /// After a failure, its cause.
    fabric: Result<Box<dyn Queue>, Error>,
    id: QueueId,
    /// Indexed by command id.
    slots: Box<[Slot]>,
    /// The longest unused first, so that a late Abort seldom hits a newer command.
    free: VecDeque<CommandId>,
    timeout: Duration,
    timer: Pin<Box<Sleep>>,
    association: Association,
    association_end: oneshot::Receiver<Error>,
    /// An outstanding Disconnect, after which the target is right to close the connection.
    disconnect: Option<CommandId>,
    /// Keeps the queue's id taken, and its controller open, until it is dropped.
    lease: Option<Box<dyn Send + Sync>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Free,
    Timed { ticks: u8 },
    Untimed,
}

/// A queue had no [`room`](RawQueue::room) for a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the queue is full")]
#[non_exhaustive]
pub struct QueueFull;

impl RawQueue {
    pub(crate) fn new(
        fabric: Box<dyn Queue>,
        options: &QueueOptions,
        timeout: Duration,
        association: &Association,
    ) -> Self {
        // A full submission queue has one entry unused. Within that, the head that the target
        // reports can never hold a command back, so it need not be tracked.
        let depth = options.depth - 1;
        Self {
            fabric: Ok(fabric),
            id: options.id,
            slots: vec![Slot::Free; depth.into()].into(),
            free: (0..depth).map(CommandId).collect(),
            timeout,
            timer: Box::pin(next_tick(timeout)),
            association: association.clone(),
            association_end: association.watch(),
            disconnect: None,
            lease: None,
        }
    }

    pub(crate) fn with_lease(self, lease: impl Send + Sync + 'static) -> Self {
        Self { lease: Some(Box::new(lease)), ..self }
    }

    /// The queue's number.
    pub fn id(&self) -> QueueId {
        self.id
    }

    /// The most commands that can be outstanding. Command ids are below this.
    pub fn depth(&self) -> u16 {
        // There are as many slots as the `u16` that it was opened with.
        self.slots.len() as u16
    }

    /// How many more commands it takes now.
    #[inline]
    pub fn room(&self) -> usize {
        self.free.len()
    }

    /// How many commands have not been reaped.
    #[inline]
    pub fn outstanding(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    /// Adds a command, with the data to send or the room to receive it, and gives it an id.
    ///
    /// If the queue has failed the command is dropped, and the next reap says why.
    #[inline]
    pub fn submit(
        &mut self,
        mut entry: SubmissionEntry,
        data: Buffer,
    ) -> Result<CommandId, QueueFull> {
        let id = self.free.pop_front().ok_or(QueueFull)?;
        let is_event_request =
            self.id == QueueId::ADMIN && entry.opcode() == Opcode::ASYNC_EVENT_REQUEST;
        self.slots[usize::from(id.0)] =
            if is_event_request { Slot::Untimed } else { Slot::Timed { ticks: 0 } };
        if entry.opcode() == Opcode::FABRICS
            && self.id != QueueId::ADMIN
            && FabricsCommand::parse(&entry) == Ok(FabricsCommand::Disconnect)
        {
            self.disconnect = Some(id);
        }
        entry.set_command_id(id);
        if let Ok(fabric) = &mut self.fabric {
            fabric.submit(entry, data);
        }
        Ok(id)
    }

    /// Marks two commands as fused and adds them side by side, or adds neither.
    pub fn submit_fused(
        &mut self,
        [mut first, mut second]: [(SubmissionEntry, Buffer); 2],
    ) -> Result<[CommandId; 2], QueueFull> {
        if self.room() < 2 {
            return Err(QueueFull);
        }
        first.0.set_fuse(Fuse::First);
        second.0.set_fuse(Fuse::Second);
        Ok([self.submit(first.0, first.1)?, self.submit(second.0, second.1)?])
    }

    /// Waits for the next response, whatever its status. Dropping the future loses none.
    ///
    /// An error is final, and takes the outstanding commands and their buffers with it.
    pub async fn reap(&mut self) -> Result<Response, Error> {
        poll_fn(|cx| self.poll_reap(cx)).await
    }

    /// Takes the next response. If there is none, it sends what was submitted.
    #[inline]
    pub fn poll_reap(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>> {
        self.poll_next(cx).map_err(|cause| self.fail(cause))
    }

    /// Sends what was submitted without reaping. What cannot leave at once does at the next reap.
    pub async fn flush(&mut self) -> Result<(), Error> {
        poll_fn(|cx| Poll::Ready(self.tend(cx).map_err(|cause| self.fail(cause)))).await
    }

    #[inline]
    fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>> {
        let fabric = self.fabric.as_mut().map_err(|cause| cause.clone())?;
        let Poll::Ready(response) = fabric.poll_response(cx)? else {
            self.tend(cx)?;
            return Poll::Pending;
        };
        let id = response.completion.command_id();
        match self.slots.get_mut(usize::from(id.0)) {
            None | Some(Slot::Free) => return Poll::Ready(Err(not_outstanding(id))),
            Some(slot) => *slot = Slot::Free,
        }
        self.free.push_back(id);
        if self.disconnect.take_if(|disconnect| *disconnect == id).is_some()
            && response.completion.status().is_success()
        {
            self.fabric = Err(Error::Closed);
            self.lease = None;
        }
        Poll::Ready(Ok(response))
    }

    /// The work of a round that is not per command.
    fn tend(&mut self, cx: &mut Context<'_>) -> Result<(), Error> {
        let fabric = self.fabric.as_mut().map_err(|cause| cause.clone())?;
        // Before the flush, so that nothing more is sent to a controller that was given up.
        if let Poll::Ready(cause) = Pin::new(&mut self.association_end).poll(cx) {
            return Err(cause.unwrap_or(Error::Closed));
        }
        _ = fabric.poll_flush(cx)?;
        while self.timer.as_mut().poll(cx).is_ready() {
            self.timer.set(next_tick(self.timeout));
            for slot in &mut self.slots {
                match slot {
                    Slot::Timed { ticks: TICKS_PER_TIMEOUT } => {
                        return Err(Error::Timeout {
                            what: "a command",
                            limit: self.timeout,
                            address: None,
                        });
                    }
                    Slot::Timed { ticks } => *ticks += 1,
                    Slot::Free | Slot::Untimed => {}
                }
            }
        }
        Ok(())
    }

    #[cold]
    fn fail(&mut self, cause: Error) -> Error {
        if self.fabric.is_err() {
            return cause;
        }
        let was_expected = self.disconnect.is_some()
            || self.id != QueueId::ADMIN && self.association.is_shutting_down();
        if !was_expected {
            self.association.end(cause);
        }
        // If another queue failed first, that is why this one did.
        let cause = self.association.cause().unwrap_or(Error::Closed);
        self.fabric = Err(cause.clone());
        cause
    }
}

fn next_tick(timeout: Duration) -> Sleep {
    sleep((timeout / u32::from(TICKS_PER_TIMEOUT)).max(Duration::from_millis(1)))
}

#[cold]
fn not_outstanding(id: CommandId) -> Error {
    Error::Protocol(format!("it completed command {id}, which is not outstanding"))
}

impl fmt::Debug for RawQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawQueue")
            .field("id", &self.id)
            .field("outstanding", &self.outstanding())
            .field("failure", &self.fabric.as_ref().err())
            .finish_non_exhaustive()
    }
}
