//! What a connection tells its worker's event loop.

use std::cell::Cell;
use std::fmt;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use tokio::task::coop;

use super::event_loop::{EventLoop, Interest};

/// Rounds in a row that a connection must have the worker to itself before it is polled directly.
pub(super) const STREAK: u32 = 16;

/// A connection, as its [`Worker`](super::Worker) knows it. All that it says only makes the worker
/// faster: timers and sockets work without one.
pub struct Registration {
    event_loop: Rc<EventLoop>,
    interest: Cell<Interest>,
    /// Its own commands since `mark`.
    commands: Cell<u64>,
    /// The worker's periods and commands when its share was last taken.
    mark: Cell<(u32, u64)>,
}

impl Registration {
    pub(super) fn new(event_loop: Rc<EventLoop>) -> Self {
        event_loop.count(Interest::Socket).update(|count| count + 1);
        let mark = Cell::new((event_loop.periods.get(), event_loop.commands.get()));
        Self { event_loop, interest: Cell::new(Interest::Socket), commands: Cell::new(0), mark }
    }

    /// Says what the connection waits for. At first that is [`Interest::Socket`].
    #[inline]
    pub fn set_interest(&self, interest: Interest) {
        self.event_loop.count(self.interest.replace(interest)).update(|count| count - 1);
        self.event_loop.count(interest).update(|count| count + 1);
    }

    /// Says that the connection's task has just done something useful, and how many new
    /// commands it took.
    #[inline]
    pub fn note_work(&self, commands: u32) {
        let (this, event_loop) = (self.address(), &*self.event_loop);
        event_loop
            .streak
            .update(|(last, count)| (this, if last == this { count.saturating_add(1) } else { 1 }));
        event_loop.work.update(|before| Some(before.unwrap_or(0) + commands));
        event_loop.commands.update(|count| count + u64::from(commands));
        self.commands.update(|count| count + u64::from(commands));
        // Tokio wakes a task that has used up its budget only after a poll of the reactor.
        if !coop::has_budget_remaining() {
            event_loop.is_reactor_due.set(true);
        }
    }

    /// The connection's share of the worker's commands since the last answer, from 0 to 1. There is
    /// one answer each time that the worker's [`Load`](super::Load) has been measured.
    #[inline]
    pub fn take_share(&self) -> Option<f32> {
        let now = (self.event_loop.periods.get(), self.event_loop.commands.get());
        (self.mark.get().0 != now.0).then(|| {
            let all = now.1 - self.mark.replace(now).1;
            self.commands.take() as f32 / all.max(1) as f32
        })
    }

    /// Whether the worker is busy polling, and all its work comes from this connection. Reading the
    /// socket directly then takes one system call in place of two.
    #[inline]
    pub fn is_alone(&self) -> bool {
        let (last, count) = self.event_loop.streak.get();
        last == self.address()
            && count >= STREAK
            && self.event_loop.count(Interest::Backend).get() == 0
            && self.event_loop.is_busy_polling.get()
    }

    /// Wakes `task` in the next iteration, to read its socket without waiting for the reactor.
    #[inline]
    pub fn poll_directly(&self, task: &Waker) {
        self.event_loop.direct.set(Some(task.clone()));
    }

    /// Wakes `task` after the reactor has been polled, so that other connections hear of their input
    /// and get a turn first.
    pub fn yield_now(&self, task: &Waker) {
        self.event_loop.is_reactor_due.set(true);
        _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(task));
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.event_loop.count(self.interest.get()).update(|count| count - 1);
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Registration").field(&self.interest.get()).finish()
    }
}
