//! Telling the operator of the namespaces that go down, come up, or need a decision.

use super::Layouts;
use crate::model::Topology;
use crate::model::events::Event;

/// Logs what is so in `layouts`, and was not so in `old`, and returns the events for that.
pub(super) fn log_news(old: &Topology, layouts: &Layouts) -> Vec<Event> {
    let mut news = Vec::new();
    for (nqn, layout) in layouts {
        let old = old.subsystems.get(nqn).map(|it| it.layout.load_full());
        for export in layout.exports.values().chain(layout.hidden.values()) {
            let before =
                old.as_ref().and_then(|it| it.configured(export.nsid)).map(|it| &it.outage);
            if before == Some(&export.outage) {
                continue;
            }
            if before.is_some() || export.outage.is_some() {
                let (subsystem, down) = (nqn.clone(), export.outage.clone());
                news.push(Event::Namespace { subsystem, nsid: export.nsid, down });
            }
            let name = export.describe(nqn);
            if let Some(outage) = &export.outage {
                tracing::warn!("{name} is down: {}", outage.message);
                continue;
            } else if before.is_some() {
                tracing::info!("{name} is up");
            }
            for host in export.namespace.hosts_with_lost_writes() {
                tracing::warn!(
                    "{name} may have lost unflushed writes of {host}, so that host's flushes fail; \
                     unmount the disk there, and then disconnect the host or use `namespace accept`"
                );
            }
        }
    }
    news
}
