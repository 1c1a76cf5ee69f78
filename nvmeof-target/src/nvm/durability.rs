//! When a write may complete before it is durable, and when a flush must fail.

use nvme_proto::Status;

use crate::connection::{Failure, Session};
use crate::disk::Disk;
use crate::write_intent::Intent;

/// Whether both the host and the operator let writes complete unflushed.
#[inline]
pub(super) fn may_cache(session: &Session, disk: &Disk) -> bool {
    session.controller.has_write_cache() && !disk.export.writes_through
}

/// Whether the host would be told if the write that has just completed were lost.
#[inline]
pub(super) fn is_covered(session: &Session, disk: &Disk) -> bool {
    ask(session, disk, Intent::covers_write).unwrap_or(true)
}

/// Fails for a host whose earlier writes may be gone. No retry and no other path can bring them back.
pub(super) fn check_nothing_lost(session: &Session, disk: &Disk) -> Result<(), Failure> {
    if ask(session, disk, Intent::is_lost) != Some(true) {
        return Ok(());
    }
    let (controller, nsid) = (&session.controller, disk.export.nsid);
    throttled!(
        warn,
        "failed a flush of namespace {nsid} for {controller}, whose writes may be lost"
    );
    Err(Failure::lasting(Status::WRITE_FAULT))
}

/// Lets a host flush again that has let go of all namespaces of its subsystem.
pub(crate) fn forgive_lost_writes(session: &Session) {
    let (layout, host) = (session.controller.subsystem.layout.get(), &session.controller.host.nqn);
    for intents in layout.exports.values().filter_map(|it| it.namespace.intents.as_ref()) {
        intents.forgive(Some(host));
    }
}

#[inline]
fn ask(session: &Session, disk: &Disk, question: fn(&Intent) -> bool) -> Option<bool> {
    let namespace = (disk.export.nsid, disk.namespace());
    session.intents.ask(namespace, &session.controller.host.nqn, question)
}
