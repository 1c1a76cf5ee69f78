//! Lets a fabric or backend whose events arrive in memory poll for them while a target's worker polls.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};

thread_local! {
    static IS_ON: Cell<bool> = const { Cell::new(false) };
    static SUBSCRIBERS: RefCell<Vec<Weak<Waker>>> = const { RefCell::new(Vec::new()) };
}

/// Has a task woken for every turn that this thread polls, and once more when it stops.
#[derive(Debug)]
pub struct Subscription {
    _task: Rc<Waker>,
}

impl Subscription {
    /// Subscribes the calling task until the result is dropped.
    pub async fn for_this_task() -> Self {
        poll_fn(|cx| Poll::Ready(Self::new(cx.waker().clone()))).await
    }

    fn new(task: Waker) -> Self {
        let task = Rc::new(task);
        SUBSCRIBERS.with_borrow_mut(|subscribers| {
            subscribers.retain(|other| other.strong_count() > 0);
            subscribers.push(Rc::downgrade(&task));
        });
        Self { _task: task }
    }
}

/// Whether this thread polls, so that a subscriber needs nothing else to wake it.
#[inline]
pub fn is_on() -> bool {
    IS_ON.get()
}

/// For the worker to call between two turns of its tasks.
#[inline]
pub fn end_turn(keeps_polling: bool) {
    if IS_ON.replace(keeps_polling) || keeps_polling {
        SUBSCRIBERS.with_borrow(|subscribers| {
            subscribers.iter().filter_map(Weak::upgrade).for_each(|task| task.wake_by_ref());
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct Wakes(AtomicUsize);

    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }

    #[test]
    fn a_subscriber_is_woken_while_the_thread_polls_and_when_it_stops() {
        let wakes = Arc::new(Wakes::default());
        let subscription = Subscription::new(Arc::clone(&wakes).into());
        let turn = |keeps_polling| {
            end_turn(keeps_polling);
            assert_eq!(is_on(), keeps_polling);
            wakes.0.swap(0, Relaxed)
        };
        assert_eq!([false, true, true, false, false].map(turn), [0, 1, 1, 1, 0]);
        drop(subscription);
        assert_eq!(turn(true), 0);
    }
}
