//! The counters that belong to the whole target. None is touched by I/O that goes well.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nvmeof_transport::Pool;
use tokio::sync::Semaphore;

use super::{BufferStatus, Fault};
use crate::shared::lock;

/// How many pairs of namespace and host are counted by name. Hosts choose their own names, so
/// without a limit they could fill memory, and that of whoever stores the figures.
const NAMED_PAIRS: usize = 4096;

pub(crate) struct Tallies {
    /// A permit for each further pair of namespace and host that may be counted by name.
    pub(crate) places: Arc<Semaphore>,
    faults: [AtomicU64; Fault::ALL.len()],
    accepted: AtomicU64,
    buffer_waits: AtomicU64,
    buffer_wait_micros: AtomicU64,
    pools: Mutex<Vec<Pool>>,
}

impl Default for Tallies {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(NAMED_PAIRS)),
            faults: Default::default(),
            accepted: AtomicU64::new(0),
            buffer_waits: AtomicU64::new(0),
            buffer_wait_micros: AtomicU64::new(0),
            pools: Mutex::default(),
        }
    }
}

impl Tallies {
    pub(crate) fn count(&self, fault: Fault) {
        self.faults[fault as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn count_connection(&self) {
        self.accepted.fetch_add(1, Relaxed);
    }

    pub(crate) fn count_buffer_wait(&self, waited: Duration) {
        self.buffer_waits.fetch_add(1, Relaxed);
        self.buffer_wait_micros.fetch_add(waited.as_micros() as u64, Relaxed);
    }

    pub(crate) fn add_pool(&self, pool: &Pool) {
        lock(&self.pools).push(pool.clone());
    }

    pub(super) fn faults(&self) -> Vec<(Fault, u64)> {
        Fault::ALL.into_iter().zip(self.faults.iter().map(|count| count.load(Relaxed))).collect()
    }

    pub(super) fn connections_accepted(&self) -> u64 {
        self.accepted.load(Relaxed)
    }

    pub(super) fn buffers(&self) -> BufferStatus {
        let pools = lock(&self.pools);
        BufferStatus {
            size: pools.iter().map(Pool::size).sum(),
            in_use: pools.iter().map(|pool| pool.size() - pool.available()).sum(),
            waits: self.buffer_waits.load(Relaxed),
            waited: Duration::from_micros(self.buffer_wait_micros.load(Relaxed)),
        }
    }
}
