//! Calls that block, and may never return, such as `stat` on a file system that hangs.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// How many calls run side by side while all return promptly.
const THREADS: usize = 8;
/// A call that takes longer no longer counts against those.
const PROMPT: Duration = Duration::from_millis(50);

/// Runs blocking calls on tokio's threads for that. Thousands of calls take only a few threads, and
/// one that hangs keeps its own thread and holds up no other call. Clones share the threads.
#[derive(Clone, Debug)]
pub struct Offload(Arc<Semaphore>);

impl Default for Offload {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(THREADS)))
    }
}

impl Offload {
    /// Runs `call`, and passes on its panic. Once started, it goes on even if this future is dropped.
    pub async fn run<T: Send + 'static>(&self, call: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.0.acquire().await;
        let mut task = spawn_blocking(call);
        let prompt = timeout(PROMPT, &mut task).await;
        drop(turn);
        let result = match prompt {
            Ok(result) => result,
            Err(_) => task.await,
        };
        match result.map_err(|error| error.try_into_panic()) {
            Ok(value) => value,
            Err(Ok(panic)) => resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this future.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use tokio::task::JoinSet;

    use super::*;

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
