//! Stopping a queue where another process can go on with it, and going on there.
//!
//! A pause waits only for the commands that have begun. One that waits for a buffer, a rate limit, an
//! event or its host's data has had no effect, so the other process starts it again. Nothing is taken
//! from the queue, which therefore goes on as it was if that process does not take over.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use nvme_proto::{Opcode, Status};
use nvmeof_io::{Buffer, Parcel};
use nvmeof_transport::target::Tag;
use tokio::time::timeout_at;

use super::{Driver, End};
use crate::command::io::Basis;
use crate::command::{Command, LiveQueue, Phase, Record};
use crate::model::handover::{Pause, Paused};
use crate::model::queue::Order;
use crate::model::saved::{self, Layout, Progress};
use crate::queue::migration::Held;
use crate::queue::panics::catch;

/// The commands that a queue brings from another worker or process.
#[derive(Default)]
pub(in crate::queue) struct Brought {
    /// The head of the queue has passed these.
    waiting: Vec<Arrived>,
    /// And these, which start when their data is here.
    fetching: Vec<Arrived>,
    held: Held,
}

/// A command, with the version of the reservations that gave it access or why it has to fail.
type Arrived = (Command, Result<Option<u64>, Status>);

/// A command that has had no effect yet, with what its access rests on or why it has to fail.
pub(super) struct Admitted {
    command: Command,
    basis: Result<Option<Basis>, Status>,
}

impl Admitted {
    fn new((command, version): Arrived, queue: &LiveQueue) -> Self {
        let inherit = |version| Basis::inherit(queue, command.entry.nsid(), version);
        Self { command, basis: version.and_then(|it| it.map_or(Ok(None), inherit)) }
    }

    /// Its basis, unless that has gone meanwhile.
    fn check(&self, queue: &LiveQueue) -> Result<Option<Basis>, Status> {
        self.basis?.map(|it| it.check(queue)).transpose()
    }

    fn save(&self, progress: Progress, queue: &LiveQueue) -> saved::Command {
        let (command, basis) = (&self.command, self.check(queue));
        saved::Command {
            tag: command.tag.0,
            entry: Layout::of(&command.entry),
            length: basis.map(|_| command.length).map_err(|status| status.0),
            progress,
            granted: basis.unwrap_or_default().map(|it| it.reservation_version),
        }
    }
}

impl Brought {
    pub(super) fn held(held: Held) -> Self {
        Self { held, ..Self::default() }
    }

    pub(in crate::queue) fn restore(commands: &[saved::Command]) -> io::Result<Self> {
        let mut this = Self::default();
        for it in commands {
            let length = it.length.unwrap_or(0);
            let command = Command { entry: it.entry.read()?, tag: Tag(it.tag), length };
            let granted = it.length.map(|_| it.granted).map_err(Status);
            match it.progress {
                Progress::Held => this.held.push((command, granted.map(drop))),
                Progress::Waiting => this.waiting.push((command, granted)),
                Progress::Fetching => this.fetching.push((command, granted)),
            }
        }
        Ok(this)
    }
}

/// Whether another process can start it again.
fn can_restart(record: &Record, queue: &LiveQueue) -> bool {
    let (opcode, phase) = (record.command.entry.opcode(), record.phase.get());
    match &record.first_half {
        _ if queue.is_admin() => opcode == Opcode::ASYNC_EVENT_REQUEST,
        Some(first) => [first.phase.get(), phase] == [Phase::Waiting; 2],
        None => opcode != Opcode::FABRICS && matches!(phase, Phase::Waiting | Phase::Fetching(_)),
    }
}

impl<F: Future<Output = ()>> Driver<F> {
    pub(super) fn start_brought(&mut self, Brought { waiting, fetching, held }: Brought) {
        self.migration.held = held;
        let Some(queue) = self.connection.life.state().live().cloned() else { return };
        self.fetching = fetching.into_iter().map(|it| Admitted::new(it, &queue)).collect();
        for it in waiting.into_iter().map(|it| Admitted::new(it, &queue)) {
            self.start(&it.command, it.check(&queue).map(drop), None);
        }
    }

    /// Starts the command that another process had asked for this data for.
    #[cold]
    pub(super) fn start_fetched(&mut self, tag: Tag, data: Result<Buffer, Status>) {
        let index = self.fetching.iter().position(|it| it.command.tag == tag);
        let queue = self.connection.life.state().live().cloned();
        let (Some(index), Some(queue)) = (index, queue) else { return };
        let admitted = self.fetching.swap_remove(index);
        // It came before the half that may be waiting, and must not part that from the other.
        let first_half = self.dispatcher.first_half.take();
        match admitted.check(&queue).and(data) {
            Ok(data) => self.start(&admitted.command, Ok(()), Some(data)),
            Err(status) => self.start(&admitted.command, Err(status), None),
        }
        self.dispatcher.first_half = first_half;
    }

    /// Returns when the queue is to go on here.
    pub(super) async fn pause(&mut self) -> Result<(), End> {
        let queue = self.connection.life.state().live().cloned();
        // A host that has not connected yet tries again.
        let (Some(Pause { replies, deadline, mut verdict }), Some(queue)) =
            (self.pause.as_deref().cloned(), queue)
        else {
            return Err(End::Closed);
        };
        self.migration.stay();
        let quiet = poll_fn(|cx| catch(|| self.poll_quiet(cx, &queue))?);
        let quiet = tokio::select! {
            biased;
            quiet = timeout_at(deadline, quiet) => quiet.ok(),
            _ = verdict.is_taken_over() => None,
        };
        let packed = match quiet {
            Some(quiet) => quiet.map(|()| self.pack(&queue))?,
            None => Err(io::Error::other(self.delay(&queue))),
        };
        let is_packed = packed.as_ref().map(Option::is_some).ok();
        let handle = Arc::clone(&self.connection.life.endpoint.handle);
        _ = replies.send(packed.map(|parcel| Paused { handle, parcel }));
        drop((replies, self.pause.take()));
        let Some(is_packed) = is_packed else { return Ok(()) };

        // Even closing has to wait, since the other process may have the socket.
        loop {
            tokio::select! {
                biased;
                is_taken_over = verdict.is_taken_over() => return match (is_taken_over, is_packed) {
                    (true, true) => Err(End::HandedOver),
                    (true, false) => Err(End::Closed),
                    (false, _) => Ok(()),
                },
                // Dropping an Abort says that its command was not aborted.
                Some(order) = self.orders.recv() => if let Order::Pause(next) = order {
                    self.pause = Some(next);
                    return Err(End::Pausing);
                }
            }
        }
    }

    fn poll_quiet(&mut self, cx: &mut Context<'_>, queue: &Rc<LiveQueue>) -> Poll<Result<(), End>> {
        if self.needs_input(queue) {
            self.round(cx)?;
        } else {
            self.obey_orders(cx)?;
            self.run_woken(cx);
            self.flush(cx)?;
            // A command may have got as far as asking for its data.
            if self.needs_input(queue) {
                cx.waker().wake_by_ref();
            }
        }
        let is_quiet = self.requests.running().all(|it| can_restart(it, queue));
        if is_quiet && !self.needs_input(queue) { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Whether the host has to be heard for what has begun to end.
    fn needs_input(&self, queue: &LiveQueue) -> bool {
        let is_fetching = |it: &Record| matches!(it.phase.get(), Phase::Fetching(_));
        let life = &self.connection.life;
        life.state().is_disconnecting()
            || life.save_security().is_none()
            || self.requests.running().any(|it| {
                !can_restart(it, queue)
                    && (is_fetching(it) || it.first_half.as_deref().is_some_and(is_fetching))
            })
    }

    /// Says what has kept it from pausing.
    fn delay(&self, queue: &LiveQueue) -> String {
        let late = self.requests.running().find(|it| !can_restart(it, queue) && it.is_submitted());
        match late.and_then(|it| queue.channels.get(it.command.entry.nsid())) {
            Some(channel) => {
                let name = channel.export.describe(&queue.controller.subsystem.nqn);
                format!("{name} has not finished its commands in time")
            }
            None => format!("a command of {} has not finished in time", queue.controller),
        }
    }

    fn pack(&self, queue: &LiveQueue) -> io::Result<Option<Parcel>> {
        let (connection, life) = (&self.connection, &self.connection.life);
        let fabric = connection.with_fabric(|it| catch(|| it.hand_over())).transpose();
        let fabric =
            fabric.map_err(|panic| io::Error::other(panic.to_string()))?.transpose()?.flatten();
        let (Some(fabric), Some((security, generated_key))) = (fabric, life.save_security()) else {
            return Ok(None);
        };
        let running = self.requests.running();
        let running = running.flat_map(|it| it.first_half.as_deref().into_iter().chain([it]));
        let started = running.chain(self.dispatcher.first_half.as_deref()).map(|it| {
            let is_waiting = it.phase.get() == Phase::Waiting;
            let progress = if is_waiting { Progress::Waiting } else { Progress::Fetching };
            let basis = Ok(it.grant.map(|grant| grant.basis()));
            Admitted { command: it.command, basis }.save(progress, queue)
        });
        let fetching = self.fetching.iter().map(|it| it.save(Progress::Fetching, queue));
        let held = self.migration.held.iter().map(|&(command, sgl)| {
            Admitted { command, basis: sgl.map(|()| None) }.save(Progress::Held, queue)
        });
        let record = saved::Queue {
            id: queue.id.0,
            peer: life.endpoint.peer,
            fabric: saved::Fabric::of(&life.endpoint.fabric),
            security,
            generated_key,
            size: connection.sq.get().and_then(|sq| sq.size),
            head: connection.sqhd.get(),
            commands: started.chain(fetching).chain(held).collect(),
        };
        Ok(Some(Parcel::of(&record)?.with_parts([fabric])))
    }
}
