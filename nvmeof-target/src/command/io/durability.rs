//! When a write may complete before it is durable, and when a flush must fail.

use nvme_proto::Status;

use crate::command::{Channel, LiveQueue};
use crate::completion::Failure;
use crate::model::write_intent::Intent;

/// Whether both the host and the operator let writes complete unflushed.
#[inline]
pub(super) fn may_cache(queue: &LiveQueue, channel: &Channel) -> bool {
    queue.controller.has_write_cache() && !channel.export.writes_through
}

/// Whether the host would be told if the write that has just completed were lost.
#[inline]
pub(super) fn is_covered(queue: &LiveQueue, channel: &Channel) -> bool {
    ask(queue, channel, Intent::covers_write).unwrap_or(true)
}

/// Fails for a host whose earlier writes may be gone. No retry and no other path can bring them back.
pub(super) fn check_nothing_lost(queue: &LiveQueue, channel: &Channel) -> Result<(), Failure> {
    if ask(queue, channel, Intent::is_lost) != Some(true) {
        return Ok(());
    }
    let (controller, nsid) = (&queue.controller, channel.export.nsid);
    throttled!(
        warn,
        "failed a flush of namespace {nsid} for {controller}, whose writes may be lost"
    );
    Err(Failure::do_not_retry(Status::WRITE_FAULT).because("earlier writes may be lost"))
}

/// Lets a host flush again that has let go of all namespaces of its subsystem.
pub(crate) fn forgive_lost_writes(queue: &LiveQueue) {
    let (layout, host) =
        (queue.controller.subsystem.layout.load_full(), &queue.controller.host.nqn);
    for intents in layout.exports.values().filter_map(|it| it.namespace.intents.as_ref()) {
        intents.forgive(Some(host));
    }
}

#[inline]
fn ask(queue: &LiveQueue, channel: &Channel, question: fn(&Intent) -> bool) -> Option<bool> {
    let namespace = (channel.export.nsid, channel.namespace());
    queue.intents.ask(namespace, &queue.controller.host.nqn, question)
}
