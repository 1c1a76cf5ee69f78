//! Turns the flushes of all workers into one `fdatasync` at a time.
//!
//! The kernel reports a lost write to only one sync on a file description, and then forgets it. So
//! syncs never overlap, every flush waits for one that started after it was called, and the first
//! failure is kept for good. They run on the pool of threads, so that no flush depends on another
//! worker being alive.

use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;
use tokio::sync::Notify;

use super::shared::SharedDisk;
use super::threads::Queue;

#[derive(Debug, Default)]
pub(super) struct Syncer {
    progress: Mutex<Progress>,
    finished: Notify,
}

/// How many syncs have reached each stage. Each goes to the pool only when the one before it has
/// succeeded, which is what keeps them apart.
#[derive(Debug, Default)]
struct Progress {
    queued: u64,
    started: u64,
    succeeded: u64,
    failure: Option<Errno>,
}

impl Syncer {
    pub(super) async fn flush(self: &Arc<Self>, disk: &Arc<SharedDisk>) -> io::Result<()> {
        let awaited = self.join_next_sync(disk)?;
        loop {
            let finished = self.finished.notified();
            if self.healthy()?.succeeded >= awaited {
                return Ok(());
            }
            finished.await;
        }
    }

    /// The number of a sync that has not started yet, but will.
    fn join_next_sync(self: &Arc<Self>, disk: &Arc<SharedDisk>) -> io::Result<u64> {
        let mut progress = self.healthy()?;
        if progress.queued == progress.started {
            if progress.succeeded == progress.started {
                self.queue_sync(Arc::clone(disk));
            }
            progress.queued += 1;
        }
        Ok(progress.queued)
    }

    fn queue_sync(self: &Arc<Self>, disk: Arc<SharedDisk>) {
        let syncer = Arc::clone(self);
        Queue::Sync(disk.device).spawn(move || syncer.sync(disk));
    }

    fn sync(self: &Arc<Self>, disk: Arc<SharedDisk>) {
        self.progress.lock().started += 1;
        let result = disk.sync();
        if let Err(errno) = result {
            let path = disk.watch.path();
            tracing::error!("cannot sync {path:?}, so flushes fail until it is reopened: {errno}");
        }
        let mut progress = self.progress.lock();
        if result.is_ok() && progress.queued > progress.started {
            self.queue_sync(disk);
        } else {
            // Whoever is woken may close the file and expect its locks to be gone. If this closes
            // it, no handle is left that could wait for the lock.
            drop(disk);
        }
        match result {
            Ok(()) => progress.succeeded += 1,
            Err(errno) => progress.failure = Some(errno),
        }
        drop(progress);
        self.finished.notify_waiters();
    }

    /// Fails if a sync has ever failed.
    pub(super) fn check(&self) -> io::Result<()> {
        Ok(self.healthy().map(drop)?)
    }

    /// The progress, unless a sync has ever failed.
    fn healthy(&self) -> Result<MutexGuard<'_, Progress>, Errno> {
        let progress = self.progress.lock();
        progress.failure.map_or(Ok(progress), Err)
    }
}
