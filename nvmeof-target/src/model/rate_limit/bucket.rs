//! The token buckets behind a rate limit. They own no clock: they are told the time.

use std::num::NonZeroU64;
use std::time::Duration;

use tokio::time::Instant;

/// The unused time that may be made up for. It covers a timer that fires late, and little more.
const BURST: Duration = Duration::from_millis(20);
/// A balance counts in billionths, so that a nanosecond adds a whole number to it.
const SCALE: i128 = 1_000_000_000;

/// How much may pass in a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RateLimit {
    pub(crate) iops: Option<NonZeroU64>,
    pub(crate) bandwidth: Option<NonZeroU64>,
}

/// What counts against a [`RateLimit`].
#[derive(Clone, Copy)]
pub(crate) struct Cost {
    pub(crate) commands: u64,
    pub(crate) bytes: u64,
}

/// One bucket for commands and one for bytes.
pub(super) struct Buckets {
    pub(super) limit: RateLimit,
    /// Below zero it is what earlier commands still owe, so no command is too large to pass.
    balances: [i128; 2],
    filled: Instant,
}

impl RateLimit {
    pub(crate) fn is_set(self) -> bool {
        self != Self::default()
    }
}

impl Buckets {
    pub(super) fn new(limit: RateLimit, now: Instant) -> Self {
        Self { limit, balances: [0; 2], filled: now }
    }

    /// Charges `cost`, and says how long from `now` it has to wait for those before it.
    pub(super) fn take(&mut self, cost: Cost, now: Instant) -> Duration {
        let passed = now.saturating_duration_since(self.filled).as_nanos() as i128;
        self.filled = self.filled.max(now);
        let mut wait = 0;
        for (balance, rate, amount) in self.each(cost) {
            let full = rate * BURST.as_nanos() as i128;
            *balance = balance.saturating_add(rate.saturating_mul(passed)).min(full);
            if amount > 0 {
                wait = wait.max(-*balance / rate);
            }
            *balance -= amount;
        }
        Duration::from_nanos(wait.try_into().unwrap_or(u64::MAX))
    }

    /// Takes back the charge for a command that will not run.
    pub(super) fn refund(&mut self, cost: Cost) {
        self.each(cost).for_each(|(balance, _, amount)| *balance += amount);
    }

    /// The balance, the rate and the part of `cost` of each bucket that has a limit.
    fn each(&mut self, cost: Cost) -> impl Iterator<Item = (&mut i128, i128, i128)> {
        let parts = [(self.limit.iops, cost.commands), (self.limit.bandwidth, cost.bytes)];
        self.balances.iter_mut().zip(parts).filter_map(|(balance, (rate, amount))| {
            Some((balance, rate?.get().into(), i128::from(amount) * SCALE))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buckets(iops: u64, bandwidth: u64, now: Instant) -> Buckets {
        let (iops, bandwidth) = (NonZeroU64::new(iops), NonZeroU64::new(bandwidth));
        Buckets::new(RateLimit { iops, bandwidth }, now)
    }

    #[test]
    fn the_stricter_limit_decides() {
        let now = Instant::now();
        let mut buckets = buckets(10, 1000, now);
        let waits = [1, 800, 1, 1].map(|bytes| buckets.take(Cost { commands: 1, bytes }, now));
        assert_eq!(waits, [0, 100, 801, 802].map(Duration::from_millis));
    }

    #[test]
    fn the_extremes_do_not_overflow() {
        let (now, cost) = (Instant::now(), Cost { commands: 2, bytes: u64::MAX });
        let mut buckets = buckets(u64::MAX, 1, now);
        assert_eq!(buckets.take(cost, now), Duration::ZERO);
        let much_later = now + Duration::from_secs(1 << 40);
        assert_eq!(buckets.take(cost, much_later), Duration::from_nanos(u64::MAX));
    }
}
