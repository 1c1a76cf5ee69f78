//! Putting the rate limits of namespaces in force.

use std::collections::HashSet;

use super::Layouts;
use crate::model::Topology;
use crate::model::rate_limit::RateLimit;

/// The workers have `layouts` already, so the commands that wait for a namespace that has gone
/// fail now, and do not run.
pub(super) fn apply(old: &Topology, layouts: &Layouts) {
    let mut served = HashSet::new();
    for export in layouts.values().flat_map(|layout| layout.exports.values()) {
        export.namespace.limiter.set(export.rate_limit);
        served.insert(export.namespace.serial);
    }
    for layout in old.subsystems.values().map(|subsystem| subsystem.layout.load_full()) {
        for gone in layout.exports.values().filter(|it| !served.contains(&it.namespace.serial)) {
            gone.namespace.limiter.set(RateLimit::default());
        }
    }
}
