//! The rules that a configuration must keep, as far as it shows on its own.

use std::collections::HashSet;
use std::hash::Hash;

use super::{Config, NamespaceConfig, Nguid, PortConfig, SubsystemConfig};
use crate::{AnaState, ControllerId, Error, Nsid};

const ANA_STATES: [AnaState; 5] = [
    AnaState::OPTIMIZED,
    AnaState::NON_OPTIMIZED,
    AnaState::INACCESSIBLE,
    AnaState::PERSISTENT_LOSS,
    AnaState::CHANGE,
];

impl Config {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let addresses = self.ports.iter().map(|port| port.address);
        if let Some(address) = repeated(addresses.filter(|it| it.socket().port() != 0)) {
            return Err(Error::Invalid(format!("port {address} is listed twice")));
        }
        if let Some(nqn) = repeated(self.subsystems.iter().map(|subsystem| &subsystem.nqn)) {
            return Err(Error::Invalid(format!("subsystem {nqn} is listed twice")));
        }
        for port in &self.ports {
            self.check_port(port)
                .map_err(|rule| Error::Invalid(format!("port {}: {rule}", port.address)))?;
        }
        for subsystem in &self.subsystems {
            self.check_subsystem(subsystem)
                .map_err(|rule| Error::Invalid(format!("subsystem {}: {rule}", subsystem.nqn)))?;
        }
        Ok(())
    }

    fn check_port(&self, port: &PortConfig) -> Result<(), String> {
        let exists = |nqn| self.subsystems.iter().any(|subsystem| subsystem.nqn == nqn);
        if let Some(nqn) = port.subsystems.iter().flatten().find(|&nqn| !exists(nqn.clone())) {
            return Err(format!("there is no subsystem {nqn}"));
        }
        match port.ana.iter().find(|(_, state)| !ANA_STATES.contains(state)) {
            Some((group, state)) => Err(format!("{state:?} is no state for ANA group {group}")),
            None => Ok(()),
        }
    }

    fn check_subsystem(&self, subsystem: &SubsystemConfig) -> Result<(), String> {
        if subsystem.nqn.is_discovery() {
            return Err("that NQN is kept for discovery".to_owned());
        }
        let ids = &subsystem.controller_ids;
        let (first, last) = (ids.start(), ids.end());
        if ids.is_empty() || *last > ControllerId::MAX {
            let max = ControllerId::MAX;
            return Err(format!("controller ids {first} to {last} are no range within 0 to {max}"));
        }
        if let Some(id) = repeated(subsystem.static_controllers.iter().map(|it| it.id)) {
            return Err(format!("static controller {id} is listed twice"));
        }
        for controller in &subsystem.static_controllers {
            let (id, host) = (controller.id, &controller.host);
            if !ids.contains(&id) {
                return Err(format!("static controller {id} is outside {first} to {last}"));
            }
            if !subsystem.hosts.admits(host) {
                return Err(format!("static controller {id} is for {host}, which is not allowed"));
            }
            if let Some(address) = controller.port
                && !self.ports.iter().any(|it| it.address == address && it.serves(&subsystem.nqn))
            {
                return Err(format!("static controller {id}: no port {address} serves it"));
            }
        }
        if let Some(nsid) = repeated(subsystem.numbered().map(|(nsid, _)| nsid)) {
            return Err(format!("two namespaces have nsid {nsid}"));
        }
        subsystem.numbered().try_for_each(|(nsid, namespace)| {
            check_namespace(nsid, namespace).map_err(|rule| format!("namespace {nsid}: {rule}"))
        })
    }
}

fn check_namespace(nsid: Nsid, namespace: &NamespaceConfig) -> Result<(), String> {
    if !(Nsid(1)..=NamespaceConfig::MAX_NSID).contains(&nsid) {
        return Err(format!("an nsid is from 1 to {}", NamespaceConfig::MAX_NSID));
    }
    let native = namespace.backend.block_size();
    if !native.is_power_of_two() || native < 512 {
        return Err(format!("its backend has blocks of {native} bytes, which no disk can have"));
    }
    if let Some(size) = namespace.block_size.filter(|it| ![512, 1024, 2048, 4096].contains(it)) {
        return Err(format!("a block size is 512, 1024, 2048 or 4096, not {size}"));
    }
    if namespace.uuid.is_some_and(|uuid| uuid.is_nil()) {
        return Err("a uuid cannot be all zeros".to_owned());
    }
    if namespace.nguid == Nguid::Fixed([0; 16]) {
        return Err("an nguid cannot be all zeros; set it to none instead".to_owned());
    }
    Ok(())
}

fn repeated<T: Copy + Eq + Hash>(mut items: impl Iterator<Item = T>) -> Option<T> {
    let mut seen = HashSet::new();
    items.find(|&item| !seen.insert(item))
}
