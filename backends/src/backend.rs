//! The two traits that make a backend.

use std::fmt::Debug;
use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use async_trait::async_trait;

use crate::{Buffer, Handle, Loan, Sharing, Worker};

/// How much the default methods move at a time, and so the largest block.
const CHUNK: u64 = 128 << 10;

/// A disk, as all workers share it. Its I/O goes through the [`BlockIo`] that each worker opens.
///
/// A backend that wraps another should pass on all of these methods, since the defaults know
/// nothing of the disk inside. To see every request, it should leave [`BlockIo::lend`] and
/// [`BlockIo::try_write`] to their defaults.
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

    /// Why its I/O fails until an operator acts, if it does. This must not block.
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

    /// Looks again at a size that others can change, so that [`size`](Self::size) is current.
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

/// One worker's access to a [`Backend`]. Only `read`, `write` and `flush` have to be written.
///
/// The target keeps these promises:
///
/// - Offsets and lengths are in bytes, aligned to the block size, inside the disk, and not zero
///   bytes long. A buffer is aligned to 4096 bytes and holds at most 1 MiB.
/// - While a range is being written nobody else reads or writes it, on any worker, except through
///   [`lend`](Self::lend).
/// - It polls every future to its end, unless that one panics. A panic fails only its own request,
///   whose range is then unlocked. So a future that hands work elsewhere must stop it, or wait for
///   it, when it is dropped.
///
/// A method must not block the thread: the worker has other disks and hosts to serve. Work that is
/// done at once costs no allocation and no task.
///
/// # Errors
///
/// An error fails its own command and no other. Its [kind](io::ErrorKind) picks the status:
///
/// | Kind | The host gets | It may retry |
/// |---|---|---|
/// | `StorageFull`, `QuotaExceeded` | Capacity Exceeded | No |
/// | `ReadOnlyFilesystem` | Namespace is Write Protected | No |
/// | `TimedOut`, `NotConnected`, `OutOfMemory`, except while making data durable | Internal Path Error | Yes, also on another path |
/// | Any other | Unrecovered Read Error for a read, else Write Fault | No |
pub trait BlockIo: 'static {
    /// Fills all of `buffer` from `offset`, and returns it.
    fn read(&self, offset: u64, buffer: Buffer) -> impl Future<Output = io::Result<Buffer>>;

    /// Writes all of `data` at `offset`. Every worker sees it afterwards; it need not be durable.
    fn write(&self, offset: u64, data: Buffer) -> impl Future<Output = io::Result<()>>;

    /// Makes every change that has completed, on any worker, durable.
    ///
    /// If that fails in a way that may have lost data, every later call must fail as well.
    fn flush(&self) -> impl Future<Output = io::Result<()>>;

    /// Writes `data` and makes it durable.
    fn write_durably(&self, offset: u64, data: Buffer) -> impl Future<Output = io::Result<()>> {
        async move {
            self.write(offset, data).await?;
            self.flush().await
        }
    }

    /// Makes `range` read as zeros. With `deallocate` the host would like its space freed too.
    fn write_zeroes(
        &self,
        range: Range<u64>,
        deallocate: bool,
    ) -> impl Future<Output = io::Result<()>> {
        let _ = deallocate;
        zero_by_writing(self, range)
    }

    /// Says that the host no longer needs `range`. Doing nothing is right, unless
    /// [`Backend::discard_zeroes`] promises more.
    fn discard(&self, range: Range<u64>) -> impl Future<Output = io::Result<()>> {
        let _ = range;
        async { Ok(()) }
    }

    /// Copies `source` to the range that starts at `destination`. The two do not overlap.
    fn copy(&self, source: Range<u64>, destination: u64) -> impl Future<Output = io::Result<()>> {
        copy_by_reading(self, source, destination)
    }

    /// Lends `range`, so that a fabric can send it without a copy. `None` makes the target read.
    ///
    /// The target takes no lock for this. A loan must show each write whole or not at all, and
    /// writes to its range must wait, without blocking the thread, until it ends.
    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        let _ = range;
        None
    }

    /// Does what `write` does, if that needs no waiting, straight from the fabric's memory. `false`
    /// means that nothing was changed, and makes the target call `write`.
    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        let _ = (offset, data);
        false
    }
}

pub(crate) fn chunks(range: Range<u64>) -> impl Iterator<Item = (u64, usize)> {
    let end = range.end;
    range.step_by(CHUNK as usize).map(move |offset| (offset, CHUNK.min(end - offset) as usize))
}

/// [`BlockIo::write_zeroes`] for storage that has no better way.
pub(crate) async fn zero_by_writing<T: BlockIo + ?Sized>(
    disk: &T,
    range: Range<u64>,
) -> io::Result<()> {
    for (offset, length) in chunks(range) {
        disk.write(offset, Buffer::zeroed(length)).await?;
        let_others_run().await;
    }
    Ok(())
}

/// [`BlockIo::copy`] for storage that has no better way.
pub(crate) async fn copy_by_reading<T: BlockIo + ?Sized>(
    disk: &T,
    source: Range<u64>,
    destination: u64,
) -> io::Result<()> {
    for (offset, length) in chunks(source.clone()) {
        let data = disk.read(offset, Buffer::zeroed(length)).await?;
        disk.write(destination + (offset - source.start), data).await?;
        let_others_run().await;
    }
    Ok(())
}

/// Storage that is always ready would otherwise keep the worker for a whole long command.
pub(crate) async fn let_others_run() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
