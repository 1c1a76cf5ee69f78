//! The server's part: putting what hosts have made into force.

use std::sync::Arc;

use nvmeof_target::status::{Outage, OutageKind};
use nvmeof_target::{Config, NamespaceConfig};
use tokio::sync::oneshot;

use super::extension::Managed;
use super::record::{Additions, Allocated};
use crate::api::{Change, Code, Refusal};
use crate::schema::Settings;
use crate::server::Server;
use crate::server::apply::Finished;
use crate::server::disks::Patience;
use crate::server::plan::Plan;
use crate::{Error, Nqn, Nsid};

/// Asks the server to serve these namespaces in a subsystem, beside those of its file.
#[derive(Debug)]
pub(in crate::server) struct Order {
    pub(super) subsystem: Nqn,
    pub(super) namespaces: Vec<Allocated>,
    pub(super) reply: oneshot::Sender<Result<Served, Error>>,
}

/// The namespaces with their ids, or `None` if there was no id for a new one.
type Served = Option<(Vec<Allocated>, Finished)>;

impl Server {
    pub(in crate::server) async fn serve_allocated(&mut self, order: Order) {
        let Order { subsystem, namespaces, reply } = order;
        _ = reply.send(self.allocate(&subsystem, namespaces).await);
    }

    async fn allocate(
        &mut self,
        nqn: &Nqn,
        mut namespaces: Vec<Allocated>,
    ) -> Result<Served, Error> {
        for new in namespaces.iter_mut().filter(|it| it.nsid == Nsid::NONE) {
            let Some(nsid) = self.lowest_free_id(nqn)? else { return Ok(None) };
            new.nsid = nsid;
        }
        let mut additions = self.additions.clone();
        additions.0.insert(nqn.to_string(), namespaces.clone());
        let plan = self.plan_with(&additions).await?;

        // The target takes another block size for another disk, which cannot replace one at once.
        let old = self.additions.of(nqn);
        let mut staying = namespaces.clone();
        staying.retain(|new| {
            !old.iter().any(|it| it.nsid == new.nsid && it.block_size != new.block_size)
        });
        if staying.len() < namespaces.len() {
            let mut between = self.additions.clone();
            between.0.insert(nqn.to_string(), staying);
            let disks = plan.disks.clone();
            let plan = Plan { disks, ..self.plan_with(&between).await? };
            self.submit_with(plan, between).await?;
        }
        Ok(Some((namespaces, self.submit_with(plan, additions).await?)))
    }

    /// What is running, with other additions. No file is read.
    async fn plan_with(&self, additions: &Additions) -> Result<Plan, Error> {
        let mut settings = self.additions.without(self.running.as_written());
        additions.add_to(&mut settings)?;
        let disks = self.running.disks.for_settings(&settings, &self.opener, Patience::JOB).await?;
        self.running.with(settings, disks)?.finish(&self.target)
    }

    async fn submit_with(&mut self, plan: Plan, additions: Additions) -> Result<Finished, Error> {
        let finished = self.submit(plan).await?;
        self.additions = additions;
        Ok(finished)
    }

    /// The lowest id that hosts may create, that is not in use, and that no host may still hold.
    fn lowest_free_id(&self, nqn: &Nqn) -> Result<Option<Nsid>, Error> {
        let (index, settings) = self.running.settings.subsystem(nqn)?;
        let mut subsystem = self.running.config.subsystems[index].clone();
        let stand_in = || NamespaceConfig::down(Outage::new(OutageKind::Missing, "a stand-in"));
        let at = subsystem.namespaces.len();
        // The target counts on from the highest id, and so starts at 1 again after the last.
        subsystem
            .namespaces
            .extend([stand_in(), stand_in().with_nsid(Nsid(NamespaceConfig::MAX_COUNT))]);
        let mut config = Config::default().with_subsystem(subsystem);
        let chosen =
            self.target.assign_ids(&mut config).ok().and(config.subsystems[0].namespaces[at].nsid);
        let most = settings.management.as_ref().map_or(0, |it| it.highest_nsid());
        Ok(chosen.filter(|nsid| nsid.0 <= most))
    }

    /// Gives each subsystem that has `management` the commands for that.
    pub(in crate::server) fn install_management(&self, settings: &Settings, config: &mut Config) {
        for (settings, subsystem) in settings.subsystems.iter().zip(&mut config.subsystems) {
            let managed = Managed::new(&self.manager, settings);
            subsystem.extensions = managed.into_iter().map(|it| Arc::new(it) as _).collect();
        }
    }

    /// An edit of the file would pass over what is not in it.
    pub(in crate::server) fn check_spares_allocated(&self, change: &Change) -> Result<(), Refusal> {
        match change {
            Change::RemoveSubsystem { nqn, force: false }
                if !self.additions.of(nqn).is_empty()
                    && self.running.settings.subsystem(nqn).is_ok() =>
            {
                Err(Code::NeedsForce.because(format!("{nqn} still has namespaces")))
            }
            Change::RemoveNamespace { subsystem, nsid, .. }
            | Change::SetNamespace { subsystem, nsid: Some(nsid), .. } => {
                self.additions.of(subsystem).iter().find(|it| it.nsid == *nsid).map_or(
                    Ok(()),
                    |it| {
                        Err(Code::Conflict.because(format!(
                        "namespace {nsid} of {subsystem} was made by a host; it goes only with its \
                         data, by `volume delete {} --force`",
                        it.volume
                    )))
                    },
                )
            }
            _ => Ok(()),
        }
    }
}
