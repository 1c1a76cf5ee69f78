//! Noticing time that passed while this process did not run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// Unlike the monotonic clock, this one jumps when the machine wakes.
#[cfg(target_os = "linux")]
const TICK: ClockId = ClockId::RealtimeCoarse;
#[cfg(not(target_os = "linux"))]
const TICK: ClockId = ClockId::Realtime;

#[cfg(target_os = "linux")]
const SINCE_BOOT: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const SINCE_BOOT: ClockId = ClockId::Monotonic;

/// The time of the kernel's last tick in nanoseconds, which changes in any pause of over 10 ms. It is
/// several times cheaper than the exact time, and can jump. Only Linux has such a clock: elsewhere this
/// is the exact time.
#[inline]
pub fn tick() -> u64 {
    let time = clock_gettime(TICK);
    (time.tv_sec as u64).wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec as u64)
}

/// The time since the machine started, which is the same for all its processes.
pub fn since_boot() -> Duration {
    read(SINCE_BOOT)
}

fn read(clock: ClockId) -> Duration {
    Duration::try_from(clock_gettime(clock)).unwrap_or_default()
}

/// How long the machine has been suspended, which an `Instant` leaves out. It never falls. Only
/// Linux says: elsewhere this is zero.
pub fn suspended() -> Duration {
    static MILLIS: AtomicU64 = AtomicU64::new(0);
    // In this order, a pause between the two can only make the difference too small.
    let (total, awake) = (since_boot(), read(ClockId::Monotonic));
    let millis = total.saturating_sub(awake).as_millis() as u64;
    if millis > MILLIS.load(Relaxed) {
        MILLIS.fetch_max(millis, Relaxed);
    }
    Duration::from_millis(MILLIS.load(Relaxed))
}
