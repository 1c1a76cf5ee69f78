//! The answer to `GET /v1/status`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use nvmeof_target::security::KeyAge;
use nvmeof_target::status::{
    Activity, ControllerStatus, NamespaceStatus, Operation, Snapshot, SubsystemStatus, Transfers,
};

use crate::Uuid;
use crate::api::Listing;
use crate::api::status::{
    Buffers, Controller, Counters, Discovery, HostIo, Io, Namespace, Path, Port, Rate, Status,
    Subsystem,
};
use crate::metrics::Space;
use crate::schema::{self, BackendName};

/// It has rates if there is a snapshot from `before`.
pub(super) fn of(
    now: &Snapshot,
    before: Option<&Snapshot>,
    listing: &Listing,
    discovery: Discovery,
    space: Space,
) -> Status {
    // In the middle of a reload, the listing may not be that of these ports.
    let is_listed = listing.ports.len() == now.ports.len();
    let ports = now.ports.iter().enumerate().map(|(index, port)| Port {
        address: port.address,
        down: port.down.clone(),
        retired: is_listed && listing.ports[index].retired,
        connections: port.connections,
    });
    let seconds = before.map(|before| now.uptime.saturating_sub(before.uptime).as_secs_f64());
    let earlier = before.iter().flat_map(|it| &it.subsystems);
    let earlier: HashMap<_, _> = earlier.map(|it| (&it.nqn, it)).collect();
    let listed: HashMap<_, _> = listing.subsystems.iter().map(|it| (&it.nqn, it)).collect();
    let subsystems = now.subsystems.iter().map(|now| {
        let (before, listed) = (earlier.get(&now.nqn).copied(), listed.get(&now.nqn).copied());
        (&now.nqn, subsystem(now, before, seconds.filter(|&it| it > 0.0), listed))
    });
    let mut subsystems: BTreeMap<_, _> = subsystems.collect();
    for (nqn, removing) in &now.removing {
        let gone = || Subsystem { nqn: nqn.clone(), namespaces: vec![], controllers: vec![] };
        let subsystem = subsystems.entry(nqn).or_insert_with(gone);
        subsystem.namespaces.push(namespace(removing, None, None, None));
    }
    add_space(subsystems.values_mut().flat_map(|it| &mut it.namespaces), &space);
    let buffers = now.buffers;
    Status {
        uptime_seconds: now.uptime.as_secs(),
        ports: ports.collect(),
        subsystems: subsystems.into_values().collect(),
        discovery_controllers: now.discovery_controllers.iter().map(controller).collect(),
        discovery,
        errors: now.faults.iter().map(|(kind, count)| (kind.name().into(), *count)).collect(),
        buffers: Buffers {
            bytes: buffers.size,
            bytes_in_use: buffers.in_use,
            waits: buffers.waits,
        },
        pools: space.pools,
    }
}

/// The ports and namespaces that are down, and why, and the hosts that cannot come back.
pub(super) fn outages(status: Snapshot) -> Vec<String> {
    let controllers = status.subsystems.iter().flat_map(|it| &it.controllers);
    let stranded = controllers.filter(|it| it.key == Some(KeyAge::Replaced)).map(|it| &it.host);
    let warning = |host| {
        format!(
            "{host} is connected with a key that has been replaced, and loses its disks if it \
             reconnects with it; give it the output of `host config` now"
        )
    };
    let mut lines = Vec::from_iter(BTreeSet::from_iter(stranded).into_iter().map(warning));
    for port in status.ports {
        lines.extend(port.down.map(|cause| format!("{} is down: {cause}", port.address)));
    }
    for subsystem in status.subsystems {
        lines.extend(subsystem.namespaces.into_iter().filter_map(|it| {
            let (nsid, cause) = (it.nsid, it.down?.message);
            let name = it.name.map(|name| format!(" ({name})")).unwrap_or_default();
            Some(format!("namespace {nsid} of {}{name} is down: {cause}", subsystem.nqn))
        }));
    }
    lines
}

fn add_space<'a>(namespaces: impl Iterator<Item = &'a mut Namespace>, space: &Space) {
    let volumes = space.pools.iter().flat_map(|it| &it.volumes);
    let volumes: HashMap<_, _> = volumes.map(|it| (&it.name, (it.allocated, it.free))).collect();
    for it in namespaces {
        let found = match &it.backend {
            Some(BackendName::Volume(name)) => volumes.get(name).copied(),
            Some(name) => space.files.get(&name.to_string()).map(|file| {
                let unwritten = it.size.saturating_sub(file.allocated);
                (Some(file.allocated), Some(unwritten.min(file.storage_free)))
            }),
            None => None,
        };
        (it.allocated, it.free) = found.unwrap_or_default();
    }
}

fn subsystem(
    now: &SubsystemStatus,
    before: Option<&SubsystemStatus>,
    seconds: Option<f64>,
    listed: Option<&schema::Subsystem>,
) -> Subsystem {
    let earlier = before.iter().flat_map(|it| &it.namespaces);
    let earlier: HashMap<_, _> = earlier.map(|it| (it.uuid, it)).collect();
    let listed = listed.iter().flat_map(|it| it.numbered());
    let listed: HashMap<_, _> = listed.map(|(nsid, it)| (nsid, &it.backend)).collect();
    let namespaces = now.namespaces.iter().map(|now| {
        let listed = listed.get(&now.nsid).copied().cloned();
        namespace(now, earlier.get(&now.uuid).copied(), seconds, listed)
    });
    Subsystem {
        nqn: now.nqn.clone(),
        namespaces: namespaces.collect(),
        controllers: now.controllers.iter().map(controller).collect(),
    }
}

fn namespace(
    now: &NamespaceStatus,
    before: Option<&NamespaceStatus>,
    seconds: Option<f64>,
    listed: Option<BackendName>,
) -> Namespace {
    let earlier = before.iter().flat_map(|it| &it.hosts);
    let earlier: BTreeMap<_, _> = earlier.map(|it| (&it.host, &it.activity)).collect();
    let hosts = now.hosts.iter().map(|now| HostIo {
        host: now.host.clone(),
        io: io(&now.activity, earlier.get(&now.host).copied(), seconds),
    });
    Namespace {
        nsid: now.nsid,
        backend: now.name.as_ref().and_then(|name| name.parse().ok()).or(listed),
        uuid: now.uuid,
        size: now.size,
        allocated: None,
        free: None,
        block_size: now.block_size,
        ana_group: now.ana_group.get(),
        paths: now.ana_states.iter().map(|&(port, ana_state)| Path { port, ana_state }).collect(),
        read_only: now.read_only,
        state: now.down.as_ref().map_or("up", |it| it.kind.name()).to_owned(),
        down: now.down.as_ref().map(|it| it.message.clone()),
        lost_writes: now.lost_writes.clone(),
        io: io(&now.activity(), before.map(NamespaceStatus::activity).as_ref(), seconds),
        hosts: hosts.collect(),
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
        let throttled_seconds = now.throttled.as_secs_f64();
        (operation.name().to_owned(), Counters { commands, bytes, errors, throttled_seconds, rate })
    };
    now.iter().map(counters).collect()
}

fn controller(controller: &ControllerStatus) -> Controller {
    let security = &controller.security;
    Controller {
        cntlid: controller.id,
        host: controller.host.clone(),
        host_id: Uuid::from_bytes(controller.host_id.0),
        peer: controller.peer.socket(),
        port: controller.local,
        security: security.to_string(),
        tls: security.tls.is_some(),
        authenticated: security.tls.is_some() || security.dhchap.is_some(),
        key: controller.key.map(|age| age.name().to_owned()),
        io_queues: controller.io_queues,
        invalid_commands: controller.invalid_commands,
        last_invalid_command: controller.last_invalid_command.clone(),
        connected_seconds: controller.age.as_secs(),
    }
}
