//! Decides between busy polling and sleeping. It owns no clock: it is told the time.

use std::time::{Duration, Instant};

pub(super) struct BusyPoll {
    limit: Duration,
    last_work: Instant,
    is_polling: bool,
}

impl BusyPoll {
    pub(super) fn new(limit: Duration, now: Instant) -> Self {
        Self { limit, last_work: now, is_polling: false }
    }

    pub(super) fn keeps_polling(&mut self, has_worked: bool, now: Instant) -> bool {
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
        let mut state = BusyPoll::new(Duration::from_micros(limit), start);
        steps.map(|(at, worked)| state.keeps_polling(worked, start + Duration::from_micros(at)))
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
    fn a_limit_of_zero_turns_it_off() {
        assert_eq!(decisions(0, [(0, true), (0, true), (0, false)]), [false; 3]);
    }
}
