//! What each reservation command does, and whom a reservation lets read and write.

use std::collections::BTreeMap;

use nvme_proto::Status;
use nvme_proto::log::ReservationNotificationType as Notice;
use nvme_proto::nvm::ReservationType::{self, *};
use nvmeof_fabrics::HostId;

use crate::{Nqn, Uuid};

/// The most hosts that can be registered with one namespace.
pub(crate) const MAX_REGISTRANTS: usize = 1024;

/// The two groups of commands that a reservation tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Intent {
    Read,
    Write,
}

/// A host as reservations know it. Cloned hosts share an identifier, and must still fence each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ReservationHost {
    pub(crate) id: HostId,
    /// A digest of its identifier and NQN. It registers under this if another host has its `id`.
    pub(crate) alias: HostId,
}

impl ReservationHost {
    pub(crate) fn new(id: HostId, nqn: &Nqn) -> Self {
        let alias = Uuid::new_v5(&Uuid::from_bytes(id.0), nqn.as_str().as_bytes());
        Self { id, alias: HostId(alias.into_bytes()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct State {
    pub(crate) generation: u32,
    /// Whether all this lasts through a loss of power.
    pub(crate) persistent: bool,
    pub(crate) keys: BTreeMap<HostId, u64>,
    /// The alias of the host that has registered each identifier, where that is known.
    pub(crate) owners: BTreeMap<HostId, HostId>,
    pub(crate) held: Option<Held>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Held {
    pub(crate) kind: ReservationType,
    /// Who acquired it. With an all-registrants type that does not matter.
    pub(crate) holder: HostId,
}

/// A command that changes reservations. `key` is the one that the host says it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Register {
        new_key: u64,
    },
    /// With `key` left out, whatever the host has is replaced.
    Replace {
        key: Option<u64>,
        new_key: u64,
    },
    Unregister {
        key: Option<u64>,
    },
    Acquire {
        key: u64,
        kind: ReservationType,
    },
    Preempt {
        key: u64,
        victim: u64,
        kind: ReservationType,
    },
    Release {
        key: u64,
        kind: ReservationType,
    },
    Clear {
        key: u64,
    },
}

/// The hosts to tell of a change, and what.
pub(crate) type Notices = Vec<(HostId, Notice)>;

fn is_all_registrants(kind: ReservationType) -> bool {
    matches!(kind, WriteExclusiveAllRegistrants | ExclusiveAccessAllRegistrants)
}

fn admits_registrants(kind: ReservationType) -> bool {
    !matches!(kind, WriteExclusive | ExclusiveAccess)
}

fn admits_all_readers(kind: ReservationType) -> bool {
    matches!(kind, WriteExclusive | WriteExclusiveRegistrantsOnly | WriteExclusiveAllRegistrants)
}

impl State {
    /// The identifier that `host` is registered under, or would be.
    #[inline]
    pub(crate) fn registrant(&self, host: &ReservationHost) -> HostId {
        let is_taken = self.owners.get(&host.id).is_some_and(|owner| *owner != host.alias);
        if is_taken || self.keys.contains_key(&host.alias) { host.alias } else { host.id }
    }

    /// Carries out `action` under the identifier that is `host`'s own.
    pub(crate) fn apply_as(
        &mut self,
        host: &ReservationHost,
        action: Action,
    ) -> Result<Notices, Status> {
        let registrant = self.registrant(host);
        let notices = self.apply(registrant, action)?;
        self.owners.insert(registrant, host.alias);
        self.owners.retain(|id, _| self.keys.contains_key(id));
        Ok(notices)
    }

    #[inline]
    pub(crate) fn allows(&self, host: &HostId, intent: Intent) -> bool {
        let Some(Held { kind, holder }) = self.held else { return true };
        if intent == Intent::Read && admits_all_readers(kind) {
            true
        } else if admits_registrants(kind) {
            self.keys.contains_key(host)
        } else {
            holder == *host
        }
    }

    pub(crate) fn is_holder(&self, host: &HostId) -> bool {
        self.held.is_some_and(|Held { kind, holder }| {
            if is_all_registrants(kind) { self.keys.contains_key(host) } else { holder == *host }
        })
    }

    /// Whether the rules could have led to this state.
    pub(crate) fn is_consistent(&self) -> bool {
        self.held.is_none() || self.keys.keys().any(|host| self.is_holder(host))
    }

    /// Carries out `action` for `host`. After an error nothing has changed.
    pub(crate) fn apply(&mut self, host: HostId, action: Action) -> Result<Notices, Status> {
        let notices = match action {
            Action::Register { new_key } => {
                if self.keys.get(&host).is_some_and(|&key| key != new_key) {
                    return Err(Status::RESERVATION_CONFLICT);
                }
                self.set_key(host, new_key)?
            }
            // Linux unregisters in the SCSI way, by changing its key to zero.
            Action::Unregister { key } | Action::Replace { key, new_key: 0 } => {
                self.check_key(host, key)?;
                self.unregister(host)
            }
            Action::Replace { key, new_key } => {
                if key.is_some() {
                    self.check_key(host, key)?;
                }
                self.set_key(host, new_key)?
            }
            Action::Acquire { key, kind } => {
                self.check_key(host, Some(key))?;
                return self.acquire(host, kind);
            }
            Action::Release { key, kind } => {
                self.check_key(host, Some(key))?;
                return self.release(host, kind);
            }
            Action::Preempt { key, victim, kind } => {
                self.check_key(host, Some(key))?;
                self.preempt(host, victim, kind)?
            }
            Action::Clear { key } => {
                self.check_key(host, Some(key))?;
                let notices = self.tell_others(host, Notice::RESERVATION_PREEMPTED);
                (self.keys, self.held) = (BTreeMap::new(), None);
                notices
            }
        };
        // Acquire and Release, which have returned, leave the generation alone.
        self.generation = self.generation.wrapping_add(1);
        Ok(notices)
    }

    fn check_key(&self, host: HostId, claimed: Option<u64>) -> Result<(), Status> {
        match self.keys.get(&host) {
            Some(&key) if claimed.is_none_or(|claimed| claimed == key) => Ok(()),
            _ => Err(Status::RESERVATION_CONFLICT),
        }
    }

    fn set_key(&mut self, host: HostId, key: u64) -> Result<Notices, Status> {
        // A key of zero could not be preempted: as a victim it means "everyone".
        if key == 0 {
            return Err(Status::INVALID_FIELD);
        }
        if self.keys.len() >= MAX_REGISTRANTS && !self.keys.contains_key(&host) {
            return Err(Status::INTERNAL_ERROR);
        }
        self.keys.insert(host, key);
        Ok(Notices::new())
    }

    fn unregister(&mut self, host: HostId) -> Notices {
        self.keys.remove(&host);
        if self.is_consistent() { Notices::new() } else { self.end_reservation(host) }
    }

    fn acquire(&mut self, host: HostId, kind: ReservationType) -> Result<Notices, Status> {
        match self.held {
            None => self.held = Some(Held { kind, holder: host }),
            Some(held) if held.kind == kind && self.is_holder(&host) => {}
            Some(_) => return Err(Status::RESERVATION_CONFLICT),
        }
        Ok(Notices::new())
    }

    fn release(&mut self, host: HostId, kind: ReservationType) -> Result<Notices, Status> {
        match self.held.filter(|_| self.is_holder(&host)) {
            None => Ok(Notices::new()),
            Some(held) if held.kind == kind => Ok(self.end_reservation(host)),
            Some(_) => Err(Status::INVALID_FIELD),
        }
    }

    fn end_reservation(&mut self, by: HostId) -> Notices {
        match self.held.take() {
            Some(held) if admits_registrants(held.kind) => {
                self.tell_others(by, Notice::RESERVATION_RELEASED)
            }
            _ => Notices::new(),
        }
    }

    fn preempt(
        &mut self,
        host: HostId,
        victim: u64,
        kind: ReservationType,
    ) -> Result<Notices, Status> {
        let Some(held) = self.held else {
            return Ok(self.evict(host, |_, key| key == victim));
        };
        let takes_over = if is_all_registrants(held.kind) {
            victim == 0
        } else {
            self.keys.get(&held.holder) == Some(&victim)
        };
        if takes_over {
            let mut notices =
                self.evict(host, |other, key| other != host && (victim == 0 || key == victim));
            self.held = Some(Held { kind, holder: host });
            if kind != held.kind {
                notices.extend(self.tell_others(host, Notice::RESERVATION_RELEASED));
            }
            Ok(notices)
        } else if victim == 0 {
            Err(Status::INVALID_FIELD)
        } else if self.keys.values().all(|&key| key != victim) {
            Err(Status::RESERVATION_CONFLICT)
        } else {
            let notices = self.evict(host, |_, key| key == victim);
            self.held.take_if(|_| self.keys.is_empty());
            Ok(notices)
        }
    }

    fn evict(&mut self, by: HostId, is_victim: impl Fn(HostId, u64) -> bool) -> Notices {
        let evicted = self.keys.extract_if(.., |&host, &mut key| is_victim(host, key));
        let others = evicted.filter(|&(host, _)| host != by);
        others.map(|(host, _)| (host, Notice::REGISTRATION_PREEMPTED)).collect()
    }

    fn tell_others(&self, except: HostId, notice: Notice) -> Notices {
        self.keys.keys().filter(|&&host| host != except).map(|&host| (host, notice)).collect()
    }
}
