//! The state of a target at one moment.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use nvmeof_fabrics::HostId;

use crate::config::{Outage, OutageKind};
use crate::model::TargetState;
use crate::model::controller::Controller;
use crate::model::events::Events;
use crate::model::namespace::Export;
use crate::model::port::{Port, PortStatus};
use crate::model::security::{KeyAge, Security};
use crate::model::stats::{Activity, BufferStatus, Fault, HostActivity};
use crate::model::subsystem::Subsystem;
use crate::{Address, AnaGroup, AnaState, ControllerId, Nqn, Nsid, PortConfig, Uuid};

/// Watches a target. It does not keep the target running.
#[derive(Clone)]
pub struct Monitor(pub(super) Weak<TargetState>);

impl Monitor {
    /// The state of the target now. It is empty once the target has stopped.
    pub fn snapshot(&self) -> Snapshot {
        self.0.upgrade().map(|target| Snapshot::of(&target)).unwrap_or_default()
    }

    /// What happens from now on. Take a snapshot after this call to know the state that it starts from.
    pub fn events(&self) -> Events {
        Events::of(self.0.upgrade().as_ref().map(|target| &target.events))
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

/// The state of a target. Its parts are read one after the other, while I/O goes on.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Snapshot {
    /// How long it has been running.
    pub uptime: Duration,
    /// Its ports, in the order of the configuration.
    pub ports: Vec<PortStatus>,
    /// Its subsystems, by name.
    pub subsystems: Vec<SubsystemStatus>,
    /// The namespaces that are being [removed](OutageKind::Removing), with their subsystems.
    pub removing: Vec<(Nqn, NamespaceStatus)>,
    /// The hosts that are connected for discovery.
    pub discovery_controllers: Vec<ControllerStatus>,
    /// How many connections it has accepted.
    pub connections_accepted: u64,
    /// Every kind of error, with how often it has happened.
    pub faults: Vec<(Fault, u64)>,
    /// Its data buffers.
    pub buffers: BufferStatus,
}

/// A subsystem and who uses it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SubsystemStatus {
    /// Its name.
    pub nqn: Nqn,
    /// Its disks, by id.
    pub namespaces: Vec<NamespaceStatus>,
    /// The hosts that are connected, by controller id.
    pub controllers: Vec<ControllerStatus>,
}

/// A namespace and what has been done with it since it was added.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NamespaceStatus {
    /// Its id.
    pub nsid: Nsid,
    /// What its storage is [called](crate::NamespaceConfig::name).
    pub name: Option<String>,
    /// What hosts know it by. It is nil for one that is down and has never had any.
    pub uuid: Uuid,
    /// Its size in bytes.
    pub size: u64,
    /// The size of its blocks in bytes.
    pub block_size: u32,
    /// The group whose state on a port says whether it can be reached there.
    pub ana_group: AnaGroup,
    /// The state that hosts are told through each port that serves it. That is the group's, unless
    /// it is down, or another gateway owns it.
    pub ana_states: Vec<(Address, AnaState)>,
    /// Whether writes are refused.
    pub read_only: bool,
    /// Why it serves no I/O, if it does not.
    pub down: Option<Outage>,
    /// The hosts whose unflushed writes may have been lost, to a loss of power or a failed sync.
    /// Their flushes fail until they disconnect in order, or the namespace is
    /// [accepted](crate::Target::accept).
    pub lost_writes: Vec<Nqn>,
    /// Each host that has sent it a command, connected or not.
    pub hosts: Vec<HostActivity>,
}

/// One host's association with one subsystem, through one port.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ControllerStatus {
    /// Its id within the subsystem.
    pub id: ControllerId,
    /// The name that the host gave.
    pub host: Nqn,
    /// The identifier that the host gave.
    pub host_id: HostId,
    /// Where its admin queue comes from.
    pub peer: Address,
    /// The address that the host connected to.
    pub local: Address,
    /// How many I/O queues it has.
    pub io_queues: usize,
    /// How many of its commands were malformed, out of range or not permitted.
    pub invalid_commands: u64,
    /// The last of them and why it failed, for people.
    pub last_invalid_command: Option<String>,
    /// How long it has been connected.
    pub age: Duration,
    /// How its admin queue is secured. Its I/O queues are secured no less.
    pub security: Security,
    /// What has become of the keys that its admin queue has proved, if it has proved any.
    pub key: Option<KeyAge>,
}

impl Snapshot {
    fn of(target: &TargetState) -> Self {
        let topology = target.topology.load_full();
        let discovery = target.discovery_subsystems();
        let removing = Vec::from_iter(target.removing.lock().values().cloned());
        let removing = removing.into_iter().map(|(subsystem, export)| {
            let down = Outage::new(OutageKind::Removing, "its backend has yet to finish and flush");
            (subsystem, NamespaceStatus { down: Some(down), ..NamespaceStatus::of(&export, &[]) })
        });
        Self {
            uptime: target.uptime(),
            ports: topology.ports.iter().map(|port| port.status()).collect(),
            subsystems: topology
                .subsystems
                .values()
                .map(|it| SubsystemStatus::of(target, it, &topology.ports))
                .collect(),
            removing: removing.collect(),
            discovery_controllers: discovery.flat_map(|it| controllers(target, &it)).collect(),
            connections_accepted: target.stats.connections_accepted(),
            faults: target.stats.faults(),
            buffers: target.stats.buffers(),
        }
    }
}

impl SubsystemStatus {
    fn of(target: &TargetState, subsystem: &Subsystem, ports: &[Arc<Port>]) -> Self {
        let serves = |config: &PortConfig| !config.retired && config.serves(&subsystem.nqn);
        let ports = ports.iter().filter(|it| serves(&it.config()));
        let ports: Vec<_> = ports.map(|it| (it.status().address, &**it)).collect();
        let layout = subsystem.layout.load_full();
        let all = layout.exports.values().chain(layout.hidden.values());
        let mut namespaces: Vec<_> = all.map(|it| NamespaceStatus::of(it, &ports)).collect();
        namespaces.sort_by_key(|it| it.nsid);
        Self { nqn: subsystem.nqn.clone(), namespaces, controllers: controllers(target, subsystem) }
    }
}

impl NamespaceStatus {
    fn of(export: &Export, ports: &[(Address, &Port)]) -> Self {
        Self {
            nsid: export.nsid,
            name: export.name.clone(),
            uuid: export.namespace.uuid,
            size: export.size(),
            block_size: export.namespace.block_size,
            ana_group: export.configured_group,
            ana_states: ports.iter().map(|&(at, port)| (at, export.ana_state(port))).collect(),
            read_only: export.is_read_only(),
            down: export.present_outage(),
            lost_writes: export.namespace.hosts_with_lost_writes(),
            hosts: export.namespace.meters.read(),
        }
    }

    /// What all hosts together have done with it.
    pub fn activity(&self) -> Activity {
        let mut sum = Activity::default();
        self.hosts.iter().for_each(|host| sum += &host.activity);
        sum
    }
}

impl ControllerStatus {
    fn of(target: &TargetState, controller: &Controller) -> Self {
        let security = Security::clone(&controller.security.load());
        let invalid = controller.state().errors.last_invalid.clone();
        Self {
            id: controller.id,
            host: controller.host.nqn.clone(),
            host_id: controller.host.id,
            peer: controller.peer,
            local: controller.fabric.local,
            io_queues: controller.io_queue_count(),
            invalid_commands: invalid.as_ref().map_or(0, |it| it.number),
            last_invalid_command: invalid.map(|it| it.to_string()),
            age: controller.connected.elapsed(),
            key: target.keyring.age(&controller.host.nqn, &security),
            security,
        }
    }
}

fn controllers(target: &TargetState, subsystem: &Subsystem) -> Vec<ControllerStatus> {
    subsystem.controllers().iter().map(|it| ControllerStatus::of(target, it)).collect()
}
