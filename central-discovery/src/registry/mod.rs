//! The registrations, as a state machine that owns no socket and no clock.

mod item;
mod listings;
mod refusal;
mod summary;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::slice;
use std::time::Instant;

use nvmeof_discovery::{
    DiscoveryTask, Entity, Entry, EntryKey, HostEntry, KeyType, Registered, Registration,
    SubsystemType,
};
use nvmeof_fabrics::Nqn;
use nvmeof_target::discovery::{Listing, Peer, SessionId};

use self::item::{Item, check_address};
use self::listings::{HostLog, SubsystemLog};
pub use self::refusal::Refusal;
pub use self::summary::{Registrant, Role};
use self::table::{Edit, Holder, Owner, Table};
use crate::policy::PatternIndex;
use crate::{Permit, Policy};

/// All that is registered, and what each peer sees of it.
///
/// A call that fails changes nothing. A session that has departed must not be used again.
#[derive(Debug)]
pub struct Registry {
    permits: Permits,
    subsystems: Table<Entry>,
    subsystem_log: SubsystemLog,
    hosts: Table<HostEntry>,
    host_log: HostLog,
    version: u64,
}

/// One connection to a direct discovery controller whose log is pulled.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Source {
    /// What tells that controller from others, such as its URL.
    pub name: String,
    /// What tells this connection from others to it.
    pub session: SessionId,
    /// Its address.
    pub address: IpAddr,
}

impl Source {
    /// Puts the parts together.
    pub fn new(name: impl Into<String>, session: SessionId, address: IpAddr) -> Self {
        Self { name: name.into(), session, address }
    }

    fn holder(&self) -> Holder {
        (Owner::Pulled(self.name.clone()), self.session)
    }
}

/// A policy, with its permits found by name.
#[derive(Debug)]
struct Permits {
    policy: Policy,
    index: PatternIndex,
}

impl Permits {
    fn new(policy: Policy) -> Self {
        let index = PatternIndex::new(policy.targets.iter().map(|it| slice::from_ref(&it.nqn)));
        Self { policy, index }
    }

    fn of(&self, peer: &Peer) -> Vec<&Permit> {
        let named = self.index.find(&peer.nqn).into_iter().map(|at| &self.policy.targets[at]);
        named.filter(|permit| permit.suits(peer)).collect()
    }

    /// Whether more than its name speaks for a host.
    fn trusts_host(&self, peer: &Peer) -> bool {
        let address = peer.address.socket().ip();
        peer.authenticated || self.policy.hosts_from.iter().any(|it| it.contains(address))
    }
}

fn allow(permits: &[&Permit], subsystem: &Nqn) -> bool {
    permits.iter().flat_map(|permit| &permit.subsystems).any(|it| it.matches(subsystem))
}

fn claimed(peer: &Peer) -> Owner {
    Owner::Claimed(peer.nqn.clone(), peer.address.socket().ip().to_canonical())
}

fn owner(peer: &Peer) -> Owner {
    if peer.authenticated { Owner::Proven(peer.nqn.clone()) } else { claimed(peer) }
}

impl Registry {
    /// An empty registry.
    pub fn new(policy: Policy) -> Self {
        Self {
            subsystems: Table::default(),
            subsystem_log: SubsystemLog::new(&policy.zones),
            hosts: Table::default(),
            host_log: HostLog::default(),
            permits: Permits::new(policy),
            version: 0,
        }
    }

    /// Changes the policy. Entries stay, unless their peer could no longer register them.
    pub fn set_policy(&mut self, policy: Policy) {
        if policy == self.permits.policy {
            return;
        }
        self.subsystem_log.rezone(&policy.zones, self.subsystems.entries());
        self.permits = Permits::new(policy);
        self.subsystems.remove_where(|_, lease, entry| {
            let sender = lease.sender.as_ref();
            sender.is_some_and(|(peer, _)| !allow(&self.permits.of(peer), &entry.nqn))
        });
        self.hosts.remove_where(|_, lease, entry| {
            !self.subsystem_log.is_zoned(&entry.nqn)
                || lease.sender.as_ref().is_some_and(|(peer, _)| !self.permits.trusts_host(peer))
        });
        self.version += 1;
        self.publish();
    }

    /// Runs a Discovery Information Management command.
    ///
    /// Registering an entry that the peer has already replaces it, and deregistering one that is
    /// not there succeeds.
    pub fn manage(&mut self, peer: &Peer, mut registration: Registration) -> Result<(), Refusal> {
        registration.resolve_addresses(peer.address.socket().ip());
        let Registration { task, entity, entries, .. } = registration;
        match entries {
            Registered::Host(entries) => self.manage_host(peer, entity, task, entries)?,
            Registered::Direct { entries, key_type, .. } => {
                self.manage_target(peer, entity, (task, key_type), entries)?;
            }
            _ => return Err(Refusal::Central),
        }
        self.publish();
        Ok(())
    }

    fn manage_host(
        &mut self,
        peer: &Peer,
        entity: Entity,
        task: DiscoveryTask,
        entries: Vec<HostEntry>,
    ) -> Result<(), Refusal> {
        if !self.subsystem_log.is_zoned(&peer.nqn) {
            return Err(Refusal::HostNotPermitted);
        }
        if !self.permits.trusts_host(peer) {
            return Err(Refusal::HostNotProven);
        }
        let is_other = |nqn: &&Nqn| **nqn != peer.nqn;
        let other = entries.iter().map(|entry| &entry.nqn).find(is_other);
        if let Some(other) = other.or(Some(&entity.id).filter(is_other)) {
            return Err(Refusal::OtherHost(other.clone()));
        }
        let edit = plan(&self.hosts, (peer, entity), task, entries, |it| vec![it.place()])?;
        let limits = &self.permits.policy.limits;
        self.hosts.edit(edit, (limits.entries_per_host, limits.host_entries))
    }

    fn manage_target(
        &mut self,
        peer: &Peer,
        entity: Entity,
        (task, key_type): (DiscoveryTask, KeyType),
        entries: Vec<Entry>,
    ) -> Result<(), Refusal> {
        let permits = self.permits.of(peer);
        if permits.is_empty() {
            return Err(Refusal::TargetNotPermitted);
        }
        let mut by_port = BTreeMap::<_, Vec<EntryKey>>::new();
        if key_type == KeyType::PortId {
            for (place, entry) in self.subsystems.entries_of(&owner(peer)) {
                by_port.entry(entry.key(key_type)).or_default().push(EntryKey::clone(place));
            }
        }
        let find = |entry: &Entry| match key_type {
            KeyType::PortId => by_port.get(&entry.key(key_type)).cloned().unwrap_or_default(),
            _ => vec![entry.place()],
        };
        let edit = plan(&self.subsystems, (peer, entity), task, entries, find)?;
        for entry in &edit.add {
            if !allow(&permits, &entry.nqn) {
                return Err(Refusal::SubsystemNotPermitted(entry.nqn.clone()));
            }
            check_address(entry, peer.address.socket().ip())?;
        }
        self.subsystems.edit(edit, self.target_limits())
    }

    fn target_limits(&self) -> (usize, usize) {
        let limits = &self.permits.policy.limits;
        (limits.entries_per_target, limits.entries)
    }

    /// Makes the subsystems in `log` all that `source` has, and returns how many entries that is.
    ///
    /// A pulled target cannot be told of a refusal, so entries that are another's, or that no host
    /// could use, are left out. Only a limit refuses the whole log.
    pub fn mirror(&mut self, source: &Source, log: Vec<Entry>) -> Result<usize, Refusal> {
        let (holder, mut seen) = (source.holder(), BTreeSet::new());
        let mut add = log;
        add.retain_mut(|entry| {
            if entry.socket_address().is_some_and(|it| it.ip().is_unspecified()) {
                entry.set_ip(source.address);
            }
            entry.subsystem_type == SubsystemType::NVM
                && check_address(entry, source.address).is_ok()
                && self.subsystems.check_owner(&holder.0, &entry.place()).is_ok()
                && seen.insert(entry.place())
        });
        let own = self.subsystems.entries_of(&holder.0);
        let remove = own.map(|(place, _)| EntryKey::clone(place)).collect();
        self.subsystems.edit(Edit { holder, sender: None, remove, add }, self.target_limits())?;
        self.publish();
        Ok(seen.len())
    }

    /// Notes that the controller of `peer` has gone. Its entries get the NCC flag, and expire
    /// unless it registers them again.
    pub fn departed(&mut self, peer: &Peer, now: Instant) {
        // It may have authenticated only after some of its commands.
        for owner in [Owner::Proven(peer.nqn.clone()), claimed(peer)] {
            self.subsystems.end((owner.clone(), peer.session), now);
            self.hosts.end((owner, peer.session), now);
        }
        self.publish();
    }

    /// Like [`departed`](Self::departed), for a connection that entries were pulled through.
    pub fn lost(&mut self, source: &Source, now: Instant) {
        self.subsystems.end(source.holder(), now);
        self.publish();
    }

    /// Removes what was pulled from the source of this name.
    pub fn forget(&mut self, name: &str) {
        self.subsystems
            .remove_where(|owner, _, _| matches!(owner, Owner::Pulled(it) if it == name));
        self.publish();
    }

    /// When [`expire`](Self::expire) next has something to do.
    pub fn next_expiry(&self) -> Option<Instant> {
        let first = self.subsystems.first_ended().into_iter().chain(self.hosts.first_ended()).min();
        first?.checked_add(self.permits.policy.expiry)
    }

    /// Removes the entries whose time is up, and returns the names of the targets that had them.
    pub fn expire(&mut self, now: Instant) -> Vec<String> {
        let expiry = self.permits.policy.expiry;
        let is_due = |ended: Instant| ended.checked_add(expiry).is_some_and(|due| due <= now);
        let mut targets = Vec::new();
        while self.subsystems.first_ended().is_some_and(is_due) {
            targets.extend(self.subsystems.expire_first().map(|owner| owner.to_string()));
        }
        while self.hosts.first_ended().is_some_and(is_due) {
            self.hosts.expire_first();
        }
        self.publish();
        targets
    }

    /// A number that rises with every change.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// The subsystems that the zones of `peer` have.
    pub fn subsystems(&mut self, peer: &Peer) -> Listing<Entry> {
        Listing::new(self.version, self.subsystem_log.sections(peer))
    }

    /// All hosts if `peer` is a permitted target, and otherwise those with its own name.
    pub fn hosts(&mut self, peer: &Peer) -> Listing<HostEntry> {
        let is_target = !self.permits.of(peer).is_empty();
        let section = if is_target { self.host_log.all() } else { self.host_log.of(&peer.nqn) };
        Listing::new(self.version, section.into_iter().collect())
    }

    fn publish(&mut self) {
        let (subsystems, hosts) = (self.subsystems.take_changes(), self.hosts.take_changes());
        subsystems.iter().for_each(|change| self.subsystem_log.apply(change));
        hosts.iter().for_each(|change| self.host_log.apply(change));
        self.version += u64::from(!subsystems.is_empty() || !hosts.is_empty());
    }
}

/// What a task means for `table`. `find` gives the places that an entry's key stands for.
fn plan<T: Item>(
    table: &Table<T>,
    (peer, entity): (&Peer, Entity),
    task: DiscoveryTask,
    mut entries: Vec<T>,
    find: impl Fn(&T) -> Vec<EntryKey>,
) -> Result<Edit<T>, Refusal> {
    let remove = entries.iter().flat_map(&find).collect();
    match (task, &entries[..]) {
        (DiscoveryTask::Register, _) => {}
        (DiscoveryTask::Deregister, _) => entries.clear(),
        (DiscoveryTask::Update, [old, _]) if find(old).iter().any(|it| table.contains(it)) => {
            entries.remove(0);
        }
        _ => return Err(Refusal::NothingToUpdate),
    }
    let (holder, sender) = ((owner(peer), peer.session), Some((peer.clone(), entity)));
    Ok(Edit { holder, sender, remove, add: entries })
}
