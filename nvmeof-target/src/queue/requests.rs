//! The one table of the commands that have had to wait, by tag.
//!
//! Each is a record and a future in a slot that is used again and again, so running one allocates
//! nothing.

use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use nvme_proto::{CommandId, Nsid, Opcode, Status};
use nvmeof_io::Buffer;
use nvmeof_transport::target::Tag;
use parking_lot::Mutex;

use super::panics::{Panic, catch};
use super::turn::Turn;
use crate::command::{Phase, Record};

pub(super) struct Requests<F> {
    slots: Vec<Option<Slot<F>>>,
    running: usize,
    /// How many of those are in [`Phase::Submitted`].
    submitted: usize,
    woken: Arc<Mutex<Woken>>,
    /// Those that are next. It is swapped with the list in `woken`, so both keep their capacity.
    due: VecDeque<Tag>,
    /// The first panic that has ended one of them.
    pub(super) panic: Option<Panic>,
}

struct Slot<F> {
    record: Rc<Record>,
    /// `None` while the slot is free.
    future: Pin<Box<Option<F>>>,
    signal: Arc<Signal>,
    waker: Waker,
}

#[derive(Default)]
struct Woken {
    tags: VecDeque<Tag>,
    connection: Option<Waker>,
}

struct Signal {
    tag: Tag,
    is_listed: AtomicBool,
    woken: Arc<Mutex<Woken>>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_listed.swap(true, SeqCst) {
            let mut woken = self.woken.lock();
            woken.tags.push_back(self.tag);
            let connection = woken.connection.take();
            drop(woken);
            if let Some(connection) = connection {
                connection.wake();
            }
        }
    }
}

impl<F: Future<Output = ()>> Requests<F> {
    pub(super) fn new() -> Self {
        let (slots, woken, due) = Default::default();
        Self { slots, running: 0, submitted: 0, woken, due, panic: None }
    }

    pub(super) fn len(&self) -> usize {
        self.running
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running == 0
    }

    /// Whether a backend has one of them.
    pub(super) fn has_submitted(&self) -> bool {
        self.submitted > 0
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Record> {
        self.slots.iter().flatten().filter(|slot| slot.future.is_some()).map(|slot| &*slot.record)
    }

    /// The phase of each command, and of each half of a fused pair.
    pub(super) fn phases(&self) -> impl Iterator<Item = Phase> {
        let halves = self.running().flat_map(|it| it.first_half.as_deref().into_iter().chain([it]));
        halves.map(|record| record.phase.get())
    }

    /// Counts a tick of the timer, and returns the namespaces whose backends have had a command for
    /// `limit` ticks.
    pub(super) fn tick(&self, limit: u8) -> impl Iterator<Item = Nsid> {
        let submitted = self.running().filter(|it| it.is_submitted());
        let aged = submitted.inspect(|it| it.ticks.update(|ticks| ticks.saturating_add(1)));
        aged.filter(move |it| it.ticks.get() >= limit).map(|it| it.command.entry.nsid())
    }

    /// Runs a command as far as it goes now, and keeps it if it has to wait.
    #[inline]
    pub(super) fn start(&mut self, record: Record, run: impl FnOnce(Rc<Record>) -> F) {
        let (tag, index) = (record.command.tag, usize::from(record.command.tag.0));
        if self.slots.len() <= index {
            self.slots.resize_with(index + 1, || None);
        }
        let slot = match &mut self.slots[index] {
            Some(slot) => {
                let free = Rc::get_mut(&mut slot.record);
                *free.expect("the fabric reused the tag of a running command") = record;
                slot
            }
            none => {
                let woken = Arc::clone(&self.woken);
                let signal = Arc::new(Signal { tag, is_listed: AtomicBool::new(false), woken });
                let (record, waker) = (Rc::new(record), Arc::clone(&signal).into());
                none.insert(Slot { record, future: Box::pin(None), waker, signal })
            }
        };
        slot.future.set(Some(run(Rc::clone(&slot.record))));
        self.running += 1;
        self.resume(tag);
    }

    /// Gives a command the data that the fabric has fetched for it, or else returns that.
    pub(super) fn deliver(
        &mut self,
        tag: Tag,
        data: Result<Buffer, Status>,
    ) -> Option<Result<Buffer, Status>> {
        let own = self.slots.get(usize::from(tag.0)).and_then(Option::as_ref);
        let own = own.filter(|slot| slot.future.is_some()).map(|slot| (tag, &*slot.record));
        // The first half of a fused pair has no slot of its own.
        let first_half = || {
            let mut halves =
                self.running().filter_map(|it| Some((it.command.tag, it.first_half.as_deref()?)));
            halves.find(|(_, first)| first.command.tag == tag)
        };
        let Some((tag, record)) = own.or_else(first_half) else { return Some(data) };
        record.advance(Phase::Fetched);
        record.data.set(Some(data));
        self.resume(tag);
        None
    }

    /// Ends the commands with this id at their next chance, unless a backend has them already.
    /// Says whether one has ended now. The halves of a fused pair stand or fall together, so neither
    /// can be aborted alone.
    pub(super) fn abort(&mut self, id: CommandId) -> bool {
        let abortable = self.running().filter(|it| {
            let entry = &it.command.entry;
            (entry.command_id() == id && entry.opcode() != Opcode::FABRICS)
                && (it.first_half.is_none() && !it.is_submitted())
        });
        let tags: Vec<_> =
            abortable.inspect(|it| it.is_aborted.set(true)).map(|it| it.command.tag).collect();
        let before = self.running;
        tags.into_iter().for_each(|tag| self.resume(tag));
        self.running < before
    }

    /// Drops the commands that no backend has, and the slots that are then free.
    pub(super) fn cancel_unsubmitted(&mut self) {
        let tags = self.running().filter(|it| !it.is_submitted()).map(|it| it.command.tag);
        Vec::from_iter(tags).into_iter().for_each(|tag| self.free(tag));
        self.slots.iter_mut().for_each(|slot| _ = slot.take_if(|it| it.future.is_none()));
    }

    fn resume(&mut self, tag: Tag) {
        if let Some(Some(slot)) = self.slots.get_mut(usize::from(tag.0))
            && let Some(future) = slot.future.as_mut().as_pin_mut()
        {
            let was_submitted = slot.record.is_submitted();
            let progress = catch(|| future.poll(&mut Context::from_waker(&slot.waker)));
            self.submitted += usize::from(slot.record.is_submitted());
            self.submitted -= usize::from(was_submitted);
            match progress {
                Ok(Poll::Pending) => return,
                Ok(Poll::Ready(())) => {}
                Err(panic) => _ = self.panic.get_or_insert(panic),
            }
            self.free(tag);
        }
    }

    fn free(&mut self, tag: Tag) {
        let Some(slot) = &mut self.slots[usize::from(tag.0)] else { return };
        if let Err(panic) = catch(|| slot.future.set(None)) {
            self.panic.get_or_insert(panic);
        }
        // Data that was fetched in vain goes back to the pool now.
        slot.record.data.take();
        slot.record.first_half.as_ref().map(|first| first.data.take());
        self.submitted -= usize::from(slot.record.is_submitted());
        self.running -= 1;
    }

    /// Resumes those that have been woken, in order, for one turn. Unless that is over, `cx` will
    /// hear of the next.
    pub(super) fn run_woken(&mut self, cx: &Context<'_>) -> Turn {
        let mut turn = Turn::default();
        while !self.is_empty() && !turn.is_over() {
            if self.due.is_empty() {
                let mut woken = self.woken.lock();
                std::mem::swap(&mut woken.tags, &mut self.due);
                woken.connection = self.due.is_empty().then(|| cx.waker().clone());
            }
            let Some(tag) = self.due.pop_front() else { break };
            if let Some(slot) = &self.slots[usize::from(tag.0)] {
                slot.signal.is_listed.store(false, SeqCst);
                turn.count(&slot.record.command);
                self.resume(tag);
            }
        }
        turn
    }
}
