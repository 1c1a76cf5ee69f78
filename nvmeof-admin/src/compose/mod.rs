//! Turning settings into what the target library takes.

mod ceph;
mod disk;
mod pool;
mod volatile;

use std::num::NonZeroU64;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use nvmeof_backends::FileOptions;
use nvmeof_rdma::Rdma;
use nvmeof_target::{
    AnaGroup, Config, ConfigError, Error as TargetError, Fabric, Hosts, Limits, NamespaceConfig,
    Nguid, Nqn, Options, Part, PortConfig, StaticController, SubsystemConfig, Workers,
};
use nvmeof_tcp::Tcp;

pub(crate) use self::disk::{Access, DiskOptions, Location, OpenError};
pub(crate) use self::volatile::Volatile;
use crate::discovery::Discovery;
use crate::schema::{BackendName, Fault, Namespace, Place, Pool, Settings, Size, Subsystem};
use crate::{Error, keys};

/// What a target is started with. The state directory is left for the caller to open.
pub fn options(settings: &Settings) -> Options {
    let mut options = Options::default();
    if let Some(cores) = &settings.cores {
        options.workers = Workers::Pinned(cores.0.clone());
    }
    options.limits = limits(settings);
    options
}

pub(crate) fn limits(settings: &Settings) -> Limits {
    let (set, mut limits) = (&settings.limits, Limits::default());
    let bytes = |size: Size| size.0.try_into().unwrap_or(usize::MAX);
    let seconds = |count: u32| Duration::from_secs(count.into());
    limits.connections = set.connections.unwrap_or(limits.connections);
    limits.io_queues = set.io_queues.unwrap_or(limits.io_queues);
    limits.queue_depth = set.queue_depth.unwrap_or(limits.queue_depth);
    limits.worker_memory = set.worker_memory.map_or(limits.worker_memory, bytes);
    limits.connection_memory = set.connection_memory.map_or(limits.connection_memory, bytes);
    limits.connect_timeout = set.connect_timeout_seconds.map_or(limits.connect_timeout, seconds);
    limits.stall_timeout = set.stall_timeout_seconds.map_or(limits.stall_timeout, seconds);
    let microseconds = |count: u32| Duration::from_micros(count.into());
    limits.poll_time = set.poll_microseconds.map_or(limits.poll_time, microseconds);
    limits
}

/// What a target is to serve, with its backends open and its keys read. This blocks.
///
/// It takes a [`Server`](crate::server::Server) to keep those open from one configuration to the
/// next, to lock out a host that loses its key, to let hosts manage namespaces, and to announce,
/// register or pull.
pub fn config(settings: &Settings) -> Result<Config, Error> {
    checked(settings, Access::Open)
}

/// One of the pools of `all`, to make and delete volumes in. This touches no storage.
pub fn pool(all: &Settings, pool: &Pool) -> nvmeof_volumes::Pool {
    pool::open(pool, &FileOptions::default(), &ceph::options(all))
}

/// The configuration of a first start.
pub(crate) fn checked(settings: &Settings, access: Access) -> Result<Config, Error> {
    let disks = disk::one_by_one(settings, access);
    let mut config = open(settings, &Volatile::default(), access, disks)?;
    finish(settings, &mut config)?;
    Ok(config)
}

pub(crate) fn check_options(settings: &Settings) -> Result<(), Fault> {
    pool::check(settings)?;
    options(settings).check().map_err(fault)
}

/// The configuration as far as it needs no namespace ids. Memory and null are those of `running`
/// where it has them, and all other storage comes from `disks`.
pub(crate) fn open(
    settings: &Settings,
    running: &Volatile,
    access: Access,
    disks: impl FnMut(&Namespace) -> Result<NamespaceConfig, Error>,
) -> Result<Config, Error> {
    check_options(settings)?;
    let mut config = Config::default();
    for index in 0..settings.ports.len() {
        config.ports.push(port(settings, index)?);
    }
    config.subsystems = subsystems(settings, running, access, disks)?;
    keys::configure(&settings.hosts, &mut config)?;
    // A running server puts its own in place of this, which has the registrations.
    config.discovery = Discovery::default().prepare(settings)?.config();
    Ok(config)
}

/// The subsystems of what [`open`] makes. This reads no file.
pub(crate) fn subsystems(
    all: &Settings,
    running: &Volatile,
    access: Access,
    mut disks: impl FnMut(&Namespace) -> Result<NamespaceConfig, Error>,
) -> Result<Vec<SubsystemConfig>, Fault> {
    let mut subsystems = Vec::new();
    for (index, settings) in all.subsystems.iter().enumerate() {
        let (nqn, mut subsystem) = (&settings.nqn, subsystem(settings, index)?);
        for (at, settings) in settings.namespaces.iter().enumerate() {
            let has_opcodes = settings.admin_opcodes.is_some() || settings.io_opcodes.is_some();
            let storage = match settings.backend {
                _ if has_opcodes && !matches!(settings.backend, BackendName::Nvme(_)) => {
                    Err("`admin_opcodes` and `io_opcodes` are only for `nvme:` backends".into())
                }
                BackendName::Path(_) => disks(settings),
                BackendName::Volume(ref volume) if !all.is_image(&settings.backend) => {
                    all.pool(&volume.pool).map_err(Error::from).and_then(|_| disks(settings))
                }
                _ if settings.direct.is_some() || settings.engine.is_some() => {
                    Err("`direct` and `engine` are only for files and devices".into())
                }
                BackendName::Rbd(_) | BackendName::Volume(_) | BackendName::Nvme(_) => {
                    disks(settings)
                }
                BackendName::Memory(size) | BackendName::Null(size) => {
                    running.namespace(nqn, settings, size, access)
                }
            };
            let fault = |cause| Place::namespace(index, at).key("backend").fault(cause);
            subsystem.namespaces.push(namespace(settings, storage.map_err(fault)?));
        }
        subsystems.push(subsystem);
    }
    Ok(subsystems)
}

/// Adds to `config` what follows from the ids in `settings`, and checks it.
pub(crate) fn finish(all: &Settings, config: &mut Config) -> Result<(), Fault> {
    for (index, (settings, subsystem)) in
        all.subsystems.iter().zip(&mut config.subsystems).enumerate()
    {
        for (at, ((nsid, settings), namespace)) in
            settings.numbered().zip(&mut subsystem.namespaces).enumerate()
        {
            let no_group = || format!("an image with nsid {nsid} needs an `ana_group` of its own");
            let group = settings.ana_group_if(all.is_image(&settings.backend), nsid);
            namespace.ana_group = AnaGroup::new(group.0)
                .ok_or_else(|| Place::namespace(index, at).fault(no_group()))?;
        }
    }
    config.check().map_err(fault)
}

/// Finds the setting behind a rule of the target's, whose fields mostly have the same names.
fn fault(violation: ConfigError) -> Fault {
    let subsystem = |index| Place::of("subsystem").item(index);
    let table = match violation.part {
        Part::Limits => Place::of("limits"),
        Part::Port(index) => Place::of("port").item(index),
        Part::Host(index) => Place::of("host").item(index),
        Part::Discovery => Place::of("discovery"),
        Part::Referral(index) => Place::of("referral").item(index),
        Part::Subsystem(index) => subsystem(index),
        Part::Controller(index, at) => subsystem(index).key("controller").item(at),
        Part::Namespace(index, at) => Place::namespace(index, at),
        _ => Place::default(),
    };
    let key = match (violation.part, violation.field) {
        (Part::Port(_), "address") => "listen",
        (_, "workers") => "cores",
        (_, "controller_ids" | "id") => "cntlid",
        (_, "connect_timeout") => "connect_timeout_seconds",
        (_, "stall_timeout") => "stall_timeout_seconds",
        (_, "poll_time") => "poll_microseconds",
        (_, same) => same,
    };
    table.key(key).fault(violation)
}

/// Finds the setting behind an error of a target that was given `settings`, if it names one.
pub(crate) fn trace(error: TargetError, settings: &Settings) -> Error {
    let place = match &error {
        TargetError::Listen { address, .. } => {
            let index = settings.ports.iter().rposition(|port| port.listen == *address);
            index.map(|index| Place::of("port").item(index).key("listen"))
        }
        TargetError::Open { subsystem, nsid, .. } => {
            settings.subsystem(subsystem).ok().and_then(|(index, subsystem)| {
                let at = subsystem.numbered().position(|(it, _)| it == *nsid)?;
                Some(Place::namespace(index, at).key("backend"))
            })
        }
        _ => None,
    };
    match place {
        Some(place) => place.fault(error).into(),
        None => error.into(),
    }
}

fn port(all: &Settings, index: usize) -> Result<PortConfig, Fault> {
    let (settings, place) = (&all.ports[index], Place::of("port").item(index));
    let address = settings.listen;
    for (item, nqn) in settings.subsystems.iter().flatten().enumerate() {
        all.subsystem(nqn).map_err(|cause| place.key("subsystems").item(item).fault(cause))?;
    }
    let fabric: Arc<dyn Fabric> = match address.scheme() {
        "tcp" => Arc::new(Tcp::default()),
        "rdma" => Arc::new(rdma(all)),
        _ => {
            let cause = format!("cannot listen on {address}: use tcp or rdma");
            return Err(place.key("listen").fault(cause));
        }
    };
    let mut port = PortConfig::new(fabric, address);
    port.subsystems = all.served_by(settings).map(FromIterator::from_iter);
    port.advertise = settings.advertise;
    port.tos = settings.tos;
    port.tls = settings.tls;
    for (&id, &state) in &settings.ana {
        let no_group = || format!("`ana`: an ANA group is from 1 to {}, not {id}", AnaGroup::LAST);
        let place = place.key("ana").key(&id.to_string());
        port.ana.insert(AnaGroup::new(id).ok_or_else(|| place.fault(no_group()))?, state);
    }
    port.retired = settings.retired;
    port.retry_oversized = settings.retry_oversized;
    Ok(port)
}

fn rdma(settings: &Settings) -> Rdma {
    // Ports with clones of one fabric pin a worker's pool once, and not once each.
    static SHARED: LazyLock<Rdma> = LazyLock::new(Rdma::default);
    let invalidates = settings.rdma.send_with_invalidate.unwrap_or(true);
    let rdma = SHARED.clone().with_send_with_invalidate(invalidates);
    settings.rdma.shared_receives.into_iter().fold(rdma, Rdma::with_shared_receives)
}

/// A subsystem, still without its namespaces.
fn subsystem(settings: &Subsystem, index: usize) -> Result<SubsystemConfig, Fault> {
    let nqn = &settings.nqn;
    let hosts = match (settings.allow_any_host, &settings.hosts[..]) {
        (true, []) => Hosts::Any,
        (true, _) => {
            let place = Place::of("subsystem").item(index).key("allow_any_host");
            return Err(place.fault(format!("{nqn} has both `hosts` and `allow_any_host`")));
        }
        (false, hosts) => only(hosts),
    };
    let mut subsystem = SubsystemConfig::new(nqn.clone(), hosts);
    subsystem.controller_ids = settings.cntlid.clone().unwrap_or(subsystem.controller_ids);
    subsystem.serial.clone_from(&settings.serial);
    subsystem.model.clone_from(&settings.model);
    for settings in &settings.controllers {
        let mut controller = StaticController::new(settings.cntlid, settings.host.clone());
        controller.port = settings.port;
        subsystem.static_controllers.push(controller);
    }
    Ok(subsystem)
}

/// Adds its settings to a namespace that has only its storage.
fn namespace(settings: &Namespace, mut namespace: NamespaceConfig) -> NamespaceConfig {
    namespace.name = (!settings.backend.is_volatile()).then(|| settings.backend.to_string());
    namespace.nsid = settings.nsid;
    let bytes = |size: Size| size.0.try_into().unwrap_or(u32::MAX);
    namespace.block_size = settings.block_size.map(bytes).or(namespace.block_size);
    namespace.uuid = settings.uuid;
    namespace.nguid =
        settings.nguid.map_or(namespace.nguid, |it| it.0.map_or(Nguid::None, Nguid::Fixed));
    namespace.eui64 = settings.eui64.map(|it| it.0);
    namespace.read_only = settings.read_only;
    namespace.write_cache = settings.write_cache.unwrap_or(namespace.write_cache);
    namespace.hosts = settings.hosts.as_deref().map_or(Hosts::Any, only);
    namespace.max_iops = settings.max_iops.and_then(|it| NonZeroU64::new(it.into()));
    namespace.max_bandwidth = settings.max_bandwidth.and_then(|it| NonZeroU64::new(it.0));
    namespace
}

fn only(hosts: &[Nqn]) -> Hosts {
    Hosts::Only(hosts.iter().cloned().collect())
}
