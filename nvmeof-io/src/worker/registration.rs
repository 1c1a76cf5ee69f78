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
}

impl Registration {
    pub(super) fn new(event_loop: Rc<EventLoop>) -> Self {
        event_loop.count(Interest::Socket).update(|count| count + 1);
        Self { event_loop, interest: Cell::new(Interest::Socket) }
    }

    /// Says what the connection waits for. At first that is [`Interest::Socket`].
    #[inline]
    pub fn set_interest(&self, interest: Interest) {
        self.event_loop.count(self.interest.replace(interest)).update(|count| count - 1);
        self.event_loop.count(interest).update(|count| count + 1);
    }

    /// Says that the connection's task has just done something useful.
    #[inline]
    pub fn note_work(&self) {
        let (this, event_loop) = (self.address(), &*self.event_loop);
        event_loop
            .streak
            .update(|(last, count)| (this, if last == this { count.saturating_add(1) } else { 1 }));
        event_loop.has_worked.set(true);
        // Tokio wakes a task that has used up its budget only after a poll of the reactor.
        if !coop::has_budget_remaining() {
            event_loop.is_reactor_due.set(true);
        }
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
