//! Counting what each host does with each namespace.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::latency::{self, BUCKETS, Latency};
use crate::Nqn;
use crate::model::namespace::increase;

/// What an I/O command is counted as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Operation {
    /// Read.
    Read,
    /// Write, fused or not.
    Write,
    /// Flush of one namespace.
    Flush,
    /// Discard, Write Zeroes, Compare, Verify, Copy and the reservation commands.
    Other,
}

impl Operation {
    const ALL: [Self; 4] = [Self::Read, Self::Write, Self::Flush, Self::Other];

    /// Its name in lower case, for labels.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Flush => "flush",
            Self::Other => "other",
        }
    }
}

/// The commands of one [`Operation`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfers {
    /// How many succeeded.
    pub commands: u64,
    /// The bytes that those read or wrote. Zero for the other operations.
    pub bytes: u64,
    /// How long those took.
    pub latency: Latency,
    /// How many failed.
    pub errors: u64,
    /// How long commands have waited for a rate limit, added up. It is a part of their latency.
    pub throttled: Duration,
}

/// What one host has done with one namespace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HostActivity {
    /// The name that the host gave. A target counts 4,096 pairs of namespace and host by name;
    /// `None` stands for all that came later.
    pub host: Option<Nqn>,
    /// Its commands.
    pub activity: Activity,
}

/// I/O, by operation.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity([Transfers; Operation::ALL.len()]);

impl Activity {
    /// The commands of one operation.
    pub fn of(&self, operation: Operation) -> &Transfers {
        &self.0[operation as usize]
    }

    /// Every operation with its commands.
    pub fn iter(&self) -> impl Iterator<Item = (Operation, &Transfers)> {
        Operation::ALL.into_iter().zip(&self.0)
    }
}

impl AddAssign<&Self> for Activity {
    fn add_assign(&mut self, other: &Self) {
        for (sum, more) in self.0.iter_mut().zip(&other.0) {
            sum.commands += more.commands;
            sum.bytes = sum.bytes.wrapping_add(more.bytes);
            sum.latency += more.latency;
            sum.errors += more.errors;
            sum.throttled = sum.throttled.saturating_add(more.throttled);
        }
    }
}

/// Commands of one kind that arrived together and are answered together.
#[derive(Clone, Copy, Default)]
pub(crate) struct Batch {
    pub(crate) commands: u64,
    pub(crate) bytes: u64,
    pub(crate) errors: u64,
    pub(crate) throttled_micros: u64,
}

/// What one worker has done for one host with one namespace. Only that worker writes here.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Meter([OperationCounters; Operation::ALL.len()]);

#[derive(Default)]
struct OperationCounters {
    bytes: AtomicU64,
    errors: AtomicU64,
    throttled_micros: AtomicU64,
    /// In units of [`TICK_NANOS`], since nanoseconds would wrap within days on deep queues.
    ticks: AtomicU64,
    buckets: [AtomicU64; BUCKETS],
}

impl OperationCounters {
    /// In the order that a handover has them in.
    fn all(&self) -> impl Iterator<Item = &AtomicU64> {
        let sums = [&self.bytes, &self.errors, &self.throttled_micros, &self.ticks];
        sums.into_iter().chain(&self.buckets)
    }
}

const TICK_NANOS: u64 = 128;

impl Meter {
    #[inline]
    pub(crate) fn record(&self, operation: Operation, batch: Batch, took: Duration) {
        let (counters, nanos) = (&self.0[operation as usize], took.as_nanos() as u64);
        increase(&counters.bytes, batch.bytes);
        increase(&counters.errors, batch.errors);
        increase(&counters.throttled_micros, batch.throttled_micros);
        increase(&counters.ticks, nanos.wrapping_mul(batch.commands).div_ceil(TICK_NANOS));
        increase(&counters.buckets[latency::bucket(nanos)], batch.commands);
    }

    fn counts(&self) -> Vec<Vec<u64>> {
        self.0.iter().map(|it| it.all().map(|count| count.load(Relaxed)).collect()).collect()
    }

    fn add(&self, counts: &[Vec<u64>]) {
        let pairs = self.0.iter().zip(counts).flat_map(|(own, more)| own.all().zip(more));
        pairs.for_each(|(counter, &more)| increase(counter, more));
    }

    fn read(&self) -> Activity {
        Activity(self.0.each_ref().map(|counters| {
            let counts = counters.buckets.each_ref().map(|count| count.load(Relaxed));
            let total = Duration::from_nanos(counters.ticks.load(Relaxed)) * TICK_NANOS as u32;
            Transfers {
                commands: counts.iter().sum(),
                bytes: counters.bytes.load(Relaxed),
                latency: Latency { counts, total },
                errors: counters.errors.load(Relaxed),
                throttled: Duration::from_micros(counters.throttled_micros.load(Relaxed)),
            }
        }))
    }
}

/// The meters of one namespace. Hosts that find no place left share the row `None`.
#[derive(Default)]
pub(crate) struct Meters(Mutex<BTreeMap<Option<Nqn>, Row>>);

#[derive(Default)]
struct Row {
    by_worker: BTreeMap<usize, Arc<Meter>>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Meters {
    /// The meter that `worker` uses for `host`. A host that is new here takes one of `places`.
    pub(crate) fn get(&self, host: &Nqn, worker: usize, places: &Arc<Semaphore>) -> Arc<Meter> {
        self.row(Some(host.clone()), worker, places)
    }

    fn row(&self, mut key: Option<Nqn>, worker: usize, places: &Arc<Semaphore>) -> Arc<Meter> {
        let mut rows = self.0.lock();
        if key.is_some() && !rows.contains_key(&key) {
            match Arc::clone(places).try_acquire_owned().ok() {
                None => key = None,
                _place => _ = rows.insert(key.clone(), Row { _place, ..Row::default() }),
            }
        }
        Arc::clone(rows.entry(key).or_default().by_worker.entry(worker).or_default())
    }

    pub(crate) fn save(&self) -> Vec<(Option<Nqn>, Vec<Vec<u64>>)> {
        let sums = |row: &Row| {
            let sum = Meter::default();
            row.by_worker.values().for_each(|meter| sum.add(&meter.counts()));
            sum.counts()
        };
        self.0.lock().iter().map(|(host, row)| (host.clone(), sums(row))).collect()
    }

    /// Gives the first worker, which has yet to run a command, all that another process has counted.
    pub(crate) fn restore(&self, rows: Vec<(Option<Nqn>, Vec<Vec<u64>>)>, places: &Arc<Semaphore>) {
        rows.into_iter().for_each(|(host, counts)| self.row(host, 0, places).add(&counts));
    }

    pub(crate) fn read(&self) -> Vec<HostActivity> {
        let read_row = |(host, row): (&Option<Nqn>, &Row)| {
            let mut activity = Activity::default();
            row.by_worker.values().for_each(|meter| activity += &meter.read());
            HostActivity { host: host.clone(), activity }
        };
        self.0.lock().iter().map(read_row).collect()
    }
}
