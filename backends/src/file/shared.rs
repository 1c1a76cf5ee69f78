//! Keeps a disk open for all who use it, and keeps its closing off the workers.

use std::ops::Deref;
use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use super::disk::Disk;
use super::threads::Queue;

/// Everything in flight keeps this alive, and with it the descriptor and its locks.
#[derive(Debug)]
pub(super) struct SharedDisk {
    /// `None` only while this is dropped.
    disk: Option<Disk>,
    workers: Mutex<Vec<ThreadId>>,
}

impl SharedDisk {
    pub(super) fn new(disk: Disk) -> Self {
        Self { disk: Some(disk), workers: Mutex::default() }
    }

    /// Notes that the calling thread is a worker.
    pub(super) fn add_worker(&self) {
        let (mut workers, this) = (self.workers.lock(), thread::current().id());
        if !workers.contains(&this) {
            workers.push(this);
        }
    }
}

impl Deref for SharedDisk {
    type Target = Disk;

    #[inline]
    fn deref(&self) -> &Disk {
        self.disk.as_ref().expect("only dropping takes the disk")
    }
}

impl Drop for SharedDisk {
    fn drop(&mut self) {
        // Closing writes back a device's page cache, frees a deleted file, and asks an NFS server.
        let is_on_worker = self.workers.get_mut().contains(&thread::current().id())
            && tokio::runtime::Handle::try_current().is_ok();
        if let Some(disk) = self.disk.take_if(|_| is_on_worker) {
            Queue::Sync(disk.device).spawn(|| drop(disk));
        }
    }
}
