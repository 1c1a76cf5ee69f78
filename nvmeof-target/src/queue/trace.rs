//! Following one command in the log. While the level `trace` is off, each call is one comparison.

use tracing::trace;

use crate::command::Command;
use crate::command::fabrics::Lifecycle;
use crate::completion::Outcome;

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
