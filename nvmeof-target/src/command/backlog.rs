//! One namespace's share of a worker's pool.
//!
//! A budget stops one connection from taking all buffers. This stops a stalled backend from
//! taking them through many connections. It counts a buffer from when its command asks for it
//! until the backend is done with it.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use nvmeof_io::{Budget, Pool, Reservation};
use tokio::sync::{Mutex, Notify, Semaphore};
use tokio::time::Instant;

use crate::model::stats::TargetStats;

pub(crate) struct Backlog {
    /// A permit for each byte that commands may still take, out of half the pool.
    room: Semaphore,
    /// Bytes beyond that for connections that have nothing, out of a quarter of the pool.
    spare: Cell<usize>,
    /// The part of that which only proven budgets get.
    kept_back: usize,
    /// How many commands with a share wait for the backend, rather than for their hosts.
    in_storage: Cell<usize>,
    /// How many connections wait for a share.
    waiting: Cell<usize>,
    share_returned: Notify,
}

/// One connection's part in one [`Backlog`].
struct Tenant {
    backlog: Rc<Backlog>,
    /// Its commands ask one at a time, or those that only wait for the connection's own budget
    /// would use up the room.
    turn: Mutex<()>,
    shares: Cell<usize>,
    is_waiting: Cell<bool>,
}

/// The backlogs that one connection uses.
#[derive(Default)]
pub(crate) struct Tenancies(RefCell<Vec<Rc<Tenant>>>);

/// What one command has taken of a [`Backlog`], until it is dropped.
pub(crate) struct Share {
    tenant: Rc<Tenant>,
    source: Source,
    is_in_storage: bool,
}

#[derive(Clone, Copy)]
enum Source {
    Room(usize),
    Spare(usize),
}

impl Backlog {
    pub(crate) fn new(pool: &Pool) -> Self {
        Self {
            room: Semaphore::new((pool.size() / 2).max(Pool::MAX_BUFFER)),
            spare: Cell::new(pool.size() / 4),
            kept_back: pool.size() / 8,
            in_storage: Cell::new(0),
            waiting: Cell::new(0),
            share_returned: Notify::new(),
        }
    }
}

impl Tenancies {
    /// Gets a buffer of `length` bytes from `budget`, and the share that it counts against.
    pub(crate) async fn reserve<'a>(
        &self,
        backlog: Rc<Backlog>,
        budget: impl Fn() -> &'a Budget,
        length: usize,
        stats: &TargetStats,
    ) -> (Reservation, Share) {
        let tenant = self.tenant_of(backlog);
        if let Ok(permits) = tenant.backlog.room.try_acquire_many(length as u32)
            && let Some(reservation) = budget().try_reserve(length)
        {
            permits.forget();
            return (reservation, tenant.share(Source::Room(length)));
        }
        let asked = Instant::now();
        let _turn = tenant.turn.lock().await;
        let share = tenant.wait_for_share(length, budget().is_proven()).await;
        let reservation = budget().reserve(length).await;
        stats.count_buffer_wait(asked.elapsed());
        (reservation, share)
    }

    /// Whether another connection waits for room that this one has.
    pub(crate) fn hold_others_up(&self) -> bool {
        self.0.borrow().iter().any(|tenant| {
            tenant.shares.get() > 0 && tenant.backlog.waiting.get() > tenant.is_waiting.get().into()
        })
    }

    fn tenant_of(&self, backlog: Rc<Backlog>) -> Rc<Tenant> {
        /// So many are kept while unused, so that a few busy namespaces cause no allocation.
        const KEPT: usize = 8;
        let mut tenants = self.0.borrow_mut();
        if let Some(known) = tenants.iter().find(|it| Rc::ptr_eq(&it.backlog, &backlog)) {
            return Rc::clone(known);
        }
        if tenants.len() >= KEPT {
            tenants.retain(|tenant| Rc::strong_count(tenant) > 1);
        }
        let (turn, shares, is_waiting) = Default::default();
        let tenant = Rc::new(Tenant { backlog, turn, shares, is_waiting });
        tenants.push(Rc::clone(&tenant));
        tenant
    }
}

impl Tenant {
    async fn wait_for_share(self: &Rc<Self>, length: usize, is_proven: bool) -> Share {
        let _counted = Waiting::new(self);
        let mut granted = pin!(self.backlog.room.acquire_many(length as u32));
        loop {
            let mut returned = pin!(self.backlog.share_returned.notified());
            let source = poll_fn(|cx| {
                if let Poll::Ready(Ok(permits)) = granted.as_mut().poll(cx) {
                    permits.forget();
                    return Poll::Ready(Some(Source::Room(length)));
                }
                match self.take_spare(length, is_proven) {
                    None => returned.as_mut().poll(cx).map(|()| None),
                    spare => Poll::Ready(spare),
                }
            });
            if let Some(source) = source.await {
                return self.share(source);
            }
        }
    }

    /// Hosts that withhold their data can fill the room too. So a connection that has nothing
    /// always gets a small buffer, and a large one if the backend is not the cause.
    fn take_spare(&self, length: usize, is_proven: bool) -> Option<Source> {
        let backlog = &self.backlog;
        if self.shares.get() > 0 {
            None
        } else if length <= Budget::RESERVE {
            Some(Source::Spare(0))
        } else {
            let left = backlog.spare.get().checked_sub(length);
            let left = left.filter(|&left| is_proven || left >= backlog.kept_back);
            backlog.spare.set(left.filter(|_| backlog.in_storage.get() == 0)?);
            Some(Source::Spare(length))
        }
    }

    fn share(self: &Rc<Self>, source: Source) -> Share {
        self.shares.update(|count| count + 1);
        Share { tenant: Rc::clone(self), source, is_in_storage: false }
    }
}

/// Counts a tenant as waiting until it is dropped.
struct Waiting<'a>(&'a Tenant);

impl<'a> Waiting<'a> {
    fn new(tenant: &'a Tenant) -> Self {
        tenant.is_waiting.set(true);
        tenant.backlog.waiting.update(|count| count + 1);
        Self(tenant)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.is_waiting.set(false);
        self.0.backlog.waiting.update(|count| count - 1);
    }
}

impl Share {
    /// Says that the command has its data, and now waits for storage.
    pub(crate) fn enter_storage(&mut self) {
        if !std::mem::replace(&mut self.is_in_storage, true) {
            self.tenant.backlog.in_storage.update(|count| count + 1);
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let (tenant, backlog) = (&self.tenant, &self.tenant.backlog);
        match self.source {
            Source::Room(bytes) => backlog.room.add_permits(bytes),
            Source::Spare(bytes) => backlog.spare.update(|left| left + bytes),
        }
        tenant.shares.update(|count| count - 1);
        backlog.in_storage.update(|count| count - usize::from(self.is_in_storage));
        // Only these can change what `take_spare` answers.
        if backlog.waiting.get() > 0 && (tenant.shares.get() == 0 || backlog.in_storage.get() == 0)
        {
            backlog.share_returned.notify_waiters();
        }
    }
}
