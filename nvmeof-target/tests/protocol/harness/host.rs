//! A host that sends what it is told, and does nothing while it is not awaited.

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use nvme_proto::{CommandId, QueueId, SubmissionEntry};
use nvmeof_transport::host::{self, Connector, QueueOptions};
use nvmeof_transport::{Address, Buffer, Error};
use tokio::time::timeout;
use zerocopy::IntoBytes;

use super::{Command, Connect, ENABLE, configure, number};

/// The way to one port.
pub(crate) struct Path {
    pub(super) connector: Arc<dyn Connector>,
    pub(super) address: Address,
}

impl Path {
    /// A connection that has had no Connect.
    pub(crate) async fn open(&self, id: u16) -> Result<Queue, Error> {
        let mut options = QueueOptions::new(QueueId(id), 256);
        options.capsule_data_size = 8192;
        let wire = self.connector.connect(self.address, &options).await?;
        Ok(Queue { wire, outstanding: BTreeSet::new(), early: VecDeque::new(), controller: 0 })
    }

    /// The status and result of a Connect on a new connection.
    pub(crate) async fn attempt(&self, connect: Connect<'_>) -> (u16, u64) {
        self.open(connect.queue).await.unwrap().outcome(connect.command()).await
    }

    pub(crate) async fn connect(&self, connect: Connect<'_>) -> Queue {
        let mut queue = self.open(connect.queue).await.unwrap();
        queue.controller = queue.ok(connect.command()).await.result.try_into().unwrap();
        queue
    }

    pub(crate) async fn enabled(&self, connect: Connect<'_>) -> Queue {
        let mut admin = self.connect(connect).await;
        admin.ok(configure(ENABLE)).await;
        admin
    }

    /// An admin queue and I/O queue 1.
    pub(crate) async fn host(&self, host: &str) -> (Queue, Queue) {
        let admin = self.enabled(Connect { host, ..Connect::admin() }).await;
        let io = self.connect(Connect { host, ..Connect::io(admin.controller, 1) }).await;
        (admin, io)
    }
}

pub(crate) struct Answer {
    pub(crate) result: u64,
    pub(crate) head: u16,
    pub(crate) queue: u16,
    pub(crate) id: u16,
    pub(crate) status: u16,
    pub(crate) data: Vec<u8>,
}

pub(crate) struct Queue {
    wire: Box<dyn host::Queue>,
    /// Sent, and not handed to the test yet.
    outstanding: BTreeSet<u16>,
    /// Arrived while the test waited for another.
    early: VecDeque<Answer>,
    pub(crate) controller: u16,
}

impl Queue {
    /// Sends a command under the lowest free id, and returns that.
    pub(crate) fn send(&mut self, command: Command) -> u16 {
        let id = (0..).find(|id| !self.outstanding.contains(id)).unwrap();
        self.outstanding.insert(id);
        let mut entry: SubmissionEntry = zerocopy::transmute!(command.entry);
        entry.set_command_id(CommandId(id));
        self.wire.submit(entry, Buffer::copy_of(&command.data));
        _ = self.wire.poll_flush(&mut Context::from_waker(Waker::noop()));
        id
    }

    pub(crate) fn outstanding(&self) -> usize {
        self.outstanding.len()
    }

    async fn receive(&mut self) -> Option<Answer> {
        let response =
            poll_fn(|cx| match (self.wire.poll_response(cx), self.wire.poll_flush(cx)) {
                (Poll::Pending, Poll::Ready(Err(error))) => Poll::Ready(Err(error)),
                (response, _) => response,
            });
        let response = response.await.ok()?;
        let bytes = response.completion.as_bytes();
        let [head, queue, id, status] = [8, 10, 12, 14].map(|at| number(bytes, at, 2) as u16);
        let (result, data) = (number(bytes, 0, 8), response.data.to_vec());
        Some(Answer { result, head, queue, id, status: status >> 1, data })
    }

    /// The next answer, or `None` if the connection closes first.
    pub(crate) async fn next(&mut self) -> Option<Answer> {
        let answer = match self.early.pop_front() {
            Some(answer) => answer,
            None => self.receive().await?,
        };
        assert!(self.outstanding.remove(&answer.id), "command {} is not outstanding", answer.id);
        Some(answer)
    }

    pub(crate) async fn wait(&mut self, id: u16) -> Answer {
        loop {
            if let Some(index) = self.early.iter().position(|answer| answer.id == id) {
                self.outstanding.remove(&id);
                return self.early.remove(index).unwrap();
            }
            let answer = self.receive().await.expect("the connection closed");
            self.early.push_back(answer);
        }
    }

    pub(crate) async fn call(&mut self, command: Command) -> Answer {
        let id = self.send(command);
        self.wait(id).await
    }

    pub(crate) async fn status(&mut self, command: Command) -> u16 {
        self.call(command).await.status
    }

    pub(crate) async fn outcome(&mut self, command: Command) -> (u16, u64) {
        let answer = self.call(command).await;
        (answer.status, answer.result)
    }

    pub(crate) async fn ok(&mut self, command: Command) -> Answer {
        let entry = command.entry;
        let answer = self.call(command).await;
        assert!(answer.status == 0, "status {:#x} for {entry:02x?}", answer.status);
        answer
    }

    /// Waits for every outstanding command to succeed.
    pub(crate) async fn drain(&mut self) {
        while self.outstanding() > 0 {
            assert_eq!(self.next().await.expect("the connection closed").status, 0);
        }
    }

    /// Whether it stays open and nothing arrives for a tenth of a second.
    pub(crate) async fn is_quiet(&mut self) -> bool {
        timeout(Duration::from_millis(100), self.next()).await.is_err()
    }

    /// Waits for the connection to close without another answer.
    pub(crate) async fn closes(&mut self) {
        assert_eq!(self.next().await.map(|answer| (answer.id, answer.status)), None);
    }
}
