//! Turns the flushes of all workers into one `fdatasync` at a time.
//!
//! The kernel reports a lost write to only one sync on a file description, and then forgets it. So
//! syncs never overlap, every flush waits for one that started after it was called, and the first
//! failure is kept for good. They run on a thread of their own, so that no flush depends on another
//! worker being alive.

use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;
use tokio::sync::Notify;

use super::disk::Disk;
use super::threads::Threads;

#[derive(Debug)]
pub(super) struct Syncer {
    /// Has one thread at most, which is what keeps syncs apart.
    thread: Threads,
    progress: Mutex<Progress>,
    finished: Notify,
}

/// How many syncs have reached each stage.
#[derive(Debug, Default)]
struct Progress {
    queued: u64,
    started: u64,
    succeeded: u64,
    failure: Option<Errno>,
}

impl Syncer {
    pub(super) fn new() -> Self {
        let thread = Threads::new("nvmeof-sync", 1);
        Self { thread, progress: Mutex::default(), finished: Notify::new() }
    }

    pub(super) async fn flush(self: &Arc<Self>, disk: &Arc<Disk>) -> io::Result<()> {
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
    fn join_next_sync(self: &Arc<Self>, disk: &Arc<Disk>) -> io::Result<u64> {
        let mut progress = self.healthy()?;
        if progress.queued == progress.started {
            let (syncer, disk) = (Arc::clone(self), Arc::clone(disk));
            self.thread.spawn(move || syncer.sync(disk))?;
            progress.queued += 1;
        }
        Ok(progress.queued)
    }

    fn sync(&self, disk: Arc<Disk>) {
        let Ok(()) = self.healthy().map(|mut progress| progress.started += 1) else { return };
        let result = disk.sync();
        if let Err(errno) = result {
            let path = disk.watch.path();
            tracing::error!("cannot sync {path:?}, so flushes fail until it is reopened: {errno}");
        }
        // Whoever is woken may close the file and expect its locks to be gone.
        drop(disk);
        match result {
            Ok(()) => self.progress.lock().succeeded += 1,
            Err(errno) => self.progress.lock().failure = Some(errno),
        }
        self.finished.notify_waiters();
    }

    /// The progress, unless a sync has ever failed.
    fn healthy(&self) -> Result<MutexGuard<'_, Progress>, Errno> {
        let progress = self.progress.lock();
        progress.failure.map_or(Ok(progress), Err)
    }
}
