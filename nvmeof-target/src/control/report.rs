//! Telling the operator of the namespaces that need a decision.

use super::Layouts;
use crate::model::Topology;

/// Logs the namespaces that are down in `layouts`, or have lost writes, unless `old` had them so.
pub(super) fn log_news(old: &Topology, layouts: &Layouts) {
    for (nqn, layout) in layouts {
        let before = old.subsystems.get(nqn).map(|it| it.layout.load_full());
        for (nsid, down) in &layout.down {
            if before
                .as_ref()
                .and_then(|it| it.down.get(nsid))
                .is_none_or(|it| it.cause != down.cause)
            {
                tracing::warn!("namespace {nsid} of {nqn} is down: {}", down.advice());
            }
        }
        for (nsid, export) in &layout.exports {
            if before.as_ref().is_some_and(|it| it.exports.contains_key(nsid)) {
                continue;
            }
            for host in export.namespace.hosts_with_lost_writes() {
                tracing::warn!(
                    "namespace {nsid} of {nqn} may have lost unflushed writes of {host}, so that \
                     host's flushes fail; unmount the disk there, and then disconnect the host or \
                     use `namespace accept`"
                );
            }
        }
    }
}
