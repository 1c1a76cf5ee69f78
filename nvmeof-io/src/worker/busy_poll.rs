//! Decides between busy polling and sleeping. It owns no clock: it is told the time.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::trials::Trials;

/// Sleeping through a pause this short takes as much CPU time as polling through it.
const SLEEP_COST: Duration = Duration::from_micros(20);
/// What comes after a pause this long is taken for another load.
const NEW_LOAD: Duration = Duration::from_millis(100);

pub(super) struct BusyPoll {
    limit: Duration,
    last_work: Instant,
    is_polling: bool,
    trials: Trials,
}

impl BusyPoll {
    pub(super) fn new(limit: Duration, now: Instant) -> Self {
        Self { limit, last_work: now, is_polling: false, trials: Trials::new() }
    }

    /// Takes an iteration, and how many commands arrived in it if it did any work.
    pub(super) fn keeps_polling(&mut self, iteration: Range<Instant>, work: Option<u32>) -> bool {
        let Some(commands) = work else {
            self.is_polling &= iteration.end - self.last_work < self.patience();
            return self.is_polling;
        };
        let pause = iteration.start - self.last_work;
        self.last_work = iteration.end;
        if pause > NEW_LOAD {
            self.trials = Trials::new();
        }
        // Polling cannot shorten a pause that outlasts it, so that must not hide what it does gain.
        self.trials.count(commands, pause.min(self.limit) + (iteration.end - iteration.start));
        self.is_polling = pause < self.patience();
        self.is_polling
    }

    /// The longest pause to poll through.
    fn patience(&self) -> Duration {
        if self.trials.polls() { self.limit } else { self.limit.min(SLEEP_COST) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: u64 = 10;
    const WAKE_UP: u64 = 15;

    /// A worker with the default limit, whose time is in microseconds.
    struct Simulation {
        state: BusyPoll,
        start: Instant,
        now: u64,
        is_polling: bool,
    }

    impl Simulation {
        fn new(limit: u64) -> Self {
            let start = Instant::now();
            let state = BusyPoll::new(Duration::from_micros(limit), start);
            Self { state, start, now: 0, is_polling: false }
        }

        fn iterate(&mut self, length: u64, work: Option<u32>) {
            let at = |micros| self.start + Duration::from_micros(micros);
            self.is_polling = self.state.keeps_polling(at(self.now)..at(self.now + length), work);
            self.now += length;
        }

        /// The share of commands that find it polling. `next` gives the time at which one arrives,
        /// from that of the last one and of its answer.
        fn polled(&mut self, commands: u32, mut next: impl FnMut(u64, u64) -> u64) -> f64 {
            let (mut arrival, mut polled) = (self.now, 0);
            for _ in 0..commands {
                arrival = next(arrival, self.now);
                while self.is_polling && self.now < arrival {
                    self.iterate((arrival - self.now).min(10), None);
                }
                polled += u32::from(self.is_polling);
                self.now = self.now.max(arrival + if self.is_polling { 0 } else { WAKE_UP });
                self.iterate(WORK, Some(1));
            }
            f64::from(polled) / f64::from(commands)
        }
    }

    fn paced(period: u64) -> impl FnMut(u64, u64) -> u64 {
        move |last, _| last + period
    }

    fn closed_loop(round_trip: u64) -> impl FnMut(u64, u64) -> u64 {
        move |_, answer| answer + round_trip
    }

    #[test]
    fn a_host_that_waits_for_each_answer_is_polled_for() {
        for round_trip in [5, 30, 90, 200] {
            let polled = Simulation::new(1000).polled(200_000, closed_loop(round_trip));
            assert!(polled > 0.99, "{polled} at {round_trip}");
        }
    }

    #[test]
    fn a_paced_load_is_not() {
        for period in [50, 100, 250, 900] {
            let polled = Simulation::new(1000).polled(200_000, paced(period));
            assert!(polled < 0.02, "{polled} at {period}");
        }
    }

    #[test]
    fn nor_is_one_that_arrives_at_random() {
        let mut random = fastrand::Rng::with_seed(1);
        let poisson = |last, _| last + (-300.0 * (1.0 - random.f64()).ln()) as u64;
        let polled = Simulation::new(1000).polled(1_000_000, poisson);
        assert!(polled < 0.2, "{polled}");
    }

    #[test]
    fn it_follows_a_load_that_changes() {
        let mut worker = Simulation::new(1000);
        for _ in 0..2 {
            assert!(worker.polled(50_000, closed_loop(40)) > 0.95);
            assert!(worker.polled(50_000, paced(200)) < 0.1);
        }
    }

    #[test]
    fn a_burst_after_a_long_pause_is_polled_for_at_once() {
        let mut worker = Simulation::new(1000);
        worker.polled(50_000, paced(100));
        worker.now += 200_000;
        assert_eq!(worker.polled(100, closed_loop(70)), 0.98);
    }

    #[test]
    fn pauses_over_the_limit_are_slept_through() {
        assert_eq!(Simulation::new(100).polled(1000, closed_loop(101)), 0.0);
        assert_eq!(Simulation::new(0).polled(1000, closed_loop(0)), 0.0);
    }
}
