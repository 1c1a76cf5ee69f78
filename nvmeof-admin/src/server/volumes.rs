//! Changing volumes on request. Only the steps that change what is served are jobs of the server,
//! so a pool that stalls holds up nothing else.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::job::{self, Job};
use super::management::Manager;
use super::pools::{Pools, Turn};
use crate::api::route::{Asker, Mode, Order, Task};
use crate::api::{Change, Code, Listing, Outcome, Refusal, Serve, VolumeChange};
use crate::schema::{BackendName, Namespace, Patch, Size, Subsystem, VolumePath, hint};
use crate::{Nqn, Nsid, Provisioning};

#[derive(Clone)]
pub(super) struct Volumes {
    pub(super) pools: Pools,
    pub(super) manager: Arc<Manager>,
    pub(super) listing: watch::Receiver<Listing>,
    pub(super) jobs: mpsc::Sender<Job>,
}

/// One request, and what it has done so far.
struct Request {
    volumes: Volumes,
    change: VolumeChange,
    asker: Asker,
    outcome: Outcome,
}

impl Volumes {
    pub(super) async fn change(
        self,
        change: VolumeChange,
        asker: Asker,
    ) -> Result<Outcome, Refusal> {
        let _no_upgrade = self.manager.changes().read_owned().await;
        let mut request = Request { volumes: self, change, asker, outcome: Outcome::default() };
        request.run().await.map(|()| request.outcome)
    }
}

impl Request {
    async fn run(&mut self) -> Result<(), Refusal> {
        let volume = self.change.volume().clone();
        if let Some((nqn, nsid)) = self.volumes.manager.owner(&volume) {
            let cause = format!("{volume} is namespace {nsid} of {nqn}, which a host has made");
            let VolumeChange::Delete { force, .. } = self.change else {
                return Err(Code::Conflict.because(cause));
            };
            force.then_some(()).ok_or_else(|| Code::NeedsForce.because(cause))?;
            if self.asker.mode == Mode::Real {
                self.volumes.manager.delete(&nqn, &volume).await?;
            }
            self.report(true);
            return Ok(());
        }
        let turn = self.volumes.pools.take_turn(&volume.pool).await?;
        let turn = if self.asker.mode == Mode::DryRun { turn.dry_run() } else { turn };
        let name = volume.name.clone();
        match self.change.clone() {
            VolumeChange::Create { size, provisioning, serve, .. } => {
                let create = turn.run(move |pool| pool.create(&name, size, provisioning));
                self.add(&turn, create, serve).await
            }
            VolumeChange::Clone { source, .. } if source.pool != volume.pool => {
                let cause = format!("a clone of {source} has to be in pool {} too", source.pool);
                Err(Code::Invalid.because(cause))
            }
            VolumeChange::Clone { source, serve, .. } => {
                let clone = turn.run(move |pool| pool.clone_snapshot(&source.name, &name));
                self.add(&turn, clone, serve).await
            }
            VolumeChange::Resize { size, force, .. } => self.resize(&turn, size, force).await,
            VolumeChange::Snapshot(_) => {
                turn.run(move |pool| pool.snapshot(&name)).await.map(|it| self.report(it))
            }
            VolumeChange::Delete { force, .. } => self.delete(&turn, force).await,
        }
    }

    /// Notes the step that concerns the pool, if that has `changed` anything.
    fn report(&mut self, changed: bool) {
        let (mode, volume) = (self.asker.mode, self.change.volume());
        let line = match &self.change {
            VolumeChange::Create { size, provisioning, .. } => {
                let kind =
                    if *provisioning == Provisioning::Reserved { "reserved" } else { "thin" };
                format!(
                    "{} volume {volume}: {}, {kind}",
                    mode.verb("create", "created"),
                    Size(*size)
                )
            }
            VolumeChange::Resize { size, .. } => {
                format!("{} volume {volume} to {}", mode.verb("resize", "resized"), Size(*size))
            }
            VolumeChange::Snapshot(_) => format!("{} snapshot {volume}", mode.verb("take", "took")),
            VolumeChange::Clone { source, .. } => {
                format!("{} {source} as volume {volume}", mode.verb("clone", "cloned"))
            }
            VolumeChange::Delete { .. } => {
                format!("{} {volume} and its data", mode.verb("delete", "deleted"))
            }
        };
        let changes = Vec::from_iter(changed.then_some(line));
        self.asker.record(&changes);
        self.outcome.changed |= changed;
        self.outcome.changes.extend(changes);
    }

    /// Has the server make a step that concerns its file.
    async fn edit(&mut self, change: Change) -> Result<(), Refusal> {
        let order = Order { change: Some(change), asker: self.asker.clone() };
        let step = job::ask(&self.volumes.jobs, Task::Change(order)).await?;
        self.outcome.changed |= step.changed;
        self.outcome.changes.extend(step.changes);
        (self.outcome.nsid, self.outcome.warnings) = (step.nsid, step.warnings);
        Ok(())
    }

    async fn add(
        &mut self,
        turn: &Turn,
        make: impl Future<Output = Result<bool, Refusal>>,
        serve: Option<Serve>,
    ) -> Result<(), Refusal> {
        let Some(serve) = serve else { return make.await.map(|it| self.report(it)) };
        let (volume, subsystem) = (self.change.volume().clone(), serve.subsystem.clone());
        let changes = changes_to_serve(&self.volumes.listing.borrow(), &volume, serve)?;
        let (is_new, steps) = (make.await?, changes.len());
        self.report(is_new);
        for change in changes {
            // The namespace cannot be tried out without its volume, or without the step before.
            if self.asker.mode == Mode::DryRun
                && matches!(change, Change::SetNamespace { .. })
                && (is_new || steps > 1)
            {
                self.outcome.changes.push(format!("would serve {volume} in {subsystem}"));
            } else if let Err(refusal) = self.edit(change).await {
                if is_new && refusal.code != Code::Stopping && self.places().is_empty() {
                    let name = volume.name.clone();
                    if turn.run(move |pool| pool.delete(&name)).await.is_ok() {
                        self.asker.record(&[format!("deleted {volume} again: {refusal}")]);
                    }
                }
                return Err(refusal);
            }
        }
        Ok(())
    }

    async fn resize(&mut self, turn: &Turn, size: u64, force: bool) -> Result<(), Refusal> {
        let name = self.change.volume().name.clone();
        let resize = if force { nvmeof_volumes::Pool::resize } else { nvmeof_volumes::Pool::grow };
        let changed = turn.run(move |pool| resize(pool, &name, size)).await?;
        self.report(changed);
        if self.asker.mode == Mode::Real && !self.places().is_empty() {
            self.outcome.warnings = match job::ask(&self.volumes.jobs, Task::Measure).await {
                Ok(measured) => measured.warnings,
                Err(cause) => vec![format!("hosts hear of the new size only at a reload: {cause}")],
            };
        }
        Ok(())
    }

    async fn delete(&mut self, turn: &Turn, force: bool) -> Result<(), Refusal> {
        let volume = self.change.volume().clone();
        for (subsystem, nsid) in self.places() {
            let name = volume.name.clone();
            turn.run(move |pool| pool.check_has_no_snapshots(&name)).await?;
            if !force {
                let cause = format!("{volume} is served as namespace {nsid} of {subsystem}");
                return Err(Code::NeedsForce.because(cause));
            }
            match self.edit(Change::RemoveNamespace { subsystem, nsid, force }).await {
                // What could not be flushed is about to be deleted.
                Err(refusal) if refusal.code == Code::FlushFailed => self.outcome.changed = true,
                removed => removed?,
            }
        }
        turn.run(move |pool| pool.delete(&volume.name)).await.map(|it| self.report(it))
    }

    /// The namespaces that are configured on the volume, whether up or down.
    fn places(&self) -> Vec<(Nqn, Nsid)> {
        let listing = self.volumes.listing.borrow();
        let backend = BackendName::Volume(self.change.volume().clone());
        let places = listing.subsystems.iter().flat_map(|subsystem| {
            let own = subsystem.numbered().filter(|(_, it)| it.backend == backend);
            own.map(|(nsid, _)| (subsystem.nqn.clone(), nsid))
        });
        places.collect()
    }
}

/// Refuses to show a host anything but `volume` that it does not see already.
fn changes_to_serve(
    listing: &Listing,
    volume: &VolumePath,
    Serve { subsystem: nqn, hosts }: Serve,
) -> Result<Vec<Change>, Refusal> {
    let backend = BackendName::Volume(volume.clone());
    let subsystem = listing.subsystems.iter().find(|it| it.nqn == nqn);
    if subsystem.is_none() && hosts.is_empty() {
        let hint = hint(nqn.as_str(), listing.subsystems.iter().map(|it| it.nqn.as_str()));
        return Err(Code::NotFound.because(format!("there is no subsystem {nqn}{hint}")));
    }
    let (own, others): (Vec<_>, Vec<_>) =
        subsystem.into_iter().flat_map(Subsystem::numbered).partition(|it| it.1.backend == backend);
    let is_admitted =
        |host| subsystem.is_some_and(|it| it.allow_any_host || it.hosts.contains(host));
    let new: Vec<_> = hosts.iter().filter(|host| !is_admitted(host)).cloned().collect();
    for host in &new {
        let is_shown = |it: &Namespace| it.hosts.as_ref().is_none_or(|list| list.contains(host));
        if let Some((nsid, _)) = others.iter().find(|(_, it)| is_shown(it)) {
            return Err(Code::Conflict.because(format!(
                "{host} would also see namespace {nsid} of {nqn}; choose another subsystem, or \
                 admit the host first with `host add`"
            )));
        }
    }
    let mut patch = Patch::<Namespace>::default().backend(backend.clone());
    // A namespace that all hosts see is left so.
    let listed = own.first().map_or(Some(Vec::new()), |(_, it)| it.hosts.clone());
    if let Some(mut listed) = listed.filter(|_| !hosts.is_empty()) {
        for host in hosts {
            if !listed.contains(&host) {
                listed.push(host);
            }
        }
        patch = patch.hosts(Some(listed));
    }
    let admit = Change::SetSubsystem(nqn.clone(), Patch::<Subsystem>::default().allow(&new));
    let admit = (!new.is_empty()).then_some(admit);
    Ok(admit
        .into_iter()
        .chain([Change::SetNamespace { subsystem: nqn, nsid: None, patch }])
        .collect())
}
