//! A reader-writer lock on byte ranges, shared by all workers.

use std::collections::VecDeque;
use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::task::{Poll, Waker};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

/// Each mebibyte of a disk belongs to one shard, in turn. A read or write touches one or two.
const GRANULE_BITS: u32 = 20;
const SHARDS: u32 = u64::BITS;

/// What a range is locked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Reading, beside other readers.
    Shared,
    /// Writing, alone.
    Exclusive,
}

/// A reader-writer lock on byte ranges.
///
/// Ranges that do not overlap never wait for each other, and taking one costs a short visit to a
/// mutex that other parts of the disk do not use. Waiters are served in order, so readers cannot
/// starve a writer. Never wait for one range while holding another.
pub struct RangeLock {
    shards: Box<[Shard]>,
}

/// Holds a range of a [`RangeLock`] until it is dropped.
#[must_use]
pub struct RangeGuard<'a> {
    lock: &'a RangeLock,
    claim: Claim,
    /// The shards that have the claim, a bit each.
    shards: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Claim {
    start: u64,
    end: u64,
    access: Access,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Claims>);

#[derive(Default)]
struct Claims {
    /// Equal claims are interchangeable, so they need no names. The usual few lie beside the
    /// mutex, which saves a cache miss.
    granted: SmallVec<[Claim; 3]>,
    waiting: VecDeque<Waiter>,
}

struct Waiter {
    claim: Claim,
    /// The address of its `Waiting`, which is pinned inside a future.
    id: usize,
    waker: Waker,
}

impl RangeLock {
    /// A lock with nothing held.
    pub fn new() -> Self {
        Self { shards: (0..SHARDS).map(|_| Shard::default()).collect() }
    }

    /// Locks `range` if that needs no waiting and overtakes nobody.
    #[inline(always)]
    pub fn try_lock(&self, range: Range<u64>, access: Access) -> Option<RangeGuard<'_>> {
        let claim = Claim { start: range.start, end: range.end, access };
        let mut guard = RangeGuard { lock: self, claim, shards: 0 };
        for index in indices(claim.shards()) {
            if !self.shards[index].0.lock().try_grant(claim) {
                return None;
            }
            guard.shards |= 1 << index;
        }
        Some(guard)
    }

    /// Locks `range`, waiting as long as it takes. Dropping the future gives up its place.
    pub async fn lock(&self, range: Range<u64>, access: Access) -> RangeGuard<'_> {
        let claim = Claim { start: range.start, end: range.end, access };
        let mut guard = RangeGuard { lock: self, claim, shards: 0 };
        // Everyone takes shards in the same order, so no two can wait for each other.
        for index in indices(claim.shards()) {
            let mut waiting = Waiting { shard: &self.shards[index], claim, queued: false };
            poll_fn(|cx| waiting.poll(cx.waker())).await;
            guard.shards |= 1 << index;
        }
        guard
    }

    /// Unlocks a range whose guard was forgotten, as a [`Lender`](crate::Lender) does when a loan
    /// ends. `range` and `access` must be those that it was locked with.
    #[inline]
    pub fn force_unlock(&self, range: Range<u64>, access: Access) {
        let claim = Claim { start: range.start, end: range.end, access };
        drop(RangeGuard { lock: self, claim, shards: claim.shards() });
    }
}

impl Default for RangeLock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for RangeLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RangeLock").finish_non_exhaustive()
    }
}

impl Drop for RangeGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        for index in indices(self.shards) {
            let mut claims = self.lock.shards[index].0.lock();
            claims.revoke(self.claim);
            admit_waiters(claims);
        }
    }
}

impl fmt::Debug for RangeGuard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RangeGuard").field(&self.claim).finish()
    }
}

impl Claim {
    #[inline]
    fn conflicts(self, other: Self) -> bool {
        self.start < other.end
            && other.start < self.end
            && (self.access == Access::Exclusive || other.access == Access::Exclusive)
    }

    /// The shards that the range touches, a bit each.
    #[inline]
    fn shards(self) -> u64 {
        if self.end <= self.start {
            return 0;
        }
        let (first, last) = (self.start >> GRANULE_BITS, (self.end - 1) >> GRANULE_BITS);
        let untouched = u64::from(SHARDS - 1).saturating_sub(last - first);
        (u64::MAX >> untouched).rotate_left((first % u64::from(SHARDS)) as u32)
    }
}

#[inline]
fn indices(mut shards: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = (shards != 0).then_some(shards.trailing_zeros() as usize)?;
        shards &= shards - 1;
        Some(index)
    })
}

impl Claims {
    /// Whether `claim` conflicts with nothing granted and none of the first `ahead` waiters.
    #[inline]
    fn admits(&self, claim: Claim, ahead: usize) -> bool {
        !self.granted.iter().any(|held| held.conflicts(claim))
            && !self.waiting.iter().take(ahead).any(|waiter| waiter.claim.conflicts(claim))
    }

    #[inline]
    fn try_grant(&mut self, claim: Claim) -> bool {
        let admitted = self.admits(claim, self.waiting.len());
        if admitted {
            self.granted.push(claim);
        }
        admitted
    }

    #[inline]
    fn revoke(&mut self, claim: Claim) {
        if let Some(index) = self.granted.iter().position(|held| *held == claim) {
            self.granted.swap_remove(index);
        }
    }
}

/// Grants what can now be granted, unlocks the shard, and wakes those who got their range.
#[inline]
fn admit_waiters(claims: MutexGuard<'_, Claims>) {
    if !claims.waiting.is_empty() {
        admit_some(claims);
    }
}

#[cold]
fn admit_some(mut claims: MutexGuard<'_, Claims>) {
    let mut admitted = Vec::new();
    let mut index = 0;
    while let Some(claim) = claims.waiting.get(index).map(|waiter| waiter.claim) {
        if claims.admits(claim, index) {
            claims.granted.push(claim);
            admitted.extend(claims.waiting.remove(index).map(|waiter| waiter.waker));
        } else {
            index += 1;
        }
    }
    drop(claims);
    admitted.into_iter().for_each(Waker::wake);
}

/// A claim on its way into one shard.
struct Waiting<'a> {
    shard: &'a Shard,
    claim: Claim,
    queued: bool,
}

impl Waiting<'_> {
    fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline]
    fn poll(&mut self, waker: &Waker) -> Poll<()> {
        let (id, mut claims) = (self.id(), self.shard.0.lock());
        if self.queued {
            match claims.waiting.iter_mut().find(|waiter| waiter.id == id) {
                Some(waiter) => waiter.waker.clone_from(waker),
                None => self.queued = false,
            }
        } else if !claims.try_grant(self.claim) {
            claims.waiting.push_back(Waiter { claim: self.claim, id, waker: waker.clone() });
            self.queued = true;
        }
        if self.queued { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl Drop for Waiting<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.queued {
            let (id, mut claims) = (self.id(), self.shard.0.lock());
            match claims.waiting.iter().position(|waiter| waiter.id == id) {
                Some(index) => drop(claims.waiting.remove(index)),
                // It was granted, but not polled again.
                None => claims.revoke(self.claim),
            }
            admit_waiters(claims);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::Pin;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::task::Context;

    use super::Access::{Exclusive, Shared};
    use super::*;

    const MIB: u64 = 1 << 20;

    fn poll<F: Future>(future: &mut Pin<Box<F>>) -> Poll<F::Output> {
        future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }

    #[test]
    fn only_overlaps_with_a_writer_conflict() {
        let (lock, mut random) = (RangeLock::new(), fastrand::Rng::with_seed(1));
        let mut conflicts = 0;
        for _ in 0..5000 {
            let scale = [16, 4 * MIB, 300 * MIB][random.usize(..3)];
            let [(a, a_access), (b, b_access)] = [(); 2].map(|()| {
                let start = random.u64(..scale);
                (start..start + random.u64(1..scale), [Shared, Exclusive][random.usize(..2)])
            });
            let overlap = a.start.max(b.start) < a.end.min(b.end);
            let conflict = overlap && (a_access, b_access) != (Shared, Shared);
            let _held = lock.try_lock(a, a_access).expect("the last round left a range locked");
            assert_eq!(lock.try_lock(b, b_access).is_none(), conflict);
            conflicts += u32::from(conflict);
        }
        assert!((1000..4000).contains(&conflicts));
    }

    #[test]
    fn readers_do_not_overtake_a_waiting_writer() {
        let lock = RangeLock::new();
        let reader = lock.try_lock(0..512, Shared);
        let mut writer = Box::pin(lock.lock(0..1024, Exclusive));
        assert!(poll(&mut writer).is_pending());
        assert!(lock.try_lock(512..1024, Shared).is_none());
        assert!(lock.try_lock(1024..2048, Exclusive).is_some());
        drop(reader);
        assert!(poll(&mut writer).is_ready());
    }

    #[test]
    fn a_dropped_waiter_leaves_nothing_behind() {
        for granted_first in [false, true] {
            let lock = RangeLock::new();
            let mut holder = lock.try_lock(MIB..MIB + 1, Exclusive);
            let mut waiter = Box::pin(lock.lock(0..2 * MIB, Exclusive));
            assert!(poll(&mut waiter).is_pending());
            holder.take_if(|_| granted_first);
            drop((waiter, holder));
            assert!(lock.try_lock(0..u64::MAX, Exclusive).is_some());
        }
    }

    #[test]
    fn threads_exclude_each_other_across_shards() {
        let lock = RangeLock::new();
        let cells: Vec<AtomicBool> = (0..70).map(|_| AtomicBool::new(false)).collect();
        let contend = async |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for _ in 0..2000 {
                let start = random.usize(..cells.len());
                let end = random.usize(start + 1..=cells.len());
                let _held = lock.lock(start as u64 * MIB..end as u64 * MIB, Exclusive).await;
                assert!(cells[start..end].iter().all(|cell| !cell.swap(true, SeqCst)));
                cells[start..end].iter().for_each(|cell| cell.store(false, SeqCst));
            }
        };
        std::thread::scope(|scope| {
            for seed in 0..4 {
                let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
                let contend = &contend;
                scope.spawn(move || runtime.block_on(contend(seed)));
            }
        });
    }
}
