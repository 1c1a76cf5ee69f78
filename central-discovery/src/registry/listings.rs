//! The logs, in pieces that hosts share.
//!
//! Entries that are in the same zones form a group, and a host's log is the groups of its zones.
//! So each entry is held once however many hosts see it, and a change rebuilds one group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use nvmeof_discovery::{Entry, HostEntry, SubsystemType};
use nvmeof_fabrics::Nqn;
use nvmeof_target::discovery::{Peer, Section};
use smart_default::SmartDefault;

use super::item::is_loopback;
use super::table::{Change, Place};
use crate::Zone;
use crate::policy::PatternIndex;

#[derive(Debug, SmartDefault)]
struct Group<T> {
    members: BTreeMap<Place, Arc<T>>,
    /// Built when it is first asked for, so that a burst of changes builds it once.
    section: Option<Section<T>>,
}

impl<T> Group<T>
where
    Section<T>: FromIterator<Arc<T>>,
{
    fn apply(&mut self, change: &Change<T>) {
        self.section = None;
        if change.is_present {
            self.members.insert(Arc::clone(&change.place), Arc::clone(&change.entry));
        } else {
            self.members.remove(&change.place);
        }
    }

    fn section(&mut self) -> Section<T> {
        self.section.get_or_insert_with(|| self.members.values().cloned().collect()).clone()
    }
}

/// Who sees a group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Visibility {
    zones: Arc<[usize]>,
    /// A loopback address is of use only to hosts on this machine.
    is_local: bool,
}

#[derive(Debug)]
pub(super) struct SubsystemLog {
    hosts: PatternIndex,
    subsystems: PatternIndex,
    groups: BTreeMap<Visibility, Group<Entry>>,
    by_zone: Vec<BTreeSet<Visibility>>,
}

impl SubsystemLog {
    pub(super) fn new(zones: &[Zone]) -> Self {
        Self {
            hosts: PatternIndex::new(zones.iter().map(|zone| &zone.hosts[..])),
            subsystems: PatternIndex::new(zones.iter().map(|zone| &zone.subsystems[..])),
            groups: BTreeMap::new(),
            by_zone: vec![BTreeSet::new(); zones.len()],
        }
    }

    /// Sorts `entries` into new zones. A group that comes out the same keeps its section, so that
    /// its hosts get no notice.
    pub(super) fn rezone<'a>(
        &mut self,
        zones: &[Zone],
        entries: impl Iterator<Item = (&'a Place, &'a Arc<Entry>)>,
    ) {
        let old = std::mem::replace(self, Self::new(zones)).groups.into_values();
        let by_first = old.filter_map(|it| Some((it.members.keys().next()?.clone(), it.section?)));
        let mut old: BTreeMap<_, _> = by_first.collect();
        for (place, entry) in entries {
            let (place, entry) = (Arc::clone(place), Arc::clone(entry));
            self.apply(&Change { place, entry, is_present: true });
        }
        for Group { members, section } in self.groups.values_mut() {
            let before = members.keys().next().and_then(|first| old.remove(first));
            *section = before.filter(|it| it.entries().iter().eq(members.values()));
        }
    }

    pub(super) fn apply(&mut self, change: &Change<Entry>) {
        let entry = &change.entry;
        let visibility = Visibility {
            zones: self.subsystems.find(&entry.nqn).into(),
            is_local: entry.socket_address().is_some_and(|it| is_loopback(it.ip())),
        };
        let group = self.groups.entry(visibility.clone()).or_default();
        let was_empty = group.members.is_empty();
        // Referrals are not passed on: hosts would follow them, around the zones.
        let is_present = change.is_present && entry.subsystem_type == SubsystemType::NVM;
        let (place, entry) = (Arc::clone(&change.place), Arc::clone(entry));
        if is_present || group.members.contains_key(&place) {
            group.apply(&Change { place, entry, is_present });
        }
        if group.members.is_empty() {
            self.groups.remove(&visibility);
            visibility.zones.iter().for_each(|&zone| _ = self.by_zone[zone].remove(&visibility));
        } else if was_empty {
            visibility
                .zones
                .iter()
                .for_each(|&zone| _ = self.by_zone[zone].insert(visibility.clone()));
        }
    }

    pub(super) fn is_zoned(&self, host: &Nqn) -> bool {
        !self.hosts.find(host).is_empty()
    }

    pub(super) fn sections(&mut self, peer: &Peer) -> Vec<Section<Entry>> {
        let is_local = is_loopback(peer.address.socket().ip());
        let seen = self.hosts.find(&peer.nqn).into_iter().flat_map(|zone| &self.by_zone[zone]);
        let seen: BTreeSet<_> =
            seen.filter(|visibility| is_local || !visibility.is_local).collect();
        seen.into_iter().filter_map(|it| self.groups.get_mut(it).map(Group::section)).collect()
    }
}

#[derive(Debug, Default)]
pub(super) struct HostLog {
    all: Group<HostEntry>,
    by_name: BTreeMap<Nqn, Group<HostEntry>>,
}

impl HostLog {
    pub(super) fn apply(&mut self, change: &Change<HostEntry>) {
        self.all.apply(change);
        let own = self.by_name.entry(change.entry.nqn.clone()).or_default();
        own.apply(change);
        if own.members.is_empty() {
            self.by_name.remove(&change.entry.nqn);
        }
    }

    pub(super) fn all(&mut self) -> Option<Section<HostEntry>> {
        (!self.all.members.is_empty()).then(|| self.all.section())
    }

    pub(super) fn of(&mut self, host: &Nqn) -> Option<Section<HostEntry>> {
        self.by_name.get_mut(host).map(Group::section)
    }
}
