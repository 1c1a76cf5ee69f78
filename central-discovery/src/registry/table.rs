//! Entries of one kind: whose each is, and how long it stays.
//!
//! An entry is leased to the connection that registered it last. So when a target restarts, what
//! it registers again stays, and the rest expires with the old connection.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use nvmeof_discovery::{Entity, EntryFlags, EntryKey};
use nvmeof_fabrics::Nqn;
use nvmeof_target::discovery::{Peer, SessionId};
use smart_default::SmartDefault;

use super::Refusal;
use super::item::Item;

/// The key of an entry in a table.
pub(super) type Place = Arc<EntryKey>;

/// Who may change an entry.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub(super) enum Owner {
    Proven(Nqn),
    /// Anyone can give a name, so it counts only together with the address.
    #[display("{_0}")]
    Claimed(Nqn, IpAddr),
    Pulled(String),
}

/// One connection of an owner.
pub(super) type Holder = (Owner, SessionId);

#[derive(Debug)]
pub(super) struct Lease {
    /// Who registered, unless the entries were pulled.
    pub(super) sender: Option<(Peer, Entity)>,
    pub(super) places: BTreeSet<Place>,
    pub(super) ended: Option<Instant>,
}

/// A change that is made whole or not at all.
pub(super) struct Edit<T> {
    pub(super) holder: Holder,
    pub(super) sender: Option<(Peer, Entity)>,
    pub(super) remove: Vec<EntryKey>,
    pub(super) add: Vec<T>,
}

/// What has become of one place.
#[derive(Debug)]
pub(super) struct Change<T> {
    pub(super) place: Place,
    pub(super) entry: Arc<T>,
    pub(super) is_present: bool,
}

#[derive(Debug, SmartDefault)]
pub(super) struct Table<T> {
    records: BTreeMap<Place, (Arc<T>, Arc<Holder>)>,
    /// None is empty, so there are no more of them than entries.
    leases: BTreeMap<Arc<Holder>, Lease>,
    ended: BTreeSet<(Instant, Arc<Holder>)>,
    changes: Vec<Change<T>>,
}

impl<T: Item> Table<T> {
    pub(super) fn entries(&self) -> impl Iterator<Item = (&Place, &Arc<T>)> {
        self.records.iter().map(|(place, (entry, _))| (place, entry))
    }

    pub(super) fn leases(&self) -> impl Iterator<Item = (&Owner, &Lease)> {
        self.leases.iter().map(|(holder, lease)| (&holder.0, lease))
    }

    fn leases_of(&self, owner: &Owner) -> impl Iterator<Item = &Lease> {
        let range = (owner.clone(), SessionId(0))..=(owner.clone(), SessionId(u64::MAX));
        self.leases.range::<Holder, _>(range).map(|(_, lease)| lease)
    }

    pub(super) fn entries_of(&self, owner: &Owner) -> impl Iterator<Item = (&Place, &Arc<T>)> {
        let places = self.leases_of(owner).flat_map(|lease| &lease.places);
        places.filter_map(|place| Some((place, &self.records.get(place)?.0)))
    }

    pub(super) fn contains(&self, place: &EntryKey) -> bool {
        self.records.contains_key(place)
    }

    /// Checks that `place` is free, or that `owner` may change what is there.
    pub(super) fn check_owner(&self, owner: &Owner, place: &EntryKey) -> Result<(), Refusal> {
        let Some((entry, holder)) = self.records.get(place) else { return Ok(()) };
        let may_change = match (owner, &holder.0) {
            (ours, theirs) if ours == theirs => true,
            (Owner::Proven(ours), Owner::Claimed(theirs, _)) => ours == theirs,
            // Two addresses of one target give the same log, and one of them has failed.
            (Owner::Pulled(_), Owner::Pulled(_)) => {
                self.leases.get(holder).is_some_and(|lease| lease.ended.is_some())
            }
            _ => false,
        };
        if may_change { Ok(()) } else { Err(Refusal::Taken(entry.nqn().clone())) }
    }

    /// Makes `edit`, unless it takes the owner or the table beyond these numbers of entries.
    pub(super) fn edit(&mut self, edit: Edit<T>, limits: (usize, usize)) -> Result<(), Refusal> {
        let Edit { holder, sender, remove, add } = edit;
        let mut added = BTreeMap::new();
        for mut entry in add {
            entry.flags_mut().remove(EntryFlags::NO_CDC_CONNECTIVITY);
            if let Some(earlier) = added.insert(entry.place(), entry) {
                return Err(Refusal::Repeated(earlier.nqn().clone()));
            }
        }
        let removed: BTreeSet<_> = remove.iter().filter(|it| !added.contains_key(it)).collect();
        self.check(&holder.0, &removed, &added, limits)?;

        removed.into_iter().for_each(|place| self.remove(place));
        let holder = Arc::new(holder);
        added.into_iter().for_each(|(place, entry)| self.put(place, entry, &holder));
        if let Some(lease) = self.leases.get_mut(&holder) {
            lease.sender = sender;
        }
        Ok(())
    }

    fn check(
        &self,
        owner: &Owner,
        removed: &BTreeSet<&EntryKey>,
        added: &BTreeMap<EntryKey, T>,
        (per_owner, in_all): (usize, usize),
    ) -> Result<(), Refusal> {
        let (mut replaced, mut own_replaced) = (0, 0);
        for place in removed.iter().copied().chain(added.keys()) {
            self.check_owner(owner, place)?;
            if let Some((_, holder)) = self.records.get(place) {
                replaced += 1;
                own_replaced += usize::from(holder.0 == *owner);
            }
        }
        let exceeds = |now: usize, replaced: usize, limit: usize| {
            now - replaced + added.len() > limit.max(now)
        };
        let owned = self.leases_of(owner).map(|lease| lease.places.len()).sum();
        if exceeds(owned, own_replaced, per_owner) {
            Err(Refusal::PeerLimit(per_owner))
        } else if exceeds(self.records.len(), replaced, in_all) {
            Err(Refusal::Full(in_all))
        } else {
            Ok(())
        }
    }

    fn put(&mut self, place: EntryKey, entry: T, holder: &Arc<Holder>) {
        let (place, old) = self
            .detach(&place)
            .map_or_else(|| (Arc::new(place.clone()), None), |(place, old)| (place, Some(old)));
        let entry = old.filter(|old| **old == entry).unwrap_or_else(|| {
            let entry = Arc::new(entry);
            self.note(&place, &entry, true);
            entry
        });
        let fresh = || Lease { sender: None, places: BTreeSet::new(), ended: None };
        let lease = self.leases.entry(Arc::clone(holder)).or_insert_with(fresh);
        lease.places.insert(Arc::clone(&place));
        self.records.insert(place, (entry, Arc::clone(holder)));
    }

    fn remove(&mut self, place: &EntryKey) {
        if let Some((place, entry)) = self.detach(place) {
            self.note(&place, &entry, false);
        }
    }

    fn detach(&mut self, place: &EntryKey) -> Option<(Place, Arc<T>)> {
        let (place, (entry, holder)) = self.records.remove_entry(place)?;
        if let Some(lease) = self.leases.get_mut(&holder) {
            lease.places.remove(&place);
            if lease.places.is_empty() {
                if let Some(ended) = lease.ended {
                    self.ended.remove(&(ended, Arc::clone(&holder)));
                }
                self.leases.remove(&holder);
            }
        }
        Some((place, entry))
    }

    fn note(&mut self, place: &Place, entry: &Arc<T>, is_present: bool) {
        self.changes.push(Change {
            place: Arc::clone(place),
            entry: Arc::clone(entry),
            is_present,
        });
    }

    /// Removes the entries for which `goes` holds.
    pub(super) fn remove_where(&mut self, goes: impl Fn(&Owner, &Lease, &T) -> bool) {
        let going = self.records.iter().filter(|(_, (entry, holder))| {
            self.leases.get(holder).is_some_and(|lease| goes(&holder.0, lease, entry))
        });
        let places: Vec<_> = going.map(|(place, _)| Arc::clone(place)).collect();
        places.iter().for_each(|place| self.remove(place));
    }

    /// Flags the entries of a connection that has gone, and starts their time running.
    pub(super) fn end(&mut self, holder: Holder, now: Instant) {
        let Some(lease) = self.leases.get_mut(&holder).filter(|it| it.ended.is_none()) else {
            return;
        };
        lease.ended = Some(now);
        for place in &lease.places {
            if let Some((entry, _)) = self.records.get_mut(place) {
                let mut flagged = T::clone(entry);
                flagged.flags_mut().insert(EntryFlags::NO_CDC_CONNECTIVITY);
                *entry = Arc::new(flagged);
                let (place, entry) = (Arc::clone(place), Arc::clone(entry));
                self.changes.push(Change { place, entry, is_present: true });
            }
        }
        self.ended.insert((now, Arc::new(holder)));
    }

    /// When the first connection that still has entries went.
    pub(super) fn first_ended(&self) -> Option<Instant> {
        self.ended.first().map(|&(when, _)| when)
    }

    /// Removes the entries of that connection, and says whose they were.
    pub(super) fn expire_first(&mut self) -> Option<Owner> {
        let (_, holder) = self.ended.pop_first()?;
        self.leases.remove(&holder)?.places.iter().for_each(|place| self.remove(place));
        Some(holder.0.clone())
    }

    /// What has changed since the last call, in order.
    pub(super) fn take_changes(&mut self) -> Vec<Change<T>> {
        std::mem::take(&mut self.changes)
    }
}
