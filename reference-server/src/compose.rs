//! Turning settings into what the target library takes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_rdma::Rdma;
use nvmeof_target::{
    Config, ControllerId, Hosts, Limits, NamespaceConfig, Nqn, Nsid, PortConfig, StaticController,
    SubsystemConfig, Workers,
};
use nvmeof_tcp::Tcp;
use nvmeof_transport::target::Fabric;

use crate::Error;
use crate::settings::{self, Parsed, Settings};
use crate::storage::Storage;

pub(crate) fn workers(settings: &Settings) -> Workers {
    settings.cores.as_ref().map_or_else(Workers::default, |cores| Workers::Pinned(cores.0.clone()))
}

pub(crate) fn limits(settings: &Settings) -> Limits {
    let (set, mut limits) = (&settings.limits, Limits::default());
    let bytes = |size: &Parsed<settings::Size>| size.0.0.try_into().unwrap_or(usize::MAX);
    let seconds = |count: u32| Duration::from_secs(count.into());
    limits.connections = set.connections.unwrap_or(limits.connections);
    limits.io_queues = set.io_queues.unwrap_or(limits.io_queues);
    limits.queue_depth = set.queue_depth.unwrap_or(limits.queue_depth);
    limits.worker_memory = set.worker_memory.as_ref().map_or(limits.worker_memory, bytes);
    limits.connection_memory =
        set.connection_memory.as_ref().map_or(limits.connection_memory, bytes);
    limits.connect_timeout = set.connect_timeout_seconds.map_or(limits.connect_timeout, seconds);
    limits.stall_timeout = set.stall_timeout_seconds.map_or(limits.stall_timeout, seconds);
    limits
}

/// The configuration, and its backends. Those that are in `running` are not opened again.
pub(crate) fn config(settings: &Settings, running: &Storage) -> Result<(Config, Storage), Error> {
    let (mut config, mut storage) = (Config::default(), Storage::default());
    config.ports = settings.ports.iter().map(port).collect::<Result<_, _>>()?;
    for settings in &settings.subsystems {
        let (nqn, mut subsystem) = (&settings.nqn.0, subsystem(settings)?);
        for (position, settings) in (1..).zip(&settings.namespaces) {
            let nsid = Nsid(settings.nsid.unwrap_or(position));
            let (backend, block_size) = storage.open(running, (nqn, nsid), settings)?;
            let mut namespace = NamespaceConfig::new(backend);
            namespace.nsid = Some(nsid);
            namespace.block_size = settings.block_size.or(block_size);
            namespace.uuid = settings.uuid.as_ref().map(|uuid| uuid.0);
            namespace.nguid = settings.nguid.as_ref().map_or(namespace.nguid, |nguid| nguid.0.0);
            namespace.ana_group = settings.ana_group.map_or(namespace.ana_group, |group| group.0);
            namespace.read_only = settings.read_only;
            namespace.hosts = settings.hosts.as_deref().map(names).map_or(Hosts::Any, Hosts::Only);
            subsystem.namespaces.push(namespace);
        }
        config.subsystems.push(subsystem);
    }
    storage.check_follows(running)?;
    Ok((config, storage))
}

fn port(settings: &settings::Port) -> Result<PortConfig, Error> {
    let address = settings.listen.0;
    let fabric: Arc<dyn Fabric> = match address.scheme() {
        "tcp" => Arc::new(Tcp::default()),
        "rdma" => Arc::new(Rdma::default()),
        _ => return Err(format!("cannot listen on {address}: use tcp or rdma").into()),
    };
    let mut port = PortConfig::new(fabric, address);
    port.subsystems = settings.subsystems.as_deref().map(names);
    port.tos = settings.tos;
    port.ana = settings.ana.iter().map(|(group, state)| (group.0.0, state.0.0)).collect();
    port.retired = settings.retired;
    Ok(port)
}

/// A subsystem, still without its namespaces.
fn subsystem(settings: &settings::Subsystem) -> Result<SubsystemConfig, Error> {
    let nqn = &settings.nqn.0;
    let hosts = match (settings.allow_any_host, &settings.hosts[..]) {
        (true, []) => Hosts::Any,
        (true, _) => return Err(format!("{nqn} has both `hosts` and `allow_any_host`").into()),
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
