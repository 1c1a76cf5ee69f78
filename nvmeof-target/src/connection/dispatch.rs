//! Deciding what each command is, and running those that cannot be answered at once.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;

use nvme_proto::{Fuse, Opcode, Psdt, QueueId, Status};

use super::panics::{catch, contain};
use super::{Command, Connection, Failure, Outcome, Reply, Request, Session, field};
use crate::nvm::{self, Accepted, Started};
use crate::{admin, fabrics};

const MISSING_HALF: Failure = Failure::lasting(Status::ABORTED_MISSING_FUSED);

/// A command that has to wait, and what has been found out about it.
pub(super) enum Work {
    Fabrics,
    Admin,
    Nvm(Accepted),
    /// A fused pair, whose second half the command is.
    Fused(Box<nvm::FusedPair>),
}

impl Work {
    /// The halves of a fused pair stand or fall together, so neither can be aborted alone.
    pub(super) fn is_abortable(&self) -> bool {
        matches!(self, Self::Admin | Self::Nvm(_))
    }
}

/// Sorts the commands of one connection, in the order that they arrive.
#[derive(Default)]
pub(super) struct Dispatcher {
    /// The first half of a fused pair. Only the very next command can be its second.
    first_half: Option<Command>,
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
        let request = Request { connection, command };
        let session = connection.session();
        let io_session = session.filter(|session| session.queue_id != QueueId::ADMIN);
        let checked = check_header(request, sgl, io_session.is_some());
        if self.first_half.is_some() || command.entry.fuse() != Fuse::Normal {
            match self.pair(request, io_session, checked) {
                Paired::No => {}
                Paired::Handled(work) => return work,
            }
        }
        let outcome = match (checked, io_session) {
            (Err(failure), _) => Err(failure),
            _ if command.entry.opcode() == Opcode::FABRICS => return Some(Work::Fabrics),
            (Ok(()), Some(session)) => match catch(|| nvm::start(request, session)) {
                Ok(Ok(Started::Done(reply))) => Ok(reply),
                Ok(Ok(Started::Later(accepted))) => return Some(Work::Nvm(accepted)),
                Ok(Err(failure)) => Err(failure),
                Err(panic) => Err(panic.fail(request)),
            },
            (Ok(()), None) => return Some(Work::Admin),
        };
        connection.complete(command, outcome);
        None
    }

    #[cold]
    fn pair(
        &mut self,
        request: Request<'_>,
        session: Option<&Session>,
        checked: Result<(), Failure>,
    ) -> Paired {
        let Request { connection, command } = request;
        let fuse = command.entry.fuse();
        if fuse != Fuse::Second {
            self.give_up_on_second_half(connection);
        }
        match (fuse, self.first_half.take(), checked, session) {
            (Fuse::First, _, Ok(()), _) => {
                self.first_half = Some(*command);
                self.first_halves_seen += 1;
            }
            (Fuse::Second, None, Ok(()), _) => connection.complete(command, Err(MISSING_HALF)),
            (Fuse::Second, Some(first), Ok(()), Some(session)) => {
                match nvm::FusedPair::new(session, first, command) {
                    Ok(pair) => return Paired::Handled(Some(Work::Fused(Box::new(pair)))),
                    Err(failure) => fail_pair(connection, &first, command, failure),
                }
            }
            (_, Some(first), Err(failure), _) => {
                fail_pair(connection, &first, command, nvm::PairFailure::of_write(failure));
            }
            _ => return Paired::No,
        }
        Paired::Handled(None)
    }

    /// A number for the first half that is waiting, if one is.
    #[inline]
    pub(super) fn lone_half(&self) -> Option<u64> {
        self.first_half.as_ref().map(|_| self.first_halves_seen)
    }

    pub(super) fn give_up_on_second_half(&mut self, connection: &Connection) {
        if let Some(first) = self.first_half.take() {
            connection.complete(&first, Err(MISSING_HALF));
        }
    }
}

enum Paired {
    /// The command is to be treated like any other.
    No,
    Handled(Option<Work>),
}

fn fail_pair(connection: &Connection, first: &Command, second: &Command, of: nvm::PairFailure) {
    connection.complete(first, of.compare_outcome());
    connection.complete(second, Err(of.write));
}

/// The checks that are the same for every opcode.
#[inline]
fn check_header(request: Request<'_>, sgl: Result<(), Status>, is_io: bool) -> Result<(), Failure> {
    let entry = &request.command.entry;
    let may_fuse = || is_io && entry.opcode() != Opcode::FABRICS && entry.fuse() != Fuse::Reserved;
    // Some hosts leave PSDT at zero in a command that has no data.
    let has_sgl =
        matches!(entry.psdt(), Psdt::Sgl | Psdt::SglMetadataSegment) || request.command.length == 0;
    if let Err(status) = sgl {
        Err(match status.code() {
            Status::TRANSIENT_TRANSPORT_ERROR => Failure::passing(status),
            _ => Failure::at(status, field::SGL),
        })
    } else if !has_sgl || (entry.fuse() != Fuse::Normal && !may_fuse()) {
        Err(Failure::invalid_field(field::FLAGS))
    } else if request.connection.is_leaving.get() {
        Err(Failure::passing(Status::ABORTED_SQ_DELETION))
    } else {
        Ok(())
    }
}

/// Runs a command to its completion. Every command is this one type of future.
pub(super) async fn run(connection: Rc<Connection>, command: Command, work: Work) {
    let request = Request { connection: &connection, command: &command };
    // All but plain I/O is boxed, which keeps the slots small.
    let outcome = match (work, connection.session()) {
        (Work::Nvm(accepted), Some(session)) => {
            unless_aborted(request, pin!(nvm::execute(request, session, accepted))).await
        }
        (Work::Admin, Some(session)) => match connection.clearance.check_admin(&command.entry) {
            Ok(()) => unless_aborted(request, Box::pin(admin::execute(request, session))).await,
            Err(failure) => Err(failure),
        },
        (Work::Fused(pair), Some(session)) => {
            connection.track(&pair.compare, command.tag, false);
            let failed = |failure| Err(nvm::PairFailure::of_write(failure));
            let result = contain(request, Box::pin(pair.execute(request, session)), failed).await;
            let compared = result.map_or_else(|it| it.compare_outcome(), |()| Ok(Reply::default()));
            connection.finish(&pair.compare, compared);
            result.map(|()| Reply::default()).map_err(|failure| failure.write)
        }
        (Work::Fabrics, _) => contain(request, Box::pin(fabrics::execute(request)), Err).await,
        (_, None) => Err(connection.clearance.refusal()),
    };
    connection.finish(&command, outcome);
}

fn unless_aborted(
    request: Request<'_>,
    work: impl Future<Output = Outcome> + Unpin,
) -> impl Future<Output = Outcome> {
    let mut work = contain(request, work, Err);
    poll_fn(move |cx| match request.connection.aborted(request.command.tag) {
        Some(status) => Poll::Ready(Err(Failure::passing(status))),
        None => Pin::new(&mut work).poll(cx),
    })
}
