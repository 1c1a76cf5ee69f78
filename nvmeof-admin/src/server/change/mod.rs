//! Reloading the file, and changing it on request.

mod differences;
mod losses;
mod probe;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use self::losses::Losses;
use super::apply::Applied;
use super::disk::{Disk, State};
use super::disks::{Disks, Patience};
use super::nsids::{self, Scope};
use super::plan::Plan;
use super::{Server, limits, unblocked};
use crate::api::route::{Mode, Order};
use crate::api::{Change, Code, Outcome, Refusal};
use crate::file::{Rewrite, Source};
use crate::schema::{BackendName, Fault, Place, Settings};
use crate::{Error, Nsid, check, compose, edit, plain};

/// How long a job waits for storage that is not needed to finish it.
const GLANCE: Duration = Duration::from_secs(1);

/// How far a request has got.
pub(super) enum Progress {
    Applied(Applied),
    /// Nothing has changed, since it was a dry run.
    Rehearsed(Outcome),
    /// Nothing has changed, since the disk that it adds has not answered yet.
    Opening(Arc<Disk>),
}

impl Server {
    pub(super) async fn reload(&mut self) -> Result<Applied, Refusal> {
        let (source, plan, doubts) = self.plan_reload().await?;
        let changes = differences::between(&self.running.settings, &plan.settings, Mode::Real);
        let losses = self.losses(&plan);
        let applied = self.apply(plan, source.clone(), doubts).await;
        let mut applied = applied.map_err(|cause| located(source.as_ref(), cause))?;
        changes.iter().for_each(|change| tracing::info!("at a reload: {change}"));
        applied.outcome.changes = changes;
        applied.outcome.warnings.extend(losses.warnings(Mode::Real));
        Ok(applied)
    }

    /// Without a file no setting can have changed, but the sizes of backends can.
    async fn plan_reload(&self) -> Result<(Option<Source>, Plan, Vec<Fault>), Refusal> {
        let source = self.read().await?;
        let planned = async {
            let mut settings = match &source {
                Some(source) => source.parse()?,
                None => self.additions.without(self.running.as_written()),
            };
            let mut doubts = self.carry_over(&mut settings)?;
            let known = self.without_replaced(&settings, &mut doubts).await;
            let disks = known.for_settings(&settings, &self.opener, Patience::JOB).await?;
            let plan = self.plan(settings, disks).await?;
            plan.check_memory_stays(&self.running.volatile, &self.target, None)?;
            doubts.extend(self.new_slips(&plan).await);
            Ok((plan, doubts))
        };
        let (plan, doubts) = planned.await.map_err(|cause| located(source.as_ref(), cause))?;
        Ok((source, plan, doubts))
    }

    /// Edits the file as it is now, so that what was changed in it by hand is applied too.
    /// `awaited` is the disk that an earlier try left [opening](Progress::Opening).
    pub(super) async fn change(
        &mut self,
        Order { change, asker }: &Order,
        awaited: Option<Arc<Disk>>,
    ) -> Result<Progress, Refusal> {
        let change = match (change, asker.mode) {
            (Some(change), _) => change,
            (None, Mode::Real) => return self.reload().await.map(Progress::Applied),
            (None, Mode::DryRun) => {
                let (source, plan, doubts) = self.plan_reload().await?;
                let changed = source != self.applied;
                let outcome = self.rehearse(plan, source.clone(), doubts).await;
                let outcome = outcome.map_err(|cause| located(source.as_ref(), cause))?;
                return Ok(Progress::Rehearsed(Outcome { changed, ..outcome }));
            }
        };
        let no_file = "this server was started with flags; only one with --config can be changed";
        let old = self.read().await?.ok_or_else(|| Code::NoFile.because(no_file))?;
        self.check_spares_allocated(change)?;
        let by_hand = format!("edits that were made to {} by hand", old.path.display());
        let by_hand = Some(by_hand).filter(|_| self.applied.as_ref() != Some(&old));
        let conflict = |fault| Code::Conflict.because(old.locate(fault));
        let mut settings = old.parse().map_err(conflict)?;
        self.number(&mut settings, change).map_err(conflict)?;
        let edited = edit::apply(&old, &settings, change)?;
        let mut new = Source { path: old.path.clone(), text: edited.text };

        // With no line, which would be one of a text that is not on disk.
        let invalid = |cause: Error| match &by_hand {
            Some(edits) => Code::Invalid.because(format!("{cause} (it may be due to {edits})")),
            None => Code::Invalid.because(cause),
        };
        let faulty = |fault: Fault| invalid(fault.into());
        let mut settings = new.parse().map_err(faulty)?;
        let set = edited.place.map(|(index, at)| &mut settings.subsystems[index].namespaces[at]);
        let set = set.map(|it| {
            it.nsid = it.nsid.filter(|_| edited.is_numbered);
            it.backend.clone()
        });
        let mut doubts = self.carry_over(&mut settings).map_err(faulty)?;

        let added = set.as_ref().filter(|name| self.running.disks.state(name).is_none());
        let (mut known, has_waited) = (self.running.disks.clone(), awaited.is_some());
        if let Some(disk) = awaited.filter(|it| Some(&it.options.name) == added) {
            known.set(Arc::clone(&disk), disk.state());
        }
        let disks = known.for_settings(&settings, &self.opener, Patience::JOB).await;
        let disks = disks.map_err(faulty)?;
        drop(known);
        match added.and_then(|name| disks.disk(name).zip(disks.state(name))) {
            Some((_, State::Down(error))) => return Err(invalid(error.clone().into())),
            Some((disk, State::Opening)) if !has_waited => {
                return Ok(Progress::Opening(Arc::clone(disk)));
            }
            _ => {}
        }

        let mut plan = self.plan(settings, disks).await.map_err(invalid)?;
        let kept = plan.check_memory_stays(&self.running.volatile, &self.target, Some(change));
        kept.map_err(|cause| Code::Conflict.because(format!("{}: {cause}", old.path.display())))?;
        let losses = self.losses(&plan);
        losses.check(change)?;
        doubts.extend(self.new_slips(&plan).await);
        // One that is merely missing from the file may come back, so its hosts keep trying.
        if let Change::RemoveSubsystem { nqn, .. } = change
            && self.running.settings.subsystem(nqn).is_ok()
        {
            for port in &mut plan.config.ports {
                port.removed_subsystems.insert(nqn.clone());
            }
        }
        let chosen =
            |(index, at): (usize, usize)| plan.settings.subsystems[index].namespaces[at].nsid;
        let nsid = edited.place.and_then(chosen);
        if new != old {
            plan.unnumbered.retain(|name| plan.disks.is_down(name) && Some(name) != set.as_ref());
            new.text = edit::write_nsids(&new, &self.additions.without(plan.as_written()))?;
            new.check_size().map_err(faulty)?;
        }
        let (changed, text) = (new != old, new.text.clone());
        if asker.mode == Mode::DryRun {
            let mut outcome = self.rehearse(plan, Some(new), doubts).await.map_err(invalid)?;
            unblocked(move || changed.then(|| Rewrite::check(&old, &text)).transpose()).await?;
            outcome.warnings.extend(by_hand.map(|edits| format!("{edits} would be applied too")));
            return Ok(Progress::Rehearsed(Outcome { changed, nsid, ..outcome }));
        }
        let changes = differences::between(&self.running.settings, &plan.settings, Mode::Real);
        // The file goes first, since that can be taken back and a disconnected host cannot.
        let rewrite =
            unblocked(move || changed.then(|| Rewrite::begin(&old, &text)).transpose()).await?;
        let applied = self.apply(plan, Some(new), doubts).await.map_err(invalid);
        let mut applied = match (applied, rewrite) {
            (Err(refusal), Some(it)) => return Err(unblocked(move || it.undo(refusal)).await),
            (applied, _) => applied?,
        };
        asker.record(&changes);
        let outcome = &mut applied.outcome;
        outcome.warnings.extend(by_hand.map(|edits| format!("{edits} are applied too")));
        outcome.warnings.extend(losses.warnings(Mode::Real));
        (outcome.changed, outcome.changes, outcome.nsid) = (changed, changes, nsid);
        Ok(Progress::Applied(applied))
    }

    /// Says what `plan` would do, and closes the disks that were opened for it.
    async fn rehearse(
        &self,
        plan: Plan,
        source: Option<Source>,
        mut doubts: Vec<Fault>,
    ) -> Result<Outcome, Error> {
        probe::ports(&self.running.settings, &plan.settings)?;
        let checked = self.target.check(plan.config.clone()).await;
        checked.map_err(|error| compose::trace(error, &plan.settings))?;
        let changes = differences::between(&self.running.settings, &plan.settings, Mode::DryRun);
        let (losses, closed) = (self.losses(&plan), plan.disks.closed(&self.running.disks));
        let doubts = unblocked(move || {
            doubts.extend(
                source.iter().flat_map(|it| check::risks(it, &plan.settings, &plan.config)),
            );
            drop(plan);
            doubts
        });
        // With no lines, which may be those of a text that is not on disk.
        let doubts = doubts.await.into_iter().map(|it| plain::without_keys(&it.to_string()));
        let warnings = doubts.chain(losses.warnings(Mode::DryRun)).collect();
        _ = timeout(GLANCE, closed).await;
        Ok(Outcome { changes, warnings, ..Outcome::default() })
    }

    fn losses(&self, plan: &Plan) -> Losses {
        Losses::between(&self.running.settings, &plan.settings, &self.target.monitor())
    }

    /// The likely slips that `plan` has, and what is running has not.
    pub(super) async fn new_slips(&self, plan: &Plan) -> Vec<Fault> {
        let mut slips = check::slips(&plan.settings);
        if !self.running.config.ports.is_empty() {
            let old = check::slips(&self.running.settings).into_iter().map(|it| it.cause);
            let old: HashSet<_> = old.collect();
            slips.retain(|it| !old.contains(&it.cause));
        }
        let open: HashSet<_> = self.running.disks.files().map(|it| it.0).collect();
        let new = plan.disks.files().map(|it| it.0).filter(|it| !open.contains(it));
        let new: HashSet<_> = new.cloned().collect();
        if !new.is_empty() {
            let settings = plan.settings.clone();
            let formats = unblocked(move || check::formats(&settings, |path| new.contains(path)));
            slips.extend(timeout(GLANCE, formats).await.unwrap_or_default());
        }
        slips
    }

    async fn read(&self) -> Result<Option<Source>, Refusal> {
        let path = self.applied.as_ref().map(|source| source.path.clone());
        let source = unblocked(move || path.as_deref().map(Source::read).transpose()).await;
        source.map_err(|cause| Code::Invalid.because(cause))
    }

    /// Gives `settings` what they keep from the running ones, and returns warnings.
    fn carry_over(&self, settings: &mut Settings) -> Result<Vec<Fault>, Fault> {
        nsids::inherit(settings, &self.running.settings.subsystems, Scope::Volatile)?;
        self.additions.add_to(settings)?;
        Ok(limits::keep(&self.running.settings, settings))
    }

    /// Gives namespaces the ids that they have now. That of a disk that is down is only a guess, so
    /// it is left out unless `change` names it.
    fn number(&self, settings: &mut Settings, change: &Change) -> Result<(), Fault> {
        let named: Option<(_, Nsid)> = match change {
            Change::SetNamespace { subsystem, nsid, .. } => nsid.map(|nsid| (subsystem, nsid)),
            Change::RemoveNamespace { subsystem, nsid, .. } => Some((subsystem, *nsid)),
            _ => None,
        };
        let unnumbered = nsids::unnumbered(settings);
        nsids::inherit(settings, &self.running.settings.subsystems, Scope::All)?;
        for subsystem in &mut settings.subsystems {
            for it in &mut subsystem.namespaces {
                if unnumbered.contains(&it.backend) && self.running.disks.is_down(&it.backend) {
                    it.nsid = it.nsid.filter(|&nsid| named == Some((&subsystem.nqn, nsid)));
                }
            }
        }
        Ok(())
    }

    /// The running disks, less those whose paths lead to other storage and that no host is using.
    async fn without_replaced(&self, settings: &Settings, doubts: &mut Vec<Fault>) -> Disks {
        let mut disks = self.running.disks.clone();
        let replaced = disks.replaced(&self.opener).await;
        let subsystems = self.target.monitor().snapshot().subsystems.into_iter();
        let connected = subsystems.filter(|it| !it.controllers.is_empty());
        let connected: HashSet<_> = connected.map(|it| it.nqn).collect();
        for (index, subsystem) in settings.subsystems.iter().enumerate() {
            let names = subsystem.namespaces.iter().map(|it| &it.backend).enumerate();
            for (at, name) in names.filter(|(_, name)| replaced.contains::<BackendName>(name)) {
                if !connected.contains(&subsystem.nqn) {
                    disks.remove(name);
                    continue;
                }
                doubts.push(Place::namespace(index, at).key("backend").fault(format!(
                    "{name} now leads to other storage, and the disk that is open stays while \
                     hosts are connected to {}",
                    subsystem.nqn
                )));
            }
        }
        disks
    }
}

fn located(source: Option<&Source>, cause: Error) -> Refusal {
    match source {
        Some(source) => Code::Invalid.because(source.locate(cause)),
        None => Code::Invalid.because(cause),
    }
}
