//! Telling a removal that is repeated from one whose name is misspelt. Neither finds anything.

use std::collections::HashSet;

use nvmeof_target::status::Snapshot;
use tokio::sync::watch;

use super::items;
use crate::api::route::Item;
use crate::api::status::Pool;
use crate::api::{Change, Listing};
use crate::schema::{Host, Table, VolumePath};
use crate::{Address, Nqn, Nsid};

/// With more, those that are gone are forgotten.
const MAX_NAMES: usize = 1 << 17;

/// What the server has had at the time of some request. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Names(watch::Sender<HashSet<Name>>);

#[derive(PartialEq, Eq, Hash)]
enum Name {
    Port(Address),
    Subsystem(Nqn),
    Namespace(Nqn, Nsid),
    Host(Nqn),
    Volume(VolumePath),
}

impl Names {
    pub(super) fn note(&self, listing: &Listing) {
        let ports = listing.ports.iter().map(|it| Name::Port(it.listen));
        let hosts = listing.hosts.iter().map(|it| Name::Host(it.nqn.clone()));
        let subsystems = listing.subsystems.iter().flat_map(|it| {
            let namespaces = it.numbered().map(|(nsid, _)| Name::Namespace(it.nqn.clone(), nsid));
            let hosts = it.namespaces.iter().flat_map(|it| it.hosts.iter().flatten());
            let within = namespaces.chain(hosts.cloned().map(Name::Host));
            within.chain([Name::Subsystem(it.nqn.clone())])
        });
        self.0.send_modify(|names| {
            if names.len() > MAX_NAMES {
                names.clear();
            }
            names.extend(ports.chain(hosts).chain(subsystems));
        });
    }

    pub(super) fn note_volume(&self, path: &VolumePath) {
        self.add(Name::Volume(path.clone()));
    }

    /// Says so if `change` removes what the server is not known to have had.
    pub(super) fn doubt(&self, listing: &Listing, change: &Change) -> Option<String> {
        self.note(listing);
        let host = |nqn: &Nqn| (Name::Host(nqn.clone()), Item::Host(nqn.clone()));
        let (name, item) = match change {
            Change::RemovePort(address) => (Name::Port(*address), Item::Port(*address)),
            Change::RemoveSubsystem { nqn, .. } => {
                (Name::Subsystem(nqn.clone()), Item::Subsystem(nqn.clone()))
            }
            Change::RemoveNamespace { subsystem, nsid, .. } => (
                Name::Namespace(subsystem.clone(), *nsid),
                Item::Namespace(subsystem.clone(), *nsid),
            ),
            Change::RemoveHost(nqn) | Change::SetAccess { host: nqn, allowed: false, .. } => {
                host(nqn)
            }
            Change::SetHost(nqn, patch)
                if Host::key_settings().any(|key| patch.settings.contains_key(key)) =>
            {
                host(nqn)
            }
            _ => return None,
        };
        self.unless_known(&name, listing, &item)
    }

    /// The same for a host that is to be disconnected. It need not be on any list.
    pub(super) fn doubt_peer(
        &self,
        listing: &Listing,
        snapshot: &Snapshot,
        host: &Nqn,
        subsystem: Option<&Nqn>,
    ) -> Option<String> {
        self.note(listing);
        let controllers = snapshot.subsystems.iter().flat_map(|it| &it.controllers);
        let connected = controllers.chain(&snapshot.discovery_controllers).map(|it| &it.host);
        let listed = listing.hosts.iter().map(|it| &it.nqn);
        match items::one("there is no host", host, connected.chain(listed), |it| *it) {
            Ok(_) => self.add(Name::Host(host.clone())),
            Err(refusal) if !self.has(&Name::Host(host.clone())) => return Some(refusal.message),
            Err(_) => {}
        }
        let nqn = subsystem.filter(|it| !it.is_discovery())?;
        self.unless_known(&Name::Subsystem(nqn.clone()), listing, &Item::Subsystem(nqn.clone()))
    }

    /// The same for a volume, once its deletion has shown whether it `was_there`.
    pub(super) fn doubt_volume(
        &self,
        pools: &[Pool],
        path: &VolumePath,
        was_there: bool,
    ) -> Option<String> {
        if was_there {
            self.note_volume(path);
        }
        let pool = pools.iter().find(|it| it.name == path.pool)?;
        let refusal = items::volume(pool, path).err()?;
        (!self.has(&Name::Volume(path.clone()))).then_some(refusal.message)
    }

    fn unless_known(&self, name: &Name, listing: &Listing, item: &Item) -> Option<String> {
        if self.has(name) { None } else { items::find(listing, item).err().map(|it| it.message) }
    }

    fn has(&self, name: &Name) -> bool {
        self.0.borrow().contains(name)
    }

    fn add(&self, name: Name) {
        self.0.send_modify(|names| _ = names.insert(name));
    }
}
