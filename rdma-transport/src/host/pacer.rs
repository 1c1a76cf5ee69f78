//! Decides between polling and sleeping.

/// Empty polls between two turns of the thread's other tasks.
pub(super) const POLLS_PER_TURN: usize = 16;

/// How many empty turns follow the last completion. It is meant to cover a round trip, so that a
/// queue at depth 1 stays awake. It is a count rather than a time because waking up costs
/// more where the processor is slower, and because it needs no clock.
const IDLE_TURNS: u32 = 128;

#[derive(Default)]
pub(super) struct Pacer {
    turns_left: u32,
}

impl Pacer {
    #[inline]
    pub(super) fn note_work(&mut self) {
        self.turns_left = IDLE_TURNS;
    }

    /// Whether to poll again, after a turn that found nothing.
    pub(super) fn keeps_polling(&mut self) -> bool {
        self.turns_left = self.turns_left.saturating_sub(1);
        self.turns_left > 0
    }
}
