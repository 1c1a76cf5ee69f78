//! A tree of limits, which decides who waits for a share of something.

mod acquire;
mod permit;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::{fmt, iter};

use parking_lot::Mutex;

pub use self::acquire::Acquire;
use self::acquire::Waiter;
pub use self::permit::Permit;
use crate::pages::{MAX_BUFFER, Owner, PageMap, Pages};

/// The ticket of a request that does not wait, and so comes after all that do.
const LAST: u64 = u64::MAX;

/// A limit on how much of something is held at a time: bytes, requests, or anything else.
///
/// Quotas form a tree. A [`Permit`] counts against the quota that gave it and against all above
/// that, until it is dropped. Each of them applies three rules:
///
/// - It holds no more than its limit, and no more than each of its parents would have left. So one
///   that stalls takes at most half of what it found, and busy siblings end up with equal shares.
/// - While it holds nothing it allows any one request, so none is too large to be granted.
/// - It serves the requests that it holds up in order, so small ones cannot starve a large one.
///   Only the first request of each quota waits further up, so those that share a parent take turns.
///
/// Under a [`Pool`](crate::Pool)'s quota the unit is the byte, and a permit sets pages aside.
/// Never wait for a permit while holding another from the same tree. Take those of different trees,
/// such as requests and then bytes, in a fixed order. A tree has one lock, and clones refer to the
/// same quota.
///
/// ```
/// use nvmeof_io::Quota;
///
/// let requests = Quota::new(64);
/// let (stalled, healthy) = (requests.child(64), requests.child(64));
/// let stuck: Vec<_> = std::iter::from_fn(|| stalled.try_acquire(1)).collect();
/// assert_eq!(stuck.len(), 32);
/// assert!(healthy.try_acquire(1).is_some());
/// ```
#[derive(Clone)]
pub struct Quota(Arc<Node>);

/// Its counters and its line change only under the tree's lock.
struct Node {
    tree: Arc<Tree>,
    parents: Box<[Quota]>,
    /// All that are above it, each before its own parents.
    ancestors: Box<[Quota]>,
    limit: usize,
    owner: AtomicU64,
    held: AtomicUsize,
    released: AtomicU64,
    /// The lowest ticket in `line`, which spares a second lock while nobody waits.
    first: AtomicU64,
    /// Sorted by ticket.
    line: Mutex<VecDeque<Waiter>>,
}

struct Tree {
    pages: Option<Pages>,
    state: Mutex<State>,
}

struct State {
    free_pages: PageMap,
    tickets: u64,
    waiters: usize,
}

impl Quota {
    /// The root of a new tree.
    pub fn new(limit: usize) -> Self {
        Self::root(limit, None, PageMap::new(0))
    }

    /// The root of a tree that only `count` pages limit.
    pub(crate) fn of_pages(count: usize) -> Self {
        Self::root(usize::MAX, Some(Pages::zeroed(count)), PageMap::new(count))
    }

    fn root(limit: usize, pages: Option<Pages>, free_pages: PageMap) -> Self {
        let state = Mutex::new(State { free_pages, tickets: 0, waiters: 0 });
        Self::node(Arc::new(Tree { pages, state }), &[], limit)
    }

    /// A quota under this one.
    pub fn child(&self, limit: usize) -> Self {
        Self::node(Arc::clone(&self.0.tree), &[self], limit)
    }

    /// A quota under both this one and `other`, such as one connection's use of one disk.
    ///
    /// # Panics
    ///
    /// If the two are in different trees.
    pub fn child_with(&self, other: &Self, limit: usize) -> Self {
        assert!(Arc::ptr_eq(&self.0.tree, &other.0.tree), "a quota is in only one tree");
        Self::node(Arc::clone(&self.0.tree), &[self, other], limit)
    }

    fn node(tree: Arc<Tree>, parents: &[&Self], limit: usize) -> Self {
        let mut ancestors: Vec<_> = parents.iter().flat_map(|it| it.path()).cloned().collect();
        ancestors.sort_by_key(|it| (Reverse(it.0.ancestors.len()), Arc::as_ptr(&it.0)));
        ancestors.dedup();
        Self(Arc::new(Node {
            tree,
            parents: parents.iter().copied().cloned().collect(),
            ancestors: ancestors.into(),
            limit,
            owner: Owner::unique().0.into(),
            held: 0.into(),
            released: 0.into(),
            first: LAST.into(),
            line: Mutex::default(),
        }))
    }

    /// Takes `amount` if that needs no waiting and overtakes nobody.
    #[inline]
    pub fn try_acquire(&self, amount: usize) -> Option<Permit> {
        self.take(amount, LAST, LAST, &mut self.0.tree.state.lock()).ok()
    }

    /// Takes `amount`, waiting as long as that needs. Dropping the future loses nothing.
    ///
    /// # Panics
    ///
    /// Under a pool, above [`Pool::MAX_BUFFER`](crate::Pool::MAX_BUFFER), which might never be free.
    pub fn acquire(&self, amount: usize) -> Acquire {
        assert!(self.pages().is_none() || amount <= MAX_BUFFER, "no buffer is {amount} bytes long");
        Acquire::new(self.clone(), amount)
    }

    /// Says whom its buffers are for. Quotas with one owner recycle each other's without wiping.
    /// Each starts with an owner of its own.
    pub fn set_owner(&self, owner: Owner) {
        self.0.owner.store(owner.0, Relaxed);
    }

    /// How much counts against it now.
    #[inline]
    pub fn held(&self) -> usize {
        self.0.held.load(Relaxed)
    }

    /// How much has come back so far. It stands still while the holders are stalled.
    pub fn released(&self) -> u64 {
        self.0.released.load(Relaxed)
    }

    /// Whether it holds nothing, and nobody waits at it.
    pub fn is_idle(&self) -> bool {
        self.held() == 0 && self.0.first.load(Relaxed) == LAST
    }

    /// How many requests wait, anywhere in its tree.
    pub fn waiters(&self) -> usize {
        self.0.tree.state.lock().waiters
    }

    /// Whether it holds some of what a request from outside `group` waits for.
    pub fn holds_up_others_than(&self, group: &Self) -> bool {
        let is_outside = |waiter: &Waiter| !waiter.quota.path().any(|it| it == group);
        self.held() > 0 && self.path().any(|it| it.0.line.lock().iter().any(is_outside))
    }

    #[inline]
    pub(crate) fn pages(&self) -> Option<&Pages> {
        self.0.tree.pages.as_ref()
    }

    /// Itself, and then its ancestors.
    #[inline]
    pub(crate) fn path(&self) -> impl Iterator<Item = &Self> {
        iter::once(self).chain(&self.0.ancestors)
    }

    /// Grants a request that has `ticket` in its own line and `turn` in those above, or returns the
    /// lowest quota that holds it up.
    #[inline]
    fn take(
        &self,
        amount: usize,
        ticket: u64,
        turn: u64,
        state: &mut State,
    ) -> Result<Permit, &Self> {
        let cost = if self.pages().is_some() { PageMap::footprint(amount) } else { amount };
        if !self.allows(cost, ticket) {
            return Err(self);
        }
        if let Some(full) = self.0.ancestors.iter().find(|it| !it.allows(cost, turn)) {
            return Err(full);
        }
        let first_page = match self.pages() {
            Some(_) => {
                state.free_pages.take(cost).ok_or(self.0.ancestors.last().unwrap_or(self))?
            }
            None => 0,
        };
        self.path().for_each(|it| it.charge(cost));
        Ok(Permit::new(self.clone(), amount, cost, first_page))
    }

    #[inline]
    fn allows(&self, cost: usize, ticket: u64) -> bool {
        let (held, after) = (self.held(), self.held().saturating_add(cost));
        let left = |it: &Self| it.0.limit.saturating_sub(it.held()).saturating_sub(cost);
        let fits = || after <= self.0.limit && self.0.parents.iter().all(|it| after <= left(it));
        ticket <= self.0.first.load(Relaxed) && (held == 0 || fits())
    }

    #[inline]
    fn charge(&self, cost: usize) {
        self.0.held.store(self.held() + cost, Relaxed);
    }

    #[inline]
    fn credit(&self, cost: usize) {
        self.0.held.store(self.held() - cost, Relaxed);
        self.0.released.store(self.released().wrapping_add(cost as u64), Relaxed);
    }

    /// A waker can do anything, so no lock may be held.
    #[inline]
    fn wake_first(&self) {
        if self.0.first.load(Relaxed) != LAST {
            let waker = self.0.line.lock().front().map(|waiter| waiter.waker.clone());
            waker.into_iter().for_each(std::task::Waker::wake);
        }
    }
}

impl PartialEq for Quota {
    /// Whether both are the same quota.
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Quota {}

impl fmt::Debug for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (held, limit) = (self.held(), self.0.limit);
        f.debug_struct("Quota").field("held", &held).field("limit", &limit).finish_non_exhaustive()
    }
}
