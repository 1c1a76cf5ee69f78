//! A disk, as all workers share it.

use std::any::Any;
use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use nvme_proto::log::SmartLog;

use crate::extension::Extension;
use crate::{Handle, Parcel, Sharing, Worker};

/// A disk, as all workers share it. Its I/O goes through the [`Handle`] that each worker opens.
///
/// Only [`size`](Self::size) and [`open`](Self::open) have to be written. The trait needs
/// `#[async_trait(?Send)]` on its implementations, as [`Extension`] does. [`Sharing`] needs
/// `#[async_trait]`, and [`BlockIo`](crate::BlockIo) has plain `async fn`s.
#[async_trait(?Send)]
pub trait Backend: Any + Debug + Send + Sync {
    /// The size in bytes.
    fn size(&self) -> u64;

    /// Opens the disk for the calling worker, which can `spawn_local` and has tokio's timers and I/O.
    async fn open(&self) -> io::Result<Handle>;

    /// Does what [`open`](Self::open) does, on `worker`. This is what the target calls.
    ///
    /// A backend implements it to share [state](Worker::local) among a worker's disks, or to
    /// [poll](Worker::spawn_poller) for their completions.
    async fn open_on(&self, worker: &Worker) -> io::Result<Handle> {
        let _ = worker;
        self.open().await
    }

    /// The backend that this one wraps. The other methods then default to that one's.
    ///
    /// The exceptions are those that would bypass the wrapper's [`BlockIo`](crate::BlockIo):
    /// [`discard_zeroes`](Self::discard_zeroes), [`next_allocated`](Self::next_allocated),
    /// [`copy_from`](Self::copy_from) and [`extension`](Self::extension).
    fn inner(&self) -> Option<&dyn Backend> {
        None
    }

    /// Says that the target has flushed the disk and dropped its handles, or has given up opening
    /// it. It may be opened again afterwards.
    async fn close(&self) {
        if let Some(inner) = self.inner() {
            inner.close().await;
        }
    }

    /// What every offset and length must be a multiple of: a power of two from 512 bytes to
    /// 128 KiB. The target refuses any other.
    fn block_size(&self) -> u32 {
        self.inner().map_or(512, Backend::block_size)
    }

    /// The smallest write that needs no read first: a power of two, the block size or more.
    fn physical_block_size(&self) -> u32 {
        self.inner().map_or(0, Backend::physical_block_size).max(self.block_size())
    }

    /// The largest aligned write that a loss of power leaves whole or undone: a power of two, the
    /// block size or more. Linux hosts show no larger physical block than this.
    fn atomic_write_size(&self) -> u32 {
        self.inner().map_or(0, Backend::atomic_write_size).max(self.block_size())
    }

    /// The size of write that the storage is fastest with, such as a RAID stripe.
    fn optimal_io_size(&self) -> Option<u32> {
        self.inner()?.optimal_io_size()
    }

    /// How many bytes of a thin disk take up space. `None` means that it is not thin, or cannot tell.
    ///
    /// The target waits a quarter of a second for this, and then drops the future.
    async fn allocated(&self) -> Option<u64> {
        self.inner()?.allocated().await
    }

    /// The first run of bytes from `offset` on that takes up space, or `None` if the rest is a hole.
    /// By default that is all the rest.
    async fn next_allocated(&self, offset: u64) -> io::Result<Option<Range<u64>>> {
        Ok(Some(offset..self.size()))
    }

    /// Copies `range` of another disk to `destination` in this one, if it has a better way than
    /// reading and writing, and says whether it did. The target has locked both ranges.
    async fn copy_from(
        &self,
        source: &dyn Backend,
        range: Range<u64>,
        destination: u64,
    ) -> io::Result<bool> {
        let _ = (source, range, destination);
        Ok(false)
    }

    /// The health of the media. Hosts get its warnings, temperatures, spare and wear, beside the
    /// target's own counts of I/O.
    ///
    /// The target waits a quarter of a second for this, and then drops the future.
    async fn health(&self) -> Option<SmartLog> {
        self.inner()?.health().await
    }

    /// What tells this disk from all others, in this run and the next. With `None` its namespace
    /// gets new identifiers at each start, which is right for contents that do not last.
    fn identity(&self) -> Option<Identity> {
        self.inner()?.identity()
    }

    /// What tells apart disks that report the same [`identity`](Self::identity), as cheap drives
    /// and block-for-block copies do.
    fn serial_number(&self) -> Option<String> {
        self.inner()?.serial_number()
    }

    /// Whether a loss of power can undo a write that has completed and has not been flushed.
    fn has_write_cache(&self) -> bool {
        self.inner().is_none_or(Backend::has_write_cache)
    }

    /// Why its I/O fails until it is opened again or an operator acts, if it does. This must not
    /// block. I/O to storage that is gone fails with [`io::ErrorKind::NotConnected`].
    fn failure(&self) -> Option<String> {
        self.inner()?.failure()
    }

    /// Whether the disk takes no writes.
    fn is_read_only(&self) -> bool {
        self.inner().is_some_and(Backend::is_read_only)
    }

    /// Whether discarded blocks always read as zeros.
    fn discard_zeroes(&self) -> bool {
        false
    }

    /// Looks again at a size that others can change, so that [`size`](Self::size) is current. It also
    /// finds a [`failure`](Self::failure) that no I/O has met yet, and fails with
    /// [`io::ErrorKind::NotConnected`] if the storage is gone.
    ///
    /// This may block. The target calls it on a thread of its own, where tokio's
    /// `Handle::current().block_on` can wait for remote storage, unless its workers are local.
    fn refresh_size(&self) -> io::Result<()> {
        self.inner().map_or(Ok(()), Backend::refresh_size)
    }

    /// How it agrees with the other servers that export it, if there can be any.
    fn sharing(&self) -> Option<Arc<dyn Sharing>> {
        self.inner()?.sharing()
    }

    /// Says that the disk is to be open in two processes, of which one at a time does I/O, and
    /// returns what the other needs to open it. Both processes call this, and I/O goes on meanwhile.
    ///
    /// If it is dropped before [`end_handover`](Self::end_handover), the disk is the other's, and
    /// must be left as it is. Storage that any process can open needs neither method.
    async fn begin_handover(&self) -> io::Result<Parcel> {
        match self.inner() {
            Some(inner) => inner.begin_handover().await,
            None => Ok(Parcel::default()),
        }
    }

    /// Says that this process has kept the disk, or has taken it over.
    fn end_handover(&self) {
        if let Some(inner) = self.inner() {
            inner.end_handover();
        }
    }

    /// What tells contents that have no [`identity`](Self::identity) from all others. It is the
    /// same in the process that takes them over. A disk that has neither cannot be handed over.
    fn volatile_id(&self) -> Option<u128> {
        self.inner()?.volatile_id()
    }

    /// The commands, log pages and command set that it has beyond read, write and flush.
    fn extension(&self) -> Option<Arc<dyn Extension>> {
        None
    }
}

/// Bytes that name a disk for as long as its contents last, or else the place where it is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Identity {
    /// No other disk anywhere has these: a WWID, or a random id stored with the data.
    Global(Vec<u8>),
    /// No other disk on this machine has these, but one on another machine may.
    Local(Vec<u8>),
    /// The disk has no name, and is known only by where it is attached.
    Attached {
        /// Where that is on this machine, such as a slot on a bus. Another disk may be there later.
        slot: Vec<u8>,
        /// Stays the same only while no other disk can have taken the slot.
        attachment: Vec<u8>,
    },
}
