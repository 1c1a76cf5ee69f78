//! The counters that belong to the whole target. None is touched by I/O that goes well.

mod fault;
mod latency;
mod meter;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nvmeof_io::Pool;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::saved;

pub use self::fault::Fault;
pub use self::latency::Latency;
pub use self::meter::{Activity, HostActivity, Operation, Transfers};
pub(crate) use self::meter::{Batch, Meter, Meters};

/// How many pairs of namespace and host are counted by name. Hosts choose their own names, so
/// without a limit they could fill memory, and that of whoever stores the figures.
const NAMED_PAIRS: usize = 4096;

pub(crate) struct TargetStats {
    /// A permit for each further pair of namespace and host that may be counted by name.
    pub(crate) places: Arc<Semaphore>,
    faults: [AtomicU64; Fault::ALL.len()],
    accepted: AtomicU64,
    buffer_waits: AtomicU64,
    buffer_wait_micros: AtomicU64,
    pools: Mutex<Vec<Pool>>,
}

/// The data buffers of all workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferStatus {
    /// How many bytes there are. A worker gets its share with its first connection.
    pub size: usize,
    /// How many of them commands hold now.
    pub in_use: usize,
    /// How many I/O commands have had to wait for a buffer, or still do.
    pub waits: u64,
    /// How long they waited, added up.
    pub waited: Duration,
}

impl Default for TargetStats {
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

impl TargetStats {
    pub(crate) fn count(&self, fault: Fault) {
        self.faults[fault as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn count_connection(&self) {
        self.accepted.fetch_add(1, Relaxed);
    }

    /// It counts from its start, since it may never end.
    pub(crate) fn begin_buffer_wait(&self) {
        self.buffer_waits.fetch_add(1, Relaxed);
    }

    pub(crate) fn end_buffer_wait(&self, waited: Duration) {
        self.buffer_wait_micros.fetch_add(waited.as_micros() as u64, Relaxed);
    }

    pub(crate) fn save(&self) -> saved::Stats {
        saved::Stats {
            faults: self
                .faults()
                .iter()
                .map(|(it, count)| (it.name().to_owned(), *count))
                .collect(),
            accepted: self.connections_accepted(),
            buffer_waits: self.buffer_waits.load(Relaxed),
            buffer_wait_micros: self.buffer_wait_micros.load(Relaxed),
        }
    }

    pub(crate) fn restore(&self, saved: &saved::Stats) {
        for (fault, count) in Fault::ALL.into_iter().zip(&self.faults) {
            count.store(saved.faults.get(fault.name()).copied().unwrap_or(0), Relaxed);
        }
        self.accepted.store(saved.accepted, Relaxed);
        self.buffer_waits.store(saved.buffer_waits, Relaxed);
        self.buffer_wait_micros.store(saved.buffer_wait_micros, Relaxed);
    }

    pub(crate) fn add_pool(&self, pool: &Pool) {
        self.pools.lock().push(pool.clone());
    }

    pub(crate) fn faults(&self) -> Vec<(Fault, u64)> {
        Fault::ALL.into_iter().zip(self.faults.iter().map(|count| count.load(Relaxed))).collect()
    }

    pub(crate) fn connections_accepted(&self) -> u64 {
        self.accepted.load(Relaxed)
    }

    pub(crate) fn buffers(&self) -> BufferStatus {
        let pools = self.pools.lock();
        BufferStatus {
            size: pools.iter().map(Pool::size).sum(),
            in_use: pools.iter().map(|pool| pool.size() - pool.available()).sum(),
            waits: self.buffer_waits.load(Relaxed),
            waited: Duration::from_micros(self.buffer_wait_micros.load(Relaxed)),
        }
    }
}
