//! The host's end of a connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll};

use nvme_proto::{Direction, SubmissionEntry};

use super::delay::{Chance, Delayed, Order};
use super::link::{Answer, Command, Flow, Link};
use crate::host::{Queue, Response};
use crate::{Buffer, Error};

pub(super) struct HostQueue {
    link: Arc<Link>,
    next_serial: u64,
    buffers: BTreeMap<u64, Buffer>,
    unsent: Vec<Command>,
    arriving: Delayed<Answer>,
}

impl HostQueue {
    pub(super) fn new(link: Arc<Link>, chance: Chance) -> Self {
        let arriving = Delayed::new(Order::Kept, chance);
        Self { link, next_serial: 0, buffers: BTreeMap::new(), unsent: Vec::new(), arriving }
    }
}

impl Queue for HostQueue {
    fn submit(&mut self, entry: SubmissionEntry, buffer: Buffer) {
        let serial = self.next_serial;
        self.next_serial += 1;
        let length = buffer.len().try_into().unwrap_or(u32::MAX);
        let data = match entry.direction() {
            Direction::HostToController => buffer.to_vec(),
            _ => Vec::new(),
        };
        self.unsent.push(Command { serial, entry, length, data });
        self.buffers.insert(serial, buffer);
    }

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>> {
        let flow = self.link.wire.lock().to_host.receive(&mut self.arriving, cx.waker());
        if flow == Flow::Cut || flow == Flow::Closed && self.arriving.is_empty() {
            return Poll::Ready(Err(Error::Closed));
        }
        let Some(answer) = self.arriving.pop(cx) else { return Poll::Pending };
        let mut data = self.buffers.remove(&answer.serial).expect("a command is answered once");
        data[..answer.data.len()].copy_from_slice(&answer.data);
        Poll::Ready(Ok(Response { completion: answer.completion, data }))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.link.wire.lock().to_target.send(&mut self.unsent);
        Poll::Ready(Ok(()))
    }
}

impl Drop for HostQueue {
    fn drop(&mut self) {
        self.link.wire.lock().to_target.stop(Flow::Closed);
    }
}
