//! A connection's time limits. This owns no clock: it is told the time and the facts.

use std::time::Duration;

use tokio::time::Instant;

use crate::Limits;

/// How often a limit other than keep-alive is looked at.
pub(super) const TICK: Duration = Duration::from_millis(500);
/// A backend that has had a command for this many ticks is reported as stalled.
pub(super) const STALLED_TICKS: u8 = 10;
/// How long the first half of a fused pair waits for the second.
const FUSE_TIMEOUT: Duration = Duration::from_secs(5);
/// A host that completes some I/O but withholds the data of a write gets this many stall timeouts.
/// The data may only be queued behind commands that wait for slow storage.
const WITHHOLDING_FACTOR: u32 = 3;

/// The timeouts that run, cheap enough to work out after every round.
#[derive(Clone, Copy, Default)]
pub(super) struct Active {
    /// It has yet to finish connecting.
    pub(super) connect: bool,
    /// Only an admin queue has one.
    pub(super) kato: Option<Duration>,
    pub(super) holds_buffers: bool,
    pub(super) has_submitted: bool,
    /// The number of the command that waits for its other half.
    pub(super) lone_fuse: Option<u64>,
}

/// What is only worked out when the timer fires.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// The keep-alive timer has expired.
    pub(super) is_silent: bool,
    /// Changes whenever a buffer comes back.
    pub(super) buffers_returned: u64,
    /// The number of the fetch that has waited longest for the host's data.
    pub(super) oldest_fetch: Option<u64>,
    /// If so, it is not the host's fault that buffers are held.
    pub(super) waits_for_storage: bool,
    /// The fabric has answers that the host has yet to read.
    pub(super) has_unsent: bool,
    /// A command of any queue waits for a buffer.
    pub(super) buffers_are_wanted: bool,
    pub(super) others_need_buffers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Expiry {
    #[error("it did not finish connecting in time")]
    Connect,
    #[error("its keep-alive timer expired")]
    KeepAlive,
    #[error("it sat on buffers that other hosts needed")]
    Stall,
    #[error("the second half of a fused command never came")]
    Fuse,
}

pub(super) struct Timeouts {
    accepted: Instant,
    connect_timeout: Duration,
    stall_timeout: Duration,
    buffers: IdleTimer,
    fetch: IdleTimer,
    fuse: IdleTimer,
    kept: IdleTimer,
}

impl Active {
    /// How soon to look again. With `None` the connection can sleep for as long as it likes.
    #[inline]
    pub(super) fn interval(&self) -> Option<Duration> {
        // This only closes the connections. Each command consults the timer itself.
        let kato = self.kato.map(|timeout| timeout / 8);
        if self.connect || self.holds_buffers || self.has_submitted || self.lone_fuse.is_some() {
            Some(kato.map_or(TICK, |interval| interval.min(TICK)))
        } else {
            kato
        }
    }
}

/// The next multiple of `interval` since `epoch`. Connections that share both wake a worker once.
pub(super) fn next_tick(epoch: Instant, interval: Duration, now: Instant) -> Instant {
    let past = (now - epoch).as_nanos().checked_rem(interval.as_nanos()).unwrap_or(0);
    now + (interval - Duration::from_nanos_u128(past))
}

impl Timeouts {
    pub(super) fn new(accepted: Instant, limits: &Limits) -> Self {
        Self {
            accepted,
            connect_timeout: limits.connect_timeout,
            stall_timeout: limits.stall_timeout,
            buffers: IdleTimer::default(),
            fetch: IdleTimer::default(),
            fuse: IdleTimer::default(),
            kept: IdleTimer::default(),
        }
    }

    /// Whether buffers that are wanted have not come back, though no command or transfer has them.
    /// It says so once for each stall timeout.
    pub(super) fn are_buffers_kept(
        &mut self,
        now: Instant,
        active: Active,
        progress: Progress,
    ) -> bool {
        let are_in_use =
            progress.waits_for_storage || progress.oldest_fetch.is_some() || progress.has_unsent;
        let are_missed = active.holds_buffers && progress.buffers_are_wanted && !are_in_use;
        let idle = self.kept.observe(now, are_missed.then_some(progress.buffers_returned));
        self.kept.0.take_if(|_| idle >= self.stall_timeout).is_some()
    }

    pub(super) fn check(
        &mut self,
        now: Instant,
        active: Active,
        progress: Progress,
    ) -> Option<Expiry> {
        let is_hosts_turn = active.holds_buffers && !progress.waits_for_storage;
        let stalled = self.buffers.observe(now, is_hosts_turn.then_some(progress.buffers_returned));
        let withheld = self.fetch.observe(now, progress.oldest_fetch);
        let stalled = stalled.max(withheld / WITHHOLDING_FACTOR);
        let lone = self.fuse.observe(now, active.lone_fuse);
        if active.connect && now - self.accepted >= self.connect_timeout {
            Some(Expiry::Connect)
        } else if progress.is_silent {
            Some(Expiry::KeepAlive)
        } else if stalled >= self.stall_timeout && progress.others_need_buffers {
            Some(Expiry::Stall)
        } else {
            (lone >= FUSE_TIMEOUT).then_some(Expiry::Fuse)
        }
    }
}

/// How long a counter has been seen to stand still. Sampling spares the data path the clock.
#[derive(Default)]
struct IdleTimer(Option<(u64, Instant)>);

impl IdleTimer {
    fn observe(&mut self, now: Instant, value: Option<u64>) -> Duration {
        match self.0 {
            Some((seen, since)) if Some(seen) == value => now - since,
            _ => {
                self.0 = value.map(|value| (value, now));
                Duration::ZERO
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When the first limit expires, looking as often as asked, for at most two minutes.
    fn expiry(active: Active, progress: impl Fn(u64) -> Progress) -> Option<(u64, Expiry)> {
        let start = Instant::now();
        let mut timeouts = Timeouts::new(start, &Limits::default());
        let step = active.interval()?.as_millis() as u64;
        (step..120_000).step_by(step as usize).find_map(|millis| {
            let now = start + Duration::from_millis(millis);
            Some((millis, timeouts.check(now, active, progress(millis))?))
        })
    }

    #[test]
    fn a_stall_counts_only_if_it_is_the_hosts_and_hurts_others() {
        let active = Active { holds_buffers: true, ..Active::default() };
        let stalled = Progress { others_need_buffers: true, ..Progress::default() };
        assert_eq!(expiry(active, |_| stalled), Some((5500, Expiry::Stall)));
        assert_eq!(expiry(active, |_| Progress { waits_for_storage: true, ..stalled }), None);
        assert_eq!(expiry(active, |_| Progress { others_need_buffers: false, ..stalled }), None);
        assert_eq!(expiry(active, |now| Progress { buffers_returned: now, ..stalled }), None);
    }

    #[test]
    fn other_io_does_not_excuse_withheld_data() {
        let active = Active { holds_buffers: true, ..Active::default() };
        let busy = |now, oldest| Progress {
            buffers_returned: now,
            oldest_fetch: Some(oldest),
            others_need_buffers: true,
            waits_for_storage: true,
            ..Progress::default()
        };
        assert_eq!(expiry(active, |now| busy(now, 7)), Some((15_500, Expiry::Stall)));
        assert_eq!(expiry(active, |now| busy(now, now / 10_000)), None);
    }

    #[test]
    fn connections_that_start_apart_look_together() {
        let (epoch, millis) = (Instant::now(), Duration::from_millis);
        let looks = [1000, 1001, 1499, 1500].map(|now| next_tick(epoch, TICK, epoch + millis(now)));
        assert_eq!(looks, [1500, 1500, 1500, 2000].map(|due| epoch + millis(due)));
    }

    #[test]
    fn an_idle_io_queue_needs_no_timer() {
        assert_eq!(Active::default().interval(), None);
    }
}
