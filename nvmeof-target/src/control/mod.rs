//! Moving a running target from one configuration to the next.
//!
//! All that can fail is done first, where no host sees it. Only then is anything changed.

mod layouts;
mod listen;
mod notices;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use nvmeof_backends::BlockIo;
use tokio::sync::Mutex;

use self::listen::{Dispatcher, Ports};
use crate::namespace::Export;
use crate::shared::{Shared, Topology, lock};
use crate::sharing::{self, Followers};
use crate::subsystem::{Layout, Subsystem};
use crate::worker::{Worker, WorkerHandle};
use crate::{Config, Error, Nqn, discovery, security};

type Layouts = BTreeMap<Nqn, Arc<Layout>>;

pub(crate) struct Control {
    shared: Arc<Shared>,
    workers: Vec<WorkerHandle>,
    ports: Ports,
    pub(crate) followers: Followers,
}

impl Control {
    pub(crate) fn new(
        shared: Arc<Shared>,
        workers: Vec<WorkerHandle>,
        this: Weak<Mutex<Self>>,
    ) -> Self {
        let ports = Ports::new(Dispatcher::new(Arc::clone(&shared), workers.clone()));
        Self { shared, workers, ports, followers: Followers::new(this) }
    }

    pub(crate) async fn apply(&mut self, config: Config) -> Result<(), Error> {
        config.check()?;
        let kept = sharing::keep(&config);
        let old = self.shared.topology.get();
        let unique_nqn = config.discovery.unique_nqn(self.shared.state_dir.as_ref());
        let unique_discovery = unique_nqn.map(|nqn| discovery_subsystem(&old, nqn)).transpose()?;
        let layouts = Arc::new(layouts::resolve(&config, &old, &self.shared).await?);
        let prepared = async {
            for worker in &self.workers {
                let layouts = Arc::clone(&layouts);
                worker.run(async move |worker| worker.stage(&layouts).await).await?;
            }
            self.ports.prepare(config.ports).await
        };
        let ports = match prepared.await {
            Ok(ports) => ports,
            Err(error) => {
                self.on_each_worker(Worker::discard_staged).await?;
                return Err(error);
            }
        };

        let before = notices::Before::of(&old);
        // Hosts go before their disks do. A lost connection makes them try another path, while
        // "invalid namespace" would make them fail the I/O.
        self.ports.close_all_but(&ports).await;
        security::apply(&self.shared, config.hosts);
        let staying = dismiss_hosts(&old, &layouts);
        self.on_each_worker(Worker::install).await?;

        let removed = removed_exports(&old, &layouts);
        let subsystems = layouts.iter().map(|(nqn, layout)| {
            (nqn.clone(), publish(staying.get(nqn).copied(), nqn, layout, &removed))
        });
        let topology = Topology {
            subsystems: subsystems.collect(),
            ports: self.ports.open(ports),
            unique_discovery,
        };
        self.shared.topology.replace(topology);

        // A connection that is slow to close must not keep the backends open.
        for (_, gone) in old.subsystems.iter().filter(|(nqn, _)| !staying.contains_key(nqn)) {
            gone.layout.replace(gone.layout.get().without_exports());
        }

        let new = self.shared.topology.get();
        if let Some(renamed) = &old.unique_discovery
            && new.unique_discovery.as_ref().is_none_or(|it| it.nqn != renamed.nqn)
        {
            renamed.remove();
        }
        for subsystem in new.subsystems.values().cloned().chain(self.shared.discovery_subsystems())
        {
            before.tell_hosts(&subsystem);
        }
        discovery::apply(&self.shared, config.discovery);
        self.followers.follow(&new, kept).await;
        close(removed).await
    }

    async fn on_each_worker(&self, job: fn(&Worker)) -> Result<(), Error> {
        for worker in &self.workers {
            let job = async move |worker: Rc<Worker>| {
                job(&worker);
                Ok(())
            };
            worker.run(job).await?;
        }
        Ok(())
    }
}

fn discovery_subsystem(old: &Topology, nqn: Nqn) -> Result<Arc<Subsystem>, Error> {
    match &old.unique_discovery {
        Some(running) if running.nqn == nqn => Ok(Arc::clone(running)),
        _ => Subsystem::discovery(nqn).map(Arc::new),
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
        let current = subsystem.layout.get();
        let Some(next) = layouts.get(nqn).filter(|next| !swaps_a_disk(&current, next)) else {
            subsystem.remove();
            continue;
        };
        // The keys of a host that leaves are gone already, so its name must stop working now, and
        // not only once every worker has the new layout.
        let hosts = current.hosts.intersection(&next.hosts);
        if hosts != current.hosts {
            subsystem.layout.replace(Layout { hosts, ..Layout::clone(&current) });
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
        let layout = subsystem.layout.get();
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
    let mut past_usage = lock(&subsystem.past_usage);
    for (_, export) in removed.iter().filter(|(from, _)| from == nqn) {
        *past_usage = *past_usage + export.namespace.usage();
    }
    subsystem.layout.replace(Arc::clone(layout));
    Arc::clone(subsystem)
}

/// Waits for the I/O of each namespace, and flushes it. One failure does not stop the others.
async fn close(removed: Vec<(Nqn, Arc<Export>)>) -> Result<(), Error> {
    let mut result = Ok(());
    for (subsystem, export) in removed {
        let namespace = &export.namespace;
        drop(namespace.in_use.write().await);
        if let Err(cause) = async { namespace.storage.open().await?.flush().await }.await {
            let error = Error::Flush { subsystem, nsid: export.nsid, cause };
            match result {
                Ok(()) => result = Err(error),
                Err(_) => tracing::error!("{error}"),
            }
        }
    }
    result
}
