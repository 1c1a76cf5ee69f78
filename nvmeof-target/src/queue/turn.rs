//! How much a connection may do before the others on its worker get their turn.

use crate::command::{Command, opcodes};

/// A turn is this many bytes of work.
const TURN: usize = 4 << 20;
/// What even the smallest step counts as.
const SMALL_STEP: usize = TURN / 256;
/// What a step of a long command counts as. Such a command yields between its steps.
const LONG_STEP: usize = TURN / 4;

/// The work that has been done in a turn. It goes by size and not by time, which costs no clock.
#[derive(Default)]
pub(super) struct Turn(usize);

impl Turn {
    /// Counts that `command` is started or resumed.
    #[inline]
    pub(super) fn count(&mut self, command: &Command) {
        let is_long = opcodes::is_long(command.entry.opcode());
        self.count_bytes(if is_long { LONG_STEP } else { command.length });
    }

    #[inline]
    pub(super) fn count_bytes(&mut self, bytes: usize) {
        self.0 += bytes.clamp(SMALL_STEP, TURN);
    }

    #[inline]
    pub(super) fn has_begun(&self) -> bool {
        self.0 > 0
    }

    #[inline]
    pub(super) fn is_over(&self) -> bool {
        self.0 >= TURN
    }
}
