//! The opcodes that controllers support. Access checks, the Commands Supported and Effects log,
//! ONCS in Identify and the statistics all come from here.

use nvme_proto::Opcode;
use nvme_proto::identify::{CommandSetId, OptionalNvmCommands as Oncs};
use nvme_proto::log::{CommandEffects, CommandEffectsLog};
use nvmeof_backends::extension::Claim;

use crate::model::extension::{self, Installed};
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
    /// It reads a log or a feature, which no reservation or ANA state stops.
    Inquiry,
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
        Opcode::WRITE_UNCORRECTABLE => (Write, Operation::Other, Oncs::WRITE_UNCORRECTABLE),
        Opcode::COPY => (Write, Operation::Other, Oncs::COPY),
        Opcode::RESERVATION_REGISTER
        | Opcode::RESERVATION_ACQUIRE
        | Opcode::RESERVATION_RELEASE
        | Opcode::RESERVATION_REPORT => (Reservation, Operation::Other, Oncs::RESERVATIONS),
        _ => return None,
    };
    Some(IoOpcode { access, operation, oncs })
}

/// Whether this is an NVM command that reads or changes logical blocks.
pub(super) fn is_on_blocks(opcode: Opcode) -> bool {
    io(opcode).is_some_and(|it| matches!(it.access, AccessClass::Read | AccessClass::Write))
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
    Opcode::GET_LBA_STATUS,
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
pub(super) fn effects<'a>(
    command_set: CommandSetId,
    extensions: impl Iterator<Item = &'a Installed>,
) -> CommandEffectsLog {
    let mut page = CommandEffectsLog::default();
    for opcode in ADMIN {
        page.acs[usize::from(opcode.0)].set(CommandEffects::SUPPORTED);
    }
    let mut has_blocks = command_set == CommandSetId::NVM;
    let mut is_served = has_blocks;
    for installed in extensions {
        let is_of_set = installed.command_set == command_set;
        is_served |= is_of_set;
        has_blocks |= is_of_set && installed.has_blocks();
        for &claim in installed.claims.iter() {
            let entry = match claim {
                Claim::Admin(opcode, _) => &mut page.acs[usize::from(opcode.0)],
                Claim::Io(opcode, _) if is_of_set => &mut page.iocs[usize::from(opcode.0)],
                _ => continue,
            };
            entry.set(entry.get() | extension::effects(claim));
        }
    }
    for (index, opcode) in all_io().filter(|_| is_served) {
        if !has_blocks && is_on_blocks(Opcode(index as u8)) {
            continue;
        }
        let mut effects = CommandEffects::SUPPORTED;
        effects.set(CommandEffects::CHANGES_BLOCKS, opcode.access == AccessClass::Write);
        let claimed = page.iocs[index].get();
        page.iocs[index].set(effects | claimed);
    }
    page
}
