//! Noticing time that passed while this process did not run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The time of the kernel's last tick in nanoseconds, which changes in any pause of over 10 ms. It is
/// several times cheaper than the exact time, and can jump.
#[inline]
pub fn tick() -> u64 {
    // Unlike the monotonic clock, this one jumps when the machine wakes.
    let time = clock_gettime(ClockId::RealtimeCoarse);
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// How long the machine has been suspended, which an `Instant` leaves out. It never falls.
pub fn suspended() -> Duration {
    static MILLIS: AtomicU64 = AtomicU64::new(0);
    let read = |clock| Duration::try_from(clock_gettime(clock)).unwrap_or_default();
    // In this order, a pause between the two can only make the difference too small.
    let (total, awake) = (read(ClockId::Boottime), read(ClockId::Monotonic));
    let millis = total.saturating_sub(awake).as_millis() as u64;
    if millis > MILLIS.load(Relaxed) {
        MILLIS.fetch_max(millis, Relaxed);
    }
    Duration::from_millis(MILLIS.load(Relaxed))
}
