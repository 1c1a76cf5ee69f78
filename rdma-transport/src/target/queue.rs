//! A connection as the target sees it.

use std::cell::RefCell;
use std::mem;
use std::task::{Context, Poll};

use nvme_proto::CompletionEntry;
use nvmeof_transport::target::{self, Event, QueueInfo, Tag};
use nvmeof_transport::{Address, Buffer, Error, Payload};
use slab::Slab;

use super::link::{Arrival, Command, Data, Link, Response};
use super::poll_group::Attachment;
use crate::manager;

pub(super) struct Queue {
    /// Indexed by tag.
    commands: Slab<Command>,
    /// The commands of this round that came with data, and so may hold a receive.
    holding: Vec<Tag>,
    attachment: Attachment,
    info: QueueInfo,
    peer: Address,
}

impl Queue {
    pub(super) fn new(attachment: Attachment, info: QueueInfo, peer: Address) -> Self {
        Self { commands: Slab::new(), holding: Vec::new(), attachment, info, peer }
    }

    #[inline]
    fn link(&self) -> &RefCell<Link> {
        self.attachment.link()
    }

    /// Posts what it can. It is ready when nothing waits, or for `is_last` when all was sent.
    fn poll_post(&mut self, cx: &mut Context<'_>, is_last: bool) -> Poll<Result<(), Error>> {
        let link = &mut *self.attachment.link().borrow_mut();
        for tag in self.holding.drain(..) {
            if let Some(command) = self.commands.get_mut(tag.0.into()) {
                link.set_aside(&mut command.data);
            }
        }
        link.failure.check()?;
        if let Err(error) = link.post(is_last, self.attachment.counters()) {
            link.fail(Error::Io(error));
        }
        let waits =
            !link.responses.is_empty() || !link.fetches.is_empty() || link.queue_pair.is_midway();
        link.awaits_sends = waits || is_last && !link.queue_pair.is_idle();
        if link.awaits_sends {
            return wait(link, cx).map(Err);
        }
        Poll::Ready(link.failure.check())
    }
}

/// Waits for the poller to bring news. It is ready only if the connection has ended.
fn wait(link: &mut Link, cx: &mut Context<'_>) -> Poll<Error> {
    if !link.failure.has_failed()
        && let Poll::Ready(error) = manager::poll_end(&mut link.queue_pair, cx)
    {
        link.fail(error);
    }
    if let Err(error) = link.failure.check() {
        return Poll::Ready(error);
    }
    match &mut link.waker {
        Some(waker) => waker.clone_from(cx.waker()),
        none => *none = Some(cx.waker().clone()),
    }
    Poll::Pending
}

impl target::Queue for Queue {
    fn info(&self) -> QueueInfo {
        self.info.clone()
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        let link = &mut *self.attachment.link().borrow_mut();
        Poll::Ready(Ok(match link.arrivals.pop_front() {
            None => return wait(link, cx).map(Err),
            Some(Arrival::Data(tag, buffer)) => Event::data(tag, Ok(buffer)),
            Some(Arrival::Command { entry, length, command }) => {
                let tag = Tag(self.commands.vacant_key() as u16);
                if matches!(command.data, Data::Capsule(..)) {
                    self.holding.push(tag);
                }
                self.commands.insert(command);
                Event::command(tag, entry, length)
            }
        }))
    }

    fn capsule_data(&self, tag: Tag) -> Option<&[u8]> {
        self.commands.get(usize::from(tag.0))?.data.bytes()
    }

    fn fetch(&mut self, tag: Tag, mut buffer: Buffer) -> Option<Buffer> {
        let link = &mut *self.attachment.link().borrow_mut();
        let data = mem::take(&mut self.commands[usize::from(tag.0)].data);
        if let Data::Host { remote, .. } = data {
            link.fetches.push_back((tag, buffer, remote));
            return None;
        }
        buffer.copy_from_slice(data.bytes().unwrap_or_default());
        link.recycle(data);
        Some(buffer)
    }

    fn complete(&mut self, tag: Tag, completion: CompletionEntry, payload: Option<Payload>) {
        let link = &mut *self.attachment.link().borrow_mut();
        let Command { data: place, invalidate } = self.commands.remove(tag.0.into());
        // The device reads after this round is over, when a loan must have ended.
        let data = match (payload, &place) {
            (Some(payload), &Data::Host { remote, length }) => {
                let mut buffer = payload.into_buffer();
                buffer.truncate(length as usize);
                Some((buffer, remote)).filter(|(buffer, _)| !buffer.is_empty())
            }
            _ => None,
        };
        link.recycle(place);
        link.responses.push_back(Response { completion, data, invalidate });
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.poll_post(cx, false)
    }

    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.link().borrow_mut().fetches.clear();
        self.poll_post(cx, true).map(|_| self.link().borrow_mut().fail(Error::Closed))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let link = self.link().borrow();
        let sends = link.queue_pair.counts();
        tracing::debug!(
            peer = %self.peer,
            commands = link.commands,
            send_requests = sends.requests,
            send_doorbells = sends.doorbells,
            signalled_sends = sends.signalled,
            shared_receives = link.queue_pair.shares_receives(),
            own_receive_doorbells = link.receive_doorbells,
            worker_receive_doorbells = self.attachment.counters().receive_doorbells.get(),
            worker_sleeps = self.attachment.counters().sleeps.get(),
            "RDMA queue closed"
        );
    }
}
