//! What the commands of one connection share, and how their completions are made.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::{CompletionEntry, Opcode, Status};
use nvmeof_io::{Buffer, Worker};
use nvmeof_transport::target::Queue;
use tokio::sync::watch;
use tokio::time::Instant;

use super::kato::KatoCache;
use super::metering::Metering;
use super::trace;
use crate::command::fabrics::Lifecycle;
use crate::command::{Admission, Command, LiveQueue, Phase, QueueContext, Record, SubmissionQueue};
use crate::completion::{Failure, Outcome};
use crate::model::TargetState;
use crate::model::balance::Assignment;
use crate::model::stats::Fault;

/// The SQHD that means "not reported".
const NO_HEAD: u16 = 0xffff;

pub(super) struct Connection {
    pub(super) target: Arc<TargetState>,
    pub(super) life: Lifecycle,
    pub(super) admission: Admission,
    worker: Worker,
    pub(super) assignment: RefCell<Assignment>,
    /// `None` once it is closed, while commands finish in the backend.
    pub(super) fabric: RefCell<Option<Box<dyn Queue>>>,
    /// Completions, and bytes of data, that the fabric has collected and not been told to send.
    pub(super) unflushed: Cell<(usize, usize)>,
    pub(super) metering: Metering,
    kato: KatoCache,
    /// How many fetches have had to wait for the host.
    fetches: Cell<u64>,
    pub(super) sq: Cell<Option<SubmissionQueue>>,
    pub(super) sqhd: Cell<u16>,
    /// Held until its host has connected and authenticated.
    pub(super) connecting: Cell<Option<watch::Receiver<()>>>,
}

impl Connection {
    pub(super) fn new(
        target: Arc<TargetState>,
        life: Lifecycle,
        admission: Admission,
        worker: Worker,
        assignment: Assignment,
        fabric: Option<Box<dyn Queue>>,
    ) -> Self {
        let (unflushed, metering, kato, fetches, sq, sqhd, connecting) = Default::default();
        let (assignment, fabric) = (RefCell::new(assignment), RefCell::new(fabric));
        Self {
            target,
            life,
            admission,
            worker,
            assignment,
            fabric,
            unflushed,
            metering,
            kato,
            fetches,
            sq,
            sqhd,
            connecting,
        }
    }

    #[inline]
    pub(super) fn with_fabric<T>(&self, use_it: impl FnOnce(&mut dyn Queue) -> T) -> Option<T> {
        self.fabric.borrow_mut().as_mut().map(|queue| use_it(&mut **queue))
    }

    /// Notes that a command has been taken from the submission queue, and says whether it came
    /// in time. One that did not has ended the association.
    #[inline]
    pub(super) fn count_arrival(&self, command: &Command) -> bool {
        trace::arrival(&self.life, command);
        let batch = self.metering.arrival();
        if let Some(queue) = self.life.state().live()
            && !self.kato.note_command(&queue.controller.keep_alive, batch)
        {
            queue.controller.close();
            return false;
        }
        if let Some(SubmissionQueue { size: Some(size), .. }) = self.sq.get() {
            self.sqhd.update(|head| if head + 1 == size { 0 } else { head + 1 });
        }
        true
    }

    /// Completes a command that has just arrived.
    #[inline]
    pub(super) fn complete_now(&self, command: &Command, outcome: Outcome) {
        self.complete(command, self.metering.arrival(), outcome);
    }

    #[inline]
    pub(super) fn complete(&self, command: &Command, arrival: Instant, outcome: Outcome) {
        trace::completion(&self.life, command, &outcome);
        let is_io = self.life.state().live().is_some_and(|queue| !queue.is_admin())
            && command.entry.opcode() != Opcode::FABRICS;
        if is_io {
            self.metering.note(command, arrival, outcome.is_ok());
        }
        let (status, result, data) = match outcome {
            Ok(reply) => (Status::SUCCESS, reply.result, reply.data),
            Err(failure) => {
                self.note_failure(command, &failure, is_io);
                (failure.status, failure.result.into(), None)
            }
        };
        let mut completion = CompletionEntry::new(command.entry.command_id(), status);
        completion.set_result(result);
        if let Some(sq) = self.sq.get() {
            completion.set_sq_id(sq.id);
            completion.set_sq_head(sq.size.map_or(NO_HEAD, |_| self.sqhd.get()));
        }
        let length = data.as_ref().map_or(0, |_| command.length);
        self.unflushed.update(|(completions, bytes)| (completions + 1, bytes + length));
        self.with_fabric(|queue| queue.complete(command.tag, completion, data));
    }

    #[cold]
    fn note_failure(&self, command: &Command, failure: &Failure, is_io: bool) {
        let otherwise = match self.life.state().live() {
            None => Fault::Refused,
            Some(queue) => {
                queue.controller.state().errors.record(queue.id, &command.entry, failure);
                let invalid = if is_io { Fault::InvalidIo } else { Fault::InvalidAdmin };
                if Fault::of(failure.status, invalid) == invalid {
                    trace::invalid(queue, command, failure);
                }
                invalid
            }
        };
        self.target.stats.count(Fault::of(failure.status, otherwise));
    }

    /// To be called before the fabric is told to send the completions that it has collected.
    pub(super) fn prepare_flush(&self) {
        self.unflushed.set((0, 0));
        self.metering.settle(self.life.state().live().map(|it| &**it), &self.target.stats);
    }
}

impl QueueContext for Connection {
    #[inline]
    fn target(&self) -> &TargetState {
        &self.target
    }

    #[inline]
    fn admission(&self) -> &Admission {
        &self.admission
    }

    fn worker(&self) -> &Worker {
        &self.worker
    }

    fn fetch(&self, record: &Record, mut buffer: Buffer) -> Option<Buffer> {
        // Another process has asked for it.
        if let Some(Ok(data)) = record.data.take() {
            buffer.copy_from_slice(&data);
            return Some(buffer);
        }
        record.advance(Phase::Fetched);
        let filled = self.with_fabric(|queue| queue.fetch(record.command.tag, buffer)).flatten();
        if filled.is_none() {
            self.fetches.update(|count| count + 1);
            record.advance(Phase::Fetching(self.fetches.get()));
        }
        filled
    }

    #[inline]
    fn check_alive(&self) -> Result<(), Failure> {
        let state = self.life.state();
        if let Some(queue) = state.live()
            && !self.kato.check(&queue.controller.keep_alive, self.metering.arrival())
        {
            queue.controller.close();
            Err(Failure::path_error("KATO has expired"))
        } else if self.life.endpoint.handle.is_closed() {
            Err(Failure::path_error("its queue has been closed"))
        } else if state.is_disconnecting() {
            Err(Failure::retryable(Status::ABORTED_SQ_DELETION))
        } else {
            Ok(())
        }
    }

    fn throttled(&self, command: &Command, waited: Duration) {
        self.metering.note_throttled(command, waited);
    }

    fn connected(&self, sq: SubmissionQueue) {
        self.sq.set(Some(sq));
        match sq.size {
            // Only the Connect itself has been taken from the queue.
            Some(_) => self.sqhd.set(1),
            None => _ = self.with_fabric(|queue| queue.disable_flow_control()),
        }
    }

    fn authenticated(&self, queue: &LiveQueue) {
        self.admission.authenticated(queue.controller.owner);
        self.connecting.take();
        if queue.is_admin() {
            self.assignment.borrow_mut().note_admin();
        }
        self.with_fabric(|queue| queue.authenticated());
    }
}
