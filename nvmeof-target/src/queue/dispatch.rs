//! Deciding what each command is, and running those that cannot be answered at once.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use nvme_proto::{Fuse, Opcode, Psdt, Status};

use super::Connection;
use super::panics::{catch, contain};
use crate::command::io::{self, Accepted, FusedPair, Grant, PairFailure, Started};
use crate::command::{Command, LiveQueue, Phase, Record, Request, admin, fabrics};
use crate::completion::{Failure, Outcome, Reply, field};

const MISSING_HALF: Failure = Failure::do_not_retry(Status::ABORTED_MISSING_FUSED);

/// A command that has to wait, and what has been found out about it.
pub(super) enum Work {
    Fabrics,
    Admin(Rc<LiveQueue>),
    Io(Rc<LiveQueue>, Accepted),
    /// A fused pair, whose second half the command is.
    Fused(Rc<LiveQueue>, Box<FusedPair>),
}

impl Work {
    #[inline]
    pub(super) fn grant(&self) -> Option<Grant> {
        match self {
            Self::Io(_, Accepted::Nvm { grant, .. })
            | Self::Io(_, Accepted::WriteUncorrectable(_, grant) | Accepted::Extended(_, grant)) => {
                Some(*grant)
            }
            Self::Fused(_, pair) => Some(pair.grant),
            Self::Fabrics | Self::Admin(_) | Self::Io(_, Accepted::FlushAll) => None,
        }
    }
}

/// Sorts the commands of one connection, in the order that they arrive.
#[derive(Default)]
pub(super) struct Dispatcher {
    /// The first half of a fused pair. Only the very next command can be its second, and whoever
    /// starts [`Work::Fused`] takes it.
    pub(super) first_half: Option<Box<Record>>,
    first_halves_seen: u64,
}

impl Dispatcher {
    /// Answers `command` if that needs no waiting, and otherwise says what is left to do.
    #[inline]
    pub(super) fn dispatch(
        &mut self,
        connection: &Connection,
        command: &Command,
        sgl: Result<(), Status>,
    ) -> Option<Work> {
        let state = connection.life.state();
        let io_queue = state.live().filter(|queue| !queue.is_admin());
        let checked = check_header(command, sgl, io_queue.is_some(), state.is_disconnecting());
        if command.entry.fuse() != Fuse::Normal {
            return self.pair(connection, command, io_queue, checked);
        }
        if self.first_half.is_some() {
            self.give_up_on_second_half(connection);
        }
        let outcome = match (checked, io_queue) {
            (Err(failure), _) => Err(failure),
            _ if command.entry.opcode() == Opcode::FABRICS => return Some(Work::Fabrics),
            (Ok(()), Some(queue)) => match catch(|| start_io(connection, queue, command)) {
                Ok(Ok(Started::Done(reply))) => Ok(reply),
                Ok(Ok(Started::Later(accepted))) => {
                    return Some(Work::Io(Rc::clone(queue), accepted));
                }
                Ok(Err(failure)) => Err(failure),
                Err(panic) => Err(panic.fail(connection, command)),
            },
            (Ok(()), None) => match state.admit(&command.entry) {
                Ok(queue) => return Some(Work::Admin(Rc::clone(queue))),
                Err(failure) => Err(failure),
            },
        };
        connection.complete_now(command, outcome);
        None
    }

    #[cold]
    fn pair(
        &mut self,
        connection: &Connection,
        command: &Command,
        queue: Option<&Rc<LiveQueue>>,
        checked: Result<(), Failure>,
    ) -> Option<Work> {
        if command.entry.fuse() != Fuse::Second {
            self.give_up_on_second_half(connection);
        }
        let failure = match (self.first_half.as_deref().zip(queue), checked) {
            (None, Ok(())) if command.entry.fuse() == Fuse::First => {
                let record = Record::new(*command, connection.metering.arrival());
                self.first_half = Some(Box::new(record));
                self.first_halves_seen += 1;
                return None;
            }
            (None, checked) => {
                connection.complete_now(command, checked.and(Err(MISSING_HALF)));
                return None;
            }
            (Some((first, queue)), Ok(())) => {
                match FusedPair::new(queue, &first.command, command) {
                    Ok(pair) => return Some(Work::Fused(Rc::clone(queue), Box::new(pair))),
                    Err(failure) => failure,
                }
            }
            (Some(_), Err(failure)) => PairFailure::of_write(failure),
        };
        let first = self.first_half.take()?;
        let outcome = complete_first_half(connection, &first, Err(failure));
        connection.complete_now(command, outcome);
        None
    }

    /// A number for the first half that is waiting, if one is.
    #[inline]
    pub(super) fn lone_half(&self) -> Option<u64> {
        self.first_half.as_ref().map(|_| self.first_halves_seen)
    }

    #[cold]
    pub(super) fn give_up_on_second_half(&mut self, connection: &Connection) {
        if let Some(first) = self.first_half.take() {
            connection.complete(&first.command, first.arrival, Err(MISSING_HALF));
        }
    }
}

#[inline]
fn start_io(
    connection: &Connection,
    queue: &LiveQueue,
    command: &Command,
) -> Result<Started, Failure> {
    let fabric = connection.fabric.borrow();
    let fabric = fabric.as_ref().filter(|_| command.entry.opcode() == Opcode::WRITE);
    io::start(connection, queue, command, fabric.and_then(|it| it.capsule_data(command.tag)))
}

/// Returns the outcome of the second half.
fn complete_first_half(
    connection: &Connection,
    first: &Record,
    result: Result<(), PairFailure>,
) -> Outcome {
    let (compare, write) = result.map_or_else(|it| (it.compare, Some(it.write)), |()| (None, None));
    let outcome = |failure: Option<Failure>| failure.map_or(Ok(Reply::default()), Err);
    connection.complete(&first.command, first.arrival, outcome(compare));
    outcome(write)
}

/// The checks that are the same for every opcode.
#[inline]
fn check_header(
    Command { entry, length, .. }: &Command,
    sgl: Result<(), Status>,
    is_io: bool,
    is_disconnecting: bool,
) -> Result<(), Failure> {
    let may_fuse = || is_io && entry.opcode() != Opcode::FABRICS && entry.fuse() != Fuse::Reserved;
    // Some hosts leave PSDT at zero in a command that has no data.
    let has_sgl = matches!(entry.psdt(), Psdt::Sgl | Psdt::SglMetadataSegment) || *length == 0;
    if let Err(status) = sgl {
        Err(match status.code() {
            Status::TRANSIENT_TRANSPORT_ERROR => Failure::retryable(status),
            _ => Failure::at(status, field::SGL),
        })
    } else if !has_sgl || (entry.fuse() != Fuse::Normal && !may_fuse()) {
        Err(Failure::invalid_field(field::FLAGS))
    } else if is_disconnecting {
        Err(Failure::retryable(Status::ABORTED_SQ_DELETION))
    } else {
        Ok(())
    }
}

/// Runs a command to its completion. Every command is this one type of future.
pub(super) async fn run(connection: Rc<Connection>, record: Rc<Record>, work: Work) {
    let (connection, record) = (&*connection, &*record);
    let request = Request { context: connection, record };
    // All but plain I/O is boxed, which keeps the slots small.
    let outcome = match (work, record.first_half.as_deref()) {
        (Work::Io(queue, accepted), _) => {
            abortable(connection, record, pin!(io::execute(request, &queue, accepted))).await
        }
        (Work::Admin(queue), _) => {
            abortable(connection, record, Box::pin(admin::execute(request, &queue))).await
        }
        (Work::Fabrics, _) => {
            let work = Box::pin(fabrics::execute(request, &connection.life));
            contain(connection, record, work, Err).await
        }
        (Work::Fused(queue, pair), Some(first)) => {
            let work =
                Box::pin(pair.execute(Request { record: first, ..request }, request, &queue));
            let failed = |failure| Err(PairFailure::of_write(failure));
            complete_first_half(connection, first, contain(connection, record, work, failed).await)
        }
        (Work::Fused(..), None) => Err(MISSING_HALF),
    };
    connection.complete(&record.command, record.arrival, outcome);
}

fn abortable(
    connection: &Connection,
    record: &Record,
    work: impl Future<Output = Outcome> + Unpin,
) -> impl Future<Output = Outcome> {
    let mut work = contain(connection, record, work, Err);
    poll_fn(move |cx| {
        if record.is_aborted.get() && !matches!(record.phase.get(), Phase::Fetching(_)) {
            return Poll::Ready(Err(Failure::retryable(Status::ABORT_REQUESTED)));
        }
        Pin::new(&mut work).poll(cx)
    })
}
