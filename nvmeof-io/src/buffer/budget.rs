//! One connection's share of a pool.

use std::fmt;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use super::pool::{State, Waiter};
use super::{PAGE_SIZE, Pool, Reservation};

/// More than a socket takes in for a peer that does not read.
const PROOF: usize = 2 << 20;

/// Someone who may see what they left in a recycled buffer, and nothing that others left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Owner(u64);

impl Owner {
    /// An owner that equals no other.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    pub(super) fn get(self) -> u64 {
        self.0
    }
}

/// Hands out buffers from a [`Pool`], first come first served, up to a limit.
///
/// A request never fails; it waits. These rules keep one budget from starving the others:
///
/// - It holds no more than its limit, and no more than the pool has left, except that its first
///   buffer is always allowed.
/// - Budgets that wait for the pool take turns.
/// - A budget that holds nothing gets one buffer of up to [`Budget::RESERVE`] bytes from the heap
///   when the pool has none. Connect, Identify and small I/O therefore always make progress.
///
/// Never wait for a buffer while holding another from the same budget.
// The hidden methods are the target's, for hosts that may stall. They are no API.
pub struct Budget {
    account: Arc<Account>,
    limit: usize,
    owner: AtomicU64,
    /// Calls of `reserve` that have not returned.
    waiting: AtomicUsize,
    /// Lets them through to the pool one at a time, in order.
    turnstile: tokio::sync::Mutex<()>,
}

/// The part of a budget that its buffers refer to. The counters change under the pool's lock.
pub(super) struct Account {
    pool: Pool,
    id: Owner,
    held: AtomicUsize,
    returned: AtomicU64,
    /// How many more bytes have to come back before it is proven.
    unproven: AtomicUsize,
    /// What it has taken of the share of unproven budgets.
    charged: AtomicIsize,
    /// Spares a release the second lock while nobody waits.
    has_waker: AtomicBool,
    /// The request that waits for this account's own buffers to come back.
    waker: Mutex<Option<Waker>>,
}

impl Budget {
    /// The largest buffer that a budget gets even from an exhausted pool.
    pub const RESERVE: usize = 16 << 10;

    /// Makes a budget that holds up to `limit` bytes of `pool`.
    pub fn new(pool: &Pool, limit: usize) -> Self {
        let id = Owner::unique();
        let account = Account {
            pool: pool.clone(),
            id,
            held: AtomicUsize::new(0),
            returned: AtomicU64::new(0),
            unproven: AtomicUsize::new(0),
            charged: AtomicIsize::new(0),
            has_waker: AtomicBool::new(false),
            waker: Mutex::new(None),
        };
        Self {
            account: Arc::new(account),
            limit,
            owner: AtomicU64::new(id.0),
            waiting: AtomicUsize::new(0),
            turnstile: tokio::sync::Mutex::new(()),
        }
    }

    /// Like [`new`](Self::new), for a peer that may stall. It starts [unproven](Self::is_proven).
    ///
    /// Unproven budgets share three quarters of the pool, so any number of new connections that
    /// stall leave the rest to hosts that were working.
    #[doc(hidden)]
    pub fn unproven(pool: &Pool, limit: usize) -> Self {
        let budget = Self::new(pool, limit);
        budget.account.unproven.store(PROOF, Relaxed);
        budget
    }

    /// Says whom later buffers are for. Budgets with one owner recycle each other's without wiping.
    #[doc(hidden)]
    pub fn set_owner(&self, owner: Owner) {
        self.owner.store(owner.0, Relaxed);
    }

    /// The pool that this budget draws on.
    pub fn pool(&self) -> &Pool {
        &self.account.pool
    }

    /// How many bytes its buffers take up now.
    pub fn held(&self) -> usize {
        self.account.held.load(Relaxed)
    }

    /// Whether it holds no buffer and waits for none.
    #[doc(hidden)]
    pub fn is_idle(&self) -> bool {
        self.held() == 0 && self.waiting.load(Relaxed) == 0
    }

    /// How many buffers have come back so far. It stands still while their holder is stalled.
    #[doc(hidden)]
    pub fn returned(&self) -> u64 {
        self.account.returned.load(Relaxed)
    }

    /// Whether it is trusted: from the start, or since 2 MiB of its buffers have come back.
    #[inline]
    #[doc(hidden)]
    pub fn is_proven(&self) -> bool {
        self.account.unproven.load(Relaxed) == 0
    }

    /// Whether it is one of the pool's [`waiters`](Pool::waiters).
    #[doc(hidden)]
    pub fn waits_for_pool(&self) -> bool {
        self.account.pool.state().line.iter().any(|waiter| waiter.account == self.account.id)
    }

    /// Sets `length` bytes of the pool aside if that needs no waiting and overtakes nobody.
    #[inline]
    pub fn try_reserve(&self, length: usize) -> Option<Reservation> {
        if self.waiting.load(Relaxed) != 0 {
            return None;
        }
        let mut state = self.account.pool.state();
        if state.next().is_some() || !self.allows(length, &state) {
            return None;
        }
        self.take(length, &mut state)
    }

    /// Sets `length` bytes aside, waiting as long as it takes. Dropping the future loses nothing.
    ///
    /// # Panics
    ///
    /// If `length` is above [`Pool::MAX_BUFFER`], since such a request could wait for ever.
    pub async fn reserve(&self, length: usize) -> Reservation {
        assert!(length <= Pool::MAX_BUFFER, "no buffer is {length} bytes long");
        if let Some(reservation) = self.try_reserve(length) {
            return reservation;
        }
        self.waiting.fetch_add(1, Relaxed);
        let _counted = OnDrop(|| _ = self.waiting.fetch_sub(1, Relaxed));
        let _turn = self.turnstile.lock().await;
        let _in_line = OnDrop(|| self.leave_line(self.account.pool.state()));
        poll_fn(|cx| self.poll_reserve(length, cx.waker())).await
    }

    fn poll_reserve(&self, length: usize, waker: &Waker) -> Poll<Reservation> {
        let account = &self.account;
        let mut state = account.pool.state();
        let allowed = self.allows(length, &state);
        let place = state.line.iter().position(|waiter| waiter.account == account.id);
        let is_proven = self.is_proven();
        if let Some(place) = place {
            state.line[place].is_proven = is_proven;
        }
        let is_next = state.next().is_none_or(|next| next.account == account.id);
        if allowed
            && is_next
            && let Some(reservation) = self.take(length, &mut state)
        {
            return Poll::Ready(reservation);
        }
        if self.held() == 0 && length <= Self::RESERVE {
            account.held.store(Self::RESERVE, Relaxed);
            drop(state);
            return Poll::Ready(Reservation::from_reserve(account, length, self.owner()));
        }

        *account.waker() = Some(waker.clone());
        account.has_waker.store(true, Relaxed);
        match place {
            _ if !allowed => self.leave_line(state),
            Some(place) => state.line[place].waker.clone_from(waker),
            None => state.line.push_back(Waiter {
                account: account.id,
                is_proven,
                waker: waker.clone(),
            }),
        }
        Poll::Pending
    }

    fn leave_line(&self, mut state: MutexGuard<'_, State>) {
        let waiters = state.line.len();
        state.line.retain(|waiter| waiter.account != self.account.id);
        if state.line.len() < waiters {
            wake_next(state);
        }
    }

    #[inline]
    fn allows(&self, length: usize, state: &State) -> bool {
        let held = self.held();
        held == 0 || held + length <= self.limit.min(state.pages.free_pages() * PAGE_SIZE)
    }

    #[inline]
    fn take(&self, length: usize, state: &mut State) -> Option<Reservation> {
        let is_proven = self.is_proven();
        if !is_proven && state.for_unproven <= 0 {
            return None;
        }
        let free_before = state.pages.free_pages();
        let reservation =
            Reservation::pooled(&self.account, length, self.owner(), &mut state.pages)?;
        let taken = (free_before - state.pages.free_pages()) * PAGE_SIZE;
        self.account.held.store(self.held() + taken, Relaxed);
        if !is_proven {
            self.account.charge(taken as isize, state);
        }
        Some(reservation)
    }

    #[inline]
    fn owner(&self) -> Owner {
        Owner(self.owner.load(Relaxed))
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Budget")
            .field("held", &self.held())
            .field("limit", &self.limit)
            .finish_non_exhaustive()
    }
}

impl Account {
    #[inline]
    pub(super) fn pool(&self) -> &Pool {
        &self.pool
    }

    #[inline]
    pub(super) fn release(&self, pages: Range<u32>) {
        let mut state = self.pool.state();
        let bytes = pages.len() * PAGE_SIZE;
        state.pages.give_back(pages);
        self.credit(bytes, bytes, state);
    }

    pub(super) fn release_reserve(&self) {
        self.credit(Budget::RESERVE, 0, self.pool.state());
    }

    fn charge(&self, bytes: isize, state: &mut State) {
        self.charged.fetch_add(bytes, Relaxed);
        state.for_unproven -= bytes;
    }

    /// Takes back a buffer of `bytes`, of which `pooled` were the pool's.
    #[inline]
    fn credit(&self, bytes: usize, pooled: usize, mut state: MutexGuard<'_, State>) {
        if let unproven @ 1.. = self.unproven.load(Relaxed) {
            self.unproven.store(unproven.saturating_sub(bytes), Relaxed);
            // Once it is proven, the buffers that it still holds stop counting too.
            let refund =
                if unproven <= bytes { self.charged.load(Relaxed) } else { pooled as isize };
            self.charge(-refund, &mut state);
        }
        self.held.store(self.held.load(Relaxed) - bytes, Relaxed);
        self.returned.store(self.returned.load(Relaxed) + 1, Relaxed);
        let own = if self.has_waker.load(Relaxed) {
            self.has_waker.store(false, Relaxed);
            self.waker().take()
        } else {
            None
        };
        wake_next(state);
        if let Some(waker) = own {
            waker.wake();
        }
    }

    fn waker(&self) -> MutexGuard<'_, Option<Waker>> {
        self.waker.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Unlocks the pool, then wakes the budget whose turn it is.
#[inline]
fn wake_next(state: MutexGuard<'_, State>) {
    let next = state.next().map(|waiter| waiter.waker.clone());
    drop(state);
    if let Some(waker) = next {
        waker.wake();
    }
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
