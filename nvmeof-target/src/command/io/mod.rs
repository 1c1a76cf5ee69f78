//! The pipeline of every I/O command: find the namespace, check access, admit, and hand over to
//! the command set.

mod access;
mod backend;
mod durability;
pub(super) mod extended;
mod nvm;
mod task;

use nvme_proto::nvm::{NvmCommand, WriteUncorrectable};
use nvmeof_backends::BlockIo as _;
use nvmeof_backends::extension::Claim;

pub(super) use self::access::check_not_fenced;
use self::access::find_namespace;
pub(crate) use self::access::{Basis, Grant};
use self::backend::Attempt;
pub(super) use self::durability::forgive_lost_writes;
pub(super) use self::nvm::{
    ATOMIC_BLOCKS, MAX_COPY_BLOCKS, get_lba_status, set_persistence, set_write_protection,
};
pub(crate) use self::nvm::{FusedPair, PairFailure};
use self::task::Task;
use super::opcodes::{self, AccessClass};
use super::{Command, LiveQueue, QueueContext, Request};
use crate::Nsid;
use crate::completion::{Failure, Outcome, Reply};
use crate::model::rate_limit::Cost;

pub(crate) enum Started {
    Done(Reply),
    Later(Accepted),
}

/// A command that has passed every check that needs none of its data.
pub(crate) enum Accepted {
    /// With the size of the buffer that it will give to the backend, which may be zero.
    Nvm {
        command: NvmCommand,
        grant: Grant,
        buffer_size: usize,
    },
    FlushAll,
    WriteUncorrectable(WriteUncorrectable, Grant),
    /// One that the extension of its namespace answers.
    Extended(Claim, Grant),
}

/// Checks a command that has just arrived, and carries it out if that needs no waiting. `capsule`
/// is its data, if all of that came with it.
#[inline]
pub(crate) fn start(
    context: &impl QueueContext,
    queue: &LiveQueue,
    command: &Command,
    capsule: Option<&[u8]>,
) -> Result<Started, Failure> {
    let nsid = command.entry.nsid();
    let Some(opcode) = opcodes::io(command.entry.opcode()) else {
        return extended::start(queue, command).unwrap_or(Err(Failure::INVALID_OPCODE));
    };
    if nsid == Nsid::BROADCAST && opcode.access == AccessClass::Flush {
        return Ok(Started::Later(Accepted::FlushAll));
    }
    let channel = find_namespace(queue, nsid)?;
    if channel.is_extended()
        && let Some(started) = extended::start(queue, command)
    {
        return started;
    }
    let grant = Grant::new(queue, &channel, opcode.access)?;
    nvm::start(&nvm::Arrived { context, queue, channel: &channel, grant, command }, capsule)
}

/// Runs a command that has to wait.
pub(crate) async fn execute(
    request: Request<'_>,
    queue: &LiveQueue,
    accepted: Accepted,
) -> Outcome {
    let (command, grant, buffer_size) = match accepted {
        Accepted::Nvm { command, grant, buffer_size } => (command, grant, buffer_size),
        Accepted::FlushAll => return Box::pin(flush_broadcast(request, queue)).await,
        Accepted::WriteUncorrectable(command, grant) => {
            return Box::pin(async move {
                let task = Task::new(request, queue, grant);
                task.throttle(Cost { commands: 1, bytes: 0 }).await?;
                nvm::write_uncorrectable(&task, command).await
            })
            .await;
        }
        Accepted::Extended(claim, grant) => {
            return Box::pin(extended::execute(request, queue, claim, grant)).await;
        }
    };
    let task = Task::new(request, queue, grant);
    // Fencing does not wait for a rate limit.
    if grant.is_limited && !grant.is_for_reservations() {
        let cost = nvm::cost(&command, task.channel()?.namespace().block_size);
        task.throttle(cost).await?;
    }
    let permit = if buffer_size > 0 { Some(task.admit(buffer_size).await?) } else { None };
    nvm::execute(&task, command, permit).await
}

/// A Flush that names no namespace. It acts like one for each, and reports the first failure.
async fn flush_broadcast(request: Request<'_>, queue: &LiveQueue) -> Outcome {
    let mut result = Ok(Reply::default());
    for nsid in queue.channels.nsids() {
        let Ok(channel) = find_namespace(queue, nsid) else { continue };
        let grant = Grant::new(queue, &channel, AccessClass::Flush);
        // Its removal must not wait for a rate limit.
        drop(channel);
        let flushed = async {
            let task = Task::new(request, queue, grant?);
            task.throttle(Cost { commands: 1, bytes: 0 }).await?;
            nvm::flush(&task).await
        };
        result = result.and(flushed.await);
        request.leave();
    }
    result
}

/// Flushes all that the controller could have written to, whatever it may do now.
pub(super) async fn flush_all(request: Request<'_>, queue: &LiveQueue) -> Result<(), Failure> {
    let mut result = Ok(());
    for nsid in queue.channels.nsids() {
        if let Ok(channel) = find_namespace(queue, nsid)
            && channel.export.outage.is_none()
        {
            let _place = request.enter(&channel).await?;
            request.submit()?;
            result = result.and(Attempt::Sync.judge(&channel, channel.io().flush().await));
            request.leave();
        }
    }
    result
}
