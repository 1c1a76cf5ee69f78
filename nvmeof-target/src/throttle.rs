//! A limit on the log lines that peers can cause.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const BURST: u32 = 20;
const PERIOD: Duration = Duration::from_secs(60);

/// Logs like the `tracing` macro `$level`, but each place only a few times a minute.
macro_rules! throttled {
    ($level:ident, $($message:tt)*) => {{
        static THROTTLE: crate::throttle::Throttle = crate::throttle::Throttle::new();
        match THROTTLE.admit(std::time::Instant::now()) {
            None => {}
            Some(0) => tracing::$level!($($message)*),
            Some(suppressed) => tracing::$level!(suppressed, $($message)*),
        }
    }};
}

pub(crate) struct Throttle(Mutex<Window>);

struct Window {
    start: Option<Instant>,
    admitted: u32,
    suppressed: u64,
}

impl Throttle {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(Window { start: None, admitted: 0, suppressed: 0 }))
    }

    /// If a line may be logged now, how many were held back since the last one.
    pub(crate) fn admit(&self, now: Instant) -> Option<u64> {
        let mut window = self.0.lock();
        if window.start.is_none_or(|start| now.duration_since(start) >= PERIOD) {
            (window.start, window.admitted) = (Some(now), 0);
        }
        if window.admitted == BURST {
            window.suppressed += 1;
            return None;
        }
        window.admitted += 1;
        Some(std::mem::take(&mut window.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_off_and_counted() {
        let (throttle, start) = (Throttle::new(), Instant::now());
        assert_eq!((0..1000).filter_map(|_| throttle.admit(start)).count(), 20);
        assert_eq!(throttle.admit(start + PERIOD), Some(980));
        assert_eq!(throttle.admit(start + PERIOD), Some(0));
    }
}
