//! The keep-alive timer, which any worker can consult, so that none relies on another's being awake.
//!
//! Only what arrives restarts it. Controllers do not claim TBKAS, since Linux before 6.4 then takes
//! the completions of a slow disk for traffic, and sends nothing for as long as they last.
//!
//! A host that gives up at time T has at most one Keep Alive under way. That counts as arriving by
//! T + KATO, so the timer expires by T + 2 KATO + [`GRACE`], however its other commands trickle in.

use std::time::Duration;

use nvmeof_io::clock;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::saved;

/// A connection tells of its commands, and asks for a verdict, about this often at most.
pub(crate) const RESOLUTION: Duration = Duration::from_millis(10);
/// How long other commands can stand in for an overdue Keep Alive, as on a crowded link.
const GRACE: Duration = Duration::from_secs(5);
/// CQT: the grace, and room for the resolutions of the timer and of the kernel's tick. What a
/// backend has by then keeps its range locked, so no later command can tell that it still runs.
pub(crate) const CQT: Duration = GRACE.saturating_add(Duration::from_millis(100));

pub(crate) struct KeepAlive {
    epoch: Instant,
    /// How long before `epoch` its times count from.
    lead: Duration,
    timer: Mutex<Timer>,
}

#[derive(Default)]
struct Timer {
    timeout: Option<Duration>,
    last_command: Duration,
    /// When the last Keep Alive counts as having arrived, if the host has sent any.
    last_keep_alive: Option<Duration>,
    has_expired: bool,
}

impl KeepAlive {
    pub(super) fn new() -> Self {
        Self { epoch: Instant::now(), lead: Duration::ZERO, timer: Mutex::default() }
    }

    /// `None` if the time is up.
    pub(super) fn save(&self) -> Option<saved::KeepAlive> {
        self.unless_expired(|timer, now| saved::KeepAlive {
            timeout: timer.timeout,
            since_command: now.saturating_sub(timer.last_command),
            since_keep_alive: timer.last_keep_alive.map(|last| now.saturating_sub(last)),
        })
    }

    /// The `delay` since it was saved counts against the host, whose own timers have run too.
    pub(super) fn restore(&mut self, saved: &saved::KeepAlive, delay: Duration) {
        // No timeout is longer, and no sum of these overflows.
        let bounded = |time: Duration| time.min(Duration::from_secs(u32::MAX.into()));
        let since = |age: Duration| bounded(age.saturating_add(delay));
        self.lead = since(saved.since_command.max(saved.since_keep_alive.unwrap_or_default()));
        let now = self.now();
        *self.timer.get_mut() = Timer {
            timeout: saved.timeout.map(bounded),
            last_command: now - since(saved.since_command),
            last_keep_alive: saved.since_keep_alive.map(|age| now - since(age)),
            has_expired: false,
        };
    }

    fn now(&self) -> Duration {
        self.lead + self.epoch.elapsed() + clock::suspended()
    }

    pub(crate) fn kato(&self) -> Option<Duration> {
        self.timer.lock().timeout
    }

    pub(super) fn set_timeout(&self, timeout: Option<Duration>) {
        self.unless_expired(|timer, now| {
            (timer.timeout, timer.last_command) = (timeout, now);
            timer.last_keep_alive = timer.last_keep_alive.and(Some(now));
        });
    }

    /// Restarts the timer for a command that has arrived, and says whether that was in time.
    pub(crate) fn note_command(&self) -> bool {
        self.unless_expired(|timer, now| timer.last_command = now).is_some()
    }

    pub(crate) fn note_keep_alive(&self) {
        self.unless_expired(|timer, now| {
            let due = timer.last_keep_alive.zip(timer.timeout).map(|(last, kato)| last + kato);
            timer.last_keep_alive = Some(due.map_or(now, |due| due.min(now)));
        });
    }

    /// Looks at the clock, and says whether there is time left.
    pub(crate) fn check(&self) -> bool {
        self.unless_expired(|_, _| ()).is_some()
    }

    /// Whether anyone has found that the time is up. That is final.
    pub(crate) fn has_expired(&self) -> bool {
        self.timer.lock().has_expired
    }

    fn unless_expired<T>(&self, change: impl FnOnce(&mut Timer, Duration) -> T) -> Option<T> {
        let mut timer = self.timer.lock();
        let now = self.now();
        timer.has_expired |= timer.deadline().is_some_and(|deadline| now > deadline);
        (!timer.has_expired).then(|| change(&mut timer, now))
    }
}

impl Timer {
    fn deadline(&self) -> Option<Duration> {
        // A command that followed the last one closely has not been told of.
        let heard = self.last_command + RESOLUTION;
        Some(self.last_keep_alive.map_or(heard, |last| heard.min(last + GRACE)) + self.timeout?)
    }
}
