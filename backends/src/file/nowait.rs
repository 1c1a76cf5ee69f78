//! Which requests io_uring may start on the worker's own thread.
//!
//! It tries each there first, and asks the file system not to wait. Block devices and XFS honour
//! that. ext4 still waits for its journal to change a file's times, and for its device to look up an
//! extent. Other file systems are not relied on either.

use std::fs::File;

use rustix::fs::OFlags;

use super::file_system::FileSystem;

/// Whether a first try of each kind of request never waits for storage.
#[derive(Clone, Copy, Debug)]
pub(super) struct Nowait {
    pub(super) reads: bool,
    pub(super) writes: bool,
}

impl Nowait {
    /// Turns access times off if it may, and finds what then holds. A device has no `file_system`.
    pub(super) fn set_up(file: &File, file_system: Option<FileSystem>, direct: bool) -> Self {
        // A new access time waits for the journal. Only root and the file's owner may do without.
        let has_no_atime = rustix::fs::fcntl_getfl(file)
            .and_then(|flags| rustix::fs::fcntl_setfl(file, flags | OFlags::NOATIME))
            .is_ok();
        // A read that misses the page cache reads ahead, which waits for room in the device's queue.
        match file_system {
            None => Self { reads: direct, writes: true },
            Some(FileSystem::Xfs) => Self { reads: direct && has_no_atime, writes: true },
            // io_uring itself never tries a write to the page cache of ext4.
            Some(FileSystem::Ext4) => Self { reads: false, writes: !direct },
            Some(FileSystem::Nfs | FileSystem::Other) => Self { reads: false, writes: false },
        }
    }
}
