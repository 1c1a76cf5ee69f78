//! The answer to `GET /v1/status`.

use std::collections::BTreeMap;

use nvmeof_target::status::{
    Activity, ControllerStatus, NamespaceStatus, Operation, Snapshot, SubsystemStatus, Transfers,
};
use serde::{Deserialize, Serialize};

use crate::discovery;
use crate::listing::Listing;

#[derive(Serialize, Deserialize)]
pub(crate) struct Status {
    pub(crate) uptime_seconds: u64,
    pub(crate) ports: Vec<Port>,
    pub(crate) subsystems: Vec<Subsystem>,
    pub(crate) discovery_controllers: Vec<Controller>,
    pub(crate) discovery: discovery::Status,
    pub(crate) errors: BTreeMap<String, u64>,
    pub(crate) buffers: Buffers,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Port {
    pub(crate) address: String,
    pub(crate) down: Option<String>,
    pub(crate) retired: bool,
    pub(crate) connections: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Subsystem {
    pub(crate) nqn: String,
    pub(crate) namespaces: Vec<Namespace>,
    pub(crate) controllers: Vec<Controller>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Namespace {
    pub(crate) nsid: u32,
    pub(crate) backend: Option<String>,
    pub(crate) uuid: String,
    pub(crate) size: u64,
    pub(crate) block_size: u32,
    pub(crate) ana_group: u32,
    pub(crate) read_only: bool,
    /// `up`, or the kind of what has taken it down.
    pub(crate) state: String,
    pub(crate) down: Option<String>,
    pub(crate) lost_writes: Vec<String>,
    pub(crate) io: Io,
    pub(crate) hosts: Vec<HostIo>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct HostIo {
    pub(crate) host: Option<String>,
    pub(crate) io: Io,
}

/// By the name of the operation.
pub(crate) type Io = BTreeMap<String, Counters>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Counters {
    pub(crate) commands: u64,
    pub(crate) bytes: u64,
    pub(crate) errors: u64,
    pub(crate) rate: Option<Rate>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Rate {
    pub(crate) commands_per_second: f64,
    pub(crate) bytes_per_second: f64,
    pub(crate) mean_latency_seconds: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Controller {
    pub(crate) cntlid: u16,
    pub(crate) host: String,
    pub(crate) host_id: String,
    pub(crate) peer: String,
    pub(crate) port: String,
    /// For people. The next two say the same for programs.
    pub(crate) security: String,
    pub(crate) tls: bool,
    pub(crate) authenticated: bool,
    pub(crate) io_queues: usize,
    pub(crate) connected_seconds: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Buffers {
    pub(crate) bytes: usize,
    pub(crate) bytes_in_use: usize,
    pub(crate) waits: u64,
}

impl Status {
    /// It has rates if there is a snapshot from `before`.
    pub(super) fn of(
        now: &Snapshot,
        before: Option<&Snapshot>,
        listing: &Listing,
        discovery: discovery::Status,
    ) -> Self {
        // In the middle of a reload, the listing may not be that of these ports.
        let is_listed = listing.ports.len() == now.ports.len();
        let ports = now.ports.iter().enumerate().map(|(index, port)| Port {
            address: port.address.to_string(),
            down: port.down.clone(),
            retired: is_listed && listing.ports[index].retired,
            connections: port.connections,
        });
        let seconds = before.map(|before| now.uptime.saturating_sub(before.uptime).as_secs_f64());
        let subsystems = now.subsystems.iter().map(|subsystem| {
            let before =
                before.and_then(|it| it.subsystems.iter().find(|it| it.nqn == subsystem.nqn));
            Subsystem::of(subsystem, before, seconds.filter(|&it| it > 0.0), listing)
        });
        let buffers = now.buffers;
        Self {
            uptime_seconds: now.uptime.as_secs(),
            ports: ports.collect(),
            subsystems: subsystems.collect(),
            discovery_controllers: now.discovery_controllers.iter().map(Controller::of).collect(),
            discovery,
            errors: now.faults.iter().map(|(kind, count)| (kind.name().into(), *count)).collect(),
            buffers: Buffers {
                bytes: buffers.size,
                bytes_in_use: buffers.in_use,
                waits: buffers.waits,
            },
        }
    }
}

impl Subsystem {
    fn of(
        now: &SubsystemStatus,
        before: Option<&SubsystemStatus>,
        seconds: Option<f64>,
        listing: &Listing,
    ) -> Self {
        let listed = listing.subsystems.iter().find(|it| it.nqn == now.nqn.as_str());
        let namespaces = now.namespaces.iter().map(|now| {
            let before = before.and_then(|it| it.namespaces.iter().find(|it| it.uuid == now.uuid));
            let listed =
                listed.and_then(|it| it.namespaces.iter().find(|it| it.nsid == now.nsid.0));
            Namespace::of(now, before, seconds, listed.map(|it| it.backend.clone()))
        });
        Self {
            nqn: now.nqn.to_string(),
            namespaces: namespaces.collect(),
            controllers: now.controllers.iter().map(Controller::of).collect(),
        }
    }
}

impl Namespace {
    fn of(
        now: &NamespaceStatus,
        before: Option<&NamespaceStatus>,
        seconds: Option<f64>,
        backend: Option<String>,
    ) -> Self {
        let earlier = before.iter().flat_map(|it| &it.hosts);
        let earlier: BTreeMap<_, _> = earlier.map(|it| (&it.host, &it.activity)).collect();
        let hosts = now.hosts.iter().map(|now| HostIo {
            host: now.host.as_ref().map(ToString::to_string),
            io: io(&now.activity, earlier.get(&now.host).copied(), seconds),
        });
        Self {
            nsid: now.nsid.0,
            backend,
            uuid: now.uuid.to_string(),
            size: now.size,
            block_size: now.block_size,
            ana_group: now.ana_group.get(),
            read_only: now.read_only,
            state: now.down.as_ref().map_or("up", |it| it.kind.name()).to_owned(),
            down: now.down.as_ref().map(|it| it.message.clone()),
            lost_writes: now.lost_writes.iter().map(ToString::to_string).collect(),
            io: io(&now.activity(), before.map(NamespaceStatus::activity).as_ref(), seconds),
            hosts: hosts.collect(),
        }
    }
}

fn io(now: &Activity, before: Option<&Activity>, seconds: Option<f64>) -> Io {
    let counters = |(operation, now): (Operation, &Transfers)| {
        let before = before.map(|before| *before.of(operation)).unwrap_or_default();
        let commands = now.commands.saturating_sub(before.commands) as f64;
        let waited = now.latency.total().saturating_sub(before.latency.total());
        let rate = seconds.map(|seconds| Rate {
            commands_per_second: commands / seconds,
            bytes_per_second: now.bytes.saturating_sub(before.bytes) as f64 / seconds,
            mean_latency_seconds: (commands > 0.0).then(|| waited.as_secs_f64() / commands),
        });
        let Transfers { commands, bytes, errors, .. } = *now;
        (operation.name().to_owned(), Counters { commands, bytes, errors, rate })
    };
    now.iter().map(counters).collect()
}

impl Controller {
    fn of(controller: &ControllerStatus) -> Self {
        let security = &controller.security;
        Self {
            cntlid: controller.id.0,
            host: controller.host.to_string(),
            host_id: controller.host_id.to_string(),
            peer: controller.peer.socket().to_string(),
            port: controller.local.to_string(),
            security: security.to_string(),
            tls: security.tls.is_some(),
            authenticated: security.tls.is_some() || security.dhchap.is_some(),
            io_queues: controller.io_queues,
            connected_seconds: controller.age.as_secs(),
        }
    }
}
