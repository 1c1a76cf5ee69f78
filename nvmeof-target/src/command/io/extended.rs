//! The commands that a disk's extension has claimed.

use std::ops::Range;

use nvme_proto::identify::CommandSetId;
use nvme_proto::log::CommandEffects;
use nvme_proto::{Lba, Nsid, Opcode, SubmissionEntry};
use nvmeof_backends::extension::Claim;
use nvmeof_io::Access;

use super::durability::check_nothing_lost;
use super::{Accepted, Attempt, Grant, Started, Task, find_namespace};
use crate::command::opcodes::{self, AccessClass};
use crate::command::{Channel, Command, LiveQueue, Request, extension};
use crate::completion::{Failure, Outcome};
use crate::model::extension::{Installed, effects};
use crate::model::rate_limit::Cost;

/// Force Unit Access, in dword 12 of a block command.
const FUA: u32 = 1 << 30;

/// Takes an I/O command that the extension of its namespace has claimed, and refuses one that the
/// namespace's command set lacks. `None` leaves it to the NVM command set.
#[inline(never)]
pub(super) fn start(queue: &LiveQueue, command: &Command) -> Option<Result<Started, Failure>> {
    let opcode = command.entry.opcode();
    let channel = find_namespace(queue, command.entry.nsid()).ok()?;
    let installed = channel.namespace().extension.as_ref()?;
    let Some(effects) = installed.io_effects(opcode) else {
        let is_on_blocks = opcodes::is_on_blocks(opcode);
        return (is_on_blocks && !installed.has_blocks()).then_some(Err(Failure::INVALID_OPCODE));
    };
    let accept = |grant| Started::Later(Accepted::Extended(Claim::Io(opcode, effects), grant));
    Some(Grant::new(queue, &channel, class(effects)).map(accept))
}

fn class(effects: CommandEffects) -> AccessClass {
    match effects.contains(CommandEffects::CHANGES_BLOCKS) {
        true => AccessClass::Write,
        false => AccessClass::Read,
    }
}

/// Checks that the host may do to `nsid` what `claim` says.
pub(in crate::command) fn authorize(
    queue: &LiveQueue,
    nsid: Nsid,
    claim: Claim,
) -> Result<Grant, Failure> {
    let class = match claim {
        Claim::Admin(_, effects) => class(effects),
        // Linux reads logs and features through paths and of disks that it cannot do I/O on.
        _ => AccessClass::Inquiry,
    };
    Grant::new(queue, &*find_namespace(queue, nsid)?, class)
}

/// Runs a command of either queue on the extension of the namespace that `grant` is for.
pub(in crate::command) async fn execute(
    request: Request<'_>,
    queue: &LiveQueue,
    claim: Claim,
    grant: Grant,
) -> Outcome {
    let (task, command) = (Task::new(request, queue, grant), request.command());
    let (size, is_io) = (extension::buffer_size(command)?, matches!(claim, Claim::Io(..)));
    if is_io {
        task.throttle(Cost { commands: 1, bytes: size as u64 }).await?;
    }
    let permit = if size > 0 { Some(task.admit(size).await?) } else { None };
    let data = extension::data(request, permit).await?;

    let channel = task.channel()?;
    let installed = channel.namespace().extension.as_ref().ok_or(Failure::INVALID_OPCODE)?;
    let changes = class(effects(claim)) == AccessClass::Write;
    let blocks = is_io.then(|| blocks_of(&command.entry, installed, &channel)).flatten();
    let blocks = blocks.transpose()?;
    let is_fua = blocks.is_some() && command.entry.cdw12() & FUA != 0;
    let call = || extension::call((request, queue), (installed, claim), Some(channel.io()), data);
    if !is_io && !changes {
        // It takes no lock, so a shared disk stays with the server that has it.
        task.enter(&channel).await?;
        request.submit()?;
        return call().await.map_err(extension::admin_failure);
    }
    let (range, access) = match blocks.clone() {
        // Appends to one zone need not wait for each other, since the disk places them.
        Some(range) if !changes || command.entry.opcode() == Opcode::ZONE_APPEND => {
            (range, Access::Shared)
        }
        Some(range) => (range, Access::Exclusive),
        None if changes => (0..channel.export.size(), Access::Exclusive),
        None => (0..1, Access::Shared),
    };
    let guard = task.lock(&channel, range, access).await?;
    let is_durable = changes && task.must_be_durable(&channel, is_fua);
    if is_durable {
        check_nothing_lost(queue, &channel)?;
    } else if is_fua {
        task.sync(&channel).await?;
    }
    let stepwise = changes.then(|| channel.namespace().stepwise.clone());
    let reply = match (is_io, changes) {
        (false, _) => call().await.map_err(extension::admin_failure)?,
        (true, true) => Attempt::Write.judge(&channel, call().await)?,
        (true, false) => Attempt::Read.judge(&channel, call().await)?,
    };
    drop((guard, stepwise));
    match (blocks, changes) {
        (Some(_), true) => channel.counters().count_write(size as u64),
        (Some(_), false) => channel.counters().count_read(size as u64),
        (None, _) => {}
    }
    if changes && is_io {
        task.finish_change(&channel, is_fua).await?;
    }
    Ok(reply)
}

/// The bytes that a command covers, if it is one that names a run of blocks.
fn blocks_of(
    entry: &SubmissionEntry,
    installed: &Installed,
    channel: &Channel,
) -> Option<Result<Range<u64>, Failure>> {
    let names_blocks = match entry.opcode() {
        Opcode::READ | Opcode::WRITE | Opcode::COMPARE | Opcode::VERIFY => true,
        Opcode::WRITE_ZEROES | Opcode::WRITE_UNCORRECTABLE => true,
        Opcode::ZONE_APPEND => installed.command_set == CommandSetId::ZONED,
        _ => false,
    };
    let first = Lba(u64::from(entry.cdw11()) << 32 | u64::from(entry.cdw10()));
    let range = channel.export.byte_range(first, (entry.cdw12() & 0xffff) + 1);
    (names_blocks && installed.has_blocks()).then(|| range.ok_or(Failure::OUT_OF_RANGE))
}
