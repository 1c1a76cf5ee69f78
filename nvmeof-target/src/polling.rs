//! Keeps a worker awake between commands that come in quick succession.
//!
//! Waking a sleeping thread takes about as long as a round trip on a fast network. So a worker whose
//! last pause was short looks at its sockets and rings without sleeping, until one pause is long.
//! While all its work comes from one connection, it asks that one's fabric rather than the runtime,
//! which takes one system call in place of two.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// Rounds in a row that a connection must have the worker to itself before it is asked directly.
const STREAK: u32 = 16;
/// How long that may keep the runtime from looking at the others.
const MAX_NEGLECT: Duration = Duration::from_micros(200);

/// Where work came from.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Source {
    /// The host of the connection that has this address in memory.
    Host(usize),
    /// A backend, or anything else that only the runtime hears of.
    #[default]
    Other,
}

#[derive(Default)]
pub(crate) struct Poller {
    has_worked: Cell<bool>,
    /// When the runtime last looked for events, while the worker polls.
    last_look: Cell<Option<Instant>>,
    /// The last source, and how often in a row it was that one.
    streak: Cell<(Source, u32)>,
    /// The task of [`Self::run`], while it lets the worker sleep.
    asleep: Cell<Option<Waker>>,
}

impl Poller {
    #[inline]
    pub(crate) fn note_work(&self, source: Source) {
        self.streak.update(|(last, count)| {
            (source, if last == source { count.saturating_add(1) } else { 1 })
        });
        self.has_worked.set(true);
        if let Some(task) = self.asleep.take() {
            task.wake();
        }
    }

    /// Whether `source` should look for its next work itself.
    #[inline]
    pub(crate) fn favours(&self, source: Source) -> bool {
        let (last, count) = self.streak.get();
        last == source
            && count >= STREAK
            && self.last_look.get().is_some_and(|look| look.elapsed() < MAX_NEGLECT)
    }

    /// Polls for up to `limit` after each piece of work. It never returns.
    pub(crate) async fn run(&self, limit: Duration) {
        let mut pace = Pace::new(limit, Instant::now());
        loop {
            let now = Instant::now();
            let is_polling = pace.keeps_polling(self.has_worked.take(), now);
            self.last_look.set(is_polling.then_some(now));
            if is_polling {
                // The runtime looks for events, without waiting, before it comes back here.
                tokio::task::yield_now().await;
            } else {
                self.wait_for_work().await;
            }
        }
    }

    async fn wait_for_work(&self) {
        poll_fn(|cx| {
            if self.has_worked.get() {
                return Poll::Ready(());
            }
            self.asleep.set(Some(cx.waker().clone()));
            Poll::Pending
        })
        .await;
    }
}

/// The decision, apart from the clock and the runtime.
struct Pace {
    limit: Duration,
    last_work: Instant,
    is_polling: bool,
}

impl Pace {
    fn new(limit: Duration, now: Instant) -> Self {
        Self { limit, last_work: now, is_polling: false }
    }

    fn keeps_polling(&mut self, has_worked: bool, now: Instant) -> bool {
        let is_recent = now - self.last_work < self.limit;
        if has_worked {
            self.last_work = now;
        }
        // Work that was found by polling may itself have taken longer than the limit.
        self.is_polling =
            if self.is_polling { is_recent || has_worked } else { is_recent && has_worked };
        self.is_polling
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether it polls after each step, which is a time in microseconds and whether there was work.
    fn decisions<const N: usize>(limit: u64, steps: [(u64, bool); N]) -> [bool; N] {
        let start = Instant::now();
        let mut pace = Pace::new(Duration::from_micros(limit), start);
        steps.map(|(at, worked)| pace.keeps_polling(worked, start + Duration::from_micros(at)))
    }

    #[test]
    fn commands_far_apart_never_start_it() {
        assert_eq!(decisions(100, [(1000, true), (1100, true), (5000, true)]), [false; 3]);
    }

    #[test]
    fn a_short_pause_starts_it_and_a_long_one_ends_it() {
        let steps = [(1000, true), (1050, true), (1149, false), (1150, false), (1300, true)];
        assert_eq!(decisions(100, steps), [false, true, true, false, false]);
    }

    #[test]
    fn long_work_does_not_end_it() {
        let steps = [(1000, true), (1001, true), (9000, true), (9099, false)];
        assert_eq!(decisions(100, steps), [false, true, true, true]);
    }

    #[test]
    fn only_a_lone_connection_is_favoured_and_not_for_long() {
        let (poller, [lone, other]) = (Poller::default(), [1, 2].map(Source::Host));
        let favoured_with = |look| {
            poller.last_look.set(look);
            [lone, other].map(|source| poller.favours(source))
        };
        // A look in the future is recent however slowly the test runs.
        let recent = Some(Instant::now() + Duration::from_secs(3600));
        for intruder in [other, Source::Other] {
            poller.note_work(intruder);
            for _ in 0..STREAK {
                assert_eq!(favoured_with(recent), [false, false]);
                poller.note_work(lone);
            }
            assert_eq!(favoured_with(recent), [true, false]);
            assert_eq!(favoured_with(Some(Instant::now() - MAX_NEGLECT)), [false, false]);
            assert_eq!(favoured_with(None), [false, false]);
        }
    }

    #[test]
    fn a_limit_of_zero_turns_it_off() {
        assert_eq!(decisions(0, [(0, true), (0, true), (0, false)]), [false; 3]);
    }
}
