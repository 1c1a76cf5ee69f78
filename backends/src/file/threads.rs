//! The threads that make the blocking calls of all files.
//!
//! Each file system or block device has a limited number of calls under way, so one that stalls
//! holds only so many threads. Those do not count against the limit of the pool, which starts others
//! in their place. A call never fails for lack of a thread: one always stays, and the call waits.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use slab::Slab;
use tokio::sync::oneshot;

/// How many threads there are at most, beside those that stalled storage holds.
const MAX_THREADS: usize = 64;
/// Storage counts as stalled while one of its calls has taken this long.
const STALL: Duration = Duration::from_millis(250);
/// How often calls that have no thread are looked after.
const RETRY: Duration = Duration::from_millis(10);
/// How long a thread waits for work before it ends.
const LINGER: Duration = Duration::from_millis(if cfg!(test) { 50 } else { 2000 });
const STACK_SIZE: usize = 256 << 10;

static POOL: Pool = Pool::new();

type Job = Box<dyn FnOnce() + Send>;

/// Where a call waits for its turn. The number is that of a file system or a block device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Queue {
    Io(u64),
    /// Syncing and closing, which must not wait behind writes to a frozen file system.
    Sync(u64),
}

impl Queue {
    /// How many of its calls may be under way.
    fn depth(self) -> usize {
        match self {
            Self::Io(_) => 48,
            Self::Sync(_) => 32,
        }
    }

    /// Queues `job`. The pool must have been [started](start).
    pub(super) fn spawn(self, job: impl FnOnce() + Send + 'static) {
        POOL.spawn(self, Box::new(job));
    }

    /// Runs `call`, which has dropped all that it captured by the time this returns.
    pub(super) async fn run<T: Send + 'static>(
        self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.spawn(move || _ = sender.send(call()));
        receiver.await.map_err(io::Error::other)?
    }
}

/// Starts the threads that always stay, unless they run already.
pub(super) fn start() -> io::Result<()> {
    POOL.start()
}

struct Pool {
    state: Mutex<State>,
    has_work: Condvar,
    lacks_threads: Condvar,
}

struct State {
    /// Only queues that have calls are listed.
    queues: BTreeMap<Queue, Calls>,
    /// Calls whose turn has come.
    ready: VecDeque<(Queue, Job)>,
    running: Slab<(Queue, Instant)>,
    /// Those that run no call look at `ready` before they sleep or end.
    threads: usize,
    has_manager: bool,
}

#[derive(Default)]
struct Calls {
    /// How many are ready or running.
    admitted: usize,
    waiting: VecDeque<Job>,
}

impl Pool {
    const fn new() -> Self {
        let state = State {
            queues: BTreeMap::new(),
            ready: VecDeque::new(),
            running: Slab::new(),
            threads: 0,
            has_manager: false,
        };
        Self { state: Mutex::new(state), has_work: Condvar::new(), lacks_threads: Condvar::new() }
    }

    fn start(&'static self) -> io::Result<()> {
        let mut state = self.state.lock();
        if state.threads == 0 {
            start_thread("nvmeof-file", || self.work())?;
            state.threads = 1;
        }
        if !state.has_manager {
            start_thread("nvmeof-pool", || self.manage())?;
            state.has_manager = true;
        }
        Ok(())
    }

    fn spawn(&self, queue: Queue, job: Job) {
        let mut state = self.state.lock();
        let calls = state.queues.entry(queue).or_default();
        if calls.admitted == queue.depth() {
            return calls.waiting.push_back(job);
        }
        calls.admitted += 1;
        state.ready.push_back((queue, job));
        // Otherwise the manager has been told already.
        let is_first_without_thread = state.ready.len() == state.idle() + 1;
        drop(state);
        self.has_work.notify_one();
        if is_first_without_thread {
            self.lacks_threads.notify_one();
        }
    }

    /// Starts threads. One that a worker started would inherit the one CPU that it is pinned to.
    fn manage(&'static self) {
        let mut state = self.state.lock();
        loop {
            self.lacks_threads.wait_while(&mut state, |state| state.ready.len() <= state.idle());
            if state.threads < MAX_THREADS || state.threads < MAX_THREADS + state.stalled() {
                state.threads += 1;
                let start = || start_thread("nvmeof-file", || self.work());
                if MutexGuard::unlocked(&mut state, start).is_ok() {
                    continue;
                }
                state.threads -= 1;
            }
            MutexGuard::unlocked(&mut state, || std::thread::sleep(RETRY));
        }
    }

    fn work(&self) {
        let mut state = self.state.lock();
        while state.idle() <= MAX_THREADS || !state.ready.is_empty() {
            self.has_work.wait_while_for(&mut state, |state| state.ready.is_empty(), LINGER);
            if let Some((queue, job)) = state.ready.pop_front() {
                let key = state.running.insert((queue, Instant::now()));
                // The panic has been reported, and must not cost the queue a turn for good.
                MutexGuard::unlocked(&mut state, || _ = catch_unwind(AssertUnwindSafe(job)));
                state.running.remove(key);
                state.admit_next(queue);
            } else if state.idle() > 1 {
                break;
            } else {
                self.has_work.wait(&mut state);
            }
        }
        state.threads -= 1;
    }
}

impl State {
    fn idle(&self) -> usize {
        self.threads - self.running.len()
    }

    /// How many threads stalled storage holds.
    fn stalled(&self) -> usize {
        let (now, calls) = (Instant::now(), || self.running.iter().map(|(_, call)| call));
        let late = calls().filter(|(_, since)| now - *since >= STALL);
        let queues: BTreeSet<_> = late.map(|(queue, _)| queue).collect();
        calls().filter(|(queue, _)| queues.contains(queue)).count()
    }

    /// Passes on the turn of a call that has ended.
    fn admit_next(&mut self, queue: Queue) {
        let calls = self.queues.entry(queue).or_default();
        match calls.waiting.pop_front() {
            Some(job) => self.ready.push_back((queue, job)),
            None if calls.admitted > 1 => calls.admitted -= 1,
            None => drop(self.queues.remove(&queue)),
        }
    }
}

fn start_thread(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().name(name.into()).stack_size(STACK_SIZE).spawn(body).map(drop)
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, RwLock, mpsc};

    use super::super::tests::eventually;
    use super::*;

    #[test]
    fn stalled_storage_holds_only_its_share_and_threads_end_when_idle() {
        static POOL: Pool = Pool::new();
        POOL.start().unwrap();
        let gate = Arc::new(RwLock::new(()));
        let closed = gate.write().unwrap();
        for device in (0..3).cycle().take(600) {
            let gate = Arc::clone(&gate);
            POOL.spawn(Queue::Io(device), Box::new(move || drop(gate.read())));
        }
        for queue in [Queue::Io(3), Queue::Sync(0)] {
            let (done, is_done) = mpsc::channel();
            POOL.spawn(queue, Box::new(move || done.send(()).unwrap()));
            eventually(|| is_done.try_recv().is_ok());
        }
        eventually(|| POOL.state.lock().running.len() == 3 * Queue::Io(0).depth());
        assert!(POOL.state.lock().ready.is_empty());
        drop(closed);
        eventually(|| {
            let state = POOL.state.lock();
            state.threads == 1 && state.queues.is_empty()
        });
    }
}
