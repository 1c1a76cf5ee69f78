//! The progress bar, which shows only on a terminal.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::plan::Plan;

const REFRESH: Duration = Duration::from_millis(250);
const STEPS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Fill,
    Measure,
    ReadBack,
}

/// How far a worker is. It has its cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Counter {
    phase: AtomicU8,
    ios: AtomicU64,
}

impl Counter {
    pub(super) fn begin(&self, phase: Phase) {
        self.set(0);
        self.phase.store(phase as u8, Relaxed);
    }

    #[inline]
    pub(super) fn set(&self, ios: u64) {
        self.ios.store(ios, Relaxed);
    }
}

/// Draws until it is dropped, and then clears the line.
pub(super) async fn show(plan: &Plan, counters: &[Arc<Counter>], step: &str) -> Infallible {
    let style = ProgressStyle::with_template("{prefix} {wide_bar} {percent:>3}% {msg:>14}");
    let bar = ProgressBar::new(STEPS)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    if bar.is_hidden() {
        return std::future::pending().await;
    }
    let (mut last_ios, mut last_look, mut measuring_since) = (0, Instant::now(), None);
    loop {
        tokio::time::sleep(REFRESH).await;
        let ios: u64 = counters.iter().map(|counter| counter.ios.load(Relaxed)).sum();
        let has_reached = |phase| counters.iter().all(|c| c.phase.load(Relaxed) >= phase as u8);
        let of_span = ios as f64 / plan.extents as f64;
        let (name, done) = if has_reached(Phase::ReadBack) {
            ("reading back", of_span)
        } else if has_reached(Phase::Measure) {
            (
                "measuring",
                measuring_since.get_or_insert(last_look).elapsed().div_duration_f64(plan.time),
            )
        } else if plan.tracks_writes() {
            ("filling", of_span)
        } else {
            ("connecting", 0.0)
        };
        // The count starts again with each phase.
        let new_ios = ios.checked_sub(last_ios).unwrap_or(ios);
        bar.set_prefix(format!("{step}{name:12}"));
        bar.set_message(format!("{:.0} IOPS", new_ios as f64 / last_look.elapsed().as_secs_f64()));
        bar.set_position((done.min(1.0) * STEPS as f64) as u64);
        (last_ios, last_look) = (ios, Instant::now());
    }
}
