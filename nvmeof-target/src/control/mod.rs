//! Moving a running target from one configuration to the next.
//!
//! All that can fail is done first, where no host sees it. Only then is anything changed. No step
//! waits long for a disk: one that does not answer is down until it does.

mod aens;
mod disks;
mod erase;
pub(crate) mod handover;
mod layouts;
mod listen;
mod pending;
mod rate_limits;
mod report;
mod sharing;
pub(crate) mod snapshot;
mod storage;
mod sweep;
mod target;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::disks::Disks;
use self::listen::{Dispatcher, Ports};
pub use self::pending::Pending;
pub use self::target::Target;
use crate::command::admin;
use crate::config::OutageKind;
use crate::model::handover::Stage;
use crate::model::reservation::PtplStore;
use crate::model::security::policy;
use crate::model::subsystem::{Layout, Subsystem};
use crate::model::{TargetState, Topology, discovery};
use crate::worker::{WorkerHandle, WorkerSet};
use crate::{Config, Error, Nqn, Nsid, Uuid};

/// The least time between two changes that disks ask for.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(250);
/// The same, after one that has failed.
const FOLLOW_RETRY: Duration = Duration::from_secs(10);

type Layouts = BTreeMap<Nqn, Arc<Layout>>;

pub(crate) struct Control {
    this: Weak<Mutex<Self>>,
    target: Arc<TargetState>,
    workers: Vec<WorkerHandle>,
    ports: Ports,
    disks: Disks,
    /// The one in force, with all its ids.
    config: Config,
    /// A task for each disk that other servers export too.
    followers: JoinSet<()>,
    /// The task that follows the disks' states.
    disk_watcher: JoinSet<()>,
    /// The task that keeps the write intents, once anything has been served.
    keeper: JoinSet<()>,
    /// The UUIDs that the process before has given the disks, until this one has taken over.
    inherited_uuids: BTreeMap<storage::Place, Uuid>,
}

impl Control {
    pub(crate) fn new(
        target: Arc<TargetState>,
        workers: Vec<WorkerHandle>,
        this: Weak<Mutex<Self>>,
    ) -> Self {
        let ports = Ports::new(Dispatcher::new(Arc::clone(&target), WorkerSet::new(&workers)));
        let disks = Disks::new(Arc::clone(&target), workers.clone());
        let (config, followers, disk_watcher, keeper, inherited_uuids) = Default::default();
        Self {
            this,
            target,
            workers,
            ports,
            disks,
            config,
            followers,
            disk_watcher,
            keeper,
            inherited_uuids,
        }
    }

    pub(crate) async fn apply(&mut self, config: Config) -> Result<Pending, Error> {
        if self.disk_watcher.is_empty() {
            self.disk_watcher
                .spawn_local(follow_disks(Arc::clone(&self.target), self.this.clone()));
        }
        self.change(config, None).await
    }

    /// The part of a change that needs no disk or port.
    pub(crate) fn check(&self, mut config: Config) -> Result<(), Error> {
        self.target.history.assign_ids(&mut config)?;
        config.check()?;
        admin::check_claims(&config)?;
        let old = self.target.topology.load_full();
        layouts::namespaces(&config, &old, &self.disks, &self.inherited_uuids, &self.target)
            .map(drop)
    }

    /// Says whether there was anything to accept.
    pub(crate) async fn accept(&mut self, (nqn, nsid): (Nqn, Nsid)) -> Result<bool, Error> {
        let layout = self.target.subsystem(&nqn).map(|it| it.layout.load_full());
        let export = layout.and_then(|it| it.configured(nsid).cloned());
        let export = export.ok_or_else(|| Error::NoNamespace { subsystem: nqn.clone(), nsid })?;
        if export.outage.as_ref().is_some_and(|it| it.kind == OutageKind::Changed) {
            drop(export);
            return self.change(self.config.clone(), Some(&(nqn, nsid))).await.map(|_| true);
        }
        Ok(export.namespace.intents.as_ref().is_some_and(|it| it.forgive(None)))
    }

    /// Closes all, and leaves word in the state directory that it was done in order.
    pub(crate) async fn stop(&mut self) -> Result<(), Error> {
        self.disk_watcher.shutdown().await;
        if self.target.handover.stage() == Stage::Gone {
            return Ok(());
        }
        let flushed = self.change(Config::default(), None).await?.wait().await;
        self.disks.wait_until_closed().await;
        if !self.keeper.is_empty() {
            self.keeper.shutdown().await;
            self.target.history.save().await;
            if let Err(error) = self.target.write_intents.save(false).await {
                tracing::error!("{error}");
            }
        }
        flushed
    }

    fn keep_intents(&mut self) {
        if self.keeper.is_empty() {
            let target = Arc::clone(&self.target);
            self.keeper.spawn_local(sweep::keep_intents(target, self.disks.storage()));
        }
    }

    async fn change(
        &mut self,
        mut config: Config,
        accepted: Option<&(Nqn, Nsid)>,
    ) -> Result<Pending, Error> {
        let (target, stage) = (Arc::clone(&self.target), self.target.handover.stage());
        if stage == Stage::Gone {
            return Err(Error::HandedOver);
        }
        target.history.assign_ids(&mut config)?;
        config.check()?;
        admin::check_claims(&config)?;
        let old = target.topology.load_full();
        let unique_nqn = config.discovery.unique_nqn(target.state_dir.as_ref());
        let unique_discovery = unique_nqn.map(|nqn| discovery_subsystem(&old, nqn));
        let wanted =
            layouts::namespaces(&config, &old, &self.disks, &self.inherited_uuids, &target)?;
        // Without a port no host sees a change. So a target that stops has removed no namespace.
        let is_seen = !config.ports.is_empty();
        let prepared = async {
            let pending = self.disks.prepare(&wanted).await?;
            let mut layouts = layouts::layouts(&config, &wanted, &old, &self.disks, &target)?;
            let ports = self.ports.prepare(config.ports.clone()).await?;
            let switching = target.history.begin_switch().await;
            if is_seen {
                target.history.commit(&mut layouts, accepted, stage).await?;
            }
            Ok((pending, layouts, ports, switching))
        };
        let (mut pending, layouts, ports, switching) = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => {
                drop(wanted);
                self.disks.roll_back().await;
                return Err(error);
            }
        };
        let layouts: Layouts = layouts.into_iter().map(|(nqn, it)| (nqn, Arc::new(it))).collect();
        let layouts = Arc::new(layouts);
        let news = report::log_news(&old, &layouts);
        keep_reservations(&config, &layouts, &target).await;
        self.config = config.clone();

        let before = aens::Before::of(&old);
        // Hosts go before their disks do. A lost connection makes them try another path, while
        // "invalid namespace" would make them fail the I/O.
        self.ports.close_all_but(&ports).await;
        target.host_limiters.replace(&config.hosts);
        policy::apply(&self.target, config.hosts);
        let staying = dismiss_hosts(&old, &layouts);
        for worker in &self.workers {
            let layouts = Arc::clone(&layouts);
            worker.call(move |worker| worker.install(&layouts)).await?;
        }
        rate_limits::apply(&old, &layouts);

        let subsystems = layouts
            .iter()
            .map(|(nqn, layout)| (nqn.clone(), publish(staying.get(nqn).copied(), nqn, layout)));
        let topology = Topology {
            subsystems: subsystems.collect(),
            ports: self.ports.open(ports),
            unique_discovery,
        };
        self.target.topology.store(Arc::new(topology));
        drop(switching);
        if is_seen && stage == Stage::Serving {
            self.keep_intents();
        }
        target.write_intents.save_soon();

        // A connection that is slow to close must not keep the backends open.
        for (_, gone) in old.subsystems.iter().filter(|(nqn, _)| !staying.contains_key(nqn)) {
            gone.layout.store(Arc::new(gone.layout.load().without_exports()));
        }

        let new = self.target.topology.load_full();
        if let Some(renamed) = &old.unique_discovery
            && new.unique_discovery.as_ref().is_none_or(|it| it.nqn != renamed.nqn)
        {
            renamed.remove();
        }
        for subsystem in new.subsystems.values().cloned().chain(self.target.discovery_subsystems())
        {
            before.tell_hosts(&subsystem);
        }
        discovery::apply(&self.target, config.discovery);
        self.followers = sharing::follow_all(&new, &target);
        self.disks.commit(&wanted, &layouts, &mut pending);
        news.into_iter().for_each(|event| target.events.publish(event));
        Ok(pending)
    }
}

/// Applies the configuration again whenever a disk has gone, come back, or has a new size.
async fn follow_disks(target: Arc<TargetState>, control: Weak<Mutex<Control>>) {
    loop {
        target.disk_changed.notified().await;
        let Some(control) = control.upgrade() else { return };
        let mut control = control.lock_owned().await;
        let config = control.config.clone();
        let changed = control.change(config, None).await;
        drop(control);
        if let Err(error) = changed {
            throttled!(error, "a disk has changed, but: {error}");
            target.disk_changed.notify_one();
            sleep(FOLLOW_RETRY).await;
        }
        sleep(FOLLOW_INTERVAL).await;
    }
}

fn discovery_subsystem(old: &Topology, nqn: Nqn) -> Arc<Subsystem> {
    match &old.unique_discovery {
        Some(running) if running.nqn == nqn => Arc::clone(running),
        _ => Arc::new(Subsystem::discovery(nqn)),
    }
}

/// A disk that had a new UUID at each start may just have been given one that lasts.
async fn keep_reservations(config: &Config, layouts: &Layouts, target: &TargetState) {
    for subsystem in &config.subsystems {
        for (nsid, settings) in subsystem.numbered() {
            let export =
                layouts[&subsystem.nqn].exports.get(&nsid).filter(|it| it.outage.is_none());
            let Some((export, uuid)) = export.zip(settings.uuid) else { continue };
            let store = PtplStore::lasting(target.state_dir.as_ref(), uuid);
            if let Err(error) = export.namespace.reservations.start_storing(store).await {
                tracing::error!("namespace {nsid} of {}: {error}", subsystem.nqn);
            }
        }
    }
}

/// Disconnects the hosts that `layouts` have no place for, and returns the subsystems that stay.
///
/// One that gets another disk under an id is replaced. It had no hosts when that was allowed, but
/// some may have connected since, and seen the old disk.
fn dismiss_hosts<'a>(
    old: &'a Topology,
    layouts: &Layouts,
) -> BTreeMap<&'a Nqn, &'a Arc<Subsystem>> {
    let mut staying = BTreeMap::new();
    for (nqn, subsystem) in &old.subsystems {
        let current = subsystem.layout.load_full();
        let Some(next) = layouts.get(nqn).filter(|next| !swaps_a_disk(&current, next)) else {
            subsystem.remove();
            continue;
        };
        // The keys of a host that leaves are gone already, so its name must stop working now, and
        // not only once every worker has the new layout.
        let hosts = current.hosts.intersection(&next.hosts);
        if hosts != current.hosts {
            subsystem.layout.store(Arc::new(Layout { hosts, ..Layout::clone(&current) }));
        }
        for controller in subsystem.controllers() {
            if let Err(refusal) = next.admits(nqn, &controller.host.nqn, &controller.port.config())
            {
                tracing::info!("disconnecting {controller}: {refusal}");
                controller.close();
            }
        }
        staying.insert(nqn, subsystem);
    }
    staying
}

fn swaps_a_disk(current: &Layout, next: &Layout) -> bool {
    // The history has judged the disk that follows one that was down.
    current.exports.iter().filter(|(_, old)| old.outage.is_none()).any(|(nsid, old)| {
        let new = next.exports.get(nsid).filter(|new| new.outage.is_none());
        new.is_some_and(|new| new.namespace.serial != old.namespace.serial)
    })
}

fn publish(running: Option<&Arc<Subsystem>>, nqn: &Nqn, layout: &Arc<Layout>) -> Arc<Subsystem> {
    let Some(subsystem) = running else {
        return Arc::new(Subsystem::new(nqn.clone(), Arc::clone(layout)));
    };
    let mut past_usage = subsystem.past_usage.lock();
    for (nsid, old) in &subsystem.layout.swap(Arc::clone(layout)).exports {
        if layout.exports.get(nsid).is_none_or(|new| new.namespace.serial != old.namespace.serial) {
            *past_usage = *past_usage + old.namespace.usage();
        }
    }
    Arc::clone(subsystem)
}
