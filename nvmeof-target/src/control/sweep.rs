//! Keeping the file of write intents up to date, and clearing the marks of idle hosts.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout_at};

use super::storage::Storage;
use crate::model::TargetState;
use crate::model::namespace::Namespace;
use crate::model::write_intent::DiskIntents;

/// A mark goes after one to two of these without a write.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);
/// A round that takes this long is followed by a pause as long as itself, up to the maximum.
const SLOW_ROUND: Duration = Duration::from_micros(200);
const MAX_PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn keep_intents(target: Arc<TargetState>, storage: Arc<Storage>) {
    let (intents, mut next_sweep) = (&target.write_intents, None);
    loop {
        let began = Instant::now();
        if let Err(error) = intents.save(true).await {
            throttled!(error, "writes are flushed one by one, because: {error}");
            sleep(SWEEP_INTERVAL).await;
            intents.save_soon();
        }
        if next_sweep.is_none() && !marked(&target).is_empty() {
            next_sweep = Some(Instant::now() + SWEEP_INTERVAL);
        }
        // A round looks at every disk, so thousands that close must not each get one.
        if began.elapsed() >= SLOW_ROUND {
            sleep(began.elapsed().min(MAX_PAUSE)).await;
        }
        match next_sweep {
            None => intents.changed.notified().await,
            Some(due) => _ = timeout_at(due, intents.changed.notified()).await,
        }
        if next_sweep.take_if(|due| *due <= Instant::now()).is_some() {
            for (namespace, disk) in marked(&target) {
                let storage = Arc::clone(&storage);
                let in_use = (namespace.in_use.subscribe(), target.handover.lingering.subscribe());
                // In a task of its own, so that a disk that stalls keeps only its own marks.
                spawn_local(async move {
                    disk.sweep(storage.flush(&namespace)).await;
                    drop((namespace, in_use));
                });
            }
        }
    }
}

fn marked(target: &TargetState) -> Vec<(Arc<Namespace>, Arc<DiskIntents>)> {
    let mut found = Vec::new();
    for subsystem in target.topology.load_full().subsystems.values() {
        for export in subsystem.layout.load().exports.values().filter(|it| it.outage.is_none()) {
            let disk = export.namespace.intents.clone().filter(|it| it.is_marked());
            found.extend(disk.map(|disk| (Arc::clone(&export.namespace), disk)));
        }
    }
    found
}
