//! A connection as the host sees it.
//!
//! The target can reach a command's buffer, in the command's direction, and nothing else. The
//! buffer is returned only when that access has ended.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll};

use nvme_proto::{CompletionEntry, Direction, Psdt, Sgl, SubmissionEntry};
use nvmeof_transport::host::{self, Response};
use nvmeof_transport::{Buffer, Error};
use zerocopy::{FromBytes, IntoBytes};

use crate::ffi::{Access, Completion, CompletionQueue, QueuePair, Received};
use crate::manager::{self, Failure};

/// Empty polls between two yields to the thread's other tasks.
const POLLS_PER_YIELD: usize = 16;

/// How often it yields after the last completion before it sleeps. That is meant to cover a round
/// trip, so that a queue at depth 1 stays awake. It is a count rather than a time because waking up
/// costs more where the processor is slower, and because it needs no clock.
const IDLE_YIELDS: u32 = 128;

/// A command that was sent. It ends when it has both an answer and its buffer.
#[derive(Default)]
struct Outstanding {
    answer: Option<CompletionEntry>,
    buffer: Option<Buffer>,
    is_mapped: bool,
}

pub(crate) struct Queue {
    link: Link,
    completions: CompletionQueue,
    yields_left: u32,
}

struct Link {
    queue_pair: QueuePair,
    failure: Failure,
    capsule_data_size: usize,
    unsent: VecDeque<(SubmissionEntry, Buffer)>,
    /// Indexed by command id.
    commands: Box<[Option<Outstanding>]>,
    /// Commands whose window the target has left for us to close.
    left_open: Vec<u16>,
    returned: Vec<(u16, Buffer)>,
    responses: VecDeque<Response>,
}

impl Queue {
    pub(super) fn new(
        queue_pair: QueuePair,
        completions: CompletionQueue,
        depth: u16,
        capsule_data_size: usize,
    ) -> Self {
        let link = Link {
            queue_pair,
            failure: Failure::default(),
            capsule_data_size,
            unsent: VecDeque::new(),
            commands: (0..depth).map(|_| None).collect(),
            left_open: Vec::new(),
            returned: Vec::new(),
            responses: VecDeque::new(),
        };
        Self { link, completions, yields_left: 0 }
    }

    fn drain(&mut self) -> bool {
        let link = &mut self.link;
        let drained = self.completions.drain(|completion| {
            if !link.failure.has_failed() {
                link.complete(completion).unwrap_or_else(|error| link.fail(error));
            }
        });
        drained.unwrap_or_else(|error| {
            link.fail(Error::Io(error));
            true
        })
    }

    /// Is ready once a completion was handled or the connection has failed.
    fn poll_progress(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            if (0..POLLS_PER_YIELD).any(|_| self.drain()) {
                self.yields_left = IDLE_YIELDS;
                return Poll::Ready(());
            }
            self.yields_left = self.yields_left.saturating_sub(1);
            if self.yields_left > 0 {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            let error = match self.completions.poll_sleep(cx) {
                Poll::Ready(Ok(())) => continue,
                Poll::Ready(Err(error)) => Error::Io(error),
                Poll::Pending => {
                    std::task::ready!(manager::poll_end(&mut self.link.queue_pair, cx))
                }
            };
            // The target's last answers may have come just before the news that it has gone.
            self.drain();
            self.link.fail(error);
            return Poll::Ready(());
        }
    }
}

impl host::Queue for Queue {
    fn submit(&mut self, entry: SubmissionEntry, data: Buffer) {
        self.link.unsent.push_back((entry, data));
    }

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>> {
        loop {
            if let Some(response) = self.link.responses.pop_front() {
                return Poll::Ready(Ok(response));
            }
            self.link.failure.check()?;
            std::task::ready!(self.poll_progress(cx));
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            if !self.link.failure.has_failed() {
                self.link.post().unwrap_or_else(|error| self.link.fail(Error::Io(error)));
            }
            if !self.link.responses.is_empty() {
                // They came while we waited for room, and go before any error.
                cx.waker().wake_by_ref();
            } else {
                self.link.failure.check()?;
            }
            if self.link.unsent.is_empty() && self.link.left_open.is_empty() {
                return Poll::Ready(Ok(()));
            }
            if self.link.failure.has_failed() {
                return Poll::Pending;
            }
            std::task::ready!(self.poll_progress(cx));
        }
    }
}

impl Link {
    #[cold]
    fn fail(&mut self, error: Error) {
        self.failure.record(error);
        self.queue_pair.disconnect();
    }

    /// Posts all that the send queue has room for, as one chain.
    fn post(&mut self) -> io::Result<()> {
        while self.queue_pair.room() > 0
            && let Some(id) = self.left_open.pop()
        {
            self.queue_pair.close_window(id)?;
        }
        if !self.unsent.is_empty() {
            self.queue_pair.post_receives()?;
        }
        while self.queue_pair.room() >= 2
            && let Some((entry, data)) = self.unsent.pop_front()
        {
            self.stage(entry, data)?;
        }
        self.queue_pair.post()
    }

    fn stage(&mut self, mut entry: SubmissionEntry, data: Buffer) -> io::Result<()> {
        let misuse = |fault: &str| io::Error::new(io::ErrorKind::InvalidInput, fault);
        let id = entry.command_id().0;
        let place = self.commands.get_mut(usize::from(id)).filter(|place| place.is_none());
        let place = place.ok_or_else(|| misuse("a command id is in use, or beyond the queue"))?;
        let length = u32::try_from(data.len()).ok().filter(|&n| n <= Sgl::MAX_KEYED_LENGTH);
        let length = length.ok_or_else(|| misuse("an RDMA command carries less than 16 MiB"))?;
        let command = place.insert(Outstanding::default());
        entry.set_psdt(Psdt::Sgl);

        let access = match entry.direction() {
            _ if length == 0 => None,
            Direction::HostToController if data.len() <= self.capsule_data_size => {
                entry.set_sgl(Sgl::InCapsule { offset: 0, length }.emit());
                return self.queue_pair.send_with(entry.as_bytes(), data, id);
            }
            Direction::HostToController => Some(Access::Read),
            Direction::ControllerToHost => Some(Access::Write),
            Direction::None | Direction::Bidirectional => None,
        };
        let sgl = if let Some(access) = access {
            let remote = self.queue_pair.map(id, data, access)?;
            command.is_mapped = true;
            let invalidate = self.queue_pair.window_key(id).is_some();
            Sgl::Keyed { address: remote.address, length, key: remote.key, invalidate }
        } else {
            command.buffer = Some(data);
            Sgl::Keyed { address: 0, length: 0, key: 0, invalidate: false }
        };
        entry.set_sgl(sgl.emit());
        self.queue_pair.send(entry.as_bytes(), None)
    }

    fn complete(&mut self, completion: Completion) -> Result<(), Error> {
        let give_back = |id, buffer| self.returned.push((id, buffer));
        if let Some(message) = self.queue_pair.complete(completion, give_back)? {
            self.receive(&message)?;
        }
        while let Some((id, buffer)) = self.returned.pop() {
            if let Some(command) = &mut self.commands[usize::from(id)] {
                command.buffer = Some(buffer);
            }
            self.finish(id);
        }
        Ok(())
    }

    fn receive(&mut self, message: &Received) -> Result<(), Error> {
        let answer = CompletionEntry::read_from_bytes(message).map_err(|_| {
            Error::protocol(format!("the target sent a response of {} bytes", message.len()))
        })?;
        let id = answer.command_id().0;
        let command = self.commands.get_mut(usize::from(id)).and_then(Option::as_mut);
        let command = command.filter(|command| command.answer.is_none()).ok_or_else(|| {
            Error::protocol(format!("the target answered command {id}, which is not outstanding"))
        })?;
        if message.invalidated().is_some_and(|key| self.queue_pair.window_key(id) != Some(key)) {
            return Err(Error::protocol("the target invalidated the key of another command"));
        }
        command.answer = Some(answer);
        if command.is_mapped {
            command.buffer = self.queue_pair.unmap(id, message)?;
            if command.buffer.is_none() {
                self.left_open.push(id);
            }
        }
        self.finish(id);
        Ok(())
    }

    fn finish(&mut self, id: u16) {
        let is_done =
            |command: &mut Outstanding| command.answer.is_some() && command.buffer.is_some();
        if let Some(Outstanding { answer: Some(completion), buffer: Some(data), .. }) =
            self.commands[usize::from(id)].take_if(is_done)
        {
            self.responses.push_back(Response::new(completion, data));
        }
    }
}
