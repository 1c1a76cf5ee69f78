//! The opcodes that controllers support. Access checks, the Commands Supported and Effects log,
//! ONCS in Identify and the statistics all come from here.

use nvme_proto::Opcode;
use nvme_proto::identify::{CommandSetId, OptionalNvmCommands as Oncs};
use nvme_proto::log::{CommandEffects, CommandEffectsLog};

use crate::model::stats::Operation;

/// What a command does with its namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AccessClass {
    Read,
    Write,
    /// Counts as a write for reservations, but is fine on a read-only namespace.
    Flush,
    /// No reservation stops it.
    Reservation,
}

#[derive(Clone, Copy)]
pub(super) struct IoOpcode {
    pub(super) access: AccessClass,
    operation: Operation,
    oncs: Oncs,
}

#[inline]
pub(super) const fn io(opcode: Opcode) -> Option<IoOpcode> {
    use AccessClass::{Flush, Read, Reservation, Write};
    const MANDATORY: Oncs = Oncs::empty();
    let (access, operation, oncs) = match opcode {
        Opcode::READ => (Read, Operation::Read, MANDATORY),
        Opcode::WRITE => (Write, Operation::Write, MANDATORY),
        Opcode::FLUSH => (Flush, Operation::Flush, MANDATORY),
        Opcode::COMPARE => (Read, Operation::Other, Oncs::COMPARE),
        Opcode::VERIFY => (Read, Operation::Other, Oncs::VERIFY),
        Opcode::WRITE_ZEROES => (Write, Operation::Other, Oncs::WRITE_ZEROES),
        Opcode::DATASET_MANAGEMENT => (Write, Operation::Other, Oncs::DATASET_MANAGEMENT),
        Opcode::COPY => (Write, Operation::Other, Oncs::COPY),
        Opcode::RESERVATION_REGISTER
        | Opcode::RESERVATION_ACQUIRE
        | Opcode::RESERVATION_RELEASE
        | Opcode::RESERVATION_REPORT => (Reservation, Operation::Other, Oncs::RESERVATIONS),
        _ => return None,
    };
    Some(IoOpcode { access, operation, oncs })
}

/// The admin commands of an I/O controller.
pub(super) const ADMIN: &[Opcode] = &[
    Opcode::GET_LOG_PAGE,
    Opcode::IDENTIFY,
    Opcode::ABORT,
    Opcode::SET_FEATURES,
    Opcode::GET_FEATURES,
    Opcode::ASYNC_EVENT_REQUEST,
    Opcode::KEEP_ALIVE,
    Opcode::CROSS_CONTROLLER_RESET,
];

/// What an I/O command is counted as.
#[inline]
pub(crate) fn operation(opcode: Opcode) -> Operation {
    io(opcode).map_or(Operation::Other, |it| it.operation)
}

/// Whether an I/O command can cover many more blocks than it moves over the fabric.
#[inline]
pub(crate) fn is_long(opcode: Opcode) -> bool {
    matches!(
        opcode,
        Opcode::VERIFY | Opcode::WRITE_ZEROES | Opcode::DATASET_MANAGEMENT | Opcode::COPY
    )
}

fn all_io() -> impl Iterator<Item = (usize, IoOpcode)> {
    (0..=u8::MAX).filter_map(|code| Some((code.into(), io(Opcode(code))?)))
}

pub(super) fn oncs() -> Oncs {
    all_io().map(|(_, it)| it.oncs).collect()
}

/// A command set that we lack has no I/O commands, and is not an error: `nvme effects-log` always
/// asks about the zoned one too, and prints nothing if that fails.
pub(super) fn effects(command_set: CommandSetId) -> CommandEffectsLog {
    let mut page = CommandEffectsLog::default();
    for opcode in ADMIN {
        page.acs[usize::from(opcode.0)].set(CommandEffects::SUPPORTED);
    }
    for (index, opcode) in all_io().filter(|_| command_set == CommandSetId::NVM) {
        let mut effects = CommandEffects::SUPPORTED;
        effects.set(CommandEffects::CHANGES_BLOCKS, opcode.access == AccessClass::Write);
        page.iocs[index].set(effects);
    }
    page
}
