//! Write Uncorrectable, and write protection that a host sets.

use std::ops::Range;

use nvme_proto::Status;
use nvme_proto::nvm::WriteUncorrectable;
use nvmeof_io::Access;

use super::byte_range;
use crate::command::io::{Grant, Task, find_namespace};
use crate::command::opcodes::AccessClass;
use crate::command::{Channel, LiveQueue, Request};
use crate::completion::{Failure, Outcome, Reply, field};
use crate::{Nsid, StateError};

pub(in crate::command::io) async fn write_uncorrectable(
    task: &Task<'_>,
    command: WriteUncorrectable,
) -> Outcome {
    let channel = task.channel()?;
    // Other servers would not see the marks, nor would the commands of an extension.
    if channel.is_shared() || channel.is_extended() {
        return Err(Failure::INVALID_OPCODE);
    }
    let range = byte_range(&channel, command.lba, command.blocks.get())?;
    let _guard = task.lock(&channel, range.clone(), Access::Exclusive).await?;
    let marks = &channel.namespace().marks;
    if !marks.has_room() {
        return Err(Failure::do_not_retry(Status::INSUFFICIENT_RESOURCES));
    }
    marks.set_uncorrectable(range, true).await.map_err(not_stored).map(|()| Reply::default())
}

/// Fails a read of uncorrectable blocks.
#[inline]
pub(super) fn check_readable(channel: &Channel, range: &Range<u64>) -> Result<(), Failure> {
    match channel.namespace().marks.touch(range) {
        true => Err(Failure::do_not_retry(Status::UNRECOVERED_READ_ERROR)),
        false => Ok(()),
    }
}

/// Makes blocks readable that have just been written, and are still locked.
#[inline]
pub(super) async fn mend(
    task: &Task<'_>,
    channel: &Channel,
    range: Range<u64>,
) -> Result<(), Failure> {
    let marks = &channel.namespace().marks;
    if !marks.touch(&range) {
        return Ok(());
    }
    Box::pin(async {
        // Otherwise a loss of power could bring the old contents back as good ones.
        task.flush(channel).await?;
        marks.set_uncorrectable(range, false).await.map_err(not_stored)
    })
    .await
}

/// The Namespace Write Protection Config feature.
pub(crate) async fn set_write_protection(
    request: Request<'_>,
    queue: &LiveQueue,
    nsid: Nsid,
    is_protected: bool,
) -> Result<(), Failure> {
    let channel = find_namespace(queue, nsid)?;
    let task = Task::new(request, queue, Grant::new(queue, &channel, AccessClass::Flush)?);
    if channel.export.is_read_only() == is_protected {
        return Ok(());
    } else if channel.export.read_only || channel.is_shared() {
        return Err(Failure::at(Status::FEATURE_NOT_CHANGEABLE, field::CDW11));
    }
    // Writes check under their lock, so once this has all of the disk none is left.
    let _guard = task.lock(&channel, 0..channel.export.size(), Access::Exclusive).await?;
    if is_protected {
        task.sync(&channel).await?;
    }
    let stored = channel.namespace().marks.set_write_protected(is_protected).await;
    let (controller, now) = (&queue.controller, if is_protected { "on" } else { "off" });
    throttled!(info, "{controller} has turned write protection {now} for namespace {nsid}");
    controller.subsystem.notify(nsid, |aens| aens.namespace_changed(nsid));
    stored.map_err(not_stored)
}

fn not_stored(error: StateError) -> Failure {
    throttled!(error, "{error}");
    Failure::do_not_retry(Status::INTERNAL_ERROR).because(error)
}
