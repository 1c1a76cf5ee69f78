//! Both ends of one queue, driven from one task.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use nvme_proto::{CommandId, CompletionEntry, Direction, Nsid, Opcode, Status, SubmissionEntry};
use parking_lot::Mutex;

use super::pattern;
use super::rig::Buffers;
use crate::host::{self, Response};
use crate::target::{self, Event, QueueInfo, Tag};
use crate::{Buffer, Error, Payload};

pub(super) fn command(opcode: Opcode, id: u16) -> SubmissionEntry {
    let mut entry = SubmissionEntry::new(opcode);
    entry.set_command_id(CommandId(id));
    entry.set_nsid(Nsid(1));
    entry
}

/// A command as the target saw it.
pub(super) struct Received {
    pub(super) tag: Tag,
    pub(super) entry: SubmissionEntry,
    pub(super) length: usize,
    capsule_data: Option<Vec<u8>>,
}

impl Received {
    pub(super) fn completion(&self, status: Status) -> CompletionEntry {
        CompletionEntry::new(self.entry.command_id(), status)
    }

    /// The data that goes with this command, in either direction.
    pub(super) fn data(&self) -> Vec<u8> {
        pattern(self.entry.command_id().0, self.length)
    }
}

/// One end. It is polled only after a call or a wake-up of its own, so a lost wake-up hangs.
pub(super) struct End<Q: ?Sized> {
    queue: Option<Box<Q>>,
    alarm: Arc<Alarm>,
    pub(super) error: Option<Error>,
}

struct Alarm {
    rung: AtomicBool,
    task: Mutex<Waker>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, SeqCst);
        self.task.lock().wake_by_ref();
    }
}

impl<Q: ?Sized> End<Q> {
    fn new(queue: Box<Q>) -> Self {
        let alarm = Alarm { rung: AtomicBool::new(true), task: Mutex::new(Waker::noop().clone()) };
        Self { queue: Some(queue), alarm: Arc::new(alarm), error: None }
    }

    pub(super) fn queue(&mut self) -> &mut Q {
        self.alarm.rung.store(true, SeqCst);
        self.queue.as_mut().expect("this end is open")
    }

    pub(super) fn take(&mut self) -> Box<Q> {
        self.queue.take().expect("this end is open")
    }

    fn round(
        &mut self,
        task: &Waker,
        round: impl FnOnce(&mut Q, &mut Context<'_>) -> Result<(), Error>,
    ) {
        self.alarm.task.lock().clone_from(task);
        if let (Some(queue), None) = (&mut self.queue, &self.error)
            && self.alarm.rung.swap(false, SeqCst)
        {
            let waker = Waker::from(Arc::clone(&self.alarm));
            self.error = round(queue, &mut Context::from_waker(&waker)).err();
        }
    }
}

pub(super) struct Pair {
    pub(super) host: End<dyn host::Queue>,
    pub(super) target: End<dyn target::Queue>,
    pub(super) info: QueueInfo,
    pub(super) buffers: Rc<Buffers>,
    pub(super) commands: VecDeque<Received>,
    pub(super) fetched: VecDeque<(Tag, Buffer)>,
    pub(super) responses: VecDeque<Response>,
}

impl Pair {
    pub(super) fn new(
        host: Box<dyn host::Queue>,
        target: Box<dyn target::Queue>,
        buffers: Rc<Buffers>,
    ) -> Self {
        Self {
            info: target.info(),
            host: End::new(host),
            target: End::new(target),
            buffers,
            commands: VecDeque::new(),
            fetched: VecDeque::new(),
            responses: VecDeque::new(),
        }
    }

    /// Gives each end that has a reason to run one round.
    pub(super) fn pump(&mut self, task: &Waker) {
        self.target.round(task, |queue, cx| {
            while let Poll::Ready(event) = queue.poll_event(cx)? {
                match event {
                    Event::Command { tag, entry, length } => self.commands.push_back(Received {
                        tag,
                        entry,
                        length: length.expect("the host's SGL is valid") as usize,
                        capsule_data: queue.capsule_data(tag).map(<[u8]>::to_vec),
                    }),
                    Event::Data { tag, data: Ok(data) } => self.fetched.push_back((tag, data)),
                    Event::Data { data: Err(status), .. } => return Err(Error::protocol(status)),
                }
            }
            _ = queue.poll_flush(cx)?;
            Ok(())
        });
        self.host.round(task, |queue, cx| {
            while let Poll::Ready(response) = queue.poll_response(cx)? {
                self.responses.push_back(response);
            }
            _ = queue.poll_flush(cx)?;
            Ok(())
        });
    }

    /// Runs both ends until `done` gives a value, even if one of them fails.
    pub(super) async fn run_until<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        poll_fn(|cx| {
            self.pump(cx.waker());
            done(self).map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// Runs both ends until `done` gives a value. Neither may fail.
    pub(super) async fn wait_for<T>(&mut self, mut done: impl FnMut(&mut Self) -> Option<T>) -> T {
        self.run_until(|pair| {
            assert!(pair.host.error.is_none(), "the host failed: {:?}", pair.host.error);
            assert!(pair.target.error.is_none(), "the target failed: {:?}", pair.target.error);
            done(pair)
        })
        .await
    }

    pub(super) async fn next_command(&mut self) -> Received {
        self.wait_for(|pair| pair.commands.pop_front()).await
    }

    pub(super) async fn next_commands(&mut self, count: usize) -> Vec<Received> {
        self.wait_for(|pair| {
            (pair.commands.len() >= count).then(|| pair.commands.drain(..count).collect())
        })
        .await
    }

    pub(super) async fn next_response(&mut self) -> Response {
        self.wait_for(|pair| pair.responses.pop_front()).await
    }

    /// Submits a command with its pattern if it is a write, or else with room for it.
    pub(super) fn submit(&mut self, entry: SubmissionEntry, length: usize) {
        let data = self.buffers.for_host(&match entry.direction() {
            Direction::HostToController => pattern(entry.command_id().0, length),
            _ => vec![0; length],
        });
        self.host.queue().submit(entry, data);
    }

    /// Starts a fetch, whose buffer ends up in `fetched`.
    pub(super) fn start_fetch(&mut self, command: &Received, buffer: Buffer) {
        assert!(
            command.capsule_data.as_ref().is_none_or(|shown| *shown == command.data()),
            "capsule_data shows what the host sent"
        );
        let buffer = self.target.queue().fetch(command.tag, buffer);
        self.fetched.extend(buffer.map(|buffer| (command.tag, buffer)));
    }

    pub(super) fn start_pooled_fetch(&mut self, command: &Received) {
        self.start_fetch(command, self.buffers.for_target(&vec![0; command.length]));
    }

    /// Waits for a write's data, checks it and completes the write.
    pub(super) async fn finish_write(&mut self, command: &Received) {
        let (_, data) = self
            .wait_for(|pair| {
                let index = pair.fetched.iter().position(|(tag, _)| *tag == command.tag)?;
                pair.fetched.remove(index)
            })
            .await;
        assert!(data[..] == command.data(), "a write of {} bytes arrived changed", command.length);
        self.succeed(command, None);
    }

    pub(super) fn succeed(&mut self, command: &Received, data: Option<Payload>) {
        self.target.queue().complete(command.tag, command.completion(Status::SUCCESS), data);
    }

    /// Moves a command's data through a pooled buffer, and completes it.
    pub(super) async fn serve(&mut self, command: &Received) {
        if command.length == 0 {
            self.succeed(command, None);
        } else if command.entry.direction() == Direction::HostToController {
            self.start_pooled_fetch(command);
            self.finish_write(command).await;
        } else {
            self.succeed(command, Some(self.buffers.for_target(&command.data()).into()));
        }
    }

    /// Takes a response, which must be a success with the command's pattern in its buffer.
    pub(super) async fn next_success(&mut self) -> Response {
        let response = self.next_response().await;
        assert_success(&response);
        response
    }

    pub(super) async fn round_trip(&mut self, entry: SubmissionEntry, length: usize) {
        self.submit(entry, length);
        let command = self.next_command().await;
        assert_eq!(command.length, length);
        self.serve(&command).await;
        let response = self.next_success().await;
        assert_eq!(response.completion.command_id(), entry.command_id());
        assert_eq!(response.data.len(), length, "the host gets its buffer back");
    }

    /// Shows that the queue still works, and waits until it holds no buffer.
    pub(super) async fn check_idle(&mut self) {
        self.round_trip(command(Opcode::WRITE, 0), 512).await;
        self.round_trip(command(Opcode::READ, 0), 512).await;
        // A fabric may drop a buffer in a task of its own, which owes the queue no wake-up.
        while self.wait_for(|pair| Some(pair.buffers.target.quota().held())).await != 0 {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
        }
        assert_eq!(self.buffers.host.quota().held(), 0);
        assert!(self.commands.is_empty() && self.fetched.is_empty() && self.responses.is_empty());
    }
}

pub(super) fn assert_success(Response { completion, data }: &Response) {
    assert_eq!(completion.status(), Status::SUCCESS);
    let expected = pattern(completion.command_id().0, data.len());
    assert!(data[..] == expected, "the host's buffer of {} bytes is wrong", data.len());
}
