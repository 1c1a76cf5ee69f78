//! How busy a worker is, for other threads to see.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The time that one measurement covers.
const PERIOD: Duration = Duration::from_millis(200);

/// How much of its time a [`Worker`](super::Worker) spends on work, as opposed to polling or sleeping.
/// Clones refer to the same worker's.
#[derive(Clone, Debug, Default)]
pub struct Load(Arc<Mutex<Option<(f32, Instant)>>>);

impl Load {
    /// The share of the last fifth of a second or so, from 0 to 1.
    pub fn get(&self) -> f32 {
        self.at(Instant::now())
    }

    fn at(&self, now: Instant) -> f32 {
        // A worker that has no work does not wake to say so.
        self.0.lock().filter(|&(_, time)| now - time < 2 * PERIOD).map_or(0.0, |(share, _)| share)
    }
}

/// Adds up a worker's work. It is told the time.
pub(super) struct Meter {
    load: Load,
    since: Instant,
    busy: Duration,
}

impl Meter {
    pub(super) fn new(load: Load, now: Instant) -> Self {
        Self { load, since: now, busy: Duration::ZERO }
    }

    /// Says whether this ends a period.
    #[inline]
    pub(super) fn add(&mut self, work: Range<Instant>) -> bool {
        self.busy += work.end - work.start;
        let elapsed = work.end - self.since;
        if elapsed >= PERIOD {
            *self.load.0.lock() = Some((self.busy.div_duration_f32(elapsed), work.end));
            (self.since, self.busy) = (work.end, Duration::ZERO);
        }
        elapsed >= PERIOD
    }
}

#[test]
fn it_is_the_share_of_the_last_period_and_nothing_once_that_is_long_ago() {
    let (load, start) = (Load::default(), Instant::now());
    let (mut meter, at) = (Meter::new(load.clone(), start), |ms| start + Duration::from_millis(ms));
    assert!(!meter.add(at(0)..at(25)));
    assert_eq!(load.at(at(25)), 0.0);
    assert!(meter.add(at(175)..at(200)));
    assert_eq!([599, 600].map(|ms| load.at(at(ms))), [0.25, 0.0]);
}
