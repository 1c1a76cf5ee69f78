//! The threads that serve connections, and how to run something on one.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use nvmeof_backends::{BlockIo as _, Handle};
use nvmeof_fabrics::TransportType;
use nvmeof_io::Pool;
#[cfg(target_os = "linux")]
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_local};

use crate::command::{Channel, Channels, Open};
use crate::config::NoStorage;
use crate::model::TargetState;
use crate::model::namespace::Namespace;
use crate::model::subsystem::Layout;
use crate::queue::{self, Accepted, Surroundings};
use crate::{Error, Nqn};

type Job = Box<dyn FnOnce(&Rc<Worker>, &mut JoinSet<()>) + Send>;

/// Where a worker runs.
#[derive(Clone, Copy)]
pub(crate) enum Placement {
    Thread,
    Pinned(usize),
    /// On the embedder's thread, which is not ours to keep awake.
    Local,
}

/// What the connections of one thread share.
pub(crate) struct Worker {
    index: usize,
    target: Arc<TargetState>,
    pub(crate) io: nvmeof_io::Worker,
    /// A pool for each transport, so that one that pins memory pins no other's.
    pools: RefCell<BTreeMap<TransportType, Pool>>,
    channels: Rc<Channels>,
    /// The backends that it has open, by the serial number of the namespace.
    opened: RefCell<HashMap<u64, Rc<Open>>>,
}

/// A worker as other threads see it. It ends when all clones are gone and its jobs have ended.
#[derive(Clone)]
pub(crate) struct WorkerHandle(mpsc::UnboundedSender<Job>);

impl WorkerHandle {
    /// Starts a worker, which drops `alive` as the last thing it does.
    pub(crate) async fn start(
        name: String,
        index: usize,
        placement: Placement,
        target: &Arc<TargetState>,
        alive: mpsc::Sender<()>,
    ) -> Result<Self, Error> {
        let (sender, jobs) = mpsc::unbounded_channel();
        let target = Arc::clone(target);
        if let Placement::Local = placement {
            spawn_local(async move {
                Rc::new(Worker::new(index, target)).run(jobs).await;
                drop(alive);
            });
            return Ok(Self(sender));
        }
        let (report, started) = oneshot::channel();
        let thread = std::thread::Builder::new().name(name).spawn(move || {
            match pin_thread(placement).and_then(|()| runtime().map_err(cannot_start)) {
                Ok(runtime) => {
                    _ = report.send(Ok(()));
                    let limit = target.limits.poll_time;
                    let worker = Rc::new(Worker::new(index, target));
                    runtime.block_on(worker.io.clone().run(limit, worker.run(jobs)));
                }
                Err(error) => _ = report.send(Err(error)),
            }
            drop(alive);
        });
        thread.map_err(cannot_start)?;
        started.await.map_err(|_| died())?.map(|()| Self(sender))
    }

    /// Starts a task on the worker.
    pub(crate) fn spawn<F>(&self, task: impl FnOnce(Rc<Worker>) -> F + Send + 'static)
    where
        F: Future<Output = ()> + 'static,
    {
        // If the worker has died the job is dropped, which its owner notices.
        _ = self.0.send(Box::new(|worker, tasks| _ = tasks.spawn_local(task(Rc::clone(worker)))));
    }

    /// Runs a task on the worker. Once started, it runs to its end even if this future is dropped.
    pub(crate) async fn run<F, T>(
        &self,
        task: impl FnOnce(Rc<Worker>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>> + 'static,
        T: Send + 'static,
    {
        let (report, result) = oneshot::channel();
        self.spawn(async |worker| _ = report.send(task(worker).await));
        result.await.map_err(|_| died())?
    }

    /// Calls `job` on the worker.
    pub(crate) async fn call(
        &self,
        job: impl FnOnce(&Worker) + Send + 'static,
    ) -> Result<(), Error> {
        self.run_unless_dropped(async move |worker| job(&worker)).await
    }

    /// Runs a task on the worker. It is dropped with the future that this returns.
    pub(crate) fn run_unless_dropped<F: Future<Output = T> + 'static, T: Send + 'static, J>(
        &self,
        task: J,
    ) -> impl Future<Output = Result<T, Error>> + use<F, T, J>
    where
        J: FnOnce(Rc<Worker>) -> F + Send + 'static,
    {
        let (mut report, result) = oneshot::channel();
        self.spawn(async move |worker| {
            let mut task = pin!(task(worker));
            let outcome = poll_fn(|cx| match report.poll_closed(cx) {
                Poll::Ready(()) => Poll::Ready(None),
                Poll::Pending => task.as_mut().poll(cx).map(Some),
            });
            _ = outcome.await.map(|outcome| report.send(outcome));
        });
        async { result.await.map_err(|_| died()) }
    }
}

/// All workers, by index. It keeps none of them from ending.
#[derive(Clone)]
pub(crate) struct WorkerSet(Arc<[mpsc::WeakUnboundedSender<Job>]>);

impl WorkerSet {
    pub(crate) fn new(workers: &[WorkerHandle]) -> Self {
        Self(workers.iter().map(|worker| worker.0.downgrade()).collect())
    }

    /// Gives a connection to the worker of its assignment. A target that is stopping drops it.
    pub(crate) fn serve(&self, accepted: Accepted, pool_size: usize) {
        if let Some(worker) = self.0[accepted.assignment.worker()].upgrade() {
            let workers = self.clone();
            WorkerHandle(worker).spawn(move |worker| worker.serve(accepted, pool_size, workers));
        }
    }
}

#[cfg(not(target_os = "linux"))]
fn pin_thread(placement: Placement) -> Result<(), Error> {
    let Placement::Pinned(core) = placement else { return Ok(()) };
    Err(Error::Worker(format!("cannot run on core {core}: only Linux can pin a thread")))
}

#[cfg(target_os = "linux")]
fn pin_thread(placement: Placement) -> Result<(), Error> {
    let Placement::Pinned(core) = placement else { return Ok(()) };
    let mut cores = CpuSet::new();
    if core < CpuSet::MAX_CPU {
        cores.set(core);
    }
    sched_setaffinity(None, &cores).map_err(|_| {
        Error::Worker(format!("cannot run on core {core}: this process has no such CPU"))
    })
}

fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().build()
}

fn cannot_start(error: io::Error) -> Error {
    Error::Worker(format!("cannot start a worker thread: {error}"))
}

fn died() -> Error {
    Error::Worker("a worker has died".to_owned())
}

impl Worker {
    fn new(index: usize, target: Arc<TargetState>) -> Self {
        Self {
            index,
            io: nvmeof_io::Worker::with_load(target.balancer.loads[index].clone()),
            target,
            pools: RefCell::default(),
            channels: Rc::default(),
            opened: RefCell::default(),
        }
    }

    async fn run(self: Rc<Self>, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let mut tasks = JoinSet::new();
        while let Some(job) = jobs.recv().await {
            job(&self, &mut tasks);
            while tasks.try_join_next().is_some() {}
        }
        // I/O that a backend has been given must run to its end.
        while tasks.join_next().await.is_some() {}
    }

    async fn serve(self: Rc<Self>, accepted: Accepted, pool_size: usize, workers: WorkerSet) {
        let pool = self.pool(accepted.peer().transport(), pool_size);
        let here =
            Surroundings { target: &self.target, worker: &self.io, channels: &self.channels, pool };
        let served = pin!(queue::serve(accepted, here));
        if let Some(moving) = self.io.with_fair_wakes(served).await {
            workers.serve(moving, pool_size);
        }
    }

    fn pool(&self, transport: TransportType, size: usize) -> Pool {
        let make = || {
            let pool = Pool::new(size);
            self.target.stats.add_pool(&pool);
            pool
        };
        self.pools.borrow_mut().entry(transport).or_insert_with(make).clone()
    }

    /// Opens a backend. Connections see nothing of it before [`Self::install`].
    pub(crate) async fn open(&self, namespace: &Namespace) -> io::Result<()> {
        if !self.opened.borrow().contains_key(&namespace.serial) {
            let handle = namespace.storage.open_on(&self.io).await?;
            self.opened.borrow_mut().insert(namespace.serial, Open::new(namespace, handle));
        }
        Ok(())
    }

    pub(crate) async fn flush(&self, serial: u64) -> io::Result<()> {
        let open = self.opened.borrow().get(&serial).cloned();
        open.ok_or(io::ErrorKind::NotFound)?.handle.flush().await
    }

    pub(crate) fn close(&self, serial: u64) {
        self.opened.borrow_mut().remove(&serial);
    }

    /// Puts `layouts` in force. All of their namespaces that have storage are open.
    pub(crate) fn install(&self, layouts: &BTreeMap<Nqn, Arc<Layout>>) {
        let opened = self.opened.borrow();
        let channels = |layout: &Layout| {
            let channels = layout.exports.values().map(|export| {
                let stand_in = || Open::new(&export.namespace, Handle::new(NoStorage::default()));
                let open = opened.get(&export.namespace.serial).cloned().unwrap_or_else(stand_in);
                Channel::new(Arc::clone(export), open, self.index)
            });
            channels.collect()
        };
        self.channels
            .replace(layouts.iter().map(|(nqn, it)| (nqn.clone(), channels(it))).collect());
    }
}
