//! A disk in a regular file or on a block device.

mod attachment;
mod disk;
mod error;
mod exclusive;
mod file_system;
mod geometry;
mod health;
mod identity;
mod inherited;
mod nowait;
mod nvme_ioctl;
mod nvmet;
mod options;
mod passthrough;
mod registered;
mod ring;
mod serial;
mod shared;
mod sync;
mod sys;
mod sysfs;
#[cfg(test)]
mod tests;
mod threads;
mod transfer;
mod tripwire;
mod watch;
mod worker;

use std::any::Any;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Once};

use async_trait::async_trait;
use tokio::sync::Semaphore;

use self::disk::{Disk, Offload};
pub use self::error::FileError;
use self::error::{Cause, lacks_descriptors};
pub use self::inherited::Inherited;
pub use self::options::{DirectIo, Engine, FileOptions};
pub use self::passthrough::{Passthrough, PassthroughOptions};
use self::ring::Ring;
use self::shared::SharedDisk;
use self::sync::Syncer;
use self::threads::Queue;
use self::worker::FileIo;
use crate::bounds::{span, within};
use crate::{Backend, Handle, Identity, Parcel, SmartLog, Worker};

/// How many blocking calls one file may have under way, beside a sync. It is fewer than its file
/// system may have, so that one busy file leaves some to the others.
const MAX_CALLS: usize = 32;

/// A regular file or a block device.
///
/// Reads and writes go through the chosen [`Engine`]. Syncs, discards, zeroing and copies run on
/// threads that all files share. There are at most 64, beside those that stalled storage holds. Two
/// stay, and the others end when they are idle. A request that finds no thread waits for one.
///
/// Flushes from all workers share one `fdatasync` at a time; once one has failed, every flush and
/// durable write fails until the file is opened again.
///
/// # Changes from outside
///
/// Storage may grow, and a file may be renamed. Storage that is found to have shrunk, lost its last
/// name or changed its media fails all I/O until it is opened again, and
/// [`failure`](Backend::failure) says why.
///
/// | Change | It is found |
/// |---|---|
/// | A file is truncated, even if it is then extended again | Before the next write, and before the next read returns |
/// | A device's media change, from Linux 5.15 | The same |
/// | A device shrinks | By I/O beyond its new end |
/// | The device is removed or loses its capacity, or ext4 or XFS shuts down | By I/O that fails, or by [`refresh_size`](Backend::refresh_size). I/O then fails with [`io::ErrorKind::NotConnected`] |
/// | A truncation, a shrink or a change of media, or a file is deleted or renamed over | By the next flush or [`refresh_size`](Backend::refresh_size) |
///
/// A write that is under way during a truncation can still extend the file, but nothing is read or
/// flushed afterwards. What another program writes or punches is not noticed. Nor is storage that
/// is back at its length before the next flush, if it is a device, a file that cannot be mapped, a
/// file that another machine cut, or one that was cut within its last page.
///
/// # Identity
///
/// | Storage | What names it |
/// |---|---|
/// | Block device | Its WWID, device-mapper or MD UUID, or serial number, and its partition |
/// | ZFS volume, or device-mapper device with no UUID | Its name, and its partition |
/// | Loop device | Its backing file and offset |
/// | File | A random id in the attribute `user.nvmeof.id`, with its inode and birth time |
/// | File that cannot have the attribute | Its file system, inode and birth time |
/// | Any other | Only where it is [attached](Identity::Attached): its place on the bus, its name in the kernel, or a file's path |
///
/// A file therefore keeps its identity when it is renamed, and a copy has another, as has its
/// twin in a Btrfs snapshot or ZFS clone. One in a block-for-block copy of the whole file system,
/// such as an LVM snapshot, has the identity of its original. Its
/// [`serial_number`](Backend::serial_number) differs if the device under the file system has a WWID
/// or an LVM, LUKS or MD UUID, except on Btrfs and ZFS, which name no one device.
///
/// # Runtime
///
/// With io_uring, a handle must be opened in a tokio `LocalSet` on a runtime with I/O
/// enabled. All files that are [opened on](Backend::open_on) one [`Worker`] share one ring, driven
/// by a task in the set that opened the first. [`Backend::open`] gives the file a ring of its own.
///
/// The storage is closed when the file, its handles and their requests are all gone. That can
/// block, so a worker that drops the last of them leaves it to another thread.
#[derive(Debug)]
pub struct File {
    disk: Arc<SharedDisk>,
    calls: Arc<Semaphore>,
    /// Lets one question about space or health at a time wait for the storage.
    inquiry: Arc<Semaphore>,
    is_nvme: bool,
    syncer: Arc<Syncer>,
    engine: Engine,
    may_fall_back: bool,
    identity: Identity,
    serial_number: Option<String>,
}

impl File {
    /// Opens `path`, which must exist. It is never created, truncated or extended.
    ///
    /// Storage that is mounted, is swap, backs a loop device, is served by the kernel's NVMe target,
    /// or is locked by another program such as QEMU is refused. Only read-only openers of a regular
    /// file may share it.
    ///
    /// This blocks: it syncs the file's id, and gives a holder that is exiting half a second.
    pub fn open(path: impl AsRef<Path>, options: &FileOptions) -> Result<Self, FileError> {
        let path = path.as_ref();
        Self::open_path(path, options).map_err(|cause| FileError::new(path, cause))
    }

    fn open_path(path: &Path, options: &FileOptions) -> Result<Self, Cause> {
        threads::start().map_err(Cause::NoThread)?;
        let disk = Disk::open(path, options)?;
        Ok(Self {
            engine: choose_engine(options.engine)?,
            may_fall_back: options.engine == Engine::Auto,
            identity: identity::of(&disk.file, path).map_err(Cause::Identity)?,
            serial_number: identity::serial_number(&disk.file.metadata()?),
            is_nvme: disk.is_device && health::is_nvme(disk.device),
            inquiry: Arc::new(Semaphore::new(1)),
            disk: Arc::new(SharedDisk::new(disk)),
            calls: Arc::new(Semaphore::new(MAX_CALLS)),
            syncer: Arc::default(),
        })
    }

    /// The engine in use, which is never [`Engine::Auto`].
    pub fn engine(&self) -> Engine {
        self.engine
    }

    /// Whether I/O bypasses the page cache.
    pub fn is_direct(&self) -> bool {
        self.disk.geometry.direct
    }

    /// Makes a call that may block, where it does not wait behind I/O.
    async fn inquire<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Disk) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let turn = Arc::clone(&self.inquiry).acquire_owned().await.map_err(io::Error::other)?;
        let disk = Arc::clone(&self.disk);
        let call = move || {
            let _turn = turn;
            call(&disk)
        };
        Queue::Sync(self.disk.device).run(call).await
    }
}

fn choose_engine(wanted: Engine) -> Result<Engine, Cause> {
    if wanted == Engine::Threads {
        return Ok(Engine::Threads);
    }
    match ring::probe() {
        Ok(()) => Ok(Engine::IoUring),
        Err(errno) if lacks_descriptors(&errno.into()) => Err(errno.into()),
        Err(errno) if wanted == Engine::IoUring => Err(Cause::NoIoUring(errno.into())),
        Err(errno) => {
            log_fallback(&errno.into());
            Ok(Engine::Threads)
        }
    }
}

fn log_fallback(cause: &io::Error) {
    static LOGGED: Once = Once::new();
    LOGGED.call_once(|| tracing::warn!("io_uring is unavailable, so files use threads: {cause}"));
}

#[async_trait(?Send)]
impl Backend for File {
    fn size(&self) -> u64 {
        self.disk.size()
    }

    async fn open(&self) -> io::Result<Handle> {
        self.open_on(&Worker::new()).await
    }

    async fn open_on(&self, worker: &Worker) -> io::Result<Handle> {
        self.disk.add_worker();
        let ring =
            match (self.engine == Engine::IoUring).then(|| Ring::of(worker, self.disk.device)) {
                Some(Err(cause)) if self.may_fall_back || lacks_descriptors(&cause) => {
                    log_fallback(&cause);
                    None
                }
                ring => ring.transpose()?,
            };
        Ok(Handle::new(FileIo::new(self, ring)))
    }

    fn block_size(&self) -> u32 {
        self.disk.geometry.block_size
    }

    fn physical_block_size(&self) -> u32 {
        self.disk.geometry.physical_block_size
    }

    fn atomic_write_size(&self) -> u32 {
        self.disk.geometry.atomic_write_size
    }

    fn optimal_io_size(&self) -> Option<u32> {
        self.disk.geometry.optimal_io_size
    }

    async fn allocated(&self) -> Option<u64> {
        if self.disk.is_device {
            return None;
        }
        let metadata = self.inquire(|disk| disk.file.metadata()).await.ok()?;
        // The count includes the file system's own records of the file.
        Some(metadata.blocks().saturating_mul(512).min(self.size()))
    }

    async fn next_allocated(&self, offset: u64) -> io::Result<Option<Range<u64>>> {
        if self.disk.is_device {
            return Ok(Some(offset..self.size()));
        }
        FileIo::new(self, None).blocking(move |disk| disk.next_data(offset)).await
    }

    async fn copy_from(
        &self,
        source: &dyn Backend,
        range: Range<u64>,
        destination: u64,
    ) -> io::Result<bool> {
        // Between file systems the kernel does no better, and one could stall the other's threads.
        let is_near = |it: &&Self| {
            !self.disk.is_device && !it.disk.is_device && it.disk.device == self.disk.device
        };
        let Some(source) = (source as &dyn Any).downcast_ref().filter(is_near) else {
            return Ok(false);
        };
        let (io, other) = (FileIo::new(self, None), Arc::clone(&source.disk));
        io.check_writable()?;
        let range = within(range, source.size())?;
        span(destination, range.end - range.start, self.size())?;
        Ok(io.blocking(move |disk| disk.copy(&other, range, destination)).await? == Offload::Done)
    }

    async fn health(&self) -> Option<SmartLog> {
        if !self.is_nvme {
            return None;
        }
        self.inquire(|disk| Ok(health::read(&disk.file, disk.device))).await.ok()?
    }

    fn identity(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }

    fn serial_number(&self) -> Option<String> {
        self.serial_number.clone()
    }

    fn has_write_cache(&self) -> bool {
        self.disk.is_open_for_writing && !self.disk.geometry.writes_through
    }

    fn failure(&self) -> Option<String> {
        self.disk.watch.failure().map(str::to_owned)
    }

    fn is_read_only(&self) -> bool {
        self.disk.read_only
    }

    fn discard_zeroes(&self) -> bool {
        self.disk.punches_holes
    }

    fn refresh_size(&self) -> io::Result<()> {
        self.disk.refresh_size()
    }

    async fn begin_handover(&self) -> io::Result<Parcel> {
        // The kernel has reported that once, and the other process would never hear of it.
        let lost = |cause| io::Error::other(format!("a sync has failed, and lost writes: {cause}"));
        self.syncer.check().map_err(lost)?;
        self.disk.file.set_in_handover(true);
        inherited::pack(&self.disk.file)
    }

    fn end_handover(&self) {
        self.disk.file.set_in_handover(false);
    }
}
