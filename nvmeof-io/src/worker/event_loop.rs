//! A worker's outer loop: run the tasks, wake the pollers, and poll the reactor when that is due.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::ops::ControlFlow::{Break, Continue};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::busy_poll::BusyPoll;
use super::load::{Load, Meter};

/// The longest time between two polls of the reactor. It is the resolution of tokio's timers.
pub(super) const MAX_INTERVAL: Duration = Duration::from_millis(1);
/// The same, while one socket is read directly and others wait for the reactor.
pub(super) const DIRECT_INTERVAL: Duration = Duration::from_micros(200);

/// What a connection waits for, which decides how often a busy worker polls the reactor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interest {
    /// Only timers, since a poller brings its commands. Once a millisecond is enough.
    Timers,
    /// Its socket. The reactor is polled after each iteration, or every 200 µs while one connection
    /// [reads its socket directly](super::Registration::poll_directly).
    Socket,
    /// A command that a backend has. The reactor is polled after each iteration.
    Backend,
}

#[derive(Default)]
pub(super) struct EventLoop {
    pub(super) is_busy_polling: Cell<bool>,
    /// How many commands have arrived in this iteration, if it has done any work.
    pub(super) work: Cell<Option<u32>>,
    /// How many have arrived in all.
    pub(super) commands: Cell<u64>,
    /// How often `load` has been measured.
    pub(super) periods: Cell<u32>,
    pub(super) load: Load,
    pub(super) is_reactor_due: Cell<bool>,
    /// The address of the registration that worked last, and how often in a row it was that one.
    pub(super) streak: Cell<(usize, u32)>,
    /// The task that reads its socket directly in the next iteration.
    pub(super) direct: Cell<Option<Waker>>,
    /// How many registrations have each [`Interest`].
    interests: [Cell<usize>; 3],
    pollers: RefCell<Vec<Weak<Waker>>>,
}

impl EventLoop {
    pub(super) fn new(load: Load) -> Self {
        Self { load, ..Self::default() }
    }

    /// Runs `tasks` to its end, and busy polls for up to `limit` after each piece of work.
    pub(super) async fn run<T>(&self, limit: Duration, tasks: impl Future<Output = T>) -> T {
        let (mut tasks, mut reactor_polled) = (pin!(tasks), Instant::now());
        let mut busy_poll = BusyPoll::new(limit, reactor_polled);
        let mut meter = Meter::new(self.load.clone(), reactor_polled);
        let mut polled_until = None;
        loop {
            let iteration = poll_fn(|cx| {
                let start = polled_until.unwrap_or_else(Instant::now);
                if let Poll::Ready(output) = tasks.as_mut().poll(cx) {
                    return Poll::Ready(Break(output));
                }
                let (now, work) = (Instant::now(), self.work.take());
                if work.is_some() && meter.add(start..now) {
                    self.periods.update(|count| count.wrapping_add(1));
                }
                let keeps_polling = busy_poll.keeps_polling(start..now, work);
                polled_until = keeps_polling.then_some(now);
                self.wake_pollers(keeps_polling);
                let is_direct = self.direct.take().map(Waker::wake).is_some();
                if keeps_polling { Poll::Ready(Continue((now, is_direct))) } else { Poll::Pending }
            });
            let (now, is_direct) = match iteration.await {
                Continue(state) => state,
                Break(output) => return output,
            };
            if self.is_reactor_due.take() || now - reactor_polled >= self.interval(is_direct) {
                reactor_polled = now;
                // The runtime polls the reactor, without waiting, before it comes back here.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Wakes `task` in each iteration until it is dropped.
    pub(super) fn add_poller(&self, task: &Rc<Waker>) {
        let mut pollers = self.pollers.borrow_mut();
        pollers.retain(|other| other.strong_count() > 0);
        pollers.push(Rc::downgrade(task));
    }

    pub(super) fn wake_pollers(&self, keeps_polling: bool) {
        if self.is_busy_polling.replace(keeps_polling) || keeps_polling {
            let pollers = self.pollers.borrow();
            pollers.iter().filter_map(Weak::upgrade).for_each(|task| task.wake_by_ref());
        }
    }

    /// How long the reactor may go without a poll.
    fn interval(&self, is_direct: bool) -> Duration {
        match (self.count(Interest::Backend).get(), self.count(Interest::Socket).get()) {
            (0, 0) => MAX_INTERVAL,
            (0, _) if is_direct => DIRECT_INTERVAL,
            _ => Duration::ZERO,
        }
    }

    #[inline]
    pub(super) fn count(&self, interest: Interest) -> &Cell<usize> {
        &self.interests[interest as usize]
    }
}
