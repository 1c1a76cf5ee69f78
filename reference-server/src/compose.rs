//! Turning settings into what the target library takes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_rdma::Rdma;
use nvmeof_target::{
    Config, ConfigError, ControllerId, Error as TargetError, Hosts, Limits, NamespaceConfig, Nqn,
    Nsid, Options, Part, PortConfig, StaticController, SubsystemConfig, Workers,
};
use nvmeof_tcp::Tcp;
use nvmeof_transport::target::Fabric;

use crate::discovery::Discovery;
use crate::settings::{self, Fault, Parsed, Place, Settings};
use crate::storage::{Access, Storage};
use crate::{Error, keys};

/// The options, still without a state directory.
pub(crate) fn options(settings: &Settings) -> Options {
    let mut options = Options::default();
    if let Some(cores) = &settings.cores {
        options.workers = Workers::Pinned(cores.0.clone());
    }
    options.limits = limits(settings);
    options
}

pub(crate) fn limits(settings: &Settings) -> Limits {
    let (set, mut limits) = (&settings.limits, Limits::default());
    let bytes = |size: &settings::Size| size.0.try_into().unwrap_or(usize::MAX);
    let seconds = |count: u32| Duration::from_secs(count.into());
    limits.connections = set.connections.unwrap_or(limits.connections);
    limits.io_queues = set.io_queues.unwrap_or(limits.io_queues);
    limits.queue_depth = set.queue_depth.unwrap_or(limits.queue_depth);
    limits.worker_memory = set.worker_memory.as_ref().map_or(limits.worker_memory, bytes);
    limits.connection_memory =
        set.connection_memory.as_ref().map_or(limits.connection_memory, bytes);
    limits.connect_timeout = set.connect_timeout_seconds.map_or(limits.connect_timeout, seconds);
    limits.stall_timeout = set.stall_timeout_seconds.map_or(limits.stall_timeout, seconds);
    let microseconds = |count: u32| Duration::from_micros(count.into());
    limits.poll_time = set.poll_microseconds.map_or(limits.poll_time, microseconds);
    limits
}

/// The checked configuration of a first start, and its backends.
pub(crate) fn config(
    settings: &Settings,
    running: &Storage,
    access: Access,
) -> Result<(Config, Storage), Error> {
    let (mut config, storage) = open(settings, running, access)?;
    finish(settings, &mut config)?;
    Ok((config, storage))
}

/// The configuration as far as it needs no namespace ids, and its backends. Those in `running` are
/// not opened again.
pub(crate) fn open(
    settings: &Settings,
    running: &Storage,
    access: Access,
) -> Result<(Config, Storage), Error> {
    options(settings).check().map_err(fault)?;
    let (mut config, mut storage) = (Config::default(), Storage::new(settings));
    for index in 0..settings.ports.len() {
        config.ports.push(port(settings, index)?);
    }
    for (index, settings) in settings.subsystems.iter().enumerate() {
        let (nqn, mut subsystem) = (&settings.nqn.0, subsystem(settings, index)?);
        for (at, settings) in settings.namespaces.iter().enumerate() {
            let (backend, block_size) = storage
                .open(running, nqn, settings, access)
                .map_err(|cause| Place::namespace(index, at).key("backend").fault(cause))?;
            let mut namespace = NamespaceConfig::new(backend);
            namespace.nsid = settings.nsid.map(Nsid);
            namespace.block_size = settings.block_size.map(|size| size.0).or(block_size);
            namespace.uuid = settings.uuid.as_ref().map(|uuid| uuid.0);
            namespace.nguid = settings.nguid.as_ref().map_or(namespace.nguid, |nguid| nguid.0.0);
            namespace.read_only = settings.read_only;
            namespace.write_cache = settings.write_cache.unwrap_or(namespace.write_cache);
            namespace.hosts = settings.hosts.as_deref().map(names).map_or(Hosts::Any, Hosts::Only);
            subsystem.namespaces.push(namespace);
        }
        config.subsystems.push(subsystem);
    }
    keys::configure(&settings.hosts, &settings.directory, &mut config)?;
    // A running server puts its own in place of this, which has the registrations.
    config.discovery = Discovery::default().prepare(settings)?.config();
    Ok((config, storage))
}

/// Adds to `config` what follows from the ids in `settings`, and checks it.
pub(crate) fn finish(settings: &Settings, config: &mut Config) -> Result<(), Fault> {
    for (index, (settings, subsystem)) in
        settings.subsystems.iter().zip(&mut config.subsystems).enumerate()
    {
        for (at, ((nsid, settings), namespace)) in
            settings.numbered().zip(&mut subsystem.namespaces).enumerate()
        {
            namespace.ana_group = settings
                .ana_group(nsid)
                .map_err(|cause| Place::namespace(index, at).fault(cause))?;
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
            let index = settings.ports.iter().rposition(|port| port.listen.0 == *address);
            index.map(|index| Place::of("port").item(index).key("listen"))
        }
        TargetError::Open { subsystem, nsid, .. } => {
            settings.subsystem(subsystem).and_then(|(index, subsystem)| {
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
    let address = settings.listen.0;
    for (item, Parsed(nqn)) in settings.subsystems.iter().flatten().enumerate() {
        if all.subsystem(nqn).is_none() {
            return Err(place.key("subsystems").item(item).fault(all.no_subsystem(nqn)));
        }
    }
    let fabric: Arc<dyn Fabric> = match address.scheme() {
        "tcp" => Arc::new(Tcp::default()),
        "rdma" => Arc::new(Rdma::default()),
        _ => {
            let cause = format!("cannot listen on {address}: use tcp or rdma");
            return Err(place.key("listen").fault(cause));
        }
    };
    let mut port = PortConfig::new(fabric, address);
    port.subsystems = settings.subsystems.as_deref().map(names);
    port.tos = settings.tos;
    port.tls = settings.tls.0.0;
    port.ana = settings.ana.iter().map(|(group, state)| (group.0.0, state.0.0)).collect();
    port.retired = settings.retired;
    port.retry_oversized = settings.retry_oversized;
    Ok(port)
}

/// A subsystem, still without its namespaces.
fn subsystem(settings: &settings::Subsystem, index: usize) -> Result<SubsystemConfig, Fault> {
    let nqn = &settings.nqn.0;
    let hosts = match (settings.allow_any_host, &settings.hosts[..]) {
        (true, []) => Hosts::Any,
        (true, _) => {
            let place = Place::of("subsystem").item(index).key("allow_any_host");
            return Err(place.fault(format!("{nqn} has both `hosts` and `allow_any_host`")));
        }
        (false, hosts) => Hosts::Only(names(hosts)),
    };
    let mut subsystem = SubsystemConfig::new(nqn.clone(), hosts);
    if let Some(settings::Range(first, last)) = settings.cntlid {
        subsystem.controller_ids = ControllerId(first)..=ControllerId(last);
    }
    subsystem.serial.clone_from(&settings.serial);
    subsystem.model.clone_from(&settings.model);
    for settings in &settings.controllers {
        let mut controller =
            StaticController::new(ControllerId(settings.cntlid), settings.host.0.clone());
        controller.port = settings.port.as_ref().map(|port| port.0);
        subsystem.static_controllers.push(controller);
    }
    Ok(subsystem)
}

fn names(list: &[Parsed<Nqn>]) -> BTreeSet<Nqn> {
    list.iter().map(|name| name.0.clone()).collect()
}
