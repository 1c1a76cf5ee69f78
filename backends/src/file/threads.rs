//! A bounded pool of threads for one file's blocking calls.
//!
//! Each file has its own, so that one that stalls cannot take the threads of another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::sync::oneshot;

/// How long a thread waits for work before it ends.
const LINGER: Duration = Duration::from_millis(if cfg!(test) { 50 } else { 2000 });
const STACK_SIZE: usize = 256 << 10;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Clone)]
pub(super) struct Threads(Arc<Shared>);

struct Shared {
    name: &'static str,
    limit: usize,
    /// The CPUs of the thread that made the pool. Threads are started by workers, and would
    /// otherwise inherit the one CPU that their worker is pinned to.
    cpus: Option<CpuSet>,
    state: Mutex<State>,
    has_work: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    threads: usize,
    /// Threads that are running a job. The others look at `jobs` before they sleep or end.
    busy: usize,
}

impl Threads {
    pub(super) fn new(name: &'static str, limit: usize) -> Self {
        let cpus = sched_getaffinity(None).ok();
        Self(Arc::new(Shared {
            name,
            limit,
            cpus,
            state: Mutex::default(),
            has_work: Condvar::new(),
        }))
    }

    /// Queues `job`. It fails only if there is no thread and none can be started.
    pub(super) fn spawn(&self, job: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut state = self.0.state.lock();
        if state.busy + state.jobs.len() >= state.threads && state.threads < self.0.limit {
            let shared = Arc::clone(&self.0);
            let thread =
                std::thread::Builder::new().name(shared.name.into()).stack_size(STACK_SIZE);
            match thread.spawn(move || shared.work()) {
                Ok(_) => state.threads += 1,
                Err(error) if state.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        state.jobs.push_back(Box::new(job));
        drop(state);
        self.0.has_work.notify_one();
        Ok(())
    }

    /// Runs `call`, which has dropped all that it captured by the time this returns.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.spawn(move || _ = sender.send(call()))?;
        receiver.await.map_err(io::Error::other)?
    }
}

impl fmt::Debug for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Threads").field("limit", &self.0.limit).finish_non_exhaustive()
    }
}

impl Shared {
    fn work(&self) {
        if let Some(cpus) = &self.cpus {
            let _ = sched_setaffinity(None, cpus);
        }
        let mut state = self.state.lock();
        loop {
            self.has_work.wait_while_for(&mut state, |state| state.jobs.is_empty(), LINGER);
            let Some(job) = state.jobs.pop_front() else { break };
            state.busy += 1;
            MutexGuard::unlocked(&mut state, job);
            state.busy -= 1;
        }
        state.threads -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::RwLock;

    use super::super::tests::eventually;
    use super::*;

    #[test]
    fn threads_are_bounded_and_end_when_idle() {
        let (pool, gate) = (Threads::new("test", 3), Arc::new(RwLock::new(())));
        let counts = || {
            let state = pool.0.state.lock();
            (state.threads, state.busy, state.jobs.len())
        };
        for _ in 0..2 {
            let closed = gate.write().unwrap();
            for gate in std::iter::repeat_n(Arc::clone(&gate), 10) {
                pool.spawn(move || drop(gate.read())).unwrap();
            }
            eventually(|| counts() == (3, 3, 7));
            drop(closed);
            eventually(|| counts() == (0, 0, 0));
        }
    }
}
