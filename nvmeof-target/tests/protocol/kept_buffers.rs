//! A backend that does not give the buffers of its writes back.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::harness::*;

/// Counts the warnings about such a backend.
struct Warnings(Arc<AtomicUsize>);

impl Subscriber for Warnings {
    fn event(&self, event: &Event<'_>) {
        event.record(&mut |_: &Field, value: &dyn Debug| {
            let is_meant = format!("{value:?}").contains("a backend must drop the buffer");
            self.0.fetch_add(is_meant.into(), SeqCst);
        });
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::WARN
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_wait_for_kept_buffers_is_counted_and_logged_unlike_one_for_a_stalled_disk() {
    let warnings = Arc::new(AtomicUsize::new(0));
    let _log = tracing::subscriber::set_default(Warnings(Arc::clone(&warnings)));
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        rig.disks[0].keep_buffers(true);
        rig.disks[0].stall(true);
        (0..5).for_each(|index| _ = io.send(write(1, index * 2048, 2048, 1)));
        pause(60_000).await;
        assert_eq!(warnings.load(SeqCst), 0);

        rig.disks[0].stall(false);
        pause(7000).await;
        assert_eq!(rig.disks[0].calls().len(), 4);
        assert_eq!((rig.target.monitor().snapshot().buffers.waits, warnings.load(SeqCst)), (1, 1));
        rig.disks[0].keep_buffers(false);
        io.drain().await;
    });
}
