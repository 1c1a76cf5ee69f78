//! Keeping a panic in a backend or a fabric from the commands that it is not about.
//!
//! If it unwound the connection's task, writes that a backend still has would lose their locks.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::Poll;

use nvme_proto::Status;

use super::Connection;
use crate::Address;
use crate::command::{Command, Record};
use crate::completion::Failure;
use crate::model::stats::{Fault, TargetStats};

/// A retry could panic again, or report a flush whose failure the panic has hidden.
const PANICKED: Failure = Failure::do_not_retry(Status::INTERNAL_ERROR);

#[derive(Debug, thiserror::Error)]
#[error("{}", self.message())]
pub(super) struct Panic(Box<dyn Any + Send>);

#[inline(always)]
pub(super) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(work)).map_err(Panic)
}

/// Runs a command. A panic of its backend fails it, and any other is left to end the connection.
///
/// Unwinding drops the backend's future before it frees the command's range, so a backend that
/// stops or awaits its work when it is dropped still has the range to itself.
#[inline]
pub(super) fn contain<T>(
    connection: &Connection,
    record: &Record,
    mut work: impl Future<Output = T> + Unpin,
    failed: impl Fn(Failure) -> T + Unpin,
) -> impl Future<Output = T> + Unpin {
    poll_fn(move |cx| match catch(|| Pin::new(&mut work).poll(cx)) {
        Ok(progress) => progress,
        Err(panic) if record.is_submitted() => {
            Poll::Ready(failed(panic.fail(connection, &record.command)))
        }
        Err(Panic(payload)) => resume_unwind(payload),
    })
}

impl Panic {
    fn message(&self) -> &str {
        let owned = || self.0.downcast_ref::<String>().map(String::as_str);
        self.0.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("no message")
    }

    #[cold]
    pub(super) fn fail(self, connection: &Connection, command: &Command) -> Failure {
        let (entry, peer) = (&command.entry, connection.life.endpoint.peer);
        let (opcode, nsid) = (entry.opcode().0, entry.nsid());
        connection.target.stats.count(Fault::Panic);
        throttled!(error, "command {opcode:02x}h from {peer} panicked on namespace {nsid}: {self}");
        PANICKED.because(self)
    }

    #[cold]
    pub(super) fn report(&self, stats: &TargetStats, peer: Address) {
        stats.count(Fault::Panic);
        throttled!(error, "closed the connection from {peer} after a panic: {self}");
    }
}
