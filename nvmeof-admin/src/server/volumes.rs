//! Changing volumes on request. Only the steps that change what is served are jobs of the server,
//! so a pool that stalls holds up nothing else.

use std::sync::Arc;

use tokio::sync::{mpsc, watch};

use super::job::{self, Job};
use super::management::Manager;
use super::pools::{Pools, Turn};
use crate::api::route::Task;
use crate::api::{Change, Code, Listing, Outcome, Refusal, Serve, VolumeChange};
use crate::schema::{BackendName, Namespace, Patch, Subsystem, VolumePath};
use crate::{Nqn, Nsid};

#[derive(Clone)]
pub(super) struct Volumes {
    pub(super) pools: Pools,
    pub(super) manager: Arc<Manager>,
    pub(super) listing: watch::Receiver<Listing>,
    pub(super) jobs: mpsc::Sender<Job>,
}

impl Volumes {
    pub(super) async fn change(self, change: VolumeChange) -> Result<Outcome, Refusal> {
        let (volume, name) = (change.volume(), change.volume().name.clone());
        if let Some((nqn, nsid)) = self.manager.owner(volume) {
            let cause = format!("{volume} is namespace {nsid} of {nqn}, which a host has made");
            let VolumeChange::Delete { force, .. } = change else {
                return Err(Code::Conflict.because(cause));
            };
            force.then_some(()).ok_or_else(|| Code::NeedsForce.because(cause))?;
            self.manager.delete(&nqn, volume).await?;
            tracing::info!("changed on request: {change}");
            return Ok(outcome(true));
        }
        let turn = self.pools.take_turn(&volume.pool).await?;
        let outcome = match change.clone() {
            VolumeChange::Create { size, provisioning, serve, .. } => {
                let create = turn.run(move |pool| pool.create(&name, size, provisioning));
                self.add(&turn, volume, create, serve).await?
            }
            VolumeChange::Clone { source, .. } if source.pool != volume.pool => {
                let cause = format!("a clone of {source} has to be in pool {} too", source.pool);
                return Err(Code::Invalid.because(cause));
            }
            VolumeChange::Clone { source, serve, .. } => {
                let clone = turn.run(move |pool| pool.clone_snapshot(&source.name, &name));
                self.add(&turn, volume, clone, serve).await?
            }
            VolumeChange::Resize { size, force, .. } => {
                self.resize(&turn, volume, size, force).await?
            }
            VolumeChange::Snapshot(_) => outcome(turn.run(move |pool| pool.snapshot(&name)).await?),
            VolumeChange::Delete { force, .. } => self.delete(&turn, volume, force).await?,
        };
        if outcome.changed {
            tracing::info!("changed on request: {change}");
        }
        Ok(outcome)
    }

    async fn add(
        &self,
        turn: &Turn,
        volume: &VolumePath,
        make: impl Future<Output = Result<bool, Refusal>>,
        serve: Option<Serve>,
    ) -> Result<Outcome, Refusal> {
        let Some(serve) = serve else { return make.await.map(outcome) };
        let changes = changes_to_serve(&self.listing.borrow(), volume, serve)?;
        let mut all = outcome(make.await?);
        let is_new = all.changed;
        for change in changes {
            match job::ask(&self.jobs, Task::Change(change)).await {
                Ok(step) => all = Outcome { changed: all.changed || step.changed, ..step },
                Err(refusal) => {
                    if is_new && refusal.code != Code::Stopping && self.places(volume).is_empty() {
                        let name = volume.name.clone();
                        _ = turn.run(move |pool| pool.delete(&name)).await;
                    }
                    return Err(refusal);
                }
            }
        }
        Ok(all)
    }

    async fn resize(
        &self,
        turn: &Turn,
        volume: &VolumePath,
        size: u64,
        force: bool,
    ) -> Result<Outcome, Refusal> {
        let name = volume.name.clone();
        let resize = if force { nvmeof_volumes::Pool::resize } else { nvmeof_volumes::Pool::grow };
        let changed = turn.run(move |pool| resize(pool, &name, size)).await?;
        if self.places(volume).is_empty() {
            return Ok(outcome(changed));
        }
        let warnings = match job::ask(&self.jobs, Task::Measure).await {
            Ok(measured) => measured.warnings,
            Err(cause) => vec![format!("hosts hear of the new size only at a reload: {cause}")],
        };
        Ok(Outcome { warnings, ..outcome(changed) })
    }

    async fn delete(
        &self,
        turn: &Turn,
        volume: &VolumePath,
        force: bool,
    ) -> Result<Outcome, Refusal> {
        let (name, mut all) = (volume.name.clone(), Outcome::default());
        for (subsystem, nsid) in self.places(volume) {
            let name = name.clone();
            turn.run(move |pool| pool.check_has_no_snapshots(&name)).await?;
            if !force {
                let cause = format!("{volume} is served as namespace {nsid} of {subsystem}");
                return Err(Code::NeedsForce.because(cause));
            }
            let removal = Change::RemoveNamespace { subsystem, nsid, force };
            all = match job::ask(&self.jobs, Task::Change(removal)).await {
                // What could not be flushed is about to be deleted.
                Err(refusal) if refusal.code == Code::FlushFailed => outcome(true),
                removed => removed?,
            };
        }
        all.changed |= turn.run(move |pool| pool.delete(&name)).await?;
        Ok(all)
    }

    /// The namespaces that are configured on `volume`, whether up or down.
    fn places(&self, volume: &VolumePath) -> Vec<(Nqn, Nsid)> {
        let (listing, backend) = (self.listing.borrow(), BackendName::Volume(volume.clone()));
        let places = listing.subsystems.iter().flat_map(|subsystem| {
            let own = subsystem.numbered().filter(|(_, it)| it.backend == backend);
            own.map(|(nsid, _)| (subsystem.nqn.clone(), nsid))
        });
        places.collect()
    }
}

fn outcome(changed: bool) -> Outcome {
    Outcome { changed, ..Outcome::default() }
}

/// Refuses to show a host anything but `volume` that it does not see already.
fn changes_to_serve(
    listing: &Listing,
    volume: &VolumePath,
    Serve { subsystem: nqn, hosts }: Serve,
) -> Result<Vec<Change>, Refusal> {
    let backend = BackendName::Volume(volume.clone());
    let subsystem = listing.subsystems.iter().find(|it| it.nqn == nqn);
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
