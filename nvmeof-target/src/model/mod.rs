//! What all threads of a target share: subsystems, namespaces, controllers, ports, keys and logs.
//! Nothing here knows a connection or a worker.

pub(crate) mod balance;
pub(crate) mod controller;
pub(crate) mod discovery;
pub(crate) mod events;
pub(crate) mod extension;
pub(crate) mod handover;
pub(crate) mod history;
mod identity;
pub(crate) mod marks;
pub(crate) mod namespace;
pub(crate) mod port;
pub(crate) mod queue;
pub(crate) mod rate_limit;
mod readings;
pub(crate) mod reservation;
pub(crate) mod saved;
pub(crate) mod security;
pub(crate) mod stats;
pub(crate) mod subsystem;
pub(crate) mod write_intent;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use self::balance::Balancer;
use self::controller::Controller;
use self::events::Publisher;
use self::handover::Handover;
use self::history::History;
use self::namespace::Export;
use self::port::Port;
use self::rate_limit::HostLimiters;
use self::security::Keyring;
use self::stats::TargetStats;
use self::subsystem::Subsystem;
use self::write_intent::WriteIntents;
use crate::{Limits, Nqn, Options, StateDir, StateError, Uuid, Workers};

pub(crate) struct TargetState {
    pub(crate) limits: Limits,
    pub(crate) worker_count: usize,
    pub(crate) balancer: Arc<Balancer>,
    pub(crate) has_threads: bool,
    pub(crate) state_dir: Option<StateDir>,
    pub(crate) history: History,
    pub(crate) write_intents: WriteIntents,
    pub(crate) started: Instant,
    pub(crate) topology: ArcSwap<Topology>,
    /// Discovery controllers belong to this subsystem, which has no namespaces.
    pub(crate) discovery: Arc<Subsystem>,
    pub(crate) discovery_service: discovery::Service,
    pub(crate) keyring: Arc<Keyring>,
    pub(crate) host_limiters: Arc<HostLimiters>,
    pub(crate) stats: TargetStats,
    pub(crate) events: Publisher,
    /// The namespaces that wait for their backends to close, by serial number.
    pub(crate) removing: Mutex<BTreeMap<u64, (Nqn, Arc<Export>)>>,
    /// Has the control thread apply the configuration again, to the disks as they are now.
    pub(crate) disk_changed: Arc<Notify>,
    pub(crate) handover: Handover,
}

/// The ports and subsystems that exist.
#[derive(Default)]
pub(crate) struct Topology {
    pub(crate) ports: Vec<Arc<Port>>,
    pub(crate) subsystems: BTreeMap<Nqn, Arc<Subsystem>>,
    /// The discovery subsystem under its unique name.
    pub(crate) unique_discovery: Option<Arc<Subsystem>>,
}

impl TargetState {
    /// A target that serves nothing yet, with what the state directory remembers.
    pub(crate) fn load(options: &Options) -> Result<Self, StateError> {
        Ok(Self {
            limits: options.limits.clone(),
            worker_count: options.workers.count(),
            balancer: Balancer::new(&options.workers),
            has_threads: !matches!(options.workers, Workers::Local(_)),
            history: History::load(options.state_dir.as_ref())?,
            write_intents: WriteIntents::load(options.state_dir.as_ref())?,
            state_dir: options.state_dir.clone(),
            started: Instant::now(),
            topology: ArcSwap::default(),
            discovery: Arc::new(Subsystem::discovery(Nqn::discovery())),
            discovery_service: discovery::Service::default(),
            keyring: Arc::new(Keyring::new(options)),
            host_limiters: Arc::default(),
            stats: TargetStats::default(),
            events: Publisher::default(),
            removing: Mutex::default(),
            disk_changed: Arc::default(),
            handover: Handover::default(),
        })
    }

    /// How long it has served, in this process and those that have handed over to it.
    pub(crate) fn uptime(&self) -> Duration {
        self.started.elapsed().saturating_add(*self.handover.earlier_uptime.lock())
    }

    pub(crate) fn subsystem(&self, nqn: &Nqn) -> Option<Arc<Subsystem>> {
        if nqn.is_discovery() {
            return Some(Arc::clone(&self.discovery));
        }
        let topology = self.topology.load_full();
        let unique = topology.unique_discovery.as_ref().filter(|it| it.nqn == *nqn);
        unique.or_else(|| topology.subsystems.get(nqn)).cloned()
    }

    /// The discovery subsystem under each of its names.
    pub(crate) fn discovery_subsystems(&self) -> impl Iterator<Item = Arc<Subsystem>> + use<> {
        let unique = self.topology.load_full().unique_discovery.clone();
        [Arc::clone(&self.discovery)].into_iter().chain(unique)
    }

    pub(crate) fn begin_removal(&self, serial: u64, subsystem: &Nqn, export: &Arc<Export>) {
        self.removing.lock().insert(serial, (subsystem.clone(), Arc::clone(export)));
    }

    /// Whether a namespace with this UUID is configured, or is being removed.
    pub(crate) fn has_namespace(&self, uuid: Uuid) -> bool {
        let is_meant = |export: &Arc<Export>| export.namespace.uuid == uuid;
        let topology = self.topology.load_full();
        let mut layouts = topology.subsystems.values().map(|it| it.layout.load_full());
        layouts.any(|it| it.exports.values().chain(it.hidden.values()).any(is_meant))
            || self.removing.lock().values().any(|(_, export)| is_meant(export))
    }

    /// The controllers of all subsystems and of discovery.
    pub(crate) fn controllers(&self) -> Vec<Arc<Controller>> {
        let topology = self.topology.load_full();
        let subsystems = topology.subsystems.values().cloned().chain(self.discovery_subsystems());
        subsystems.flat_map(|subsystem| subsystem.controllers()).collect()
    }
}
