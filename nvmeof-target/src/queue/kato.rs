//! A connection's use of its controller's keep-alive timer.
//!
//! All workers share the timer, so a busy connection goes to it only every few milliseconds.

use std::cell::Cell;

use nvmeof_io::clock;
use tokio::time::Instant;

use crate::model::controller::{KeepAlive, RESOLUTION};

#[derive(Default)]
pub(super) struct KatoCache {
    /// When it last told the timer of a command.
    told: Cell<Option<Instant>>,
    /// When it last found time left, and in which tick of the kernel.
    checked: Cell<Option<(Instant, u64)>>,
}

impl KatoCache {
    /// Notes a command of the batch that began at `batch`, and says whether it came in time.
    #[inline]
    pub(super) fn note_command(&self, timer: &KeepAlive, batch: Instant) -> bool {
        if self.told.get().is_some_and(|told| is_recent(told, batch)) {
            return true;
        }
        let is_in_time = timer.note_command();
        self.told.set(is_in_time.then_some(batch));
        is_in_time
    }

    /// Whether the timer has time left. The process may have been paused since `batch` was read
    /// from the clock, which the tick shows.
    #[inline]
    pub(super) fn check(&self, timer: &KeepAlive, batch: Instant) -> bool {
        let tick = clock::tick();
        if self.checked.get().is_some_and(|(at, then)| then == tick && is_recent(at, batch)) {
            return true;
        }
        let has_time = timer.check();
        self.checked.set(has_time.then_some((batch, tick)));
        has_time
    }
}

#[inline]
fn is_recent(then: Instant, now: Instant) -> bool {
    then == now || now < then + RESOLUTION
}
