//! Notices storage that shrinks, is deleted, is gone or has its media changed while it is open.
//!
//! A look only records what it finds. Whoever needs the answer asks [`Watch::check`] afterwards.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nvmeof_io::clock;
use parking_lot::RwLock;
use rustix::fs::{AtFlags, SeekFrom, StatxFlags};
use rustix::io::Errno;

use super::error::lacks_descriptors;
use super::file_system::FileSystem;
use super::sys;
use super::sysfs::{Device, Entry};
use super::tripwire::Tripwire;

/// How many glances a tripwire gets in one tick of the kernel, beside those that cannot wait.
const GLANCES_PER_TICK: u64 = 16;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Change {
    #[error("it has shrunk, or was truncated and extended again")]
    Shrunk,
    #[error("it was deleted, or another file was renamed over it")]
    Deleted,
    #[error("its media were changed")]
    Media,
    #[error("it was given another format")]
    Format,
    #[error("its device is gone")]
    Gone,
    #[error("its file system has shut down")]
    ShutDown,
}

#[derive(Debug)]
pub(super) struct Watch {
    path: PathBuf,
    subject: Subject,
    /// How much of the storage is served. It never falls.
    size: AtomicU64,
    /// A tick of the kernel, and in the low byte how often it has found the tripwire intact.
    glances: AtomicU64,
    /// That of the device, or of the one under the file.
    entry: Option<Entry>,
    failure: OnceLock<(Change, String)>,
}

#[derive(Debug)]
enum Subject {
    File {
        /// `None` where the file cannot be mapped, which leaves only its length to go by.
        tripwire: RwLock<Option<Tripwire>>,
        /// One that never had a name, such as a memfd, was not meant to last.
        is_named: bool,
        file_system: FileSystem,
    },
    Device {
        sequence: Option<u64>,
        is_removable: bool,
    },
}

impl Watch {
    pub(super) fn new(
        file: &File,
        metadata: &Metadata,
        path: &Path,
        size: u64,
    ) -> io::Result<Self> {
        let subject = if metadata.is_file() {
            Subject::File {
                tripwire: RwLock::new(set_tripwire(file, size)?),
                is_named: metadata.nlink() > 0,
                file_system: FileSystem::of(file),
            }
        } else {
            let disk = Device::numbered(metadata.rdev()).map(|device| device.whole_disk());
            let is_removable = disk.is_none_or(|disk| disk.is_removable());
            Subject::Device { sequence: sys::disk_sequence(file), is_removable }
        };
        Ok(Self {
            path: path.to_owned(),
            subject,
            size: size.into(),
            glances: 0.into(),
            entry: Entry::of(device_number(metadata)),
            failure: OnceLock::new(),
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    #[inline]
    pub(super) fn size(&self) -> u64 {
        self.size.load(Ordering::Acquire)
    }

    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.get().map(|(_, failure)| failure.as_str())
    }

    /// Fails if any look has found a change.
    #[inline]
    pub(super) fn check(&self) -> io::Result<()> {
        let Some((change, failure)) = self.failure.get() else { return Ok(()) };
        let kind = match change {
            Change::Gone | Change::ShutDown => io::ErrorKind::NotConnected,
            Change::Shrunk | Change::Deleted | Change::Media | Change::Format => {
                io::ErrorKind::Other
            }
        };
        Err(io::Error::new(kind, failure.as_str()))
    }

    #[cold]
    pub(super) fn record(&self, change: Change) {
        let path = &self.path;
        let failure = format!("{path:?} fails all I/O until it is opened again: {change}");
        if self.failure.set((change, failure.clone())).is_ok() {
            tracing::error!("{failure}");
        }
    }

    /// Looks for what would make a read wrong or a write harmful. It takes at most one system call,
    /// which does not wait for healthy storage.
    pub(super) fn glance(&self, file: &File) {
        match &self.subject {
            _ if self.failure().is_some() => {}
            Subject::File { tripwire, .. } => match &*tripwire.read() {
                Some(tripwire) if tripwire.is_intact() => self.count_glance(),
                Some(_) => self.record(Change::Shrunk),
                None => self.glance_at_length(file),
            },
            Subject::Device { sequence, is_removable: true } => self.look_at_media(file, *sequence),
            // The kernel itself fails I/O beyond the end of a device.
            Subject::Device { .. } => {}
        }
    }

    fn count_glance(&self) {
        let (tick, counted) = (clock::tick() << 8, self.glances.load(Ordering::Relaxed));
        let count = if counted & !0xff == tick { counted & 0xff } else { 0 };
        if count < GLANCES_PER_TICK {
            self.glances.store(tick | (count + 1), Ordering::Relaxed);
        }
    }

    /// Whether a busy file can do without a glance until the next tick. A tripwire stays tripped,
    /// so it is enough that each sync, and each read that finds zeros, looks at it.
    #[inline]
    pub(super) fn has_had_its_glances(&self) -> bool {
        self.glances.load(Ordering::Relaxed) == clock::tick() << 8 | GLANCES_PER_TICK
    }

    /// What a write that ends at `end` needs beside a glance, which misses a cut in the last page.
    #[inline]
    pub(super) fn glance_at_tail(&self, file: &File, end: u64) {
        let is_near_end = self.size().saturating_sub(end) < rustix::param::page_size() as u64;
        if is_near_end && matches!(self.subject, Subject::File { .. }) {
            self.glance_at_length(file);
        }
    }

    fn glance_at_length(&self, file: &File) {
        let size = self.size();
        if status(file, AtFlags::STATX_DONT_SYNC).is_ok_and(|(length, _)| length < size) {
            self.record(Change::Shrunk);
        }
    }

    fn look_at_media(&self, device: &File, sequence: Option<u64>) {
        if sequence.is_some() && sys::disk_sequence(device) != sequence {
            self.record(if sys::capacity(device) == Ok(0) { Change::Gone } else { Change::Media });
        }
    }

    /// Looks whether the storage is still there, which I/O shows only by failing. This may block.
    pub(super) fn look_for_removal(&self, file: &File) {
        // These refuse even an empty read once they have shut down, and only then.
        let can_tell = matches!(
            self.subject,
            Subject::File { file_system: FileSystem::Ext4 | FileSystem::Xfs, .. }
        );
        if self.entry.as_ref().is_some_and(Entry::is_gone) {
            self.record(Change::Gone);
        } else if can_tell && rustix::io::pread(file, &mut [0u8; 0], 0) == Err(Errno::IO) {
            self.record(Change::ShutDown);
        }
    }

    /// Looks for every other change, which may block. Returns the length, or why it could not look.
    pub(super) fn inspect(&self, file: &File) -> Result<u64, Errno> {
        let size = self.size();
        let length = match &self.subject {
            _ if self.failure().is_some() => size,
            Subject::File { is_named, file_system, .. } => {
                let (length, has_links) = match status(file, AtFlags::empty()) {
                    Err(Errno::STALE | Errno::NOENT) => (size, false),
                    status => status?,
                };
                if *is_named
                    && (!has_links || *file_system == FileSystem::Nfs && is_set_aside(file))
                {
                    self.record(Change::Deleted);
                }
                self.glance(file);
                length
            }
            Subject::Device { sequence, .. } => {
                self.look_at_media(file, *sequence);
                let capacity = sys::capacity(file)?;
                if capacity == 0 {
                    self.record(Change::Gone);
                }
                capacity
            }
        };
        if length < size {
            self.record(Change::Shrunk);
        }
        Ok(length)
    }

    /// Serves `size` bytes from here on, if that is more and nothing has changed.
    pub(super) fn grow(&self, file: &File, size: u64) -> io::Result<()> {
        if size <= self.size() || self.failure().is_some() {
            return Ok(());
        }
        let Subject::File { tripwire, .. } = &self.subject else {
            self.size.fetch_max(size, Ordering::Release);
            return Ok(());
        };
        // The old one is looked at after the new one is set, so that no moment goes unwatched.
        let mut other = set_tripwire(file, size)?;
        self.glance(file);
        let mut tripwire = tripwire.write();
        if self.failure().is_none() && self.size.fetch_max(size, Ordering::Release) < size {
            std::mem::swap(&mut *tripwire, &mut other);
        }
        Ok(())
    }
}

/// `None` if the file cannot have one. A passing lack of descriptors must not leave it without.
fn set_tripwire(file: &File, size: u64) -> io::Result<Option<Tripwire>> {
    match Tripwire::set(file, size) {
        Err(error) if lacks_descriptors(&error) => Err(error),
        tripwire => Ok(tripwire.ok()),
    }
}

/// The number of a block device, or of the file system that a file is on.
pub(super) fn device_number(metadata: &Metadata) -> u64 {
    if metadata.is_file() { metadata.dev() } else { metadata.rdev() }
}

/// Unlike `stat`, this works for devices. All I/O names its offset, so seeking disturbs none.
pub(super) fn length(file: &File) -> Result<u64, Errno> {
    rustix::fs::seek(file, SeekFrom::End(0))
}

/// The length of a regular file, and whether it has a name.
fn status(file: &File, flags: AtFlags) -> Result<(u64, bool), Errno> {
    // From Linux 6.13, asking for the times as well would make the next write log new ones.
    let wanted = StatxFlags::SIZE | StatxFlags::NLINK;
    match rustix::fs::statx(file, c"", flags | AtFlags::EMPTY_PATH, wanted) {
        Err(Errno::NOSYS) => rustix::fs::fstat(file).map(|it| (it.st_size as u64, it.st_nlink > 0)),
        status => status.map(|it| (it.stx_size, it.stx_nlink > 0)),
    }
}

/// NFS renames a file that is deleted while it is open, and removes it when it is closed.
fn is_set_aside(file: &File) -> bool {
    let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
    let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix(".nfs"));
    number.is_some_and(|it| it.len() >= 16 && it.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_mapped_is_watched_by_its_length() {
        let file = tempfile::tempfile().unwrap();
        file.set_len(1 << 20).unwrap();
        let subject = Subject::File {
            tripwire: RwLock::new(None),
            is_named: false,
            file_system: FileSystem::Other,
        };
        let watch = Watch {
            subject,
            ..Watch::new(&file, &file.metadata().unwrap(), "".as_ref(), 1 << 20).unwrap()
        };
        watch.glance(&file);
        watch.check().unwrap();
        file.set_len(512).unwrap();
        watch.glance(&file);
        watch.check().unwrap_err();
    }

    #[test]
    fn the_name_that_nfs_gives_a_deleted_file_is_known() {
        let directory = tempfile::tempdir().unwrap();
        let is_set_aside = |name| is_set_aside(&File::create(directory.path().join(name)).unwrap());
        assert_eq!([".nfs00000000000a41f300000002", ".nfs.img"].map(is_set_aside), [true, false]);
    }
}
