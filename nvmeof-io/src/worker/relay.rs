//! Waking tasks from other threads without a long wait.
//!
//! While a `LocalSet` has tasks of its own to run, it takes only one in 31 from those that other
//! threads have woken. So those threads wake one task, the relay, which wakes all the others.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, ThreadId};

use tokio::sync::mpsc;
use tokio::task::spawn_local;

#[derive(Clone)]
pub(super) struct Relay {
    wakers: mpsc::UnboundedSender<Waker>,
    thread: ThreadId,
}

impl Relay {
    pub(super) fn spawn() -> Self {
        let (wakers, mut received) = mpsc::unbounded_channel::<Waker>();
        spawn_local(async move {
            // All at once, since tokio makes a task yield after 128 receives.
            let mut all = Vec::new();
            while received.recv_many(&mut all, usize::MAX).await > 0 {
                all.drain(..).for_each(Waker::wake);
            }
        });
        Self { wakers, thread: thread::current().id() }
    }

    pub(super) async fn run<F: Future + Unpin>(self, mut task: F) -> F::Output {
        let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        let waker = Waker::from(Arc::new(Relayed { relay: self, waker }));
        poll_fn(|_| Pin::new(&mut task).poll(&mut Context::from_waker(&waker))).await
    }
}

struct Relayed {
    relay: Relay,
    waker: Waker,
}

impl Wake for Relayed {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let Self { relay, waker } = &**self;
        if relay.thread == thread::current().id() || relay.wakers.send(waker.clone()).is_err() {
            waker.wake_by_ref();
        }
    }
}
