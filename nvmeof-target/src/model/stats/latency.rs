//! A histogram of how long commands took.

use std::ops::AddAssign;
use std::time::Duration;

/// The first bound is two to this power in microseconds, and each further one doubles.
const FIRST_POWER: u32 = 2;
/// The last has no bound.
pub(super) const BUCKETS: usize = 22;

/// How long commands took, from when the target read them until it sent their answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latency {
    pub(super) counts: [u64; BUCKETS],
    pub(super) total: Duration,
}

impl Latency {
    /// Each upper bound in rising order, with how many commands took no longer than it but longer
    /// than the one before. The last bound is `None`, for all that took longer still.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Duration>, u64)> {
        self.counts.into_iter().enumerate().map(|(index, count)| (bound(index), count))
    }

    /// The times of all commands, added up.
    pub fn total(&self) -> Duration {
        self.total
    }
}

impl AddAssign for Latency {
    fn add_assign(&mut self, other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(count, more)| *count += more);
        self.total += other.total;
    }
}

fn bound(bucket: usize) -> Option<Duration> {
    (bucket < BUCKETS - 1).then(|| Duration::from_micros(1 << (bucket as u32 + FIRST_POWER)))
}

#[inline]
pub(super) fn bucket(nanos: u64) -> usize {
    let bits = u64::BITS - (nanos.saturating_sub(1) / 1000).leading_zeros();
    (bits.saturating_sub(FIRST_POWER) as usize).min(BUCKETS - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_belongs_to_its_bucket() {
        for index in 0..BUCKETS - 1 {
            let nanos = bound(index).unwrap().as_nanos() as u64;
            assert_eq!((bucket(nanos), bucket(nanos + 1)), (index, index + 1));
        }
        assert_eq!((bucket(0), bucket(u64::MAX)), (0, BUCKETS - 1));
        assert_eq!(bound(0), Some(Duration::from_micros(4)));
    }
}
