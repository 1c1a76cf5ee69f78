//! The commands of one queue, on any fabric: each is answered once, and rightly.

use std::collections::BTreeMap;

use nvme_proto::{CommandId, CompletionEntry, Opcode, QueueId};
use nvmeof_fabrics::FabricsCommand;

use super::DEPTH;
use super::command::Command;
use super::model::{Model, Ticket};

/// Command ids count up and are never used again, so a second answer cannot pass for a first.
#[derive(Default)]
pub(crate) struct Ledger {
    outstanding: BTreeMap<u16, (Command, Ticket)>,
    next_id: u16,
    /// What a Connect has made of the queue.
    queue: Option<QueueId>,
}

/// A command and its end.
pub(crate) struct Answer {
    pub(crate) command: Command,
    pub(crate) completion: CompletionEntry,
    pub(crate) data: Vec<u8>,
}

impl Answer {
    pub(crate) fn is_success(&self) -> bool {
        self.completion.status().is_success()
    }
}

impl Ledger {
    /// Gives `command` an id, unless the queue is full.
    pub(crate) fn open(&mut self, mut command: Command, model: &mut Model) -> Option<&Command> {
        if self.outstanding.len() + 1 >= DEPTH.into() {
            return None;
        }
        let id = self.next_id;
        self.next_id += 1;
        command.entry.set_command_id(CommandId(id));
        let ticket = model.begin(&command);
        if self.queue == Some(QueueId::ADMIN) {
            model.forget(ticket);
        }
        Some(&self.outstanding.entry(id).or_insert((command, ticket)).0)
    }

    pub(crate) fn command(&self, id: CommandId) -> &Command {
        &self.outstanding.get(&id.0).expect("the command is outstanding").0
    }

    /// Notes that a command must have no effect, whether or not it is ever answered.
    pub(crate) fn doom(&self, id: CommandId, model: &mut Model) {
        if let Some((_, ticket)) = self.outstanding.get(&id.0) {
            model.forget(*ticket);
        }
    }

    pub(crate) fn close(
        &mut self,
        completion: CompletionEntry,
        data: Vec<u8>,
        model: &mut Model,
    ) -> Answer {
        let (id, status) = (completion.command_id(), completion.status());
        let Some((command, ticket)) = self.outstanding.remove(&id.0) else {
            panic!("command {id} was answered twice, or never sent");
        };
        if let Ok(FabricsCommand::Connect(connect)) = FabricsCommand::parse(&command.entry)
            && status.is_success()
        {
            assert_eq!(self.queue.replace(connect.queue_id), None, "a queue connected twice");
        }
        match self.queue {
            None => assert!(!status.is_success(), "a command succeeded before Connect"),
            Some(queue) => assert_eq!(completion.sq_id(), queue),
        }
        if self.is_io() && command.entry.opcode() != Opcode::FABRICS {
            model.end(ticket, &command, status, &data);
        } else {
            model.forget(ticket);
        }
        Answer { command, completion, data }
    }

    /// Whether nothing is outstanding but event requests, which may wait for ever.
    pub(crate) fn is_settled(&self) -> bool {
        let may_wait = |command: &Command| {
            self.queue == Some(QueueId::ADMIN)
                && command.entry.opcode() == Opcode::ASYNC_EVENT_REQUEST
        };
        self.outstanding.values().all(|(command, _)| may_wait(command))
    }

    fn is_io(&self) -> bool {
        self.queue.is_some_and(|queue| queue != QueueId::ADMIN)
    }
}
