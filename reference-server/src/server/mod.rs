//! The running server: a target, what goes with it, and moving them all to other settings.

mod fixed;
mod job;
mod plan;

use std::path;
use std::sync::Arc;

use nvmeof_target::{Config, Error as TargetError, Nqn, Nsid, StateDir, Target};
use tokio::sync::{mpsc, watch};

use self::fixed::Fixed;
pub(crate) use self::job::{Job, Outcome, Task};
use self::plan::Plan;
use crate::admin::{self, Admin, Socket};
use crate::discovery::Discovery;
use crate::edit::{self, Change};
use crate::flags::ServeFlags;
use crate::keys::Lockout;
use crate::listing::Listing;
use crate::nsids::{self, Scope};
use crate::refusal::{Kind, Refusal};
use crate::rewrite::Rewrite;
use crate::settings::{Fault, Place, Settings, Source, Subsystem};
use crate::storage::Storage;
use crate::{Error, adopt, check, compose, metrics, places, ready};

pub(crate) struct Server {
    flags: ServeFlags,
    target: Target,
    storage: Storage,
    /// Those in force, with the ids of all their namespaces.
    subsystems: Vec<Subsystem>,
    fixed: Fixed,
    /// The file as it was last applied.
    applied: Option<Source>,
    listing: watch::Sender<Listing>,
    admin: Option<Admin>,
    metrics: metrics::Endpoint,
    discovery: Discovery,
    lockout: Lockout,
    state_dir: StateDir,
    /// The failure to flush a disk that the current job has removed.
    failed_flush: Option<TargetError>,
}

impl Server {
    /// Returns the server, and the jobs that come through its admin socket.
    pub(crate) async fn start(flags: ServeFlags) -> Result<(Self, mpsc::Receiver<Job>), Error> {
        let source = flags.config.as_deref().map(Source::read).transpose()?;
        let started = Self::start_from(flags, source.clone()).await;
        started.map_err(|error| locate(source.as_ref(), error).into())
    }

    async fn start_from(
        flags: ServeFlags,
        source: Option<Source>,
    ) -> Result<(Self, mpsc::Receiver<Job>), Error> {
        let file = source.as_ref().map(Source::parse).transpose()?;
        let named = file.as_ref().map_or(&flags.state_dir, |settings| &settings.state_dir);
        let state_path = named.clone().map_or_else(places::default_state_dir, Ok)?;
        let state_dir = StateDir::open(&state_path).map_err(adopt::advise)?;
        let settings = file.unwrap_or_else(|| flags.settings(state_dir.default_nqn()));
        let plan = Plan::open(settings, &Storage::default())?;
        let mut options = compose::options(&plan.settings);
        options.state_dir = Some(state_dir.clone());
        let target = Target::start(options, Config::default()).await?;
        let Plan { settings, mut config, storage } = plan.finish(&target)?;
        let socket = Socket::for_server(settings.admin_socket.as_deref(), &state_path).await?;
        let mut metrics = metrics::Endpoint::default();
        let endpoint = prepare_metrics(&metrics, &settings)?;
        let mut discovery = Discovery::default();
        let services = discovery.prepare(&settings)?;
        config.discovery = services.config();
        let lockout = source.as_ref().map(|_| Lockout::open(&state_dir)).transpose()?;
        let mut lockout = lockout.unwrap_or_default();
        lockout.prepare(&settings.hosts, &mut config);

        target.apply(config.clone()).await.map_err(|error| compose::trace(error, &settings))?;
        metrics.commit(endpoint, target.monitor());
        discovery.commit(services, &target);
        lockout.commit(&config);

        let (listing, listed) = watch::channel(Listing::of(&settings).with_locks(&config));
        let (jobs, asked) = mpsc::channel(admin::MAX_CONNECTIONS);
        let context = admin::Context {
            config: flags.config.as_deref().map(path::absolute).transpose()?,
            monitor: target.monitor(),
            discovery: discovery.monitor(),
            listing: listed,
            jobs,
        };
        let admin = socket.map(|socket| Admin::start(socket, Arc::new(context)));
        warn(source.as_ref(), &settings, &config);
        // Hosts are served all the same if nobody reads this.
        _ = ready::announce(&mut std::io::stdout().lock(), &config, &target.ports());
        let (fixed, applied, failed_flush) = (Fixed::of(&settings), source, None);
        let this = Self {
            flags,
            target,
            storage,
            subsystems: settings.subsystems,
            fixed,
            applied,
            listing,
            admin,
            metrics,
            discovery,
            lockout,
            state_dir,
            failed_flush,
        };
        Ok((this, asked))
    }

    /// Does a job and answers it. Only a failed flush of a disk that it removed is an error.
    pub(crate) async fn work(&mut self, Job { task, reply }: Job) -> Result<(), TargetError> {
        let mut outcome = match task {
            Task::Reload => logged(self.reload().await),
            Task::Change(change) => logged(self.change(change).await),
            Task::Accept { subsystem, nsid } => self.accept(&subsystem, nsid).await,
            Task::Disconnect { host, subsystem } => {
                let count = self.target.disconnect(&host, subsystem.as_ref());
                Ok(Outcome { changed: count > 0, disconnected: Some(count), ..Outcome::default() })
            }
        };
        if let Some(error) = &self.failed_flush {
            outcome = Err(Kind::FlushFailed.because(format!("the change is made, but: {error}")));
        }
        _ = reply.send(outcome);
        self.failed_flush.take().map_or(Ok(()), Err)
    }

    /// Drains and flushes. `status` is answered until that is done.
    pub(crate) async fn stop(self) -> Result<(), TargetError> {
        // First, or it would tell central controllers that all is gone.
        drop(self.discovery);
        let flushed = self.target.shutdown().await;
        if let Some(admin) = self.admin {
            admin.stop().await;
        }
        flushed
    }

    /// Flags cannot have changed, but the sizes of their backends can.
    async fn reload(&mut self) -> Result<Outcome, Refusal> {
        let source = self.read().await?;
        let applied = async {
            let settings = match &source {
                Some(source) => source.parse()?,
                None => self.flags.settings(self.state_dir.default_nqn()),
            };
            let plan = self.prepare(settings).await?;
            plan.check_memory_stays(&self.storage, &self.target, None)?;
            self.apply(plan, source.clone()).await
        };
        applied.await.map_err(|cause| Kind::Invalid.because(locate(source.as_ref(), cause)))
    }

    /// Edits the file as it is now, so that what was changed in it by hand is applied too.
    async fn change(&mut self, change: Change) -> Result<Outcome, Refusal> {
        let no_file = "this server was started with flags; only one with --config can be changed";
        let old = self.read().await?.ok_or_else(|| Kind::NoFile.because(no_file))?;
        let by_hand = format!("edits that were made to {} by hand", old.path.display());
        let by_hand = Some(by_hand).filter(|_| self.applied.as_ref() != Some(&old));
        let conflict = |fault| Kind::Conflict.because(old.locate(fault));
        let mut settings = old.parse().map_err(conflict)?;
        nsids::inherit(&mut settings, &self.subsystems, Scope::All).map_err(conflict)?;
        let edited = edit::apply(&old.text, &settings, &change)?;
        let mut new = Source { path: old.path.clone(), text: edited.text };

        // With no line, which would be one of a text that is not on disk.
        let invalid = |cause: Error| match &by_hand {
            Some(edits) => Kind::Invalid.because(format!("{cause} (it may be due to {edits})")),
            None => Kind::Invalid.because(cause),
        };
        let mut settings = new.parse().map_err(|it| invalid(it.into()))?;
        if let Some((index, at)) = edited.unnumbered {
            settings.subsystems[index].namespaces[at].nsid = None;
        }
        let plan = self.prepare(settings).await.map_err(invalid)?;
        let kept = plan.check_memory_stays(&self.storage, &self.target, Some(&change));
        kept.map_err(|cause| Kind::Conflict.because(format!("{}: {cause}", old.path.display())))?;
        let chosen =
            |(index, at): (usize, usize)| plan.settings.subsystems[index].namespaces[at].nsid;
        let nsid = edited.unnumbered.map_or(edited.nsid.map(|nsid| nsid.0), chosen);
        if new != old {
            new.text = edit::write_nsids(&new.text, &plan.settings)?;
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
        let known = self.subsystems.iter().filter(|it| it.nqn.0 == *subsystem);
        if !known.flat_map(Subsystem::numbered).any(|(id, _)| id == nsid) {
            return Err(Kind::NotFound.because(format!("{subsystem} has no namespace {nsid}")));
        }
        let accepted = self.target.accept(subsystem, nsid).await;
        let changed = accepted.map_err(|cause| Kind::Invalid.because(cause))?;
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
                Some(format!(
                    "namespace {} of {} is down: {}",
                    it.nsid, subsystem.nqn, it.down?.message
                ))
            }));
        }
        lines
    }

    async fn read(&self) -> Result<Option<Source>, Refusal> {
        let path = self.flags.config.clone();
        let source = unblocked(move || path.as_deref().map(Source::read).transpose()).await;
        source.map_err(|cause| Kind::Invalid.because(cause))
    }

    async fn prepare(&self, mut settings: Settings) -> Result<Plan, Error> {
        if let Some(name) = self.fixed.difference(&Fixed::of(&settings)) {
            return Err(Place::of(name)
                .fault(format!("`{name}` changes only with a restart"))
                .into());
        }
        nsids::inherit(&mut settings, &self.subsystems, Scope::Volatile)?;
        let running = self.storage.clone();
        unblocked(move || Plan::open(settings, &running)).await?.finish(&self.target)
    }

    /// After an error nothing has changed.
    async fn apply(&mut self, mut plan: Plan, source: Option<Source>) -> Result<Outcome, Error> {
        let endpoint = prepare_metrics(&self.metrics, &plan.settings)?;
        let services = self.discovery.prepare(&plan.settings)?;
        plan.config.discovery = services.config();
        self.lockout.prepare(&plan.settings.hosts, &mut plan.config);
        match self.target.apply(plan.config.clone()).await {
            Ok(()) => {}
            Err(error @ TargetError::Flush { .. }) => self.failed_flush = Some(error),
            Err(error) => return Err(compose::trace(error, &plan.settings)),
        }
        let old = std::mem::replace(&mut self.storage, plan.storage);
        self.metrics.commit(endpoint, self.target.monitor());
        self.discovery.commit(services, &self.target);
        self.listing.send_replace(Listing::of(&plan.settings).with_locks(&plan.config));
        let mut warnings = warn(source.as_ref(), &plan.settings, &plan.config);
        let (mut lockout, config) = (self.lockout.clone(), plan.config.clone());
        let (locked_out, lockout) = unblocked(move || (lockout.commit(&config), lockout)).await;
        self.lockout = lockout;
        warnings.extend(locked_out);
        warnings.extend(self.outages());
        self.subsystems = plan.settings.subsystems;
        let changed = source != self.applied;
        self.applied = source;
        // Closing a Ceph image can take seconds.
        unblocked(move || drop(old)).await;
        Ok(Outcome { changed, warnings, ..Outcome::default() })
    }
}

fn prepare_metrics(now: &metrics::Endpoint, next: &Settings) -> Result<metrics::Prepared, Fault> {
    let address = next.metrics.as_ref().map(|address| address.0.0);
    now.prepare(address).map_err(|cause| Place::of("metrics").fault(cause))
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
