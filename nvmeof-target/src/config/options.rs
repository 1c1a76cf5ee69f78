//! What is fixed when a target starts.

use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_transport::Pool;

use super::KeySource;
use crate::{ConfigError, Part, StateDir};

/// What is fixed when a target starts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Where connections are served: by default a thread for each CPU, up to 8.
    pub workers: Workers,
    /// How much hosts may ask for.
    pub limits: Limits,
    /// Where all that must outlast the process is kept. Without one, reservations cannot persist, a
    /// backend with only a local identity gets new identifiers at each start, and hosts that outlive
    /// a restart are not protected from another disk under an id, or from a loss of power.
    pub state_dir: Option<StateDir>,
    /// Where to find the keys of hosts that the configuration does not list.
    pub keys: Option<Arc<dyn KeySource>>,
}

/// Where connections are served. Each stays on one worker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Workers {
    /// This many threads, which run on any CPU.
    Threads(usize),
    /// A thread pinned to each of these CPUs.
    Pinned(Vec<usize>),
    /// This many tasks on the caller's `LocalSet`, and no threads. With tokio's clock paused and
    /// the in-memory fabric, a run is then repeatable. These workers never poll.
    ///
    /// # Panics
    ///
    /// [`Target::start`](crate::Target::start) panics with these if it is not called inside a
    /// `LocalSet`.
    Local(usize),
}

impl Workers {
    /// How many workers this makes.
    pub fn count(&self) -> usize {
        match self {
            Self::Threads(count) | Self::Local(count) => *count,
            Self::Pinned(cores) => cores.len(),
        }
    }
}

impl Default for Workers {
    /// A thread for each CPU, up to eight.
    fn default() -> Self {
        Self::Threads(std::thread::available_parallelism().map_or(1, NonZero::get).min(8))
    }
}

/// How much hosts may ask for, and workers may spend. Each field names its default.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Connections on all ports together; each queue is one: 8192. More are closed at once.
    pub connections: usize,
    /// I/O queues for each controller: 128.
    pub io_queues: u16,
    /// Outstanding commands on each queue, from 32 to 4096: 256.
    pub queue_depth: u16,
    /// Bytes of data buffers that each worker has for each transport, from 1 MiB to 1 GiB: 64 MiB.
    pub worker_memory: usize,
    /// Bytes of those that one connection may hold, and a quarter of it for one namespace's
    /// backend. It is 4 MiB or more: 16 MiB.
    pub connection_memory: usize,
    /// How long a new connection has to finish its handshake and its Connect command: 30 s.
    pub connect_timeout: Duration,
    /// How long a host may sit on buffers, neither sending nor reading, while others wait for some:
    /// 5 s.
    pub stall_timeout: Duration,
    /// How long a busy worker thread may look for more work before it sleeps, up to 10 ms: 1 ms. It
    /// polls only while that makes its hosts faster, and with zero never.
    pub poll_time: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 8192,
            io_queues: 128,
            queue_depth: 256,
            worker_memory: 64 << 20,
            connection_memory: 16 << 20,
            connect_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(5),
            poll_time: Duration::from_millis(1),
        }
    }
}

impl Options {
    /// Sets where connections are served.
    #[must_use]
    pub fn with_workers(self, workers: Workers) -> Self {
        Self { workers, ..self }
    }

    /// Sets where state is kept.
    #[must_use]
    pub fn with_state_dir(self, state_dir: StateDir) -> Self {
        Self { state_dir: Some(state_dir), ..self }
    }

    /// Finds the first value that is out of range. [`Target::start`](crate::Target::start) does too.
    pub fn check(&self) -> Result<(), ConfigError> {
        if !(1..=1024).contains(&self.workers.count()) {
            return Err(Part::Options.violation("workers", "there must be from 1 to 1024 workers"));
        }
        let require = |holds: bool, field, rule: &str| match holds {
            true => Ok(()),
            false => Err(Part::Limits.violation(field, rule)),
        };
        let Limits { connections, io_queues, queue_depth: depth, .. } = self.limits;
        require(connections >= 2, "connections", "the limit on connections must be at least 2")?;
        require(io_queues >= 1, "io_queues", "the limit on I/O queues must be at least 1")?;
        let holds = (32..=4096).contains(&depth);
        require(holds, "queue_depth", "the queue depth must be from 32 to 4096")?;
        let holds = (Pool::MAX_BUFFER..=Pool::MAX_SIZE).contains(&self.limits.worker_memory);
        require(holds, "worker_memory", "worker memory must be from 1 MiB to 1 GiB")?;
        let holds = self.limits.connection_memory >= 4 << 20;
        require(holds, "connection_memory", "connection memory must be at least 4 MiB")?;
        let holds = !self.limits.connect_timeout.is_zero();
        require(holds, "connect_timeout", "the connect timeout cannot be zero")?;
        let holds = !self.limits.stall_timeout.is_zero();
        require(holds, "stall_timeout", "the stall timeout cannot be zero")?;
        let holds = self.limits.poll_time <= Duration::from_millis(10);
        require(holds, "poll_time", "the poll time must be at most 10 ms")
    }
}
