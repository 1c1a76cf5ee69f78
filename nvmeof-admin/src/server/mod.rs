//! The running server: a target, what goes with it, and the jobs that change them.

mod apply;
mod candidate;
mod change;
mod disk;
mod disks;
mod files;
mod follow;
mod http;
mod job;
mod limits;
mod listener;
pub(crate) mod management;
mod nsids;
mod opener;
mod plan;
mod pools;
mod predecessor;
mod status;
mod upgrade;
mod volumes;

use std::path::{self, Path};
use std::sync::Arc;
use std::time::Duration;

use nvmeof_target::handover::Predecessor;
use nvmeof_target::{Config, Error as TargetError, Pending, StateDir, Target};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use self::apply::Applied;
use self::change::Progress;
use self::disk::Disk;
use self::disks::{Disks, Patience};
use self::files::Files;
use self::http::Admin;
pub use self::job::Job;
use self::job::{Kind, Reply};
use self::listener::Socket;
use self::management::{Additions, Manager};
use self::opener::Opener;
use self::plan::Plan;
use self::pools::Pools;
pub use self::predecessor::predecessor_socket;
use self::upgrade::Upgraded;
use self::volumes::Volumes;
use crate::api::route::{Mode, Task};
use crate::api::{Code, Listing, Outcome, Refusal};
use crate::discovery::Discovery;
use crate::file::{self, Source};
use crate::keys::Lockout;
use crate::schema::{Settings, Subsystem};
use crate::{Error, Nqn, Nsid, compose, metrics};

/// How long a request waits for the disk that it adds, before it adds that as stalled. Ceph gives up
/// sooner, so a wrong name is still refused.
const OPEN_TIMEOUT: Duration = Duration::from_secs(20);
/// How long the exit waits for disks that are flushed to close. A Ceph image is handed over sooner,
/// but a job that is stuck may never let go of its disks.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(6);

/// A target that follows its settings, with the admin API, metrics and discovery.
///
/// Its owner calls [`start`](Self::start), passes each [`Job`] to [`work`](Self::work), and calls
/// [`stop`](Self::stop) at the end. The future of either of the first two may be dropped in order to
/// stop at once. After a job that has left it with a [`successor`](Self::successor), it can only stop.
#[expect(missing_debug_implementations, reason = "its file may hold keys")]
pub struct Server {
    target: Arc<Target>,
    /// What is in force, with the ids of all namespaces.
    running: Plan,
    /// The file as it was last applied.
    applied: Option<Source>,
    listing: watch::Sender<Listing>,
    socket: Option<Arc<Socket>>,
    /// The server that it is to take over from and the admin socket of that, until it has.
    predecessor: Option<Predecessor>,
    old_socket: Option<Arc<Socket>>,
    upgraded: Option<Upgraded>,
    admin: Option<Admin>,
    metrics: metrics::Endpoint,
    discovery: Discovery,
    lockout: Lockout,
    opener: Arc<Opener>,
    pools: Pools,
    files: Files,
    manager: Arc<Manager>,
    /// The namespaces that hosts have made, which are the last of each subsystem in `running`.
    additions: Additions,
    jobs: mpsc::Sender<Job>,
    /// The configuration that the target is being given, which a stop has to hear the end of.
    submitting: Option<JoinHandle<Result<Pending, TargetError>>>,
    /// The changes that still wait for their disks. Each ends with its failure to flush, if any.
    finishing: JoinSet<Result<(), TargetError>>,
    /// The tasks that are yet to send jobs.
    senders: JoinSet<()>,
}

impl Server {
    /// A server for `settings` that serves nothing yet, and the jobs that it will have to do.
    ///
    /// `source` is the file that the settings are from. Without one, changes are refused.
    /// `state_dir` is open at `state_path`. [`Source::locate`] gives an error its line.
    pub async fn new(
        settings: Settings,
        source: Option<Source>,
        state_dir: StateDir,
        state_path: &Path,
    ) -> Result<(Self, mpsc::Receiver<Job>), Error> {
        Self::create(settings, source, state_dir, state_path, None).await
    }

    async fn create(
        settings: Settings,
        source: Option<Source>,
        state_dir: StateDir,
        state_path: &Path,
        old_socket: Option<&Arc<Socket>>,
    ) -> Result<(Self, mpsc::Receiver<Job>), Error> {
        compose::check_options(&settings)?;
        let mut options = limits::options(&settings);
        options.state_dir = Some(state_dir.clone());
        let target = Target::start(options, Config::default()).await?;
        let socket =
            Socket::for_server(settings.admin_socket.as_deref(), state_path, old_socket).await?;
        let path = source.as_ref().map(|source| source.path.clone());
        let (jobs, asked) = mpsc::channel(http::MAX_CONNECTIONS);
        let (target, pools) = (Arc::new(target), Pools::default());
        let manager =
            Manager::open(state_dir.clone(), &target, pools.clone(), jobs.clone()).await?;
        let lockout = unblocked(move || {
            path.inspect(|path| file::clear_leftovers(path)).map(|_| Lockout::open(&state_dir))
        });
        let this = Self {
            target,
            running: Plan::empty(settings),
            applied: source,
            listing: watch::Sender::default(),
            socket,
            predecessor: None,
            old_socket: None,
            upgraded: None,
            admin: None,
            metrics: metrics::Endpoint::default(),
            discovery: Discovery::default(),
            lockout: lockout.await.transpose()?.unwrap_or_default(),
            opener: Arc::default(),
            pools,
            additions: manager.additions(),
            manager: Arc::new(manager),
            files: Files::default(),
            jobs,
            submitting: None,
            finishing: JoinSet::new(),
            senders: JoinSet::new(),
        };
        Ok((this, asked))
    }

    /// Opens the disks, the ports and the admin API. A disk of a file that cannot be had is down
    /// until it can. Without a file, that is an error.
    pub async fn start(&mut self) -> Result<(), Error> {
        let (mut settings, source) = (self.running.settings.clone(), self.applied.clone());
        self.additions.add_to(&mut settings)?;
        let config = source.as_ref().map(|source| path::absolute(&source.path)).transpose()?;
        let patience = match (&self.predecessor, &source) {
            (Some(_), _) => Patience::TAKEOVER,
            (None, Some(_)) => Patience::START,
            (None, None) => Patience::ENDLESS,
        };
        let disks = self.running.disks.for_settings(&settings, &self.opener, patience).await?;
        if source.is_none() {
            disks.check_open(&settings)?;
        }
        let most = limits::options(&settings).limits.connections;
        let is_capped = most < compose::limits(&settings).connections;
        let plan = self.plan(settings, disks).await?;
        let slips = self.new_slips(&plan).await;
        self.apply(plan, source, slips).await?;
        self.opener.close_inherited().await;
        self.old_socket.take().inspect(|socket| socket.set_own(true));
        if is_capped {
            tracing::warn!("the limit on open files leaves room for only {most} connections");
        }
        self.senders.spawn(follow::send_jobs(Arc::clone(&self.opener), self.jobs.clone()));
        self.senders.spawn(Arc::clone(&self.manager).recover());
        let context = http::Context {
            config,
            target: Arc::downgrade(&self.target),
            monitor: self.target.monitor(),
            discovery: self.discovery.monitor(),
            listing: self.listing.subscribe(),
            jobs: self.jobs.clone(),
            files: self.files.clone(),
            volumes: Volumes {
                pools: self.pools.clone(),
                manager: Arc::clone(&self.manager),
                listing: self.listing.subscribe(),
                jobs: self.jobs.clone(),
            },
        };
        self.admin = self.socket.clone().map(|socket| Admin::start(socket, Arc::new(context)));
        Ok(())
    }

    /// Its target, to look at. The next job undoes a configuration that is applied through this.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The configuration that is in force.
    pub fn config(&self) -> &Config {
        &self.running.config
    }

    /// The id of the process that has taken over in an upgrade, if one has.
    pub fn successor(&self) -> Option<u32> {
        self.upgraded.as_ref().map(|it| it.pid)
    }

    /// Does a job, as far as that waits for no disk. A task of its own does the rest, and answers.
    pub async fn work(&mut self, Job(job): Job) {
        self.reap();
        let (task, reply, awaited) = match job {
            Kind::Request { task, reply, awaited } => (task, reply, awaited),
            Kind::FollowDisks => return self.follow_disks().await,
            Kind::Allocate(order) => return self.serve_allocated(order).await,
        };
        let progress = match &task {
            Task::Reload => self.reload().await.map(Progress::Applied),
            Task::Measure => self.measure().await.map(Progress::Applied),
            Task::Change(change) => self.change(change, awaited).await,
            Task::Upgrade(program) => return self.upgrade(program.clone(), reply).await,
            Task::Accept { subsystem, nsid } => {
                _ = reply.send(self.accept(subsystem, *nsid).await);
                return;
            }
        };
        match progress {
            Ok(Progress::Applied(applied)) => {
                tokio::spawn(Applied::answer(applied, self.target.monitor(), reply));
            }
            Ok(Progress::Rehearsed(outcome)) => _ = reply.send(Ok(outcome)),
            Ok(Progress::Opening(disk)) => self.set_aside(task, reply, disk),
            Err(refusal) => {
                match &task {
                    Task::Change(order) if order.asker.mode == Mode::DryRun => {}
                    Task::Change(order) => {
                        tracing::error!(
                            "configuration not applied for {}: {refusal}",
                            order.asker.name
                        );
                    }
                    _ => tracing::error!("configuration not applied: {refusal}"),
                }
                _ = reply.send(Err(refusal));
            }
        }
    }

    /// Closes the ports, and then drains and flushes each disk by itself. `status` is answered until
    /// that is done. Fails if a disk could not be flushed, even one that a job was removing.
    pub async fn stop(mut self) -> Result<(), TargetError> {
        self.reap();
        if self.upgraded.is_some() {
            self.socket.iter().for_each(|socket| socket.set_own(false));
            self.admin.iter().for_each(Admin::close);
            // Dropping it would take back over mDNS what the successor announces.
            std::mem::forget(std::mem::take(&mut self.discovery));
            self.metrics = metrics::Endpoint::default();
        }
        // First, or it would tell central controllers that all is gone.
        drop((self.discovery, self.senders, self.socket));
        if let Some(submitting) = self.submitting
            && let Ok(Ok(pending)) = submitting.await
        {
            self.finishing.spawn(async { apply::only_flush(pending.wait().await) });
        }
        let closed = self.running.disks.closed(&Disks::default());
        drop(self.running);
        let flushed = sole_owner(self.target).await.shutdown().await;
        _ = timeout(CLOSE_TIMEOUT, closed).await;
        let removed = self.finishing.join_all().await;
        let _no_changes = self.upgraded.map(Upgraded::answer);
        if let Some(admin) = self.admin {
            admin.stop().await;
        }
        removed.into_iter().fold(flushed, Result::and)
    }

    /// Forgets the tasks that have ended. They have reported their own failures.
    fn reap(&mut self) {
        while self.finishing.try_join_next().is_some() {}
        while self.senders.try_join_next().is_some() {}
    }

    /// Lets other jobs pass until `disk` has answered.
    fn set_aside(&mut self, task: Task, reply: Reply, disk: Arc<Disk>) {
        tracing::info!("a request waits for {} to open", disk.options.name);
        let jobs = self.jobs.clone();
        self.senders.spawn(async move {
            _ = timeout(OPEN_TIMEOUT, disk.answered()).await;
            _ = jobs.send(Job(Kind::Request { task, reply, awaited: Some(disk) })).await;
        });
    }

    async fn accept(&self, subsystem: &Nqn, nsid: Nsid) -> Result<Outcome, Refusal> {
        let known = self.running.settings.subsystems.iter().filter(|it| it.nqn == *subsystem);
        if !known.flat_map(Subsystem::numbered).any(|(id, _)| id == nsid) {
            return Err(Code::NotFound.because(format!("{subsystem} has no namespace {nsid}")));
        }
        let accepted = self.target.accept(subsystem, nsid).await;
        let changed = accepted.map_err(|cause| Code::Invalid.because(cause))?;
        if changed {
            tracing::info!("accepted namespace {nsid} of {subsystem}");
        }
        let warnings = status::outages(self.target.monitor().snapshot());
        Ok(Outcome { changed, warnings, ..Outcome::default() })
    }
}

/// The admin API borrows the target only for a call that does not wait.
async fn sole_owner(mut shared: Arc<Target>) -> Target {
    loop {
        match Arc::try_unwrap(shared) {
            Ok(target) => return target,
            Err(still_shared) => shared = still_shared,
        }
        tokio::task::yield_now().await;
    }
}

/// Runs file I/O on another thread, so that a slow disk delays neither signals nor `status`.
async fn unblocked<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work).await)
}

fn joined<T>(task: Result<T, tokio::task::JoinError>) -> T {
    task.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
