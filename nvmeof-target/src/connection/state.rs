//! What the commands of one connection share.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use nvme_proto::{CommandId, CompletionEntry, Opcode, QueueId, Status};
use nvmeof_transport::target::{Event, Queue, QueueInfo, Tag};
use nvmeof_transport::{Address, Buffer, Error, Pool};
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::time::Instant;

use super::lanes::Lanes;
use super::liveness::Liveness;
use super::metering::Metering;
use super::{Command, Failure, Link, MAX_TRANSFER, Outcome};
use crate::backlog::Tenancies;
use crate::controller::{Controller, Instance};
use crate::disk::DiskTable;
use crate::port::Port;
use crate::reservation::AccessCache;
use crate::security::Clearance;
use crate::shared::Shared;
use crate::status::Fault;
use crate::worker::Worker;
use crate::write_intent::IntentCache;

/// The head pointer that means "not reported".
const NO_HEAD: u16 = 0xffff;

pub(crate) struct Connection {
    pub(crate) worker: Rc<Worker>,
    pub(crate) port: Arc<Port>,
    pub(crate) link: Arc<Link>,
    pub(crate) peer: Address,
    pub(crate) fabric: QueueInfo,
    /// Bytes that fused pairs may keep outside the pool while they wait for their second half.
    pub(crate) fused_memory: Semaphore,
    /// Held by the Connect command that is under way.
    pub(crate) connecting: Mutex<()>,
    /// Set by Disconnect. The connection ends when its last command has been answered.
    pub(crate) is_leaving: Cell<bool>,
    pub(crate) clearance: Clearance,
    pub(crate) tenancies: Tenancies,
    pub(super) lanes: Lanes,
    /// `None` once it is closed, while commands finish in the backend.
    pub(super) queue: RefCell<Option<Box<dyn Queue>>>,
    /// Answers, and bytes in them, that the fabric has collected and not been told to send.
    pub(super) unflushed: Cell<(usize, usize)>,
    metering: Metering,
    liveness: Liveness,
    /// How many fetches have had to wait for the host.
    fetches: Cell<u64>,
    /// Which queue it is, and its size unless the host wants no head pointers. Connect sets it.
    place: Cell<Option<(QueueId, Option<u16>)>>,
    /// Only a queue that has passed authentication has one.
    session: OnceCell<Session>,
    /// The commands that are waiting for something, by tag.
    slots: RefCell<Vec<Option<Slot>>>,
    /// How many of those are in [`Phase::Submitted`].
    submitted: Cell<usize>,
    slot_freed: Notify,
    head: Cell<u16>,
}

/// What Connect has made of a connection.
pub(crate) struct Session {
    pub(crate) controller: Arc<Controller>,
    pub(crate) queue_id: QueueId,
    pub(crate) disks: Rc<DiskTable>,
    pub(crate) access: AccessCache,
    pub(crate) intents: IntentCache,
    /// An I/O queue holds it until its last command has ended.
    pub(crate) instance: Cell<Option<Arc<Instance>>>,
}

struct Slot {
    id: CommandId,
    /// The task that runs it. The first half of a fused pair is run by that of the second.
    task: Tag,
    arrival: Instant,
    phase: Phase,
    /// The number of its fetch, while the fabric has its buffer.
    fetch: u64,
    is_abortable: bool,
    /// The status to end with at the next chance.
    abort: Option<Status>,
    data: Option<Result<Buffer, Status>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    /// For a buffer or an event.
    Waiting,
    /// The fabric has its buffer, and must give it back before the command can end.
    Fetching,
    /// For a range that another command holds.
    Locking,
    /// A backend has it, or has had a part of it.
    Submitted,
}

impl Connection {
    pub(super) fn new(
        worker: Rc<Worker>,
        (port, link): (Arc<Port>, Arc<Link>),
        peer: Address,
        pool: &Pool,
        queue: Box<dyn Queue>,
        clearance: Clearance,
    ) -> Self {
        Self {
            lanes: Lanes::new(pool, worker.shared.limits.connection_memory),
            worker,
            port,
            link,
            peer,
            fabric: queue.info(),
            fused_memory: Semaphore::new(MAX_TRANSFER),
            connecting: Mutex::new(()),
            is_leaving: Cell::new(false),
            queue: RefCell::new(Some(queue)),
            unflushed: Cell::new((0, 0)),
            metering: Metering::default(),
            liveness: Liveness::default(),
            fetches: Cell::new(0),
            place: Cell::new(None),
            session: OnceCell::new(),
            slots: RefCell::default(),
            submitted: Cell::new(0),
            slot_freed: Notify::new(),
            head: Cell::new(0),
            clearance,
            tenancies: Tenancies::default(),
        }
    }

    pub(crate) fn shared(&self) -> &Shared {
        &self.worker.shared
    }

    #[inline]
    pub(crate) fn session(&self) -> Option<&Session> {
        self.session.get()
    }

    #[inline]
    pub(super) fn is_io_queue(&self) -> bool {
        self.session().is_some_and(|session| session.queue_id != QueueId::ADMIN)
    }

    /// Whether a backend has one of its commands.
    #[inline]
    pub(super) fn has_submitted(&self) -> bool {
        self.submitted.get() > 0
    }

    pub(super) fn is_submitted(&self, tag: Tag) -> bool {
        self.with_slot(tag, |slot| slot.phase == Phase::Submitted).unwrap_or(false)
    }

    /// Says which queue this is, for the completions from that of Connect on.
    pub(crate) fn set_place(&self, queue_id: QueueId, size: Option<u16>) {
        self.place.set(Some((queue_id, size)));
        match size {
            // Only the Connect itself has been taken from the queue.
            Some(_) => self.head.set(1),
            None => _ = self.with_queue(|queue| queue.disable_flow_control()),
        }
    }

    /// Binds the connection to a queue of a controller. It must not have a session yet.
    pub(crate) fn begin(&self, session: Session) {
        self.lanes.set_owner(session.controller.owner);
        session.controller.keep_alive.note_command();
        _ = self.session.set(session);
        self.with_queue(|queue| queue.authenticated());
    }

    #[inline]
    pub(super) fn with_queue<T>(&self, use_it: impl FnOnce(&mut dyn Queue) -> T) -> Option<T> {
        self.queue.borrow_mut().as_mut().map(|queue| use_it(&mut **queue))
    }

    #[inline]
    pub(super) fn poll_event(&self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        match &mut *self.queue.borrow_mut() {
            Some(queue) => queue.poll_event(cx),
            None => Poll::Ready(Err(Error::Closed)),
        }
    }

    /// Runs `use_it` on the data of the command that has just arrived, if it is in the capsule.
    #[inline]
    pub(crate) fn with_capsule_data<T>(
        &self,
        tag: Tag,
        use_it: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        self.with_queue(|queue| queue.capsule_data(tag).map(use_it))?
    }

    /// Notes that a command has been taken from the submission queue, and says whether it came
    /// in time. One that did not has ended the association.
    #[inline]
    pub(super) fn count_arrival(&self) -> bool {
        let batch = self.metering.arrival();
        if let Some(Session { controller, .. }) = self.session()
            && !self.liveness.note_command(&controller.keep_alive, batch)
        {
            controller.close();
            return false;
        }
        if let Some((_, Some(size))) = self.place.get() {
            let next = self.head.get() + 1;
            self.head.set(if next == size { 0 } else { next });
        }
        true
    }

    /// Answers a command that has just arrived.
    #[inline]
    pub(crate) fn complete(&self, command: &Command, outcome: Outcome) {
        self.answer(command, self.metering.arrival(), outcome);
    }

    #[inline]
    fn answer(&self, command: &Command, arrival: Instant, outcome: Outcome) {
        let is_io = self.is_io_queue() && command.entry.opcode() != Opcode::FABRICS;
        if is_io {
            self.metering.note(command, arrival, outcome.is_ok());
        }
        let (status, result, data) = match outcome {
            Ok(reply) => (Status::SUCCESS, reply.result, reply.data),
            Err(failure) => {
                self.note_failure(command, failure, is_io);
                (failure.status, failure.result.into(), None)
            }
        };
        let mut completion = CompletionEntry::new(command.entry.command_id(), status);
        completion.set_result(result);
        if let Some((queue_id, size)) = self.place.get() {
            completion.set_sq_id(queue_id);
            completion.set_sq_head(size.map_or(NO_HEAD, |_| self.head.get()));
        }
        let (answers, bytes) = self.unflushed.get();
        self.unflushed.set((answers + 1, bytes + data.as_ref().map_or(0, |_| command.length)));
        self.with_queue(|queue| queue.complete(command.tag, completion, data));
    }

    #[cold]
    fn note_failure(&self, command: &Command, failure: Failure, is_io: bool) {
        let otherwise = match self.session() {
            None => Fault::Refused,
            Some(session) => {
                session.controller.log_error(session.queue_id, &command.entry, failure);
                if is_io { Fault::InvalidIo } else { Fault::InvalidAdmin }
            }
        };
        self.shared().tallies.count(Fault::of(failure.status, otherwise));
    }

    /// To be called before the fabric is told to send the answers that it has collected.
    pub(super) fn prepare_flush(&self) {
        self.unflushed.set((0, 0));
        self.metering.settle(self.session(), &self.worker);
    }

    /// Starts to track a command that cannot be answered at once.
    pub(super) fn track(&self, command: &Command, task: Tag, is_abortable: bool) {
        let (index, mut slots) = (usize::from(command.tag.0), self.slots.borrow_mut());
        if slots.len() <= index {
            slots.resize_with(index + 1, || None);
        }
        let (id, phase) = (command.entry.command_id(), Phase::Waiting);
        let (arrival, fetch) = (self.metering.arrival(), 0);
        slots[index] =
            Some(Slot { id, task, arrival, phase, fetch, is_abortable, abort: None, data: None });
    }

    /// Completes a tracked command.
    pub(super) fn finish(&self, command: &Command, outcome: Outcome) {
        let slot = self.slots.borrow_mut()[usize::from(command.tag.0)].take();
        if slot.as_ref().is_some_and(|slot| slot.phase == Phase::Submitted) {
            self.submitted.update(|count| count - 1);
        }
        self.answer(command, slot.map_or_else(Instant::now, |slot| slot.arrival), outcome);
        if self.is_leaving.get() {
            self.slot_freed.notify_one();
        }
    }

    #[inline]
    fn with_slot<T>(&self, tag: Tag, use_it: impl FnOnce(&mut Slot) -> T) -> Option<T> {
        self.slots.borrow_mut().get_mut(usize::from(tag.0))?.as_mut().map(use_it)
    }

    /// The tracked commands for which `wanted` holds, given their id and phase.
    pub(super) fn tags(&self, wanted: impl Fn(CommandId, Phase) -> bool) -> Vec<Tag> {
        let slots = self.slots.borrow();
        let is_wanted =
            |slot: &Option<Slot>| slot.as_ref().is_some_and(|it| wanted(it.id, it.phase));
        (0..).zip(&*slots).filter(|(_, slot)| is_wanted(slot)).map(|(tag, _)| Tag(tag)).collect()
    }

    pub(super) fn any(&self, wanted: impl Fn(CommandId, Phase) -> bool) -> bool {
        self.slots.borrow().iter().flatten().any(|slot| wanted(slot.id, slot.phase))
    }

    #[inline]
    pub(super) fn advance(&self, tag: Tag, phase: Phase) {
        self.with_slot(tag, |slot| {
            if slot.phase != Phase::Submitted {
                slot.phase = phase;
                self.submitted.update(|count| count + usize::from(phase == Phase::Submitted));
            }
        });
    }

    pub(super) fn fetch(&self, tag: Tag, buffer: Buffer) -> Option<Buffer> {
        let filled = self.with_queue(|queue| queue.fetch(tag, buffer)).flatten();
        if filled.is_none() {
            self.advance(tag, Phase::Fetching);
            self.fetches.update(|count| count + 1);
            self.with_slot(tag, |slot| slot.fetch = self.fetches.get());
        }
        filled
    }

    /// The number of the fetch that has waited longest for the host, if any waits.
    pub(super) fn oldest_fetch(&self) -> Option<u64> {
        let slots = self.slots.borrow();
        slots.iter().flatten().filter(|it| it.phase == Phase::Fetching).map(|it| it.fetch).min()
    }

    /// Keeps fetched data for its command, and says which task to resume.
    pub(super) fn deliver(&self, tag: Tag, data: Result<Buffer, Status>) -> Tag {
        let keep = |slot: &mut Slot| {
            if slot.phase == Phase::Fetching {
                slot.phase = Phase::Waiting;
            }
            slot.data = Some(data);
            slot.task
        };
        self.with_slot(tag, keep).unwrap_or(tag)
    }

    pub(super) fn take_data(&self, tag: Tag) -> Option<Result<Buffer, Status>> {
        self.with_slot(tag, |slot| slot.data.take())?
    }

    /// Makes a command end with `status` at its next chance, unless a backend has it already.
    /// Says whether that chance is now.
    pub(super) fn abort(&self, tag: Tag, status: Status) -> bool {
        self.with_slot(tag, |slot| {
            if slot.is_abortable && slot.phase != Phase::Submitted {
                slot.abort = Some(status);
            }
        });
        self.aborted(tag).is_some()
    }

    /// The status to end a command with now, if it has been aborted and nobody else has its buffer.
    #[inline]
    pub(super) fn aborted(&self, tag: Tag) -> Option<Status> {
        self.with_slot(tag, |slot| slot.abort.filter(|_| slot.phase != Phase::Fetching))?
    }

    /// Fails if the connection or its controller has ended, or the host has been silent too long.
    #[inline]
    pub(crate) fn check_alive(&self) -> Result<(), Failure> {
        if let Some(Session { controller, .. }) = self.session()
            && !self.liveness.check(&controller.keep_alive, self.metering.arrival())
        {
            controller.close();
            return Err(Failure::passing(Status::INTERNAL_PATH_ERROR));
        }
        if self.link.is_closed() {
            Err(Failure::passing(Status::INTERNAL_PATH_ERROR))
        } else if self.is_leaving.get() {
            Err(Failure::passing(Status::ABORTED_SQ_DELETION))
        } else {
            Ok(())
        }
    }

    pub(super) fn others_need_buffers(&self) -> bool {
        self.tenancies.hold_others_up()
            || self.lanes.others_are_waiting()
            || self.with_queue(|queue| queue.holds_others_up()).unwrap_or(false)
    }

    /// Waits until the caller's is the only command left.
    pub(crate) async fn wait_until_alone(&self) {
        while self.slots.borrow().iter().flatten().count() > 1 {
            self.slot_freed.notified().await;
        }
    }
}
