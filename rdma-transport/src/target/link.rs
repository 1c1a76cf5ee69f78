//! The state of one connection, which its queue and its group's poller both work on.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::task::Waker;

use nvme_proto::{CompletionEntry, Status, SubmissionEntry};
use nvmeof_transport::target::Tag;
use nvmeof_transport::{Buffer, Error};
use zerocopy::{FromBytes, IntoBytes};

use super::capsule::{self, CAPSULE_DATA_SIZE, Location};
use crate::ffi::{Completion, QueuePair, Received, Remote};
use crate::manager::Failure;
use crate::statistics::Counters;

/// What was agreed with the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Limits {
    /// Commands outstanding.
    pub(super) depth: u16,
    /// RDMA READs outstanding.
    pub(super) reads: u8,
    /// Whether we send with Invalidate if the host asks.
    pub(super) invalidates: bool,
}

/// Where the data of a command is, until it is fetched or sent.
#[derive(Default)]
pub(super) enum Data {
    #[default]
    None,
    /// Still in the receive buffer, which other hosts may be waiting for.
    Capsule(Received, Range<usize>),
    Copied(Vec<u8>),
    Host {
        remote: Remote,
        length: u32,
    },
}

impl Data {
    #[inline]
    pub(super) fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Capsule(capsule, range) => Some(&capsule[range.clone()]),
            Self::Copied(bytes) => Some(bytes),
            Self::None | Self::Host { .. } => None,
        }
    }
}

/// What is kept of a command until it is completed.
#[derive(Default)]
pub(super) struct Command {
    pub(super) data: Data,
    pub(super) invalidate: Option<u32>,
}

pub(super) enum Arrival {
    Command { entry: SubmissionEntry, length: Result<u32, Status>, command: Command },
    Data(Tag, Buffer),
}

pub(super) struct Response {
    pub(super) completion: CompletionEntry,
    pub(super) data: Option<(Buffer, Remote)>,
    pub(super) invalidate: Option<u32>,
}

pub(super) struct Link {
    pub(super) queue_pair: QueuePair,
    pub(super) failure: Failure,
    pub(super) arrivals: VecDeque<Arrival>,
    /// Work that is not posted yet. The host's depth bounds both.
    pub(super) responses: VecDeque<Response>,
    pub(super) fetches: VecDeque<(Tag, Buffer, Remote)>,
    pub(super) commands: u64,
    pub(super) receive_doorbells: u64,
    /// Whether the poller has this on its list of links to visit next time.
    pub(super) is_listed: bool,
    pub(super) waker: Option<Waker>,
    /// The queue waits for sends to finish, and not just for arrivals.
    pub(super) awaits_sends: bool,
    limits: Limits,
    /// Commands whose answer has not been posted.
    unanswered: u16,
    reads_in_flight: u8,
    spare_copies: Vec<Vec<u8>>,
}

impl Link {
    pub(super) fn new(queue_pair: QueuePair, limits: Limits) -> Self {
        let depth = usize::from(limits.depth);
        Self {
            queue_pair,
            failure: Failure::default(),
            arrivals: VecDeque::with_capacity(depth),
            responses: VecDeque::with_capacity(depth),
            fetches: VecDeque::new(),
            commands: 0,
            receive_doorbells: 0,
            is_listed: false,
            waker: None,
            awaits_sends: false,
            limits,
            unanswered: 0,
            reads_in_flight: 0,
            spare_copies: Vec::new(),
        }
    }

    /// Tells the queue that the connection has ended. It keeps no receive from here on.
    #[cold]
    pub(super) fn fail(&mut self, error: Error) {
        self.failure.record(error);
        self.arrivals.clear();
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Handles the completion of one of the queue pair's own requests.
    #[inline]
    pub(super) fn complete(&mut self, completion: Completion, counters: &Counters) {
        let outcome = self.queue_pair.complete(completion, |tag, buffer| {
            self.reads_in_flight -= 1;
            self.arrivals.push_back(Arrival::Data(Tag(tag), buffer));
        });
        match outcome.transpose() {
            Some(capsule) => self.receive(capsule, counters),
            None if self.awaits_sends || !self.arrivals.is_empty() => self.wake(),
            None => {}
        }
    }

    #[inline]
    pub(super) fn receive(&mut self, capsule: Result<Received, Error>, counters: &Counters) {
        if self.failure.has_failed() {
            return;
        }
        match capsule.and_then(|capsule| self.admit(capsule)) {
            Ok(arrival) => {
                self.arrivals.push_back(arrival);
                counters.commands.add(1);
                self.wake();
            }
            Err(error) => self.fail(error),
        }
    }

    #[inline]
    fn admit(&mut self, capsule: Received) -> Result<Arrival, Error> {
        let (entry, _) = SubmissionEntry::read_from_prefix(&capsule).map_err(|_| {
            Error::protocol(format!("the host sent a capsule of only {} bytes", capsule.len()))
        })?;
        if self.unanswered == self.limits.depth {
            return Err(Error::protocol(format!(
                "the host sent more commands than its queue of {} holds",
                self.limits.depth
            )));
        }
        self.unanswered += 1;
        self.commands += 1;
        let mut command = Command::default();
        let length = capsule::locate(&entry, capsule.len()).map(|location| match location {
            Location::Nowhere => 0,
            Location::Capsule(range) => {
                let length = range.len() as u32;
                command.data = Data::Capsule(capsule, range);
                length
            }
            Location::Host { remote, length, invalidate } => {
                // If we cannot, the host invalidates the key itself.
                let invalidate = invalidate && self.limits.invalidates;
                command.invalidate = invalidate.then_some(remote.key);
                command.data = Data::Host { remote, length };
                length
            }
        });
        Ok(Arrival::Command { entry, length, command })
    }

    #[inline]
    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// Frees the receive that `data` is in, if it is in one.
    #[inline]
    pub(super) fn set_aside(&mut self, data: &mut Data) {
        set_aside(data, &mut self.spare_copies);
    }

    /// Frees the receives of the commands that the target has not taken yet.
    pub(super) fn set_arrivals_aside(&mut self) {
        for arrival in &mut self.arrivals {
            if let Arrival::Command { command, .. } = arrival {
                set_aside(&mut command.data, &mut self.spare_copies);
            }
        }
    }

    #[inline]
    pub(super) fn recycle(&mut self, data: Data) {
        if let Data::Copied(bytes) = data {
            self.spare_copies.push(bytes);
        }
    }

    /// Posts all that the send queue has room for, as one chain.
    #[inline]
    pub(super) fn post(&mut self, is_last: bool, counters: &Counters) -> io::Result<()> {
        // An answer lets the host send again, so its receive goes back first.
        if !self.responses.is_empty() && self.queue_pair.post_receives()? {
            self.receive_doorbells += 1;
            counters.receive_doorbells.add(1);
        }
        let before = self.queue_pair.counts();
        self.queue_pair.resume();
        // READs go first, since a stream of answers could keep the queue full. There are few.
        while self.reads_in_flight < self.limits.reads
            && self.queue_pair.room() > 0
            && let Some((tag, buffer, remote)) = self.fetches.pop_front()
        {
            self.queue_pair.read(buffer, remote, tag.0)?;
            self.reads_in_flight += 1;
        }
        while self.queue_pair.room() >= 2
            && let Some(Response { completion, data, invalidate }) = self.responses.pop_front()
        {
            if let Some((buffer, remote)) = data {
                self.queue_pair.write(buffer, remote)?;
                if self.queue_pair.room() == 0 {
                    self.responses.push_front(Response { completion, data: None, invalidate });
                    break;
                }
            }
            self.queue_pair.send(completion.as_bytes(), invalidate)?;
            self.unanswered = self.unanswered.saturating_sub(1);
        }
        if is_last {
            self.queue_pair.request_completion();
        }
        self.queue_pair.post()?;
        let after = self.queue_pair.counts();
        counters.send_requests.add(after.requests - before.requests);
        counters.send_doorbells.add(after.doorbells - before.doorbells);
        counters.signalled_sends.add(after.signalled - before.signalled);
        Ok(())
    }
}

#[inline]
fn set_aside(data: &mut Data, spare_copies: &mut Vec<Vec<u8>>) {
    if let Data::Capsule(capsule, range) = data {
        let mut copy = spare_copies.pop().unwrap_or_else(|| Vec::with_capacity(CAPSULE_DATA_SIZE));
        copy.clear();
        copy.extend_from_slice(&capsule[range.clone()]);
        *data = Data::Copied(copy);
    }
}
