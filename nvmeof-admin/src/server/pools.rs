//! The configured pools. Each has a task that measures it, so that no report waits for its storage.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nvmeof_io::Offload;
use nvmeof_volumes::{Capacity, Error, ErrorKind, Provisioning, Volume};
use tokio::sync::{Mutex, OwnedMutexGuard, mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};

use crate::api::{Code, Refusal, status};
use crate::schema::{self, Ceph, Settings, VolumePath, hint};
use crate::{Name, compose};

/// The least time between two measurements that nobody has asked for.
const INTERVAL: Duration = Duration::from_secs(5);
/// A pool with many volumes rests for this many times as long as it takes to measure.
const REST: u32 = 20;
/// After this long without an answer, a pool counts as stalled.
const PATIENCE: Duration = Duration::from_secs(60);
/// How long `status` waits to show a change that has just been made.
const GLANCE: Duration = Duration::from_secs(1);
const MAX_WAITING: usize = 64;

/// Clones share the pools.
#[derive(Clone, Default)]
pub(super) struct Pools(watch::Sender<BTreeMap<Name, Arc<Pool>>>);

pub(super) struct Pool {
    settings: (schema::Pool, Option<Ceph>),
    /// It is dropped before `asks`, whose end has the task close the pool on another thread.
    volumes: Arc<nvmeof_volumes::Pool>,
    asks: mpsc::Sender<oneshot::Sender<()>>,
    report: watch::Receiver<status::Pool>,
    has_changed: AtomicBool,
    turn: Arc<Mutex<()>>,
    offload: Offload,
}

/// The right to change a pool. One that stalls takes a single thread, and others give up on it.
pub(super) struct Turn {
    /// It is dropped before `pool`, for the same reason.
    volumes: Arc<nvmeof_volumes::Pool>,
    pool: Arc<Pool>,
    _guard: OwnedMutexGuard<()>,
}

impl Pools {
    /// Keeps the pools that `settings` leave as they are, and starts the others.
    pub(super) fn follow(&self, settings: &Settings) {
        self.0.send_modify(|pools| {
            let mut old = std::mem::take(pools);
            for pool in &settings.pools {
                let wanted = (pool.clone(), pool.ceph.as_ref().map(|_| settings.ceph.clone()));
                let kept = old.remove(&pool.name).filter(|it| it.settings == wanted);
                let start = || Arc::new(Pool::start(wanted, compose::pool(settings, pool)));
                pools.insert(pool.name.clone(), kept.unwrap_or_else(start));
            }
        });
    }

    pub(super) async fn take_turn(&self, name: &Name) -> Result<Turn, Refusal> {
        let pool = self.get(name)?;
        let stalled = format!("an earlier change of pool {name} has not ended; try again later");
        let guard = timeout(PATIENCE, Arc::clone(&pool.turn).lock_owned()).await;
        Ok(Turn {
            volumes: Arc::clone(&pool.volumes),
            pool,
            _guard: guard.map_err(|_| Code::Conflict.because(stalled))?,
        })
    }

    /// What was last measured.
    pub(super) fn reports(&self) -> Vec<status::Pool> {
        self.all().iter().map(|pool| pool.report.borrow().clone()).collect()
    }

    /// The same, after a moment's wait for the pools that have been changed.
    pub(super) async fn recent(&self) -> Vec<status::Pool> {
        self.measured(GLANCE, |pool| pool.has_changed.swap(false, Ordering::Relaxed)).await
    }

    /// Measures them all, apart from those that are known to be stalled.
    pub(super) async fn current(&self) -> Vec<status::Pool> {
        self.measured(PATIENCE + GLANCE, Pool::answers).await
    }

    /// Measures one, unless it is known to be stalled.
    pub(super) async fn current_of(&self, name: &Name) -> Result<status::Pool, Refusal> {
        let pool = self.get(name)?;
        self.measured(PATIENCE + GLANCE, |it| it.settings.0.name == *name && it.answers()).await;
        Ok(pool.report.borrow().clone())
    }

    /// The same, for a caller to whom a pool that is down must not look empty.
    pub(super) async fn readable(&self, name: &Name) -> Result<status::Pool, Refusal> {
        match self.current_of(name).await? {
            status::Pool { down: Some(cause), .. } => {
                Err(Code::PoolFailed.because(format!("pool {name} is down: {cause}")))
            }
            pool => Ok(pool),
        }
    }

    fn get(&self, name: &Name) -> Result<Arc<Pool>, Refusal> {
        let found = self.0.borrow().get(name).cloned();
        found.ok_or_else(|| {
            let hint = hint(name.as_str(), self.all().iter().map(|it| it.settings.0.name.as_str()));
            Code::NotFound.because(format!("there is no pool {name}{hint}"))
        })
    }

    async fn measured(&self, limit: Duration, is_due: impl Fn(&Pool) -> bool) -> Vec<status::Pool> {
        let measure = |pool: Arc<Pool>| async move {
            let (ask, answer) = oneshot::channel();
            _ = pool.asks.send(ask).await;
            _ = answer.await;
        };
        let due: JoinSet<_> = self.all().into_iter().filter(|it| is_due(it)).map(measure).collect();
        _ = timeout(limit, due.join_all()).await;
        self.reports()
    }

    fn all(&self) -> Vec<Arc<Pool>> {
        self.0.borrow().values().cloned().collect()
    }
}

impl Pool {
    fn start(settings: (schema::Pool, Option<Ceph>), volumes: nvmeof_volumes::Pool) -> Self {
        let (volumes, offload) = (Arc::new(volumes), Offload::default());
        let (asks, asked) = mpsc::channel(MAX_WAITING);
        let (publish, report) = watch::channel(unmeasured(settings.0.name.clone(), None));
        tokio::spawn(keep_measuring(Arc::clone(&volumes), offload.clone(), asked, publish));
        let (has_changed, turn) = (AtomicBool::new(true), Arc::default());
        Self { settings, volumes, asks, report, has_changed, turn, offload }
    }

    fn answers(&self) -> bool {
        self.report.borrow().down != Some(stalled())
    }
}

impl Turn {
    /// One whose calls change nothing.
    pub(super) fn dry_run(self) -> Self {
        Self { volumes: Arc::new(self.volumes.dry_run()), ..self }
    }

    /// Makes a call on another thread.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        call: impl FnOnce(&nvmeof_volumes::Pool) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Refusal> {
        let volumes = Arc::clone(&self.volumes);
        let outcome = self.pool.offload.run(move || call(&volumes)).await;
        self.pool.has_changed.store(true, Ordering::Relaxed);
        outcome.map_err(|error| {
            let code = match error.kind() {
                ErrorKind::NotFound => Code::NotFound,
                ErrorKind::Exists | ErrorKind::InUse | ErrorKind::HasSnapshots => Code::Conflict,
                ErrorKind::WouldShrink => Code::NeedsForce,
                ErrorKind::Invalid | ErrorKind::Unsupported => Code::Invalid,
                ErrorKind::Full => Code::PoolFull,
                _ => Code::PoolFailed,
            };
            code.because(format!("pool {}: {error}", self.pool.settings.0.name))
        })
    }
}

async fn keep_measuring(
    volumes: Arc<nvmeof_volumes::Pool>,
    offload: Offload,
    mut asked: mpsc::Receiver<oneshot::Sender<()>>,
    report: watch::Sender<status::Pool>,
) {
    let name = report.borrow().name.clone();
    let publish = |new: status::Pool| {
        let old = report.send_replace(new);
        match &report.borrow().down {
            same if *same == old.down => {}
            Some(cause) => tracing::warn!("pool {name} is down: {cause}"),
            None => tracing::info!("pool {name} is up"),
        }
    };
    let mut waiting = Vec::new();
    loop {
        waiting.extend(std::iter::from_fn(|| asked.try_recv().ok()));
        let (started, pool) = (Instant::now(), Arc::clone(&volumes));
        let mut call = pin!(offload.run(move || Ok((pool.list()?, pool.capacity()?))));
        let outcome: Result<_, Error> = match timeout(PATIENCE, &mut call).await {
            Ok(outcome) => outcome,
            Err(_) => {
                publish(unmeasured(name.clone(), Some(stalled())));
                call.await
            }
        };
        publish(match outcome {
            Ok((volumes, capacity)) => describe(&name, volumes, capacity),
            Err(cause) => unmeasured(name.clone(), Some(cause.to_string())),
        });
        waiting.clear();
        let rest = (started.elapsed() * REST).clamp(INTERVAL, 5 * PATIENCE);
        match timeout(rest, asked.recv()).await {
            Ok(None) => break,
            Ok(ask) => waiting.extend(ask),
            Err(_) => {}
        }
    }
    offload.run(move || drop(volumes)).await;
}

fn stalled() -> String {
    "its storage does not answer".to_owned()
}

fn unmeasured(name: Name, down: Option<String>) -> status::Pool {
    let volumes = Vec::new();
    status::Pool { name, down, size: None, allocated: None, free: None, provisioned: 0, volumes }
}

fn describe(pool: &Name, volumes: Vec<Volume>, capacity: Option<Capacity>) -> status::Pool {
    let path = |name| VolumePath { pool: pool.clone(), name };
    let writable = volumes.iter().filter(|it| it.name.snapshot().is_none());
    let provisioned = writable.fold(0, |sum: u64, it| sum.saturating_add(it.size));
    let volume = |it: Volume| {
        let unwritten = it.allocated.map(|allocated| it.size.saturating_sub(allocated));
        let unwritten = unwritten.filter(|_| it.name.snapshot().is_none());
        status::Volume {
            name: path(it.name),
            size: it.size,
            allocated: it.allocated,
            free: unwritten.map(|bytes| capacity.map_or(bytes, |pool| pool.free.min(bytes))),
            reserved: it.provisioning == Provisioning::Reserved,
            origin: it.origin.map(path),
        }
    };
    status::Pool {
        size: capacity.map(|it| it.size),
        allocated: capacity.map(|it| it.size.saturating_sub(it.free)),
        free: capacity.map(|it| it.free),
        provisioned,
        volumes: volumes.into_iter().map(volume).collect(),
        ..unmeasured(pool.clone(), None)
    }
}
