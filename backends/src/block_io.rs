//! The I/O that one worker does on a disk.

use std::io;
use std::ops::Range;

use nvmeof_io::{Buffer, Loan};
use tokio::task::yield_now;

/// How much the default methods move at a time, and so the largest block.
const CHUNK: u64 = 128 << 10;

/// One worker's access to a [`Backend`](crate::Backend). Only `read`, `write` and `flush` have to be written.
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
/// An error fails its own command and no other. The host gets the [`Status`](crate::Status) that it
/// holds, as `io::Error::other(status)` does, or has among its sources. Do Not Retry is passed on
/// too, and is always set for a flush or a durable write. Otherwise its [kind](io::ErrorKind) picks
/// the status:
///
/// | Kind | The host gets | It may retry |
/// |---|---|---|
/// | `StorageFull`, `QuotaExceeded` | Capacity Exceeded | No |
/// | `ReadOnlyFilesystem` | Namespace is Write Protected | No |
/// | `TimedOut`, `NotConnected`, `OutOfMemory`, except while making data durable | Internal Path Error | Yes, also on another path |
/// | Any other | Unrecovered Read Error for a read, else Write Fault | No |
pub trait BlockIo: 'static {
    /// Fills all of `buffer` from `offset`, and returns it.
    ///
    /// The buffer may hold the same host's earlier data, even of another namespace. So a sparse
    /// backend must write zeros for a hole, and cannot skip it.
    fn read(&self, offset: u64, buffer: Buffer) -> impl Future<Output = io::Result<Buffer>>;

    /// Writes all of `data` at `offset`. Every worker sees it afterwards; it need not be durable.
    ///
    /// Drop `data` by the time that the write completes, and copy what a cache is to keep. The buffer
    /// counts against its host's share of the pool, so a backend that keeps a few megabytes of them
    /// stops that host's I/O. The target logs a warning then.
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
    /// [`Backend::discard_zeroes`](crate::Backend::discard_zeroes) promises more.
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
        // Storage that is always ready would otherwise keep the worker for the whole command.
        yield_now().await;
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
        yield_now().await;
    }
    Ok(())
}
