//! The threads that serve connections, and how to run something on one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use nvmeof_fabrics::TransportType;
use nvmeof_io::Pool;
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinSet, spawn_local};

use crate::command::{Channel, Channels};
use crate::model::TargetState;
use crate::model::subsystem::Layout;
use crate::queue::{self, Accepted};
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
    io: nvmeof_io::Worker,
    /// A pool for each transport, so that one that pins memory pins no other's.
    pools: RefCell<BTreeMap<TransportType, Pool>>,
    channels: Rc<Channels>,
    /// Opened for a configuration that is not in force yet.
    staged: RefCell<BTreeMap<Nqn, Vec<Channel>>>,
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
            match pin(placement).and_then(|()| runtime().map_err(cannot_start)) {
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
}

fn pin(placement: Placement) -> Result<(), Error> {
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
            target,
            io: nvmeof_io::Worker::new(),
            pools: RefCell::default(),
            channels: Rc::default(),
            staged: RefCell::default(),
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

    pub(crate) async fn serve(self: Rc<Self>, accepted: Accepted, pool_size: usize) {
        let pool = self.pool(accepted.incoming.peer().transport(), pool_size);
        queue::serve(accepted, &self.target, &self.io, &self.channels, pool).await;
    }

    fn pool(&self, transport: TransportType, size: usize) -> Pool {
        let make = || {
            let pool = Pool::new(size);
            self.target.stats.add_pool(&pool);
            pool
        };
        self.pools.borrow_mut().entry(transport).or_insert_with(make).clone()
    }

    /// Opens all that `layouts` need. Connections see none of it before [`Self::install`].
    pub(crate) async fn stage(&self, layouts: &BTreeMap<Nqn, Layout>) -> Result<(), Error> {
        let mut staged = BTreeMap::new();
        for (nqn, layout) in layouts {
            let (current, mut channels) = (self.channels.of(nqn), Vec::new());
            for (&nsid, export) in &layout.exports {
                let channel =
                    Channel::open(Arc::clone(export), current.get(nsid), self.index, &self.io)
                        .await;
                channels.push(channel.map_err(|cause| Error::Open {
                    subsystem: nqn.clone(),
                    nsid,
                    cause,
                })?);
            }
            staged.insert(nqn.clone(), channels);
        }
        self.staged.replace(staged);
        Ok(())
    }

    pub(crate) fn discard_staged(&self) {
        self.staged.take();
    }

    /// Puts in force what was staged, as far as `layouts` still export it.
    pub(crate) fn install(&self, layouts: &BTreeMap<Nqn, Arc<Layout>>) {
        let mut staged = self.staged.take();
        for (nqn, channels) in &mut staged {
            channels.retain(|it| layouts[nqn].exports.contains_key(&it.export.nsid));
        }
        self.channels.replace(staged);
    }
}
