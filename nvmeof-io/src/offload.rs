//! Calls that block, and may never return, such as `stat` on a file system that hangs.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

/// How many calls run side by side while all return promptly.
const THREADS: usize = 8;
/// A call that takes longer no longer counts against those.
const PROMPT: Duration = Duration::from_millis(100);
/// How long a thread waits for another call before it ends.
const LINGER: Duration = Duration::from_secs(1);

/// Runs blocking calls on threads of its own. Thousands of calls take only a few threads, and one
/// that hangs keeps its own thread and holds up no other call. Clones share the threads.
///
/// Tokio's pool would not do: it starts a thread whenever none has gone idle yet, so a burst of
/// short calls leaves dozens.
#[derive(Clone)]
pub struct Offload(Arc<Shared>);

struct Shared {
    turns: Semaphore,
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    /// The calls that wait or run.
    calls: usize,
    threads: usize,
}

impl Default for Offload {
    fn default() -> Self {
        let (turns, state) = (Semaphore::new(THREADS), Mutex::default());
        Self(Arc::new(Shared { turns, state, has_work: Condvar::new() }))
    }
}

impl Offload {
    /// Runs `call` in the context of the current runtime, and passes on its panic. Once it has had
    /// its turn, it goes on even if this future is dropped. If no thread can be started, it waits.
    pub async fn run<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.0.turns.acquire().await;
        let (shared, runtime, (report, mut result)) =
            (Arc::clone(&self.0), Handle::current(), oneshot::channel());
        self.0.add(Box::new(move || {
            let _context = runtime.enter();
            let outcome = catch_unwind(AssertUnwindSafe(call));
            // Before the caller hears of it, so that its next call starts no further thread.
            shared.state.lock().calls -= 1;
            _ = report.send(outcome);
        }));
        while !self.0.has_enough_threads() && result.is_empty() {
            sleep(PROMPT).await;
        }
        let prompt = timeout(PROMPT, &mut result).await;
        drop(turn);
        let outcome = match prompt {
            Ok(outcome) => outcome,
            Err(_) => result.await,
        };
        outcome.expect("each call is run").unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Shared {
    fn add(&self, call: Box<dyn FnOnce() + Send>) {
        let mut state = self.state.lock();
        state.calls += 1;
        state.waiting.push_back(call);
        self.has_work.notify_one();
    }

    /// Starts threads until each call has one, and says whether it could.
    fn has_enough_threads(self: &Arc<Self>) -> bool {
        let mut state = self.state.lock();
        while state.threads < state.calls {
            let (this, thread) = (Arc::clone(self), thread::Builder::new());
            if thread.name("nvmeof-offload".into()).spawn(move || this.work()).is_err() {
                return false;
            }
            state.threads += 1;
        }
        true
    }

    fn work(&self) {
        let mut state = self.state.lock();
        loop {
            if let Some(call) = state.waiting.pop_front() {
                MutexGuard::unlocked(&mut state, call);
            } else if self.has_work.wait_for(&mut state, LINGER).timed_out()
                && state.waiting.is_empty()
            {
                state.threads -= 1;
                return;
            }
        }
    }
}

impl fmt::Debug for Offload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offload").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use tokio::task::JoinSet;

    use super::*;

    #[tokio::test]
    async fn one_call_after_another_takes_one_thread() {
        let offload = Offload::default();
        for _ in 0..1000 {
            offload.run(|| ()).await;
        }
        assert_eq!(offload.0.state.lock().threads, 1);
    }

    #[tokio::test]
    async fn calls_that_hang_hold_up_no_others() {
        const CALLS: usize = 3 * THREADS;
        let (offload, all_running) = (Offload::default(), Arc::new(Barrier::new(CALLS)));
        let calls = (0..CALLS).map(|_| {
            let (offload, all_running) = (offload.clone(), Arc::clone(&all_running));
            async move { offload.run(move || all_running.wait().is_leader()).await }
        });
        let leaders = JoinSet::from_iter(calls).join_all().await;
        assert_eq!(leaders.into_iter().filter(|&is_leader| is_leader).count(), 1);
    }
}
