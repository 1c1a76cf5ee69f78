//! The rate limits of hosts and namespaces, which all workers share.

mod bucket;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use self::bucket::Buckets;
pub(crate) use self::bucket::{Cost, RateLimit};
use crate::Nqn;
use crate::config::HostConfig;

/// Holds the commands of one host, or for one namespace, to a limit that can change.
pub(crate) struct RateLimiter {
    /// With the number of changes so far.
    buckets: Mutex<(Buckets, u64)>,
    changed: Notify,
}

/// What a command that waits has been charged. That is refunded if it is dropped.
struct Charge<'a> {
    limiter: &'a RateLimiter,
    cost: Cost,
    changes: u64,
}

impl Default for RateLimiter {
    fn default() -> Self {
        let buckets = Buckets::new(RateLimit::default(), Instant::now());
        Self { buckets: Mutex::new((buckets, 0)), changed: Notify::new() }
    }
}

impl RateLimiter {
    /// Puts `limit` in force, also for the commands that wait.
    pub(crate) fn set(&self, limit: RateLimit) {
        let mut state = self.buckets.lock();
        if state.0.limit != limit {
            *state = (Buckets::new(limit, Instant::now()), state.1 + 1);
            drop(state);
            self.changed.notify_waiters();
        }
    }

    /// Waits until `cost` may pass, and says whether that took any waiting.
    pub(crate) async fn wait(&self, cost: Cost) -> bool {
        let mut has_waited = false;
        loop {
            let changed = self.changed.notified();
            let (wait, charge) = self.charge(cost);
            has_waited |= !wait.is_zero();
            if wait.is_zero() || timeout(wait, changed).await.is_err() {
                std::mem::forget(charge);
                return has_waited;
            }
        }
    }

    fn charge(&self, cost: Cost) -> (Duration, Charge<'_>) {
        let now = Instant::now();
        let (buckets, changes) = &mut *self.buckets.lock();
        (buckets.take(cost, now), Charge { limiter: self, cost, changes: *changes })
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let (buckets, changes) = &mut *self.limiter.buckets.lock();
        if *changes == self.changes {
            buckets.refund(self.cost);
        }
    }
}

/// The limiters of the hosts that have a limit.
#[derive(Default)]
pub(crate) struct HostLimiters {
    table: ArcSwap<HashMap<Nqn, Arc<RateLimiter>>>,
    version: AtomicU64,
}

impl HostLimiters {
    /// Changes after the table has. Version 0 is empty.
    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub(crate) fn get(&self, host: &Nqn) -> Option<Arc<RateLimiter>> {
        self.table.load().get(host).cloned()
    }

    pub(crate) fn replace(&self, hosts: &[HostConfig]) {
        let (old, mut new) = (self.table.load_full(), HashMap::new());
        for host in hosts {
            let limit = RateLimit { iops: host.max_iops, bandwidth: host.max_bandwidth };
            if limit.is_set() {
                let limiter = old.get(&host.nqn).cloned().unwrap_or_default();
                limiter.set(limit);
                new.insert(host.nqn.clone(), limiter);
            }
        }
        let new = Arc::new(new);
        self.table.store(Arc::clone(&new));
        self.version.fetch_add(1, SeqCst);
        for (_, lifted) in old.iter().filter(|(host, _)| !new.contains_key(*host)) {
            lifted.set(RateLimit::default());
        }
    }
}
