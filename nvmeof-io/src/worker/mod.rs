//! The context of a thread that serves queues.

mod busy_poll;
mod event_loop;
mod load;
mod registration;
mod relay;
#[cfg(test)]
mod tests;
mod trials;

use std::any::Any;
use std::cell::RefCell;
use std::fmt;
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use tokio::task::{LocalSet, spawn_local};

use self::event_loop::EventLoop;
pub use self::event_loop::Interest;
pub use self::load::Load;
pub use self::registration::Registration;
use self::relay::Relay;

/// What the fabrics and backends on one thread share. Clones refer to the same worker.
///
/// # Busy polling
///
/// Waking a thread takes about as long as a round trip on a fast network. So while work comes in
/// quick succession, [`run`](Self::run) iterates over its tasks without sleeping, if trials show that
/// more commands get done that way. In each iteration the [pollers](Self::spawn_poller) check for
/// completions in memory.
///
/// Sockets and timers belong to tokio's reactor, and polling that is a system call. The worker does
/// it after the first iteration that ends a millisecond or more after the last time, whatever its
/// tasks wait for, and sooner if a [`Registration`] has an [`Interest`] in it.
///
/// A worker that nobody runs never busy polls. Its pollers are then ordinary tasks.
#[derive(Clone, Default)]
pub struct Worker {
    event_loop: Rc<EventLoop>,
    locals: Rc<RefCell<Vec<Rc<dyn Any>>>>,
}

impl Worker {
    /// A worker that shares nothing with any other.
    pub fn new() -> Self {
        Self::default()
    }

    /// A worker that reports to `load` while it is [run](Self::run).
    pub fn with_load(load: Load) -> Self {
        Self { event_loop: Rc::new(EventLoop::new(load)), locals: Rc::default() }
    }

    /// This worker's one value of type `T`, which `init` makes at the first call.
    ///
    /// The worker keeps the value, so one that holds a `Worker` is never dropped. This is a search:
    /// call it when a queue or disk is opened, and keep the result.
    pub fn local<T: 'static>(&self, init: impl FnOnce() -> T) -> Rc<T> {
        let known = self.locals.borrow().iter().find_map(|local| Rc::clone(local).downcast().ok());
        known.unwrap_or_else(|| {
            let local = Rc::new(init());
            self.locals.borrow_mut().push(local.clone());
            local
        })
    }

    /// Runs `main` in a new `LocalSet`, whose other tasks are dropped when it ends. This should be
    /// all that a current-thread runtime does.
    ///
    /// `busy_poll_time` is the longest pause in the [work](Registration::note_work) that it polls
    /// through. Zero turns busy polling off.
    pub async fn run<T: 'static>(
        &self,
        busy_poll_time: Duration,
        main: impl Future<Output = T> + 'static,
    ) -> T {
        // In a set of their own, tasks can run without a poll of the reactor.
        let tasks = LocalSet::new();
        let main = tasks.run_until(tasks.spawn_local(main));
        let result = self.event_loop.run(busy_poll_time, main).await;
        result.unwrap_or_else(|error| resume_unwind(error.into_panic()))
    }

    /// Spawns a task that is woken in every iteration of busy polling, and once more when that ends.
    ///
    /// A poller checks its completion queue each time. Unless the worker
    /// [is busy polling](Self::is_busy_polling), it must also arrange to be woken as any future
    /// does, for example by arming an interrupt.
    ///
    /// # Panics
    ///
    /// Outside a `LocalSet`.
    pub fn spawn_poller(&self, poller: impl Future<Output = ()> + 'static) {
        let event_loop = Rc::clone(&self.event_loop);
        spawn_local(async move {
            let waker = poll_fn(|cx| Poll::Ready(Rc::new(cx.waker().clone()))).await;
            event_loop.add_poller(&waker);
            poller.await;
        });
    }

    /// Runs `work` so that it soon has its turn when another thread wakes it, however many other
    /// tasks are busy. The result has to stay in the task that first polls it.
    ///
    /// # Panics
    ///
    /// Outside a `LocalSet`.
    pub fn with_fair_wakes<F: Future + Unpin>(
        &self,
        work: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        Relay::clone(&self.local(Relay::spawn)).run(work)
    }

    /// Whether every poller is sure to be woken again.
    #[inline]
    pub fn is_busy_polling(&self) -> bool {
        self.event_loop.is_busy_polling.get()
    }

    /// Registers a connection, whose work is what keeps this worker busy polling.
    pub fn register(&self) -> Registration {
        Registration::new(Rc::clone(&self.event_loop))
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
