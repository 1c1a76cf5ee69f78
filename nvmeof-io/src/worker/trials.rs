//! Finds out whether busy polling pays, by trying both ways.
//!
//! A host that waits for each answer sends more commands when they are answered sooner. One that
//! keeps its own pace does not, and neither does one whose disk is the limit. Nothing else tells them
//! apart, so now and then a worker does the opposite for one sample, and compares the rates.

use std::time::Duration;

/// A sample has at least this many commands, and lasts at least this long.
const SAMPLE_COMMANDS: u32 = 128;
const SAMPLE_TIME: Duration = Duration::from_millis(2);
/// How much faster polling must be to pay, and to leave little doubt of that. With less, a load that
/// arrives at random would often seem to gain.
const GAIN: f64 = 1.05;
const CLEAR_GAIN: f64 = 1.2;
/// The bounds of [`Trials::score`]. Hosts notice a trial of sleeping, so those are the rarer.
const LEAST_SCORE: i8 = -7;
const TOP_SCORE: i8 = 9;

pub(super) struct Trials {
    /// Positive while polling pays. Two to the power of its size is how many samples lie between
    /// trials.
    score: i8,
    /// Zero while a trial runs.
    until_trial: u32,
    commands: u32,
    time: Duration,
    /// Commands a second, in the last sample that was no trial.
    rate: f64,
}

impl Trials {
    pub(super) fn new() -> Self {
        Self { score: 1, until_trial: 4, commands: 0, time: Duration::ZERO, rate: 0.0 }
    }

    #[inline]
    pub(super) fn polls(&self) -> bool {
        (self.score > 0) != (self.until_trial == 0)
    }

    #[inline]
    pub(super) fn count(&mut self, commands: u32, time: Duration) {
        self.commands += commands;
        self.time += time;
        if self.commands >= SAMPLE_COMMANDS && self.time >= SAMPLE_TIME {
            self.end_sample();
        }
    }

    #[cold]
    fn end_sample(&mut self) {
        let rate = f64::from(self.commands) / self.time.as_secs_f64();
        (self.commands, self.time) = (0, Duration::ZERO);
        if self.until_trial == 0 {
            return self.judge(if self.score > 0 { self.rate / rate } else { rate / self.rate });
        }
        self.until_trial -= 1;
        // A load that has changed gets its trial soon. So that this lasts, `rate` stays behind.
        let has_changed = !(self.rate / 2.0..self.rate * 2.0).contains(&rate);
        if has_changed && self.rate > 0.0 && self.until_trial > 0 {
            self.until_trial = self.until_trial.div_ceil(2);
        } else {
            self.rate = rate;
        }
    }

    fn judge(&mut self, gain: f64) {
        self.score = match (gain > GAIN, self.score) {
            (true, score @ 1..) => TOP_SCORE.min(score + if gain > CLEAR_GAIN { 3 } else { 1 }),
            (false, score @ ..=-1) => LEAST_SCORE.max(score - 1),
            (_, score @ (1 | -1)) => -score,
            // One trial may have been disturbed, so it only casts doubt.
            (_, score) => score / 2,
        };
        self.until_trial = 1 << self.score.unsigned_abs();
    }
}
