//! How much of a served image has space in Ceph.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::connect::Place;
use super::ffi::Image;
use super::lease::Lease;

/// The target gives up on an answer that takes longer.
const PROMPT: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub(super) struct Usage {
    is_measuring: AtomicBool,
    /// The last answer, and whether it came too late for whoever had asked.
    last: Mutex<(Option<u64>, bool)>,
}

impl Usage {
    /// It is measured on a thread of its own, since the supervisor has a lease to keep. Where that
    /// is slow, the answer is that of the time before.
    pub(super) async fn allocated(self: &Arc<Self>, lease: &Lease, place: &Place) -> Option<u64> {
        let (session, _) = lease.current()?;
        let ((last, is_slow), (report, answer)) = (*self.last.lock(), oneshot::channel());
        if self.is_measuring.swap(true, Ordering::Acquire) {
            return last;
        }
        let (this, place) = (Arc::clone(self), place.clone());
        let measure = move || {
            let (started, pool) = (Instant::now(), session.with_image(Image::pool));
            drop(session);
            // On the handle that serves I/O, librbd would try to take the image's lock for this.
            let image = pool.and_then(|pool| Image::with_id(pool, &place.image, true)).ok();
            let bytes = image.filter(|it| it.has_fast_diff().unwrap_or(false)).and_then(|image| {
                place.snapshot.map_or(Ok(()), |id| image.show_snapshot(id)).ok()?;
                image.allocated().ok()
            });
            *this.last.lock() = (bytes, started.elapsed() > PROMPT);
            this.is_measuring.store(false, Ordering::Release);
            _ = report.send(bytes);
        };
        if thread::Builder::new().name("rbd-usage".into()).spawn(measure).is_err() {
            self.is_measuring.store(false, Ordering::Release);
        }
        if is_slow { last } else { answer.await.unwrap_or(last) }
    }
}
