//! Decides between polling and sleeping.

use std::time::{Duration, Instant};

/// How long to poll after the last completion. It covers a round trip on a real network, so one
/// host at depth 1 is enough to keep a worker awake.
const POLL_TIME: Duration = Duration::from_micros(50);

/// Empty polls between two looks at the clock, and two turns of the thread's other tasks.
pub(crate) const POLLS_PER_TURN: usize = 16;

#[derive(Default)]
pub(crate) enum Pacer {
    Busy,
    IdleSince(Instant),
    #[default]
    Sleepy,
}

impl Pacer {
    #[inline]
    pub(crate) fn note_work(&mut self) {
        *self = Self::Busy;
    }

    /// Whether to poll again, after a turn that found nothing.
    pub(crate) fn keeps_polling(&mut self) -> bool {
        match self {
            Self::Busy => *self = Self::IdleSince(Instant::now()),
            Self::IdleSince(since) if since.elapsed() >= POLL_TIME => *self = Self::Sleepy,
            Self::IdleSince(_) | Self::Sleepy => {}
        }
        !matches!(self, Self::Sleepy)
    }
}
