//! The open file, and the blocking calls that are made on it.

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use rustix::fs::{FallocateFlags, SeekFrom};
use rustix::io::{Errno, retry_on_intr};

use super::error::{Cause, is_gone};
use super::exclusive::Exclusive;
use super::file_system::FileSystem;
use super::geometry::{Geometry, SECTOR};
use super::nowait::Nowait;
use super::watch::{Change, Watch, device_number, length};
use super::{FileOptions, sys};

const PUNCH: FallocateFlags = FallocateFlags::PUNCH_HOLE.union(FallocateFlags::KEEP_SIZE);
const ZERO: FallocateFlags = FallocateFlags::ZERO_RANGE.union(FallocateFlags::KEEP_SIZE);

/// Whether the kernel did the work. If not, it has to be done by reading and writing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Offload {
    Done,
    Unsupported,
}

#[derive(Debug)]
pub(super) struct Disk {
    pub(super) file: Exclusive,
    pub(super) geometry: Geometry,
    pub(super) watch: Watch,
    pub(super) nowait: Nowait,
    /// The number of the block device or file system. What has the same stalls together.
    pub(super) device: u64,
    pub(super) is_device: bool,
    pub(super) read_only: bool,
    /// Whether it may have writes to flush. Those of an inherited file may be another process's.
    pub(super) is_open_for_writing: bool,
    pub(super) punches_holes: bool,
    /// The length at the last refresh, so that each is warned of once.
    refreshed: AtomicU64,
    #[cfg(test)]
    pub(super) hooks: super::tests::Hooks,
}

impl Disk {
    pub(super) fn open(path: &Path, options: &FileOptions) -> Result<Self, Cause> {
        let inherited = options.inherited.take(&fs::metadata(path)?);
        let is_inherited = inherited.is_some();
        let file = match inherited {
            Some(file) => Exclusive::inherit(file, options.read_only)?,
            None => Exclusive::open(path, options.read_only)?,
        };
        let (metadata, length) = (file.metadata()?, length(&file)?);
        if length == 0 {
            return Err(if metadata.is_file() { Cause::Empty } else { Cause::NoCapacity });
        }
        let geometry = match is_inherited {
            true => Geometry::inherit(&file, &metadata, options.direct)?,
            false => Geometry::set_up(&file, &metadata, options.direct)?,
        };
        if length < geometry.block_size.into() {
            return Err(Cause::TooSmall(geometry.block_size));
        }
        let file_system = metadata.is_file().then(|| FileSystem::of(&file));
        let nowait = Nowait::set_up(&file, file_system, geometry.direct);
        // A hole well past the end changes nothing, but fails if holes are not supported.
        let punches_holes = metadata.is_file()
            && !options.read_only
            && !options.keep_allocated
            && rustix::fs::fallocate(&*file, PUNCH, length.saturating_add(1 << 30), 1).is_ok();
        let size = length - length % u64::from(geometry.block_size);
        Ok(Self {
            watch: Watch::new(&file, &metadata, path, size)?,
            nowait,
            device: device_number(&metadata),
            refreshed: length.into(),
            is_open_for_writing: file.is_open_for_writing()?,
            file,
            geometry,
            is_device: !metadata.is_file(),
            read_only: options.read_only,
            punches_holes,
            #[cfg(test)]
            hooks: Default::default(),
        })
    }

    pub(super) fn size(&self) -> u64 {
        self.watch.size()
    }

    pub(super) fn refresh_size(&self) -> io::Result<()> {
        self.watch.look_for_removal(&self.file);
        let length = self.watch.inspect(&self.file)?;
        let tail = length % u64::from(self.geometry.block_size);
        self.watch.grow(&self.file, length - tail)?;
        let is_new = self.refreshed.swap(length, Ordering::Relaxed) != length;
        if is_new && tail >= SECTOR.into() && self.watch.failure().is_none() {
            tracing::warn!(
                "{:?} has grown to end in a part of a block, which O_DIRECT cannot reach; those \
                 {tail} bytes are not served until it is opened again",
                self.watch.path()
            );
        }
        match self.watch.check() {
            Err(gone) if gone.kind() == io::ErrorKind::NotConnected => Err(gone),
            _ => Ok(()),
        }
    }

    /// See [`Watch::glance`].
    pub(super) fn glance(&self) {
        self.watch.glance(&self.file);
    }

    /// Fails if the storage has changed. This may block.
    pub(super) fn inspect(&self) -> io::Result<()> {
        self.watch.inspect(&self.file)?;
        self.watch.check()
    }

    /// Looks for a lasting cause of `error`, and records it. This may block.
    pub(super) fn diagnose(&self, error: &io::Error) {
        // A file system may mean something else by these errors.
        if self.is_device && is_gone(error) {
            self.watch.record(Change::Gone);
        }
        self.watch.look_for_removal(&self.file);
        let _ = self.watch.inspect(&self.file);
        if error.kind() == io::ErrorKind::UnexpectedEof {
            self.watch.record(Change::Shrunk);
        }
    }

    /// Only the [`Syncer`](super::sync::Syncer) may call this.
    pub(super) fn sync(&self) -> Result<(), Errno> {
        let sync = || rustix::fs::fdatasync(&*self.file);
        #[cfg(test)]
        let sync = || self.hooks.around_sync(sync);
        sync().inspect_err(|&errno| self.diagnose(&errno.into()))?;
        // Syncing a file that has lost its name or its end succeeds.
        self.watch.inspect(&self.file).map(drop)
    }

    pub(super) fn zero(&self, range: Range<u64>, deallocate: bool) -> io::Result<Offload> {
        self.inspect()?;
        let deallocate = deallocate && (self.is_device || self.punches_holes);
        for mode in deallocate.then_some(PUNCH).into_iter().chain([ZERO]) {
            let length = range.end - range.start;
            match retry_on_intr(|| rustix::fs::fallocate(&*self.file, mode, range.start, length)) {
                Ok(()) => return Ok(Offload::Done),
                Err(errno) if is_unsupported(errno) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(Offload::Unsupported)
    }

    pub(super) fn discard_on_device(&self, range: Range<u64>) -> io::Result<()> {
        self.inspect()?;
        match retry_on_intr(|| sys::discard(&self.file, range.clone())) {
            Err(errno) if !is_unsupported(errno) => Err(errno.into()),
            _ => Ok(()),
        }
    }

    /// The first run of a file's data from `offset` on.
    pub(super) fn next_data(&self, offset: u64) -> io::Result<Option<Range<u64>>> {
        // All I/O names its offset, so seeking disturbs none.
        let start = match rustix::fs::seek(&*self.file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => return Ok(None),
            start => start?,
        };
        Ok(Some(start..rustix::fs::seek(&*self.file, SeekFrom::Hole(start))?))
    }

    /// Copies `source` of `other`, which may be this file. The two share extents where they can.
    pub(super) fn copy(
        &self,
        other: &Self,
        source: Range<u64>,
        mut destination: u64,
    ) -> io::Result<Offload> {
        self.inspect()?;
        let mut position = source.start;
        while position < source.end {
            let length = (source.end - position).min(1 << 30) as usize;
            let (from, to) = (Some(&mut position), Some(&mut destination));
            match rustix::fs::copy_file_range(&*other.file, from, &*self.file, to, length) {
                Ok(1..) | Err(Errno::INTR) => {}
                // Container policies that predate the call answer EPERM.
                Ok(0) | Err(Errno::XDEV | Errno::PERM) => return Ok(Offload::Unsupported),
                Err(errno) if is_unsupported(errno) => return Ok(Offload::Unsupported),
                Err(errno) => return Err(errno.into()),
            }
        }
        // A source that was cut and extended again would have given zeros.
        other.glance();
        other.watch.check().map(|()| Offload::Done)
    }
}

fn is_unsupported(errno: Errno) -> bool {
    matches!(errno, Errno::NOTSUP | Errno::NOSYS | Errno::NOTTY | Errno::NODEV | Errno::INVAL)
}
