//! The rules that a configuration must keep, as far as it shows on its own.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use nvme_proto::Ascii;

use super::{Config, ConfigError, NamespaceConfig, Nguid, Part, PortConfig, SubsystemConfig};
use crate::{AnaState, ControllerId, Nqn, Nsid, Uuid};

const ANA_STATES: [AnaState; 5] = [
    AnaState::OPTIMIZED,
    AnaState::NON_OPTIMIZED,
    AnaState::INACCESSIBLE,
    AnaState::PERSISTENT_LOSS,
    AnaState::CHANGE,
];

/// The most that the default methods of `BlockIo` move at a time.
const MAX_BACKEND_BLOCK: u32 = 128 << 10;

/// The field at fault, and the rule that it breaks.
type Broken = (&'static str, String);

impl Config {
    /// Finds the first broken rule that shows without opening a port or using a backend.
    ///
    /// [`Target::start`](crate::Target::start) and [`apply`](crate::Target::apply) do this too.
    pub fn check(&self) -> Result<(), ConfigError> {
        let addresses = self.ports.iter().map(|port| port.address).enumerate();
        if let Some((index, address)) = repeated(addresses.filter(|it| it.1.socket().port() != 0)) {
            let rule = format!("port {address} is listed twice");
            return Err(Part::Port(index).violation("address", rule));
        }
        if let Some((index, nqn)) = repeated(self.subsystems.iter().map(|it| &it.nqn).enumerate()) {
            let rule = format!("subsystem {nqn} is listed twice");
            return Err(Part::Subsystem(index).violation("nqn", rule));
        }
        for (index, port) in self.ports.iter().enumerate() {
            self.check_port(port).map_err(|(field, rule)| {
                Part::Port(index).violation(field, format!("port {}: {rule}", port.address))
            })?;
        }
        for (index, subsystem) in self.subsystems.iter().enumerate() {
            let violation = |part: Part, (field, rule): Broken| {
                part.violation(field, format!("subsystem {}: {rule}", subsystem.nqn))
            };
            check_subsystem(subsystem).map_err(|it| violation(Part::Subsystem(index), it))?;
            self.check_controllers(subsystem)
                .map_err(|(at, it)| violation(Part::Controller(index, at), it))?;
            check_namespaces(subsystem)
                .map_err(|(at, it)| violation(Part::Namespace(index, at), it))?;
        }
        super::discovery::check(self)?;
        super::host::check(self)?;
        check_ana_groups(self)?;
        self.check_claims()
    }

    fn check_port(&self, port: &PortConfig) -> Result<(), Broken> {
        if port.address.lacks_interface() {
            let ip = port.address.host();
            return Err((
                "address",
                format!("it is link-local; name its interface, like [{ip}%eth0]"),
            ));
        }
        if let Some(advertised) = port.advertise {
            let socket = advertised.socket();
            if advertised.transport() != port.address.transport() {
                return Err(("advertise", format!("{advertised} is on another transport")));
            } else if socket.ip().is_unspecified()
                || socket.ip().is_multicast()
                || socket.port() == 0
            {
                return Err(("advertise", format!("no host can connect to {advertised}")));
            }
        }
        let mut served = self.subsystems.iter().map(|it| &it.nqn).filter(|nqn| port.serves(nqn));
        if let Some(nqn) = served.find(|nqn| port.removed_subsystems.contains(*nqn)) {
            return Err(("removed_subsystems", format!("{nqn} is both served and removed")));
        }
        let exists = |nqn| self.subsystems.iter().any(|subsystem| subsystem.nqn == nqn);
        if let Some(nqn) = port.subsystems.iter().flatten().find(|&nqn| !exists(nqn.clone())) {
            return Err(("subsystems", format!("there is no subsystem {nqn}")));
        }
        match port.ana.iter().find(|(_, state)| !ANA_STATES.contains(state)) {
            Some((group, state)) => {
                Err(("ana", format!("{state:?} is no state for ANA group {group}")))
            }
            None => Ok(()),
        }
    }

    fn check_controllers(&self, subsystem: &SubsystemConfig) -> Result<(), (usize, Broken)> {
        let (ids, controllers) = (&subsystem.controller_ids, &subsystem.static_controllers);
        if let Some((index, id)) = repeated(controllers.iter().map(|it| it.id).enumerate()) {
            return Err((index, ("id", format!("static controller {id} is listed twice"))));
        }
        for (index, controller) in controllers.iter().enumerate() {
            let (id, host) = (controller.id, &controller.host);
            let broken =
                |field, rule| Err((index, (field, format!("static controller {id}{rule}"))));
            if !ids.contains(&id) {
                return broken("id", format!(" is outside {} to {}", ids.start(), ids.end()));
            }
            if !subsystem.hosts.admits(host) {
                return broken("host", format!(" is for {host}, which is not allowed"));
            }
            if let Some(address) = controller.port
                && !self.ports.iter().any(|it| it.address == address && it.serves(&subsystem.nqn))
            {
                return broken("port", format!(": no port {address} serves it"));
            }
        }
        Ok(())
    }

    /// Default identifiers are compared later, when the backends are known.
    fn check_claims(&self) -> Result<(), ConfigError> {
        let mut claims = Claims::default();
        for (index, subsystem) in self.subsystems.iter().enumerate() {
            for (at, (nsid, namespace)) in subsystem.numbered().enumerate() {
                claims
                    .add(&subsystem.nqn, nsid, namespace, namespace.uuid)
                    .map_err(|(field, rule)| Part::Namespace(index, at).violation(field, rule))?;
            }
        }
        Ok(())
    }
}

/// What no two namespaces may share. Hosts would take two with one identifier for one disk, and
/// two on one backend would not lock each other out, which only readers can do without.
#[derive(Default)]
pub(crate) struct Claims<'a>(HashMap<(&'static str, u128), (&'a Nqn, Nsid, bool)>);

impl<'a> Claims<'a> {
    pub(crate) fn add(
        &mut self,
        subsystem: &'a Nqn,
        nsid: Nsid,
        namespace: &NamespaceConfig,
        uuid: Option<Uuid>,
    ) -> Result<(), Broken> {
        let claims = [
            ("backend", Some(Arc::as_ptr(&namespace.backend).addr() as u128)),
            ("uuid", uuid.map(|uuid| uuid.as_u128())),
            ("nguid", namespace.nguid.bytes(uuid).map(u128::from_be_bytes)),
            ("eui64", namespace.eui64.map(|it| u64::from_be_bytes(it).into())),
        ];
        // Other gateways and a drive's own commands know of only one namespace.
        let backend = &namespace.backend;
        let is_plain = backend.sharing().is_none() && backend.extension().is_none();
        let is_reader = namespace.read_only && is_plain;
        for (what, value) in claims {
            let earlier =
                value.and_then(|it| self.0.insert((what, it), (subsystem, nsid, is_reader)));
            if let Some((other, other_nsid, other_is_reader)) = earlier {
                let advice = match what == "backend" && other != subsystem && is_plain {
                    true if is_reader && other_is_reader => continue,
                    true => "; subsystems can share one only if it is `read_only` in each",
                    false => "",
                };
                let rule = format!(
                    "namespace {nsid} of {subsystem} has the same {what} as namespace \
                     {other_nsid} of {other}{advice}"
                );
                return Err((what, rule));
            }
        }
        Ok(())
    }
}

/// An ANA state is that of a whole group, and each shared disk has a state of its own.
fn check_ana_groups(config: &Config) -> Result<(), ConfigError> {
    for (index, subsystem) in config.subsystems.iter().enumerate() {
        let all = || subsystem.numbered().enumerate();
        for (at, (nsid, shared)) in all().filter(|(_, (_, it))| it.backend.sharing().is_some()) {
            let group = shared.ana_group;
            if let Some((_, (other, _))) = all().find(|it| it.0 != at && it.1.1.ana_group == group)
            {
                let rule = format!(
                    "subsystem {}: other servers share namespace {nsid}, so it needs an ANA group \
                     to itself, but namespace {other} is in group {group} too",
                    subsystem.nqn
                );
                return Err(Part::Namespace(index, at).violation("ana_group", rule));
            }
        }
    }
    Ok(())
}

fn check_subsystem(subsystem: &SubsystemConfig) -> Result<(), Broken> {
    if subsystem.nqn.is_discovery() {
        return Err(("nqn", "that NQN is kept for discovery".to_owned()));
    }
    let ids = &subsystem.controller_ids;
    let (first, last, max) = (ids.start(), ids.end(), ControllerId::MAX);
    if ids.is_empty() || *last > max {
        let rule = format!("controller ids {first} to {last} are no range within 0 to {max}");
        return Err(("controller_ids", rule));
    }
    let text = |field, cause| (field, format!("its {field} is {cause}"));
    let (serial, model) = (subsystem.serial.as_deref(), subsystem.model.as_deref());
    serial.map(Ascii::<20>::new).transpose().map_err(|cause| text("serial", cause))?;
    model.map(Ascii::<40>::new).transpose().map_err(|cause| text("model", cause))?;
    Ok(())
}

fn check_namespaces(subsystem: &SubsystemConfig) -> Result<(), (usize, Broken)> {
    let most = NamespaceConfig::MAX_COUNT as usize;
    if subsystem.namespaces.len() > most {
        return Err((most, ("backend", format!("it has more than {most} namespaces"))));
    }
    if let Some((index, nsid)) = repeated(subsystem.numbered().map(|it| it.0).enumerate()) {
        return Err((index, ("nsid", format!("two namespaces have nsid {nsid}"))));
    }
    subsystem.numbered().enumerate().try_for_each(|(index, (nsid, namespace))| {
        check_namespace(nsid, namespace)
            .map_err(|(field, rule)| (index, (field, format!("namespace {nsid}: {rule}"))))
    })
}

fn check_namespace(nsid: Nsid, namespace: &NamespaceConfig) -> Result<(), Broken> {
    if !(Nsid(1)..=NamespaceConfig::MAX_NSID).contains(&nsid) {
        return Err(("nsid", format!("an nsid is from 1 to {}", NamespaceConfig::MAX_NSID)));
    }
    let native = namespace.backend.block_size();
    if !native.is_power_of_two() || !(512..=MAX_BACKEND_BLOCK).contains(&native) {
        let rule = format!(
            "its backend has blocks of {native} bytes, which this target does not support; use a \
             power of two from 512 to {MAX_BACKEND_BLOCK}"
        );
        return Err(("backend", rule));
    }
    if let Some(size) = namespace.block_size.filter(|it| ![512, 1024, 2048, 4096].contains(it)) {
        return Err(("block_size", format!("a block size is 512, 1024, 2048 or 4096, not {size}")));
    }
    let served = namespace.block_size.unwrap_or(native.min(4096));
    if served != native && namespace.backend.extension().is_some() {
        let rule = format!(
            "its backend has commands of its own, which count in blocks of {native} bytes, so it \
             cannot be served with blocks of {served}"
        );
        return Err(("block_size", rule));
    }
    if namespace.uuid.is_some_and(|uuid| uuid.is_nil()) {
        return Err(("uuid", "a uuid cannot be all zeros".to_owned()));
    }
    if namespace.eui64 == Some([0; 8]) {
        return Err(("eui64", "an eui64 cannot be all zeros; leave it out instead".to_owned()));
    }
    if namespace.nguid == Nguid::Fixed([0; 16]) {
        return Err(("nguid", "an nguid cannot be all zeros; set it to none instead".to_owned()));
    }
    Ok(())
}

/// The first item that has been there before, and its index.
fn repeated<T: Copy + Eq + Hash>(
    mut items: impl Iterator<Item = (usize, T)>,
) -> Option<(usize, T)> {
    let mut seen = HashSet::new();
    items.find(|&(_, item)| !seen.insert(item))
}
