//! The one place where a command waits for its share of a worker's memory.
//!
//! ```text
//! pool ─┬─ main, 3/4 ── namespace ──┐
//!       ├─ queue ───────────────────┴─ the queue's use of that namespace
//!       ├─ reserve for small commands, 1/8
//!       └─ reserve for active queues, 1/8
//! ```

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;

use nvmeof_io::{Owner, Permit, Pool, Quota, Worker};
use tokio::time::Instant;

use super::{Channel, MAX_TRANSFER};
use crate::model::stats::TargetStats;

/// The longest command that any queue may have a buffer of the reserve for.
const SMALL: usize = 128 << 10;
/// A queue keeps its quotas for so many idle namespaces, so that using them allocates nothing.
const KEPT_NAMESPACES: usize = 32;

/// The parts of one pool, which a worker's queues share.
struct PoolQuotas {
    pool: Pool,
    main: Quota,
    small: Quota,
    active: Quota,
}

/// One queue's quota for each namespace, by serial number.
#[derive(Default)]
pub(super) struct NamespaceQuotas(RefCell<Vec<(u64, Quota)>>);

impl NamespaceQuotas {
    #[inline]
    pub(super) fn get(&self, serial: u64, make: impl FnOnce() -> Quota) -> Quota {
        let mut known = self.0.borrow_mut();
        if let Some((_, quota)) = known.iter().find(|it| it.0 == serial) {
            return quota.clone();
        }
        if known.len() >= KEPT_NAMESPACES {
            known.retain(|(_, quota)| !quota.is_idle());
        }
        known.push_mut((serial, make())).1.clone()
    }
}

/// What one queue may hold.
pub(crate) struct Admission {
    /// All that it has of the pool.
    queue: Quota,
    shared: Rc<PoolQuotas>,
    /// For data that goes to no backend.
    general: Quota,
    /// Its use of each namespace. A stalled backend fills only its own.
    namespaces: NamespaceQuotas,
    /// The limit of `general`, and of each of those.
    quarter: usize,
    small_reserve: Quota,
    active_reserve: Quota,
    heap_reserve: Quota,
    /// Bytes that fused pairs may keep outside the pool while they wait for their second half.
    pub(super) fused: Quota,
    owner: Cell<Owner>,
    /// What had come back when the host authenticated.
    released_before: Cell<u64>,
}

impl Admission {
    pub(crate) fn new(worker: &Worker, pool: &Pool, limit: usize) -> Self {
        let pools = worker.local(RefCell::<Vec<Rc<PoolQuotas>>>::default);
        let mut pools = pools.borrow_mut();
        let known = pools.iter().find(|it| it.pool == *pool).cloned();
        let shared = known.unwrap_or_else(|| {
            let [main, small, active] = [6, 1, 1].map(|n| pool.quota().child(pool.size() / 8 * n));
            let shared = Rc::new(PoolQuotas { pool: pool.clone(), main, small, active });
            Rc::clone(pools.push_mut(shared))
        });
        let (queue, quarter) = (pool.quota().child(limit), limit / 4);
        Self {
            general: queue.child_with(&shared.main, quarter),
            namespaces: NamespaceQuotas::default(),
            quarter,
            small_reserve: queue.child_with(&shared.small, quarter),
            active_reserve: queue.child_with(&shared.active, quarter),
            heap_reserve: Quota::new(4 * Pool::MAX_HEAP_BUFFER),
            fused: Quota::new(MAX_TRANSFER),
            owner: Owner::unique().into(),
            released_before: 0.into(),
            queue,
            shared,
        }
    }

    /// Says whose data later buffers will hold. No namespace has been used yet.
    pub(crate) fn authenticated(&self, owner: Owner) {
        self.owner.set(owner);
        self.general.set_owner(owner);
        self.released_before.set(self.released());
    }

    /// The quota for data that goes to no backend.
    #[inline]
    pub(super) fn general(&self) -> &Quota {
        &self.general
    }

    /// The quota for data that goes to the backend of `channel`.
    #[inline]
    pub(super) fn for_backend(&self, channel: &Channel) -> Quota {
        self.namespaces.get(channel.namespace().serial, || {
            let disk = channel.quota_under(&self.shared.main);
            let quota = self.queue.child_with(&disk, self.quarter);
            quota.set_owner(self.owner.get());
            quota
        })
    }

    /// Waits for a permit for a buffer of `length` bytes, from one of this queue's quotas.
    pub(super) async fn admit(&self, quota: &Quota, length: usize, stats: &TargetStats) -> Permit {
        if let Some(permit) = quota.try_acquire(length) {
            return permit;
        }
        stats.begin_buffer_wait();
        let (asked, mut request) = (Instant::now(), quota.acquire(length));
        let permit = poll_fn(|cx| request.poll_or(cx, || self.try_reserves(length))).await;
        stats.end_buffer_wait(asked.elapsed());
        permit
    }

    /// One buffer at a time for a queue that others keep from the main part of the pool.
    fn try_reserves(&self, length: usize) -> Option<Permit> {
        // Queues that stall have moved little, so however many there are they take little of this.
        let moved = self.released() - self.released_before.get();
        let is_active = moved > self.shared.active.held() as u64;
        let from = |reserve: &Quota, amount, may: bool| may.then(|| reserve.try_acquire(amount))?;
        let heap_buffer = Pool::MAX_HEAP_BUFFER;
        from(&self.small_reserve, length, length <= SMALL)
            .or_else(|| from(&self.active_reserve, length, is_active))
            .or_else(|| from(&self.heap_reserve, heap_buffer, length <= heap_buffer))
    }

    #[inline]
    pub(crate) fn holds_buffers(&self) -> bool {
        self.queue.held() > 0 || self.heap_reserve.held() > 0
    }

    /// How many bytes of buffers have come back so far.
    pub(crate) fn released(&self) -> u64 {
        self.queue.released() + self.heap_reserve.released()
    }

    /// Whether a command of any queue waits for the pool.
    pub(crate) fn has_waiters(&self) -> bool {
        self.queue.waiters() > 0
    }

    /// Whether another queue waits for memory that this one has.
    pub(crate) fn holds_others_up(&self) -> bool {
        let namespaces = self.namespaces.0.borrow();
        let mut quotas = namespaces.iter().map(|(_, quota)| quota).chain([&self.general]);
        quotas.any(|quota| quota.holds_up_others_than(&self.queue))
    }
}
