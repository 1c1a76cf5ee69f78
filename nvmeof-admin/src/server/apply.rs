//! Putting a plan in force, and answering once its disks have followed.

use std::sync::Arc;

use nvmeof_target::status::Monitor;
use nvmeof_target::{Error as TargetError, Pending};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::disks::Disks;
use super::job::Reply;
use super::plan::Plan;
use super::{Server, joined, status, unblocked};
use crate::api::{Code, Listing, Outcome, Refusal};
use crate::file::Source;
use crate::metrics::Space;
use crate::schema::{Fault, Place, Settings};
use crate::{Error, check, compose};

/// Says when the disks that a change adds are open, and those that it removes are closed.
pub(super) type Finished = oneshot::Receiver<Result<(), Refusal>>;

/// A change that is in force.
pub(super) struct Applied {
    pub(super) outcome: Outcome,
    finished: Finished,
}

impl Applied {
    pub(super) async fn answer(self, monitor: Monitor, reply: Reply) {
        let Self { mut outcome, finished } = self;
        let Ok(finished) = finished.await else { return };
        tracing::info!("configuration applied");
        outcome.warnings.extend(status::outages(monitor.snapshot()));
        _ = reply.send(finished.map(|()| outcome));
    }
}

impl Server {
    pub(super) async fn plan(&self, settings: Settings, disks: Disks) -> Result<Plan, Error> {
        let running = self.running.volatile.clone();
        unblocked(move || Plan::compose(settings, &running, disks)).await?.finish(&self.target)
    }

    /// After an error nothing has changed. `doubts` become warnings.
    pub(super) async fn apply(
        &mut self,
        mut plan: Plan,
        source: Option<Source>,
        mut doubts: Vec<Fault>,
    ) -> Result<Applied, Error> {
        let endpoint = self.metrics.prepare(plan.settings.metrics);
        let endpoint = endpoint.map_err(|cause| Place::of("metrics").fault(cause))?;
        let services = self.discovery.prepare(&plan.settings)?;
        plan.config.discovery = services.config();
        self.lockout.prepare(&plan.settings.hosts, &mut plan.config);
        let finished = self.submit(plan).await?;
        self.pools.follow(&self.running.settings);
        let (pools, files, runtime) = (self.pools.clone(), self.files.clone(), Handle::current());
        let measure =
            move || Space { pools: pools.reports(), files: runtime.block_on(files.measure()) };
        self.metrics.commit(endpoint, self.target.monitor(), measure);
        self.discovery.commit(services, &self.target);
        let changed = source != self.applied;
        self.applied.clone_from(&source);

        let (mut lockout, plan) = (self.lockout.clone(), self.running.clone());
        let warnings;
        (warnings, self.lockout) = unblocked(move || {
            let mut warnings = match source {
                Some(source) => {
                    doubts.extend(check::risks(&source, &plan.settings, &plan.config));
                    source.locate_all(doubts)
                }
                None => doubts.iter().map(Fault::to_string).collect(),
            };
            warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            warnings.extend(lockout.commit(&plan.config));
            drop(plan);
            (warnings, lockout)
        })
        .await;
        Ok(Applied { outcome: Outcome { changed, warnings, ..Outcome::default() }, finished })
    }

    /// The target measures each disk whenever it is given a configuration.
    pub(super) async fn measure(&mut self) -> Result<Applied, Refusal> {
        let finished = self.submit(self.running.clone()).await;
        let finished = finished.map_err(|cause| Code::Invalid.because(cause))?;
        Ok(Applied { outcome: Outcome::default(), finished })
    }

    /// Gives `plan` to the target, and makes it the running one.
    pub(super) async fn submit(&mut self, plan: Plan) -> Result<Finished, Error> {
        let (target, mut config) = (Arc::clone(&self.target), plan.config.clone());
        self.install_management(&plan.settings, &mut config);
        let predecessor = self.predecessor.take();
        let submitting = tokio::spawn(async move {
            match predecessor {
                Some(it) => target.take_over(config, it).await.map(|()| Pending::default()),
                None => target.submit(config).await,
            }
        });
        let submitted = joined(self.submitting.insert(submitting).await);
        self.submitting = None;
        let pending = submitted.map_err(|error| compose::trace(error, &plan.settings))?;

        self.listing.send_replace(Listing::of(&plan.settings, &plan.config));
        self.files.follow(&plan.disks);
        let closed = self.running.disks.closed(&plan.disks);
        let (old, (report, finished)) =
            (std::mem::replace(&mut self.running, plan), oneshot::channel());
        self.finishing.spawn(async move {
            // Freeing a large memory disk takes a while.
            unblocked(move || drop(old)).await;
            let flushed = only_flush(pending.wait().await);
            closed.await;
            let refusal = |it| Code::FlushFailed.because(format!("the change is made, but: {it}"));
            _ = report.send(flushed.as_ref().copied().map_err(refusal));
            flushed
        });
        Ok(finished)
    }
}

/// A disk that has failed to open is down, and is reported as that.
pub(super) fn only_flush(result: Result<(), TargetError>) -> Result<(), TargetError> {
    match result {
        Err(error @ TargetError::Flush { .. }) => {
            tracing::error!("{error}");
            Err(error)
        }
        _ => Ok(()),
    }
}
