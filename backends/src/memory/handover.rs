//! Moving a disk into memory that another process can map, and back, while it is served.
//!
//! It does not stay there, since shared memory seldom gets huge pages, and reading it allocates
//! what was never written. One step moves at a time under its range lock, so no page is held twice.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use nvmeof_io::Access;
use rustix::fs::{FallocateFlags, MemfdFlags, SeekFrom};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use tokio::sync::{Mutex, oneshot};
use uuid::Uuid;

use super::{Mapping, STEP};
use crate::Parcel;

/// The bytes of a parcel are this, and then the id of the disk.
const LABEL: &[u8] = b"memory";
const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
/// Before the disk moves back, the hosts that have waited are served and the old process ends.
const UNSHARE_DELAY: Duration = Duration::from_millis(100);

#[derive(Debug, Default)]
pub(super) struct Sharer {
    /// The shared memory, while any of the disk is in it. It is held for as long as steps move.
    file: Arc<Mutex<Option<File>>>,
    /// The disk is there up to this byte. It passes a step only while that is locked.
    end: AtomicU64,
    /// Counts the calls that begin or end a handover. Only the latest goes on moving steps.
    calls: AtomicU64,
}

impl Sharer {
    /// Whether all of `range`, which must be locked, is in shared memory.
    #[inline]
    pub(super) fn has(&self, range: &Range<u64>) -> bool {
        range.end <= self.end.load(Relaxed)
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Share,
    Unshare,
}

impl Mapping {
    pub(super) fn unpack(parcel: &Parcel) -> io::Result<Self> {
        let id = parcel.bytes().strip_prefix(LABEL).and_then(|it| Uuid::from_slice(it).ok());
        let Some((id, descriptor)) = id.zip(parcel.descriptor()) else {
            return Err(Parcel::malformed("that was no disk in memory"));
        };
        let file = File::from(descriptor.try_clone()?);
        let mut this = Self::new(file.metadata()?.len())?;
        // SAFETY: nothing else has the mapping yet.
        unsafe { this.remap(&(0..this.size), Some(&file)) }?;
        this.id = id;
        this.sharer.end = this.size.into();
        this.sharer.file = Arc::new(Mutex::new(Some(file)));
        Ok(this)
    }

    pub(super) async fn share(self: &Arc<Self>) -> io::Result<Parcel> {
        self.start_moving(Direction::Share)?.await.map_err(io::Error::other)??;
        let file = self.sharer.file.lock().await;
        let file = file.as_ref().ok_or(io::ErrorKind::Interrupted)?.try_clone()?;
        Ok(Parcel::new([LABEL, self.id.as_bytes()].concat()).with_descriptor(file))
    }

    /// If this fails the disk stays in shared memory, where it is only slower.
    pub(super) fn unshare(self: &Arc<Self>) {
        _ = self.start_moving(Direction::Unshare);
    }

    /// On a thread of its own, since it takes about a second for each GiB that has been written.
    fn start_moving(
        self: &Arc<Self>,
        direction: Direction,
    ) -> io::Result<oneshot::Receiver<io::Result<()>>> {
        let call = self.sharer.calls.fetch_add(1, Relaxed) + 1;
        let (this, file) = (Arc::downgrade(self), Arc::clone(&self.sharer.file));
        let (report, moved) = oneshot::channel();
        let run = move || {
            if let Direction::Unshare = direction {
                std::thread::sleep(UNSHARE_DELAY);
            }
            let runtime = tokio::runtime::Builder::new_current_thread().build()?;
            runtime
                .block_on(async { move_all(&this, &mut *file.lock().await, direction, call).await })
        };
        let thread = std::thread::Builder::new().name("nvmeof-memory".to_owned());
        thread.spawn(move || _ = report.send(run())).map(|_| moved)
    }

    async fn share_step(&self, file: &File, step: Range<u64>) -> io::Result<()> {
        let _held = self.lock.lock(step.clone(), Access::Exclusive).await;
        if !self.huge_pages.is_untouched(&step) {
            // SAFETY: the range is locked.
            for (start, data) in without_zeros(step.start, unsafe { &*self.bytes(step.clone()) }) {
                file.write_all_at(data, start)?;
            }
        }
        // SAFETY: the range is locked exclusively, and the file has its bytes.
        unsafe { self.remap(&step, Some(file)) }?;
        self.sharer.end.store(step.end, Relaxed);
        Ok(())
    }

    async fn unshare_step(&self, file: &File, step: Range<u64>) -> io::Result<()> {
        let held = self.lock.lock(step.clone(), Access::Exclusive).await;
        let runs = read_data(file, &step)?;
        // SAFETY: the range is locked exclusively, and gets its bytes back below.
        if let Err(error) = unsafe { self.remap(&step, None) } {
            // SAFETY: as above. The failure may have left nothing mapped there.
            unsafe { self.remap(&step, Some(file)) }.unwrap_or_else(|_| std::process::abort());
            return Err(error);
        }
        self.sharer.end.store(step.start, Relaxed);
        self.huge_pages.forget(&step);
        for (start, data) in runs.iter().flat_map(|(start, run)| without_zeros(*start, run)) {
            let range = start..start + data.len() as u64;
            // SAFETY: the range is locked exclusively.
            self.store(range.clone(), unsafe { &mut *self.bytes(range) }, data);
        }
        drop(held);
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        Ok(rustix::fs::fallocate(file, punch, step.start, STEP)?)
    }

    /// Puts the same range of `file`, or else private zeros, in the place of `range`.
    ///
    /// # Safety
    ///
    /// Nothing may refer to those bytes. The range starts at a step, and ends at one or at the end.
    unsafe fn remap(&self, range: &Range<u64>, file: Option<&File>) -> io::Result<()> {
        let bytes = self.bytes(range.clone());
        let (start, length) = (bytes.cast(), bytes.len());
        // SAFETY: these pages are this mapping's own, and stay mapped for reading and writing.
        unsafe {
            match file {
                Some(file) => {
                    let flags = MapFlags::SHARED | MapFlags::FIXED;
                    mm::mmap(start, length, READ_WRITE, flags, file, range.start)
                }
                None => mm::mmap_anonymous(
                    start,
                    length,
                    READ_WRITE,
                    MapFlags::PRIVATE | MapFlags::FIXED,
                ),
            }?;
            // As on the rest, so that the kernel joins the two into one mapping again.
            _ = mm::madvise(start, length, Advice::LinuxNoHugepage);
            if file.is_some() {
                // Otherwise unmapping marks each page as recently used, which is slow.
                _ = mm::madvise(start, length, Advice::Random);
            }
        }
        Ok(())
    }
}

/// Moves steps until all are done, a later call has come, or the disk is gone.
async fn move_all(
    mapping: &Weak<Mapping>,
    shared: &mut Option<File>,
    direction: Direction,
    call: u64,
) -> io::Result<()> {
    while let Some(it) = mapping.upgrade().filter(|it| it.sharer.calls.load(Relaxed) == call) {
        // A worker on this core gets it now, and not in the middle of a step that is locked.
        std::thread::yield_now();
        let end = it.sharer.end.load(Relaxed);
        match (direction, &*shared) {
            (Direction::Share, None) => {
                let file = File::from(rustix::fs::memfd_create("disk", MemfdFlags::CLOEXEC)?);
                file.set_len(it.size)?;
                *shared = Some(file);
            }
            (Direction::Share, Some(_)) if end == it.size => return Ok(()),
            (Direction::Share, Some(file)) => {
                it.share_step(file, end..it.size.min(end + STEP)).await?;
            }
            (Direction::Unshare, Some(file)) if end > 0 => {
                it.unshare_step(file, (end - 1) / STEP * STEP..end).await?;
            }
            (Direction::Unshare, _) => {
                *shared = None;
                return Ok(());
            }
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

/// The runs of `range` that are no holes, each with where it starts.
fn read_data(file: &File, range: &Range<u64>) -> io::Result<Vec<(u64, Vec<u8>)>> {
    let (mut runs, mut offset) = (Vec::new(), range.start);
    loop {
        // All later steps have been punched out, so no search goes far.
        let start = match rustix::fs::seek(file, SeekFrom::Data(offset)) {
            Ok(start) if start < range.end => start,
            Ok(_) | Err(Errno::NXIO) => return Ok(runs),
            Err(errno) => return Err(errno.into()),
        };
        offset = rustix::fs::seek(file, SeekFrom::Hole(start))?.min(range.end);
        let mut data = vec![0; (offset - start) as usize];
        file.read_exact_at(&mut data, start)?;
        runs.push((start, data));
    }
}

/// The runs of pages in `bytes` that are not all zeros, each with where it is if `bytes` are at
/// `offset`.
fn without_zeros(offset: u64, bytes: &[u8]) -> Vec<(u64, &[u8])> {
    let page_size = rustix::param::page_size();
    let has_data = |page: &[u8]| page[0] != 0 || page[1..] != page[..page.len() - 1];
    let (pages, mut runs) = (Vec::from_iter(bytes.chunks(page_size).map(has_data)), Vec::new());
    let mut start = 0;
    for run in pages.chunk_by(bool::eq) {
        let end = bytes.len().min(start + run.len() * page_size);
        runs.extend(run[0].then(|| (offset + start as u64, &bytes[start..end])));
        start = end;
    }
    runs
}
