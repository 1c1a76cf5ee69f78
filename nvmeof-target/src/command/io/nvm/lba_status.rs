//! Get LBA Status: which blocks take up space, and which cannot be read.

use std::ops::Range;

use nvme_proto::admin::{
    GetLbaStatus, LbaStatusAction, LbaStatusCompletion, LbaStatusDescriptor, LbaStatusHeader,
};
use zerocopy::IntoBytes;

use super::byte_range;
use crate::command::io::{Attempt, Grant, Task, find_namespace};
use crate::command::opcodes::AccessClass;
use crate::command::{Channel, LiveQueue, Request};
use crate::completion::{Failure, Outcome, copy_prefix, field};

/// The most runs in one answer, since each is a call to the backend.
const MAX_RUNS: u64 = 1024;
/// What a descriptor says of its blocks (LBARS).
const ALLOCATED: u8 = 0b010;
const WRITTEN_UNCORRECTABLE: u8 = 0b011;

pub(crate) async fn get_lba_status(request: Request<'_>, queue: &LiveQueue) -> Outcome {
    let command = GetLbaStatus::parse(&request.command().entry)?;
    request.command().check_length(command.length)?;
    let list = {
        let channel = find_namespace(queue, command.nsid)?;
        let task = Task::new(request, queue, Grant::new(queue, &channel, AccessClass::Read)?);
        task.enter(&channel).await?;
        list_runs(&channel, &command).await?
    };
    let fill = |out: &mut [u8]| {
        copy_prefix(out, &list);
        Ok(0)
    };
    request.reply_with(command.length, fill).await
}

async fn list_runs(channel: &Channel, command: &GetLbaStatus) -> Result<Vec<u8>, Failure> {
    let mut rest = byte_range(channel, command.lba, command.range_length.max(1).into())?;
    if command.range_length == 0 {
        rest.end = channel.export.size();
    }
    let block = u64::from(channel.namespace().block_size);
    let room = command.length.saturating_sub(LbaStatusHeader::SIZE as u64);
    let room = (room / LbaStatusDescriptor::SIZE as u64).min(MAX_RUNS) as usize;
    let (mut header, mut runs) = (LbaStatusHeader::default(), Vec::new());
    header.cmpc = LbaStatusCompletion::COMPLETE;
    while let Some((run, status)) = next_run(channel, command.action, &rest).await? {
        if runs.len() == room {
            header.cmpc = LbaStatusCompletion::INCOMPLETE;
            break;
        }
        let first = run.start / block;
        let blocks = (run.end.div_ceil(block) - first).min(1 << 32);
        let mut it = LbaStatusDescriptor::default();
        (it.dslba, it.nlb, it.status) = (first.into(), ((blocks - 1) as u32).into(), status);
        runs.push(it);
        rest.start = (first + blocks) * block;
    }
    header.nlsd = (runs.len() as u32).into();
    Ok([header.as_bytes(), runs.as_bytes()].concat())
}

/// The first run within `range` that `action` asks for. It is not empty.
async fn next_run(
    channel: &Channel,
    action: LbaStatusAction,
    range: &Range<u64>,
) -> Result<Option<(Range<u64>, u8)>, Failure> {
    let namespace = channel.namespace();
    let (run, status) = match action {
        _ if range.is_empty() => return Ok(None),
        LbaStatusAction::Allocated => {
            let found = namespace.storage.next_allocated(range.start).await;
            (Attempt::Read.judge(channel, found)?, ALLOCATED)
        }
        LbaStatusAction::ScanUnrecoverable | LbaStatusAction::TrackedUnrecoverable => {
            (namespace.marks.next_uncorrectable(range), WRITTEN_UNCORRECTABLE)
        }
        _ => return Err(Failure::invalid_field(field::CDW12 + 7)),
    };
    let within = run.map(|run| run.start.max(range.start)..run.end.min(range.end));
    Ok(within.filter(|run| !run.is_empty()).map(|run| (run, status)))
}
