//! A disk in anonymous memory.
//!
//! The mapping is reached only while the range in question is held in its [`RangeLock`]. Every
//! `unsafe` block here relies on that, and on nothing that callers promise.
#![allow(unsafe_code)]

mod cache;
mod handover;
mod huge_pages;

use std::io;
use std::ops::Range;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use memmap2::{MmapMut, MmapRaw};
use nvmeof_io::{Access, RangeGuard, RangeLock};
use rustix::mm::{self, Advice};
use uuid::Uuid;

use self::handover::Sharer;
use self::huge_pages::{HUGE_PAGE, HugePages};
use crate::bounds::{span, within};
use crate::{Backend, BlockIo, Buffer, Handle, Lender, Loan, Parcel};

/// How much is zeroed or copied between readings of the clock.
const STEP: u64 = HUGE_PAGE;

/// How long zeroing or copying keeps the worker before it yields.
const TIME_SLICE: Duration = Duration::from_micros(200);

/// A disk in memory. It starts as zeros, and takes up only the pages that have been written.
///
/// Reads are sent straight from it, and discarding gives pages back to the system. Parts that are
/// written densely or in sequence get transparent huge pages.
#[derive(Debug)]
pub struct Memory(Arc<Mapping>);

impl Memory {
    /// Maps `size` bytes.
    ///
    /// # Errors
    ///
    /// If `size` is zero, or more than the system is willing to promise.
    pub fn new(size: u64) -> io::Result<Self> {
        let mapping = Mapping::new(size).map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot map {size} bytes of memory: {cause}"))
        })?;
        Ok(Self(Arc::new(mapping)))
    }

    /// Goes on with the disk that [`begin_handover`](Backend::begin_handover) has packed in another
    /// process. It must not be used before that has stopped.
    ///
    /// # Errors
    ///
    /// If `parcel` is not that of a disk in memory.
    pub fn take_over(parcel: &Parcel) -> io::Result<Self> {
        Mapping::unpack(parcel).map(Arc::new).map(Self)
    }
}

#[async_trait(?Send)]
impl Backend for Memory {
    fn size(&self) -> u64 {
        self.0.size
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(MemoryIo(Rc::new(View(Arc::clone(&self.0))))))
    }

    fn has_write_cache(&self) -> bool {
        false
    }

    fn discard_zeroes(&self) -> bool {
        true
    }

    async fn begin_handover(&self) -> io::Result<Parcel> {
        self.0.share().await
    }

    fn end_handover(&self) {
        self.0.unshare();
    }

    fn volatile_id(&self) -> Option<u128> {
        Some(self.0.id.as_u128())
    }
}

#[derive(Debug)]
struct Mapping {
    map: MmapRaw,
    size: u64,
    lock: RangeLock,
    huge_pages: HugePages,
    id: Uuid,
    sharer: Sharer,
}

impl Mapping {
    fn new(size: u64) -> io::Result<Self> {
        let length = isize::try_from(size).map_err(|_| io::ErrorKind::OutOfMemory)? as usize;
        if length == 0 {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a disk cannot be empty"));
        }
        let map = MmapRaw::from(MmapMut::map_anon(length)?);
        let (huge_pages, lock) = (HugePages::new(&map), RangeLock::new());
        Ok(Self { map, size, lock, huge_pages, id: Uuid::new_v4(), sharer: Sharer::default() })
    }

    /// The bytes of `range`, which may be used only while it is locked.
    #[inline]
    fn bytes(&self, range: Range<u64>) -> *mut [u8] {
        assert!(range.start <= range.end && range.end <= self.size);
        let start = self.map.as_mut_ptr().wrapping_add(range.start as usize);
        ptr::slice_from_raw_parts_mut(start, (range.end - range.start) as usize)
    }

    /// Copies `data` to `to`, which is the bytes of `range`.
    #[inline]
    fn store(&self, range: Range<u64>, to: &mut [u8], data: &[u8]) {
        self.write_with(range, || cache::store(to, data));
    }

    /// Calls `store`, which writes to `range`.
    #[inline]
    fn write_with(&self, range: Range<u64>, store: impl FnOnce()) {
        // A huge page in shared memory would fill its holes, and be copied only to be dropped.
        if self.sharer.has(&range) {
            store()
        } else {
            self.huge_pages.write(&self.map, range, store)
        }
    }

    async fn zero(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        let range = within(range, self.size)?;
        let _held = self.lock.lock(range.clone(), Access::Exclusive).await;
        let zero = |step: Range<u64>| {
            // SAFETY: the range is locked exclusively.
            let bytes = unsafe { &mut *self.bytes(step.clone()) };
            if deallocate {
                self.huge_pages.forget(&step);
                free(bytes, self.sharer.has(&step));
            } else {
                self.write_with(step, || bytes.fill(0));
            }
        };
        in_steps(range, zero).await;
        Ok(())
    }

    async fn copy(&self, source: Range<u64>, destination: u64) -> io::Result<()> {
        let source = within(source, self.size)?;
        let written = span(destination, source.end - source.start, self.size)?;
        if source.start < written.end && written.start < source.end {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a copy overlaps its source"));
        }
        let _held = self.lock_both(&source, &written).await;
        let copy = |step: Range<u64>| {
            let [start, end] = [step.start, step.end].map(|at| source.start + (at - destination));
            // SAFETY: the source is locked for reading, and the destination exclusively.
            let (to, from) = unsafe { (&mut *self.bytes(step.clone()), &*self.bytes(start..end)) };
            self.store(step, to, from);
        };
        in_steps(written, copy).await;
        Ok(())
    }

    /// Locks two ranges that do not overlap, and never waits for one while it holds the other.
    async fn lock_both(&self, read: &Range<u64>, written: &Range<u64>) -> [RangeGuard<'_>; 2] {
        let mut claims = [(written, Access::Exclusive), (read, Access::Shared)];
        loop {
            let [(first, access), (second, other_access)] = claims;
            let held = self.lock.lock(first.clone(), access).await;
            if let Some(other) = self.lock.try_lock(second.clone(), other_access) {
                return [held, other];
            }
            claims.reverse();
        }
    }
}

/// Does `work` on each part of `range`, and lets others run when it has taken a while.
async fn in_steps(Range { mut start, end }: Range<u64>, work: impl Fn(Range<u64>)) {
    let mut slice_began = Instant::now();
    while start < end {
        let next = end.min((start + 1).next_multiple_of(STEP));
        work(start..next);
        start = next;
        if start < end && slice_began.elapsed() > TIME_SLICE {
            tokio::task::yield_now().await;
            slice_began = Instant::now();
        }
    }
}

/// Zeroes part of a [`Mapping`], and gives its whole pages back to the system.
fn free(bytes: &mut [u8], is_shared: bool) {
    let page = rustix::param::page_size();
    let to_boundary = bytes.as_ptr().addr().wrapping_neg() % page;
    let (head, rest) = bytes.split_at_mut(to_boundary.min(bytes.len()));
    let (pages, tail) = rest.split_at_mut(rest.len() / page * page);
    head.fill(0);
    tail.fill(0);
    let advice = if is_shared { Advice::LinuxRemove } else { Advice::LinuxDontNeed };
    // SAFETY: these whole pages are borrowed exclusively. They stay mapped, and read as zeros.
    let dropped = unsafe { mm::madvise(pages.as_mut_ptr().cast(), pages.len(), advice) };
    // Locked memory cannot be dropped.
    if dropped.is_err() {
        pages.fill(0);
    }
}

/// One worker's reference to the mapping, so that loans count references without atomics.
///
/// Only [`Loan`]s made by `lend` ever see it as a [`Lender`].
struct View(Arc<Mapping>);

impl Lender for View {
    #[inline]
    fn bytes(&self, range: Range<u64>) -> &[u8] {
        // SAFETY: `lend` locked this range for reading, until the loan that borrows it is dropped.
        unsafe { &*self.0.bytes(range) }
    }

    #[inline]
    fn end_loan(&self, range: Range<u64>) {
        self.0.lock.force_unlock(range, Access::Shared);
    }
}

struct MemoryIo(Rc<View>);

impl MemoryIo {
    #[inline]
    fn mapping(&self) -> &Mapping {
        &self.0.0
    }
}

impl BlockIo for MemoryIo {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        let mapping = self.mapping();
        let range = span(offset, buffer.len() as u64, mapping.size)?;
        let _held = mapping.lock.lock(range.clone(), Access::Shared).await;
        // SAFETY: the range is locked for reading.
        buffer.copy_from_slice(unsafe { &*mapping.bytes(range) });
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        let mapping = self.mapping();
        let range = span(offset, data.len() as u64, mapping.size)?;
        let _held = mapping.lock.lock(range.clone(), Access::Exclusive).await;
        // SAFETY: the range is locked exclusively.
        mapping.store(range.clone(), unsafe { &mut *mapping.bytes(range) }, &data);
        Ok(())
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    async fn write_zeroes(&self, range: Range<u64>, deallocate: bool) -> io::Result<()> {
        self.mapping().zero(range, deallocate).await
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.mapping().zero(range, true).await
    }

    async fn copy(&self, source: Range<u64>, destination: u64) -> io::Result<()> {
        self.mapping().copy(source, destination).await
    }

    #[inline]
    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        let mapping = self.mapping();
        let range = within(range, mapping.size).ok()?;
        std::mem::forget(mapping.lock.try_lock(range.clone(), Access::Shared)?);
        cache::prefetch(self.0.bytes(range.clone()));
        Some(Loan::new(self.0.clone(), range))
    }

    #[inline]
    fn try_write(&self, offset: u64, data: &[u8]) -> bool {
        let mapping = self.mapping();
        let Ok(range) = span(offset, data.len() as u64, mapping.size) else { return false };
        let Some(_held) = mapping.lock.try_lock(range.clone(), Access::Exclusive) else {
            return false;
        };
        // SAFETY: the range is locked exclusively, so `data` is not a loan of any of it.
        mapping.store(range.clone(), unsafe { &mut *mapping.bytes(range) }, data);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resident_pages(memory: &Memory) -> usize {
        let size = memory.size() as usize;
        let mut pages = vec![0u8; size.div_ceil(rustix::param::page_size())];
        // SAFETY: the range is mapped, and `pages` has a byte for each of its pages.
        let code =
            unsafe { libc::mincore(memory.0.map.as_mut_ptr().cast(), size, pages.as_mut_ptr()) };
        assert_eq!(code, 0);
        pages.iter().filter(|&&page| page & 1 == 1).count()
    }

    #[tokio::test]
    async fn only_written_pages_take_memory() {
        let memory = Memory::new(8 << 20).unwrap();
        let disk = memory.open().await.unwrap();
        assert_eq!(resident_pages(&memory), 0);
        for by_discard in [true, false] {
            assert!(disk.try_write(0, &vec![1; 8 << 20]));
            assert_ne!(resident_pages(&memory), 0);
            match by_discard {
                true => disk.discard(0..8 << 20).await.unwrap(),
                false => disk.write_zeroes(0..8 << 20, true).await.unwrap(),
            }
            assert_eq!(resident_pages(&memory), 0);
        }
    }

    #[tokio::test]
    async fn scattered_writes_take_only_their_own_pages() {
        let memory = Memory::new(1 << 30).unwrap();
        let disk = memory.open().await.unwrap();
        for offset in (0..512).cycle().take(512 * 100).map(|page| page * HUGE_PAGE) {
            assert!(disk.try_write(offset, &[1; 512]));
        }
        assert_eq!(resident_pages(&memory), 512);
    }

    /// The KiB in huge pages of the mapping that has the start of `memory`.
    fn in_huge_pages(memory: &Memory) -> u64 {
        let address = memory.0.map.as_ptr().addr();
        let has_it = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let [start, end] = [start, end].map(|it| usize::from_str_radix(it, 16).ok());
            Some((start?..end?).contains(&address))
        };
        let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let mut lines = maps.lines().skip_while(|line| has_it(line) != Some(true));
        let size = lines.find_map(|line| line.strip_prefix("AnonHugePages:")).unwrap();
        size.trim_end_matches("kB").trim().parse().unwrap()
    }

    #[tokio::test]
    async fn dense_writes_get_huge_pages_in_any_order() {
        let probe = Memory::new(4 * HUGE_PAGE).unwrap();
        probe.0.map.advise(memmap2::Advice::HugePage).unwrap_or_default();
        // SAFETY: nothing else has the mapping.
        unsafe { &mut *probe.0.bytes(0..4 * HUGE_PAGE) }.fill(1);
        if in_huge_pages(&probe) == 0 {
            return test_support::skip("there are no transparent huge pages");
        }
        drop(probe);
        for stride in [1, 1237] {
            let memory = Memory::new(8 * HUGE_PAGE).unwrap();
            let disk = memory.open().await.unwrap();
            for block in (0..4096).map(|index| index * stride % 4096) {
                assert!(disk.try_write(block * 4096, &[1; 4096]));
            }
            if stride > 1 && !can_collapse(&memory) {
                return test_support::skip("this kernel cannot collapse pages");
            }
            assert!(in_huge_pages(&memory) >= 4 * HUGE_PAGE / 1024, "stride {stride}");
        }
    }

    fn can_collapse(memory: &Memory) -> bool {
        // SAFETY: with no length, this only checks that the advice is known.
        unsafe {
            libc::madvise(memory.0.map.as_mut_ptr().cast(), 0, huge_pages::MADV_COLLAPSE) == 0
        }
    }

    #[tokio::test]
    async fn a_loan_holds_off_writers_and_outlives_the_disk() {
        let memory = Memory::new(8192).unwrap();
        let disk = memory.open().await.unwrap();
        assert!(disk.try_write(0, &[7; 1024]));
        let loan = disk.lend(0..1024).unwrap();
        assert!(!disk.try_write(512, &[8; 1024]));
        assert!(disk.try_write(1024, &loan));
        tokio::select! {
            biased;
            _ = disk.write(0, Buffer::zeroed(512)) => panic!("wrote to a loan"),
            _ = disk.discard(0..8192) => panic!("discarded a loan"),
            () = async {} => {}
        }
        drop(loan);
        assert!(disk.try_write(0, &[9; 512]));
        let loan = disk.lend(1024..2048).unwrap();
        drop((disk, memory));
        assert_eq!(loan[..], [7; 1024]);
    }

    #[tokio::test]
    async fn a_long_zeroing_or_copy_lets_others_run() {
        let disk = Memory::new(256 << 20).unwrap().open().await.unwrap();
        tokio::select! {
            biased;
            _ = disk.copy(0..64 << 20, 64 << 20) => panic!("the copy never yielded"),
            _ = disk.write_zeroes(128 << 20..256 << 20, false) => panic!("zeroing never yielded"),
            () = async {} => {}
        }
    }

    #[tokio::test]
    async fn copies_that_wait_for_each_others_ranges_both_end() {
        let disk = Memory::new(8192).unwrap().open().await.unwrap();
        assert!(disk.try_write(0, &[7; 4096]));
        let loan = disk.lend(0..8192).unwrap();
        let (there, back, ()) =
            tokio::join!(disk.copy(0..4096, 4096), disk.copy(4096..8192, 0), async {
                drop(loan);
            });
        there.and(back).unwrap();
        let both = disk.lend(0..8192).unwrap();
        assert_eq!(both[..4096], both[4096..]);
        assert!(disk.copy(0..4096, 512).await.is_err());
    }

    #[tokio::test]
    async fn a_disk_that_changes_while_it_is_handed_over_keeps_its_bytes_and_its_holes() {
        let size = 9 * STEP + 1536;
        let (mut memory, mut model) = (Memory::new(size).unwrap(), vec![0u8; size as usize]);
        let mut random = fastrand::Rng::with_seed(1);
        let mut change = async |disk: &Handle, model: &mut [u8]| {
            for _ in 0..20 {
                let start = random.u64(..size / 512) * 512;
                let is_discard = random.u8(..4) == 0;
                let end = size.min(start + 512 * random.u64(1..if is_discard { 6000 } else { 20 }));
                let bytes = &mut model[start as usize..end as usize];
                bytes.fill(if is_discard { 0 } else { random.u8(1..) });
                match is_discard {
                    true => disk.discard(start..end).await.unwrap(),
                    false => disk.write(start, Buffer::copy_of(bytes)).await.unwrap(),
                }
                tokio::task::yield_now().await;
            }
        };
        for round in 0..12 {
            let disk = memory.open().await.unwrap();
            change(&disk, &mut model).await;
            let (parcel, ()) = tokio::join!(memory.begin_handover(), change(&disk, &mut model));
            let next = Memory::take_over(&parcel.unwrap()).unwrap();
            assert_eq!(next.volatile_id(), memory.volatile_id());
            change(&disk, &mut model).await;
            if round % 3 > 0 {
                memory = next;
            }
            memory.end_handover();
            // Every other round then meets the disk on its way back.
            while round % 2 == 0 && memory.0.sharer.has(&(0..size)) {
                tokio::task::yield_now().await;
            }
        }
        while memory.0.sharer.has(&(0..1)) {
            tokio::task::yield_now().await;
        }
        // The last step may still be moving.
        drop(memory.0.lock.lock(0..size, Access::Shared).await);
        let with_data =
            model.chunks(rustix::param::page_size()).filter(|it| it.iter().any(|&it| it > 0));
        assert_eq!(resident_pages(&memory), with_data.count());
        let read = memory.open().await.unwrap().read(0, Buffer::zeroed(model.len())).await;
        assert!(read.unwrap()[..] == model);
        assert!(Memory::take_over(&Parcel::default()).is_err());
    }

    #[tokio::test]
    async fn dense_writes_get_no_huge_pages_while_a_disk_is_shared() {
        let old = Memory::new(4 * HUGE_PAGE).unwrap();
        let memory = Memory::take_over(&old.begin_handover().await.unwrap()).unwrap();
        let disk = memory.open().await.unwrap();
        let offsets = (0..memory.size()).step_by(2 * rustix::param::page_size());
        let written = offsets.filter(|&offset| disk.try_write(offset, &[1; 512])).count();
        assert_eq!((resident_pages(&memory), written > 0), (written, true));
    }

    #[test]
    fn an_impossible_size_is_named() {
        for size in [0, 1 << 62, u64::MAX] {
            let message = Memory::new(size).unwrap_err().to_string();
            assert!(message.starts_with(&format!("cannot map {size} bytes")), "{message}");
        }
    }
}
