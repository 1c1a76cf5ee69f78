//! The NVM command set.

mod bulk;
mod compare;
mod cross_copy;
mod lba_status;
mod marks;
mod read_write;
mod reservations;

use std::ops::Range;

use nvme_proto::identify::CopyFormats;
use nvme_proto::nvm::{BlockCommand, CopyCommand, CopyFormat, NvmCommand, WriteUncorrectable};
use nvme_proto::{CommandError, Lba};
use nvmeof_io::Permit;

pub(crate) use self::bulk::MAX_COPY_BLOCKS;
pub(crate) use self::compare::{ATOMIC_BLOCKS, FusedPair, PairFailure};
pub(crate) use self::lba_status::get_lba_status;
pub(crate) use self::marks::set_write_protection;
pub(super) use self::marks::write_uncorrectable;
pub(super) use self::read_write::flush;
pub(crate) use self::reservations::set_persistence;
use super::{Accepted, Grant, Started, Task};
use crate::command::{Channel, Command, LiveQueue, MAX_TRANSFER, QueueContext};
use crate::completion::{Failure, Outcome, field};
use crate::model::rate_limit::Cost;

/// A command that has just arrived, and may use its namespace.
pub(super) struct Arrived<'a, C> {
    pub(super) context: &'a C,
    pub(super) queue: &'a LiveQueue,
    pub(super) channel: &'a Channel,
    pub(super) grant: Grant,
    pub(super) command: &'a Command,
}

/// Checks the command's fields, and answers it if that needs no waiting.
#[inline]
pub(super) fn start(
    arrived: &Arrived<'_, impl QueueContext>,
    capsule: Option<&[u8]>,
) -> Result<Started, Failure> {
    let (channel, length) = (arrived.channel, arrived.command.length);
    let command = match NvmCommand::parse(&arrived.command.entry) {
        Ok(command) => command,
        Err(error) => return start_optional(arrived.queue, arrived.command, arrived.grant, error),
    };
    let (reply, buffer_size) = match &command {
        NvmCommand::Read(io) | NvmCommand::Write(io) if arrived.grant.is_limited => {
            (None, check_read_or_write(arrived, io).map(|_| length)?)
        }
        NvmCommand::Read(io) => {
            (read_write::try_read(arrived, io, check_read_or_write(arrived, io)?), length)
        }
        NvmCommand::Write(io) => {
            let range = check_read_or_write(arrived, io)?;
            (read_write::try_write(arrived, io, range, capsule)?, length)
        }
        NvmCommand::Compare(io) => (None, check_transfer(length, channel, io).map(|_| length)?),
        other => {
            let namespace = channel.namespace();
            if arrived.grant.is_for_reservations() && !namespace.reservations.are_supported() {
                return Err(Failure::INVALID_OPCODE);
            }
            // Linux describes a whole page for a discard, however few ranges it has.
            arrived.command.check_length(other.data_length(namespace.block_size))?;
            match other {
                NvmCommand::Verify(io) => (None, bulk::verify_buffer_size(channel, io)?),
                _ => (None, 0),
            }
        }
    };
    let later = || Started::Later(Accepted::Nvm { command, grant: arrived.grant, buffer_size });
    Ok(reply.map_or_else(later, Started::Done))
}

/// The commands that [`NvmCommand`] leaves out, and has refused with `error`.
#[cold]
fn start_optional(
    queue: &LiveQueue,
    command: &Command,
    grant: Grant,
    error: CommandError,
) -> Result<Started, Failure> {
    if let Ok(fields) = WriteUncorrectable::parse(&command.entry) {
        return Ok(Started::Later(Accepted::WriteUncorrectable(fields, grant)));
    }
    let fields = CopyCommand::parse(&command.entry).map_err(|_| error)?;
    let is_enabled =
        queue.controller.state().features.copy_formats().contains(CopyFormats::FORMAT_2);
    if fields.format != CopyFormat::CROSS_NAMESPACE || !is_enabled {
        return Err(error.into());
    }
    command.check_length(fields.data_length())?;
    Ok(Started::Later(Accepted::Nvm { command: NvmCommand::Copy(fields), grant, buffer_size: 0 }))
}

/// What a command counts as under a rate limit. A Copy adds its bytes once it has its list.
pub(super) fn cost(command: &NvmCommand, block_size: u32) -> Cost {
    use NvmCommand::{Compare, Read, Verify, Write};
    let bytes = match command {
        Read(io) | Write(io) | Compare(io) | Verify(io) => io.blocks.bytes(block_size),
        _ => 0,
    };
    Cost { commands: 1, bytes }
}

/// Runs a command that has been admitted, with the buffer that [`start`] asked for.
pub(super) async fn execute(
    task: &Task<'_>,
    command: NvmCommand,
    permit: Option<Permit>,
) -> Outcome {
    match (command, permit) {
        (NvmCommand::Read(io), Some(permit)) => read_write::read(task, io, permit).await,
        (NvmCommand::Write(io), Some(permit)) => read_write::write(task, io, permit).await,
        (NvmCommand::Flush(_), _) => read_write::flush(task).await,
        // Boxed, so that their large futures do not make every command's large.
        (_, permit) => Box::pin(execute_rare(task, command, permit)).await,
    }
}

async fn execute_rare(task: &Task<'_>, command: NvmCommand, permit: Option<Permit>) -> Outcome {
    match (command, permit) {
        (NvmCommand::Compare(io), Some(permit)) => compare::compare(task, io, permit).await,
        (NvmCommand::Verify(io), Some(permit)) => bulk::verify(task, io, permit).await,
        (NvmCommand::WriteZeroes(fields), _) => bulk::write_zeroes(task, fields).await,
        (NvmCommand::DatasetManagement(fields), _) => bulk::manage_dataset(task, fields).await,
        (NvmCommand::Copy(fields), _) => bulk::copy(task, fields).await,
        (NvmCommand::ReservationRegister(fields), _) => reservations::register(task, fields).await,
        (NvmCommand::ReservationAcquire(fields), _) => reservations::acquire(task, fields).await,
        (NvmCommand::ReservationRelease(fields), _) => reservations::release(task, fields).await,
        (NvmCommand::ReservationReport(fields), _) => reservations::report(task, fields).await,
        _ => Err(Failure::INVALID_OPCODE),
    }
}

/// A port may ask hosts to send again what is too large, once they have learned our limit.
#[inline]
fn check_read_or_write<C>(
    Arrived { queue, channel, command, .. }: &Arrived<'_, C>,
    io: &BlockCommand,
) -> Result<Range<u64>, Failure> {
    check_transfer(command.length, channel, io).map_err(|failure| {
        match command.length > MAX_TRANSFER && queue.controller.port.config().retry_oversized {
            true => Failure::path_error("it is larger than MDTS"),
            false => failure,
        }
    })
}

/// Checks a command that moves blocks, and returns the bytes that it covers.
#[inline]
fn check_transfer(
    length: usize,
    channel: &Channel,
    io: &BlockCommand,
) -> Result<Range<u64>, Failure> {
    let bytes = io.blocks.bytes(channel.namespace().block_size);
    if bytes > MAX_TRANSFER as u64 {
        Err(Failure::invalid_field(field::CDW12))
    } else if bytes != length as u64 {
        Err(Failure::BAD_LENGTH)
    } else {
        byte_range(channel, io.lba, io.blocks.get())
    }
}

#[inline]
fn byte_range(channel: &Channel, first: Lba, blocks: u32) -> Result<Range<u64>, Failure> {
    channel.export.byte_range(first, blocks).ok_or(Failure::OUT_OF_RANGE)
}
