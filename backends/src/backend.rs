//! A disk, as all workers share it.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Handle, Sharing, Worker};

/// A disk, as all workers share it. Its I/O goes through the [`Handle`] that each worker opens.
///
/// A backend that wraps another should pass on all of these methods, since the defaults know
/// nothing of the disk inside. To see every request, it should leave
/// [`lend`](crate::BlockIo::lend) and [`try_write`](crate::BlockIo::try_write) to their defaults.
#[async_trait(?Send)]
pub trait Backend: Debug + Send + Sync + 'static {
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

    /// What every offset and length must be a multiple of: a power of two from 512 bytes to
    /// 128 KiB. The target refuses any other.
    fn block_size(&self) -> u32 {
        512
    }

    /// The smallest write that needs no read first: a power of two, the block size or more.
    fn physical_block_size(&self) -> u32 {
        self.block_size()
    }

    /// What tells this disk from all others, in this run and the next. With `None` its namespace
    /// gets new identifiers at each start, which is right for contents that do not last.
    fn identity(&self) -> Option<Identity> {
        None
    }

    /// What tells apart disks that report the same [`identity`](Self::identity), as cheap drives
    /// and block-for-block copies do.
    fn serial_number(&self) -> Option<String> {
        None
    }

    /// Whether a loss of power can undo a write that has completed and has not been flushed.
    fn has_write_cache(&self) -> bool {
        true
    }

    /// Why its I/O fails until it is opened again or an operator acts, if it does. This must not
    /// block. I/O to storage that is gone fails with [`io::ErrorKind::NotConnected`].
    fn failure(&self) -> Option<String> {
        None
    }

    /// Whether the disk takes no writes.
    fn is_read_only(&self) -> bool {
        false
    }

    /// Whether discarded blocks always read as zeros.
    fn discard_zeroes(&self) -> bool {
        false
    }

    /// Looks again at a size that others can change, so that [`size`](Self::size) is current. It also
    /// finds a [`failure`](Self::failure) that no I/O has met yet, and fails with
    /// [`io::ErrorKind::NotConnected`] if the storage is gone. This may block.
    fn refresh_size(&self) -> io::Result<()> {
        Ok(())
    }

    /// How it agrees with the other servers that export it, if there can be any.
    fn sharing(&self) -> Option<Arc<dyn Sharing>> {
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
