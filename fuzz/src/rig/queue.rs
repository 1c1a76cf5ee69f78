//! A host's queue on any fabric, which sends whatever it is told to.

use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

use nvme_proto::{CommandId, QueueId};
use nvmeof_transport::host::{self, Connector, QueueOptions};
use nvmeof_transport::memory::MemoryFabric;
use nvmeof_transport::{Address, Buffer};
use tokio::time::timeout;

use super::command::Command;
use super::ledger::{Answer, Ledger};
use super::model::Model;
use super::samples::{DYNAMIC, ENABLE, configure, connect};
use super::{DEPTH, PATIENCE, Rig};

/// The default is a queue that has closed.
#[derive(Default)]
pub(crate) struct Queue {
    wire: Option<Box<dyn host::Queue>>,
    ledger: Ledger,
}

impl Queue {
    /// A connection that has had no Connect.
    pub(crate) async fn open(fabric: &MemoryFabric, rig: &Rig, id: u16) -> Self {
        let mut options = QueueOptions::new(QueueId(id), DEPTH);
        options.capsule_data_size = 8192;
        Self::dial(fabric, rig.address(), &options).await
    }

    pub(crate) async fn dial(by: &dyn Connector, address: Address, options: &QueueOptions) -> Self {
        let wire = timeout(PATIENCE, by.connect(address, options)).await.ok().and_then(Result::ok);
        Self { wire, ..Self::default() }
    }

    /// The admin queue of an enabled controller and that controller's id, if the host is let in.
    pub(crate) async fn admin(
        fabric: &MemoryFabric,
        rig: &mut Rig,
        host: usize,
        subsystem: &str,
    ) -> (Self, u16) {
        let mut queue = Self::open(fabric, rig, 0).await;
        let answer = queue.call(connect(host, subsystem, DYNAMIC, 0), &mut rig.model).await;
        queue.call(configure(ENABLE), &mut rig.model).await;
        (queue, answer.map_or(0, |answer| answer.completion.dword0() as u16))
    }

    pub(crate) fn is_open(&self) -> bool {
        self.wire.is_some()
    }

    /// Sends a command, unless the queue is closed or full.
    pub(crate) fn send(&mut self, command: Command, model: &mut Model) -> Option<CommandId> {
        let wire = self.wire.as_mut()?;
        let command = self.ledger.open(command, model)?;
        wire.submit(command.entry, Buffer::copy_of(&command.data));
        _ = wire.poll_flush(&mut Context::from_waker(Waker::noop()));
        Some(command.entry.command_id())
    }

    /// Sends a command and waits a while for its answer. Other answers are checked and dropped.
    pub(crate) async fn call(&mut self, command: Command, model: &mut Model) -> Option<Answer> {
        let id = self.send(command, model)?;
        let answer = poll_fn(|cx| {
            loop {
                match std::task::ready!(self.poll_answer(cx, model)) {
                    Some(answer) if answer.completion.command_id() != id => {}
                    answer => return Poll::Ready(answer),
                }
            }
        });
        timeout(PATIENCE, answer).await.ok().flatten()
    }

    /// The next answer, or `None` once the queue has closed.
    pub(crate) fn poll_answer(
        &mut self,
        cx: &mut Context<'_>,
        model: &mut Model,
    ) -> Poll<Option<Answer>> {
        let Some(wire) = &mut self.wire else { return Poll::Ready(None) };
        let (response, _) = (wire.poll_response(cx), wire.poll_flush(cx));
        let Ok(response) = std::task::ready!(response) else {
            self.wire = None;
            return Poll::Ready(None);
        };
        Poll::Ready(Some(self.ledger.close(response.completion, response.data.to_vec(), model)))
    }

    pub(crate) fn assert_settled(&self) {
        assert!(!self.is_open() || self.ledger.is_settled(), "a command was never answered");
    }
}

/// Takes the answers that come on any of `queues` within `time`.
pub(crate) async fn collect(
    queues: &mut [Queue],
    model: &mut Model,
    time: std::time::Duration,
) -> Vec<Answer> {
    let mut answers = Vec::new();
    let take = poll_fn(|cx| {
        for queue in &mut *queues {
            while let Poll::Ready(Some(answer)) = queue.poll_answer(cx, model) {
                answers.push(answer);
            }
        }
        Poll::<()>::Pending
    });
    _ = timeout(time, take).await;
    answers
}
