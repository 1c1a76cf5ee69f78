//! The target's end of a connection.

use std::sync::Arc;
use std::task::{Context, Poll};

use nvme_proto::{CompletionEntry, Direction, Opcode, QueueId, Sgl, Status};

use super::CAPSULE_DATA_SIZE;
use super::delay::{Chance, Delayed, Order};
use super::link::{Answer, Command, Flow, Link};
use crate::target::{Event, Queue, QueueInfo, Tag};
use crate::{Buffer, Error, Payload};

/// An admin queue may be this deep on any port.
const ADMIN_DEPTH: u16 = 32;

pub(super) struct TargetQueue {
    link: Arc<Link>,
    max_depth: u16,
    chance: Chance,
    arriving: Delayed<Command>,
    /// Indexed by tag.
    slots: Vec<Option<Slot>>,
    /// The command whose data `capsule_data` shows.
    shown: Option<Tag>,
    held: Vec<(Tag, Buffer)>,
    fetching: Delayed<(Tag, Buffer)>,
    /// Whether a fetch has begun that `poll_event` has not seen.
    has_new_fetch: bool,
    unsent: Vec<(u64, CompletionEntry, Option<Payload>)>,
    returning: Delayed<Buffer>,
}

struct Slot {
    command: Command,
    in_capsule: bool,
    fetch: Fetch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fetch {
    NotAsked,
    UnderWay,
    Done,
}

impl TargetQueue {
    pub(super) fn new(link: Arc<Link>, max_depth: u16, mut chance: Chance) -> Self {
        Self {
            link,
            max_depth,
            arriving: Delayed::new(Order::Kept, chance.fork()),
            slots: Vec::new(),
            shown: None,
            held: Vec::new(),
            fetching: Delayed::new(Order::Any, chance.fork()),
            has_new_fetch: false,
            unsent: Vec::new(),
            returning: Delayed::new(Order::Any, chance.fork()),
            chance,
        }
    }

    fn slot(&mut self, tag: Tag) -> &mut Slot {
        let slot = self.slots.get_mut(usize::from(tag.0)).and_then(Option::as_mut);
        slot.expect("the tag names an outstanding command")
    }

    fn is_io(&self, opcode: Opcode) -> bool {
        self.link.id != QueueId::ADMIN && opcode != Opcode::FABRICS
    }

    fn receive(&mut self, mut command: Command, held: bool) -> Result<Event, Error> {
        let index = self.slots.iter().position(Option::is_none).unwrap_or(self.slots.len());
        if index >= usize::from(self.max_depth.max(ADMIN_DEPTH)) {
            return Err(Error::protocol("the host sent more commands than a queue holds"));
        }
        let tag = Tag(index as u16);
        let room = match self.is_io(command.entry.opcode()) {
            true if held => 0,
            true => self.link.capsule_data_size.min(CAPSULE_DATA_SIZE),
            false => CAPSULE_DATA_SIZE,
        };
        let in_capsule = (1..=room).contains(&command.data.len()) && !self.chance.one_in(2);
        self.shown = (in_capsule && !self.chance.one_in(4)).then_some(tag);

        let length = command.length;
        let sgl = if in_capsule {
            Sgl::InCapsule { offset: 0, length }
        } else {
            Sgl::Transport { length }
        };
        command.entry.set_sgl(sgl.emit());
        let entry = command.entry;
        let length = match entry.direction() {
            Direction::Bidirectional if length > 0 => {
                Err(Status::INVALID_FIELD.with_do_not_retry())
            }
            _ => Ok(length),
        };
        self.slots.resize_with(self.slots.len().max(index + 1), || None);
        self.slots[index] = Some(Slot { command, in_capsule, fetch: Fetch::NotAsked });
        Ok(Event::command(tag, entry, length))
    }

    fn fill(&mut self, tag: Tag, mut buffer: Buffer) -> Buffer {
        let slot = self.slot(tag);
        slot.fetch = Fetch::Done;
        buffer.copy_from_slice(&slot.command.data);
        buffer
    }

    fn return_buffers(&mut self, cx: &mut Context<'_>) {
        while self.returning.pop(cx).is_some() {}
    }
}

impl Queue for TargetQueue {
    fn info(&self) -> QueueInfo {
        let mut info = QueueInfo::new(self.link.local, self.max_depth);
        info.capsule_data_size = CAPSULE_DATA_SIZE;
        info.agreed = self.chance.is_seeded().then_some((self.link.id, self.link.depth));
        info.tls = self.link.tls.clone();
        info
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        self.shown = None;
        self.has_new_fetch = false;
        let mut wire = self.link.wire.lock();
        let (flow, held) = (wire.to_target.receive(&mut self.arriving, cx.waker()), wire.held);
        if !held {
            self.fetching.extend(self.held.drain(..));
            wire.held_fetches = 0;
        }
        drop(wire);

        if flow == Flow::Cut || flow == Flow::Closed && self.arriving.is_empty() {
            return Poll::Ready(Err(Error::Closed));
        }
        if let Some(command) = self.arriving.pop(cx) {
            return Poll::Ready(self.receive(command, held));
        }
        if let Some((tag, buffer)) = self.fetching.pop(cx) {
            return Poll::Ready(Ok(Event::data(tag, Ok(self.fill(tag, buffer)))));
        }
        self.return_buffers(cx);
        Poll::Pending
    }

    fn capsule_data(&self, tag: Tag) -> Option<&[u8]> {
        let slot = self.slots.get(usize::from(tag.0))?.as_ref()?;
        (self.shown == Some(tag)).then_some(&slot.command.data)
    }

    fn fetch(&mut self, tag: Tag, buffer: Buffer) -> Option<Buffer> {
        let slot = self.slot(tag);
        assert_eq!(slot.fetch, Fetch::NotAsked, "a command's data is fetched once");
        assert!(!buffer.is_empty(), "a fetch is for some data");
        assert_eq!(buffer.len(), slot.command.data.len(), "a fetch is as long as the SGL says");
        if slot.in_capsule {
            return Some(self.fill(tag, buffer));
        }
        slot.fetch = Fetch::UnderWay;
        let opcode = slot.command.entry.opcode();
        let mut wire = self.link.wire.lock();
        if wire.held && self.is_io(opcode) {
            self.held.push((tag, buffer));
            wire.held_fetches = self.held.len();
        } else {
            self.fetching.push((tag, buffer));
            self.has_new_fetch = true;
        }
        None
    }

    fn complete(&mut self, tag: Tag, completion: CompletionEntry, data: Option<Payload>) {
        let Slot { command, fetch, .. } = self.slot(tag);
        assert_ne!(*fetch, Fetch::UnderWay, "a command is not completed during its fetch");
        if let Some(data) = &data {
            assert_eq!(
                command.entry.direction(),
                Direction::ControllerToHost,
                "only reads get data"
            );
            assert!((1..=command.length as usize).contains(&data.len()), "data fits the SGL");
        }
        let serial = command.serial;
        self.slots[usize::from(tag.0)] = None;
        self.unsent.push((serial, completion, data));
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let mut answers = Vec::new();
        for (serial, completion, payload) in self.unsent.drain(..) {
            let data = payload.as_deref().unwrap_or_default().to_vec();
            answers.push(Answer { serial, completion, data });
            if self.chance.is_seeded() {
                self.returning.extend(payload.map(Payload::into_buffer));
            }
        }
        self.link.wire.lock().to_host.send(&mut answers);
        self.return_buffers(cx);
        if std::mem::take(&mut self.has_new_fetch) {
            cx.waker().wake_by_ref();
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for TargetQueue {
    fn drop(&mut self) {
        let mut wire = self.link.wire.lock();
        wire.held_fetches = 0;
        wire.to_host.stop(Flow::Closed);
    }
}
