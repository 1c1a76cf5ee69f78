//! A worker's outer loop, which keeps it awake between commands that come in quick succession.
//!
//! Waking a sleeping thread takes about as long as a round trip on a fast network. So a worker whose
//! last pause was short runs its tasks in turns without sleeping, until one pause is long.
//!
//! Between turns the runtime may look at its sockets and timers, which is a system call. It does so
//! as often as the connections [`Need`].

mod pace;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use nvmeof_transport::internal::polling as subscribers;

use self::pace::Pace;

/// Rounds in a row that a connection must have the worker to itself before it is asked directly.
const STREAK: u32 = 16;
/// How long that may keep the runtime from looking at the others.
const MAX_NEGLECT: Duration = Duration::from_micros(200);
/// How late timers and news of a disconnection may be, while no I/O depends on the runtime.
const HOUSEKEEPING: Duration = Duration::from_millis(100);

/// What a connection waits for that only the runtime hears of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// Its fabric polls.
    Timers,
    /// Its host's next message.
    Input,
    /// A command that a backend has.
    Storage,
}

#[derive(Default)]
pub(crate) struct Poller {
    has_worked: Cell<bool>,
    /// How many connections have each [`Need`].
    needs: [Cell<usize>; 3],
    is_look_due: Cell<bool>,
    /// The address of the client that worked last, and how often in a row it was that one.
    streak: Cell<(usize, u32)>,
    /// The connection that has asked its own fabric in this turn, and will in the next.
    favourite: Cell<Option<Waker>>,
}

/// A connection, or anything else that waits for the runtime, as its worker's poller knows it.
pub(crate) struct Client {
    poller: Rc<Poller>,
    need: Cell<Need>,
}

impl Poller {
    /// Runs `tasks` to its end, and polls for up to `limit` after each piece of work.
    pub(crate) async fn run(&self, limit: Duration, tasks: impl Future) {
        let (mut tasks, mut last_look) = (pin!(tasks), Instant::now());
        let mut pace = Pace::new(limit, last_look);
        loop {
            let turn = poll_fn(|cx| {
                if tasks.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(None);
                }
                let now = Instant::now();
                let is_polling = pace.keeps_polling(self.has_worked.take(), now);
                subscribers::end_turn(is_polling);
                let has_favourite = self.favourite.take().map(Waker::wake).is_some();
                if is_polling { Poll::Ready(Some((now, has_favourite))) } else { Poll::Pending }
            });
            let Some((now, has_favourite)) = turn.await else { return };
            if self.is_look_due.take() || now - last_look >= self.patience(has_favourite) {
                last_look = now;
                // The runtime looks for events, without waiting, before it comes back here.
                tokio::task::yield_now().await;
            }
        }
    }

    /// How long the runtime may go without a look.
    fn patience(&self, has_favourite: bool) -> Duration {
        match (self.count(Need::Storage).get(), self.count(Need::Input).get()) {
            (0, 0) => HOUSEKEEPING,
            (0, _) if has_favourite => MAX_NEGLECT,
            _ => Duration::ZERO,
        }
    }

    #[inline]
    fn count(&self, need: Need) -> &Cell<usize> {
        &self.needs[need as usize]
    }
}

impl Client {
    /// It starts with [`Need::Input`].
    pub(crate) fn new(poller: &Rc<Poller>) -> Self {
        poller.count(Need::Input).update(|count| count + 1);
        Self { poller: Rc::clone(poller), need: Cell::new(Need::Input) }
    }

    #[inline]
    pub(crate) fn set_need(&self, need: Need) {
        self.poller.count(self.need.replace(need)).update(|count| count - 1);
        self.poller.count(need).update(|count| count + 1);
    }

    /// Has the runtime look after this turn. Until it does, what has yielded to it stands still.
    #[inline]
    pub(crate) fn ask_for_look(&self) {
        self.poller.is_look_due.set(true);
    }

    #[inline]
    pub(crate) fn note_work(&self) {
        let this = self.address();
        self.poller
            .streak
            .update(|(last, count)| (this, if last == this { count.saturating_add(1) } else { 1 }));
        self.poller.has_worked.set(true);
    }

    /// Whether all work comes from this connection. Asking its fabric directly then takes one system
    /// call in place of two.
    #[inline]
    pub(crate) fn is_alone(&self) -> bool {
        let (last, count) = self.poller.streak.get();
        last == self.address()
            && count >= STREAK
            && self.poller.count(Need::Storage).get() == 0
            && subscribers::is_on()
    }

    /// Wakes `task` in the next turn, to ask its fabric directly.
    #[inline]
    pub(crate) fn favour(&self, task: &Waker) {
        self.poller.favourite.set(Some(task.clone()));
    }

    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.poller.count(self.need.get()).update(|count| count - 1);
    }
}
