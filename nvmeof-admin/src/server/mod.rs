//! The running server: a target, what goes with it, and moving them all to other settings.

mod http;
mod job;
mod listener;
mod nsids;
mod plan;
mod status;

use std::path::{self, Path};
use std::sync::Arc;

use nvmeof_target::{Config, Error as TargetError, StateDir, Target};
use tokio::sync::{mpsc, watch};

use self::http::Admin;
pub use self::job::Job;
use self::listener::Socket;
use self::nsids::Scope;
use self::plan::Plan;
use crate::api::route::Task;
use crate::api::{Change, Code, Listing, Outcome, Refusal};
use crate::compose::{self, Storage};
use crate::discovery::Discovery;
use crate::file::{self, Rewrite, Source};
use crate::keys::Lockout;
use crate::schema::{Place, Settings, Subsystem};
use crate::{Error, Nqn, Nsid, check, edit, metrics};

/// A target that follows its settings, with the admin API, metrics and discovery.
///
/// Its owner passes each [`Job`] to [`work`](Self::work), and calls [`stop`](Self::stop) at the end.
#[expect(missing_debug_implementations, reason = "its file may hold keys")]
pub struct Server {
    target: Target,
    /// What is in force, with the ids of all namespaces.
    running: Plan,
    /// The file as it was last applied.
    applied: Option<Source>,
    listing: watch::Sender<Listing>,
    admin: Option<Admin>,
    metrics: metrics::Endpoint,
    discovery: Discovery,
    lockout: Lockout,
    /// The failure to flush a disk that the current job has removed.
    failed_flush: Option<TargetError>,
}

impl Server {
    /// Serves `settings`, and returns the server and the jobs that come through its admin socket.
    ///
    /// `source` is the file that the settings are from. Without one, changes are refused.
    /// `state_dir` is open at `state_path`. [`Source::locate`] gives an error its line.
    pub async fn start(
        settings: Settings,
        source: Option<Source>,
        state_dir: StateDir,
        state_path: &Path,
    ) -> Result<(Self, mpsc::Receiver<Job>), Error> {
        let path = source.as_ref().map(|source| path::absolute(&source.path)).transpose()?;
        path.iter().for_each(|path| file::clear_leftovers(path));
        let plan = Plan::open(settings.clone(), &Storage::default())?;
        let mut options = compose::options(&settings);
        options.state_dir = Some(state_dir.clone());
        let target = Target::start(options, Config::default()).await?;
        let plan = plan.finish(&target)?;
        let socket = Socket::for_server(settings.admin_socket.as_deref(), state_path).await?;
        let lockout = source.as_ref().map(|_| Lockout::open(&state_dir)).transpose()?;
        let mut this = Self {
            target,
            running: Plan { settings, config: Config::default(), storage: Storage::default() },
            applied: None,
            listing: watch::Sender::default(),
            admin: None,
            metrics: metrics::Endpoint::default(),
            discovery: Discovery::default(),
            lockout: lockout.unwrap_or_default(),
            failed_flush: None,
        };
        this.apply(plan, source).await?;
        let (jobs, asked) = mpsc::channel(http::MAX_CONNECTIONS);
        let context = http::Context {
            config: path,
            monitor: this.target.monitor(),
            discovery: this.discovery.monitor(),
            listing: this.listing.subscribe(),
            jobs,
        };
        this.admin = socket.map(|socket| Admin::start(socket, Arc::new(context)));
        Ok((this, asked))
    }

    /// Its target, to look at. The next job undoes a configuration that is applied through this.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The configuration that is in force.
    pub fn config(&self) -> &Config {
        &self.running.config
    }

    /// Does a job and answers it. Only a failed flush of a disk that it removed is an error.
    pub async fn work(&mut self, job: Job) -> Result<(), TargetError> {
        let mut outcome = match job.task {
            Task::Reload => logged(self.reload().await),
            Task::Change(change) => logged(self.change(change).await),
            Task::Accept { subsystem, nsid } => self.accept(&subsystem, nsid).await,
            Task::Disconnect { host, subsystem } => {
                let count = self.target.disconnect(&host, subsystem.as_ref());
                Ok(Outcome { changed: count > 0, disconnected: Some(count), ..Outcome::default() })
            }
        };
        if let Some(error) = &self.failed_flush {
            outcome = Err(Code::FlushFailed.because(format!("the change is made, but: {error}")));
        }
        _ = job.reply.send(outcome);
        self.failed_flush.take().map_or(Ok(()), Err)
    }

    /// Drains and flushes. `status` is answered until that is done.
    pub async fn stop(self) -> Result<(), TargetError> {
        // First, or it would tell central controllers that all is gone.
        drop(self.discovery);
        let flushed = self.target.shutdown().await;
        if let Some(admin) = self.admin {
            admin.stop().await;
        }
        flushed
    }

    /// Without a file no setting can have changed, but the sizes of backends can.
    async fn reload(&mut self) -> Result<Outcome, Refusal> {
        let source = self.read().await?;
        let applied = async {
            let settings = match &source {
                Some(source) => source.parse()?,
                None => self.running.settings.clone(),
            };
            let plan = self.prepare(settings).await?;
            plan.check_memory_stays(&self.running.storage, &self.target, None)?;
            self.apply(plan, source.clone()).await
        };
        applied.await.map_err(|cause| Code::Invalid.because(locate(source.as_ref(), cause)))
    }

    /// Edits the file as it is now, so that what was changed in it by hand is applied too.
    async fn change(&mut self, change: Change) -> Result<Outcome, Refusal> {
        let no_file = "this server was started with flags; only one with --config can be changed";
        let old = self.read().await?.ok_or_else(|| Code::NoFile.because(no_file))?;
        let by_hand = format!("edits that were made to {} by hand", old.path.display());
        let by_hand = Some(by_hand).filter(|_| self.applied.as_ref() != Some(&old));
        let conflict = |fault| Code::Conflict.because(old.locate(fault));
        let mut settings = old.parse().map_err(conflict)?;
        nsids::inherit(&mut settings, &self.running.settings.subsystems, Scope::All)
            .map_err(conflict)?;
        let edited = edit::apply(&old, &settings, &change)?;
        let mut new = Source { path: old.path.clone(), text: edited.text };

        // With no line, which would be one of a text that is not on disk.
        let invalid = |cause: Error| match &by_hand {
            Some(edits) => Code::Invalid.because(format!("{cause} (it may be due to {edits})")),
            None => Code::Invalid.because(cause),
        };
        let mut settings = new.parse().map_err(|it| invalid(it.into()))?;
        if let Some((index, at)) = edited.unnumbered {
            settings.subsystems[index].namespaces[at].nsid = None;
        }
        let plan = self.prepare(settings).await.map_err(invalid)?;
        let kept = plan.check_memory_stays(&self.running.storage, &self.target, Some(&change));
        kept.map_err(|cause| Code::Conflict.because(format!("{}: {cause}", old.path.display())))?;
        let chosen =
            |(index, at): (usize, usize)| plan.settings.subsystems[index].namespaces[at].nsid;
        let nsid = edited.unnumbered.map_or(edited.nsid, chosen);
        if new != old {
            new.text = edit::write_nsids(&new, &plan.settings)?;
        }
        // The file goes first, since that can be taken back and a disconnected host cannot.
        let (changed, text) = (new != old, new.text.clone());
        let rewrite =
            unblocked(move || changed.then(|| Rewrite::begin(&old, &text)).transpose()).await?;
        let mut outcome = match (self.apply(plan, Some(new)).await.map_err(invalid), rewrite) {
            (Err(refusal), Some(it)) => return Err(unblocked(move || it.undo(refusal)).await),
            (outcome, _) => outcome?,
        };
        outcome.warnings.extend(by_hand.map(|edits| format!("{edits} are applied too")));
        if changed {
            tracing::info!("changed on request: {change}");
        }
        Ok(Outcome { changed, nsid, ..outcome })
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
        Ok(Outcome { changed, warnings: self.outages(), ..Outcome::default() })
    }

    /// The ports and namespaces that are down, and why.
    fn outages(&self) -> Vec<String> {
        let (status, mut lines) = (self.target.monitor().snapshot(), Vec::new());
        for port in status.ports {
            lines.extend(port.down.map(|cause| format!("{} is down: {cause}", port.address)));
        }
        for subsystem in status.subsystems {
            lines.extend(subsystem.namespaces.into_iter().filter_map(|it| {
                let (nsid, cause) = (it.nsid, it.down?.message);
                Some(format!("namespace {nsid} of {} is down: {cause}", subsystem.nqn))
            }));
        }
        lines
    }

    async fn read(&self) -> Result<Option<Source>, Refusal> {
        let path = self.applied.as_ref().map(|source| source.path.clone());
        let source = unblocked(move || path.as_deref().map(Source::read).transpose()).await;
        source.map_err(|cause| Code::Invalid.because(cause))
    }

    async fn prepare(&self, mut settings: Settings) -> Result<Plan, Error> {
        if let Some(name) = needs_restart(&self.running.settings, &settings) {
            let cause = format!("`{name}` changes only with a restart");
            return Err(Place::of(name).fault(cause).into());
        }
        nsids::inherit(&mut settings, &self.running.settings.subsystems, Scope::Volatile)?;
        let running = self.running.storage.clone();
        unblocked(move || Plan::open(settings, &running)).await?.finish(&self.target)
    }

    /// After an error nothing has changed.
    async fn apply(&mut self, mut plan: Plan, source: Option<Source>) -> Result<Outcome, Error> {
        let endpoint = self.metrics.prepare(plan.settings.metrics);
        let endpoint = endpoint.map_err(|cause| Place::of("metrics").fault(cause))?;
        let services = self.discovery.prepare(&plan.settings)?;
        plan.config.discovery = services.config();
        self.lockout.prepare(&plan.settings.hosts, &mut plan.config);
        match self.target.apply(plan.config.clone()).await {
            Ok(()) => {}
            Err(error @ TargetError::Flush { .. }) => self.failed_flush = Some(error),
            Err(error) => return Err(compose::trace(error, &plan.settings)),
        }
        self.metrics.commit(endpoint, self.target.monitor());
        self.discovery.commit(services, &self.target);
        self.listing.send_replace(Listing::of(&plan.settings, &plan.config));
        let mut warnings = warn(source.as_ref(), &plan.settings, &plan.config);
        let (mut lockout, config) = (self.lockout.clone(), plan.config.clone());
        let (locked_out, lockout) = unblocked(move || (lockout.commit(&config), lockout)).await;
        self.lockout = lockout;
        warnings.extend(locked_out);
        warnings.extend(self.outages());
        let changed = source != self.applied;
        self.applied = source;
        let old = std::mem::replace(&mut self.running, plan);
        // Closing a Ceph image can take seconds.
        unblocked(move || drop(old)).await;
        Ok(Outcome { changed, warnings, ..Outcome::default() })
    }
}

/// The name of a setting that differs, and that a reload cannot change.
fn needs_restart(old: &Settings, new: &Settings) -> Option<&'static str> {
    let differences = [
        ("state_dir", old.state_dir != new.state_dir),
        ("admin_socket", old.admin_socket != new.admin_socket),
        ("cores", old.cores != new.cores),
        ("limits", compose::limits(old) != compose::limits(new)),
    ];
    differences.into_iter().find_map(|(name, differs)| differs.then_some(name))
}

/// Logs what leaves keys or hosts less safe than they look, and returns it.
fn warn(source: Option<&Source>, settings: &Settings, config: &Config) -> Vec<String> {
    let Some(source) = source else { return Vec::new() };
    let risks = check::risks(source, settings, config);
    let warnings = risks.into_iter().map(|risk| source.locate(risk));
    warnings.inspect(|warning| tracing::warn!("{warning}")).collect()
}

fn locate(source: Option<&Source>, error: Error) -> String {
    match source {
        Some(source) => source.locate(error),
        None => error.to_string(),
    }
}

fn logged(outcome: Result<Outcome, Refusal>) -> Result<Outcome, Refusal> {
    match &outcome {
        Ok(_) => tracing::info!("configuration applied"),
        Err(refusal) => tracing::error!("configuration not applied: {}", refusal.message),
    }
    outcome
}

/// Runs file I/O on another thread, so that a slow disk delays neither signals nor `status`.
async fn unblocked<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = tokio::task::spawn_blocking(work).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
