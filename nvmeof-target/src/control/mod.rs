//! Moving a running target from one configuration to the next.
//!
//! All that can fail is done first, where no host sees it. Only then is anything changed.

mod aens;
mod layouts;
mod listen;
mod report;
mod sharing;
pub(crate) mod snapshot;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use tokio::sync::Mutex;
use tokio::task::JoinSet;

use self::listen::{Dispatcher, Ports, Prepared};
use self::sharing::Followers;
pub use self::target::Target;
use crate::model::namespace::Export;
use crate::model::reservation::PtplStore;
use crate::model::security::policy;
use crate::model::subsystem::{Layout, Subsystem};
use crate::model::{TargetState, Topology};
use crate::model::{discovery, write_intent};
use crate::worker::{Worker, WorkerHandle};
use crate::{Config, Error, Nqn, Nsid};

type Layouts = BTreeMap<Nqn, Arc<Layout>>;

pub(crate) struct Control {
    target: Arc<TargetState>,
    workers: Vec<WorkerHandle>,
    ports: Ports,
    /// The one in force, with all its ids.
    config: Config,
    followers: Followers,
    /// The task that keeps the write intents, once anything has been served.
    keeper: JoinSet<()>,
}

impl Control {
    pub(crate) fn new(
        target: Arc<TargetState>,
        workers: Vec<WorkerHandle>,
        this: Weak<Mutex<Self>>,
    ) -> Self {
        let ports = Ports::new(Dispatcher::new(Arc::clone(&target), workers.clone()));
        let (config, followers, keeper) = (Config::default(), Followers::new(this), JoinSet::new());
        Self { target, workers, ports, config, followers, keeper }
    }

    pub(crate) async fn apply(&mut self, config: Config) -> Result<(), Error> {
        self.change(config, None).await
    }

    /// Measures the backends again.
    pub(crate) async fn apply_again(&mut self) -> Result<(), Error> {
        self.change(self.config.clone(), None).await
    }

    /// Says whether there was anything to accept.
    pub(crate) async fn accept(&mut self, (nqn, nsid): (Nqn, Nsid)) -> Result<bool, Error> {
        let layout = self.target.subsystem(&nqn).map(|it| it.layout.load_full());
        if layout.as_ref().is_some_and(|it| it.down.contains_key(&nsid)) {
            drop(layout);
            return self.change(self.config.clone(), Some(&(nqn, nsid))).await.map(|()| true);
        }
        let export = layout.as_ref().and_then(|it| it.exports.get(&nsid));
        let export =
            export.ok_or_else(|| Error::Invalid(format!("{nqn} has no namespace {nsid}")))?;
        Ok(export.namespace.intents.as_ref().is_some_and(|it| it.forgive(None)))
    }

    /// Closes all, and leaves word in the state directory that it was done in order.
    pub(crate) async fn stop(&mut self) -> Result<(), Error> {
        let flushed = self.apply(Config::default()).await;
        if !self.keeper.is_empty() {
            self.keeper.shutdown().await;
            self.target.history.save().await;
            if let Err(error) = self.target.write_intents.save(false).await {
                tracing::error!("{error}");
            }
        }
        flushed
    }

    /// Opens the backends on each worker, and the new ports.
    async fn prepare(
        &self,
        config: &Config,
        layouts: &BTreeMap<Nqn, Layout>,
    ) -> Result<Vec<Prepared>, Error> {
        let layouts = Arc::new(layouts.clone());
        for worker in &self.workers {
            let layouts = Arc::clone(&layouts);
            worker.run(async move |worker| worker.stage(&layouts).await).await?;
        }
        self.ports.prepare(config.ports.clone()).await
    }

    async fn change(
        &mut self,
        mut config: Config,
        accepted: Option<&(Nqn, Nsid)>,
    ) -> Result<(), Error> {
        let target = Arc::clone(&self.target);
        target.history.assign_ids(&mut config)?;
        config.check()?;
        let old = target.topology.load_full();
        let unique_nqn = config.discovery.unique_nqn(target.state_dir.as_ref());
        let unique_discovery = unique_nqn.map(|nqn| discovery_subsystem(&old, nqn));
        let mut layouts = layouts::resolve(&config, &old, &target)?;
        // Without a port no host sees a change. So a target that stops has removed no namespace.
        let is_seen = !config.ports.is_empty();
        let prepared = async {
            let ports = self.prepare(&config, &layouts).await?;
            let switching = target.history.begin_switch().await;
            if is_seen {
                target.history.commit(&mut layouts, accepted).await?;
            }
            Ok((ports, switching))
        };
        let (ports, switching) = match prepared.await {
            Ok(prepared) => prepared,
            Err(error) => {
                self.on_each_worker(Worker::discard_staged).await?;
                return Err(error);
            }
        };
        let layouts: Layouts = layouts.into_iter().map(|(nqn, it)| (nqn, Arc::new(it))).collect();
        let layouts = Arc::new(layouts);
        report::log_news(&old, &layouts);
        keep_reservations(&config, &layouts, &target).await;
        self.config = config.clone();

        let before = aens::Before::of(&old);
        // Hosts go before their disks do. A lost connection makes them try another path, while
        // "invalid namespace" would make them fail the I/O.
        self.ports.close_all_but(&ports).await;
        policy::apply(&self.target, config.hosts);
        let staying = dismiss_hosts(&old, &layouts);
        let installed = Arc::clone(&layouts);
        self.on_each_worker(move |worker| worker.install(&installed)).await?;

        let removed = removed_exports(&old, &layouts);
        let subsystems = layouts.iter().map(|(nqn, layout)| {
            (nqn.clone(), publish(staying.get(nqn).copied(), nqn, layout, &removed))
        });
        let topology = Topology {
            subsystems: subsystems.collect(),
            ports: self.ports.open(ports),
            unique_discovery,
        };
        self.target.topology.store(Arc::new(topology));
        drop(switching);
        if is_seen && self.keeper.is_empty() {
            self.keeper.spawn_local(write_intent::keep(Arc::clone(&target)));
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
        self.followers.follow(&new);
        close(removed).await
    }

    async fn on_each_worker(
        &self,
        job: impl FnOnce(&Worker) + Clone + Send + 'static,
    ) -> Result<(), Error> {
        for worker in &self.workers {
            let job = job.clone();
            let job = async move |worker: Rc<Worker>| {
                job(&worker);
                Ok(())
            };
            worker.run(job).await?;
        }
        Ok(())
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
            let export = layouts[&subsystem.nqn].exports.get(&nsid);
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
    current.exports.iter().any(|(nsid, old)| {
        next.exports.get(nsid).is_some_and(|new| new.namespace.serial != old.namespace.serial)
    })
}

/// The namespaces of `old` that are in none of `layouts`, with their subsystems' names.
fn removed_exports(old: &Topology, layouts: &Layouts) -> Vec<(Nqn, Arc<Export>)> {
    let exports = layouts.values().flat_map(|layout| layout.exports.values());
    let kept: BTreeSet<u64> = exports.map(|export| export.namespace.serial).collect();
    let mut removed = Vec::new();
    for (nqn, subsystem) in &old.subsystems {
        let layout = subsystem.layout.load_full();
        let gone = layout.exports.values().filter(|it| !kept.contains(&it.namespace.serial));
        removed.extend(gone.map(|export| (nqn.clone(), Arc::clone(export))));
    }
    removed
}

fn publish(
    running: Option<&Arc<Subsystem>>,
    nqn: &Nqn,
    layout: &Arc<Layout>,
    removed: &[(Nqn, Arc<Export>)],
) -> Arc<Subsystem> {
    let Some(subsystem) = running else {
        return Arc::new(Subsystem::new(nqn.clone(), Arc::clone(layout)));
    };
    let mut past_usage = subsystem.past_usage.lock();
    for (_, export) in removed.iter().filter(|(from, _)| from == nqn) {
        *past_usage = *past_usage + export.namespace.usage();
    }
    subsystem.layout.store(Arc::clone(layout));
    Arc::clone(subsystem)
}

/// Waits for the I/O of each namespace, and flushes it. One failure does not stop the others.
async fn close(removed: Vec<(Nqn, Arc<Export>)>) -> Result<(), Error> {
    let mut result = Ok(());
    for (subsystem, export) in removed {
        if let Err(cause) = export.namespace.close().await {
            let error = Error::Flush { subsystem, nsid: export.nsid, cause };
            match result {
                Ok(()) => result = Err(error),
                Err(_) => tracing::error!("{error}"),
            }
        }
    }
    result
}
