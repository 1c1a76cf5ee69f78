//! Following one command in the log. While the level `trace` is off, each call is one comparison.

use tracing::trace;

use crate::command::fabrics::Lifecycle;
use crate::command::{Command, LiveQueue};
use crate::completion::{Failure, Outcome};

/// The name to filter by.
const TARGET: &str = "nvmeof_target::command";

#[inline]
pub(super) fn arrival(life: &Lifecycle, Command { entry, length, .. }: &Command) {
    trace!(
        target: TARGET,
        peer = %life.endpoint.peer,
        qid = life.state().live().map(|queue| queue.id.0),
        cid = entry.command_id().0,
        opcode = format_args!("{:02x}h", entry.opcode().0),
        nsid = entry.nsid().0,
        cdw10 = entry.cdw10(),
        cdw11 = entry.cdw11(),
        cdw12 = entry.cdw12(),
        length,
        "arrived"
    );
}

#[inline]
pub(super) fn completion(life: &Lifecycle, command: &Command, outcome: &Outcome) {
    trace!(
        target: TARGET,
        peer = %life.endpoint.peer,
        cid = command.entry.command_id().0,
        "{}",
        outcome.as_ref().map_or_else(|it| format!("failed: {it}"), |_| "succeeded".to_owned())
    );
}

/// Notes which host has sent an invalid command, whatever the level is.
pub(super) fn invalid(queue: &LiveQueue, command: &Command, failure: &Failure) {
    let controller = &queue.controller;
    let invalid = {
        let mut state = controller.state();
        let invalid = state.errors.note_invalid(queue.id, &command.entry, failure);
        invalid.is_worth_logging().then(|| invalid.clone())
    };
    let Some(invalid) = invalid else { return };
    let line = format_args!("invalid command {} on {controller}: {invalid}", invalid.number);
    // Hosts probe with admin commands, which must not use up the lines for I/O.
    match queue.is_admin() {
        true => throttled!(info, "{line}"),
        false => throttled!(info, "{line}"),
    }
}
