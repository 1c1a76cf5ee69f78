//! A connection's buffers, split so that a stalled namespace cannot hold them all.

use std::cell::{Cell, RefCell};

use nvmeof_transport::{Budget, Owner, Pool};

use crate::{NamespaceConfig, Nsid};

const LANES: usize = 4;

/// A few budgets. A namespace stays in its own for as long as that holds or waits for buffers.
///
/// With more busy namespaces than lanes some share one, and a stalled one holds up those only.
pub(super) struct Lanes([Lane; LANES]);

struct Lane {
    budget: Budget,
    user: Cell<Nsid>,
    /// Namespaces that came while no lane was idle.
    guests: RefCell<Vec<Nsid>>,
}

impl Lanes {
    pub(super) fn new(pool: &Pool, limit: usize) -> Self {
        Self(std::array::from_fn(|_| Lane {
            budget: Budget::new(pool, limit / LANES),
            user: Cell::new(Nsid::NONE),
            guests: RefCell::default(),
        }))
    }

    #[inline]
    pub(super) fn budget(&self, nsid: Nsid) -> &Budget {
        let own = self.0.iter().find(|lane| lane.user.get() == nsid);
        &own.unwrap_or_else(|| self.assign(nsid)).budget
    }

    fn assign(&self, nsid: Nsid) -> &Lane {
        // If a stalled namespace moved on from the lane that it shares, it would fill them all.
        let is_shared =
            |lane: &&Lane| !lane.budget.is_idle() && lane.guests.borrow().contains(&nsid);
        if let Some(shared) = self.0.iter().find(is_shared) {
            return shared;
        }
        self.0.iter().for_each(|lane| lane.guests.borrow_mut().retain(|&guest| guest != nsid));
        // A stalled lane fills up, so the emptiest is the safest one to share.
        let load = |lane: &&Lane| (!lane.budget.is_idle(), lane.budget.held());
        let emptiest = self.0.iter().min_by_key(load).unwrap_or(&self.0[0]);
        if emptiest.budget.is_idle() {
            emptiest.user.set(nsid);
            emptiest.guests.borrow_mut().clear();
        } else if nsid <= NamespaceConfig::MAX_NSID {
            emptiest.guests.borrow_mut().push(nsid);
        }
        emptiest
    }

    pub(super) fn set_owner(&self, owner: Owner) {
        self.0.iter().for_each(|lane| lane.budget.set_owner(owner));
    }

    pub(super) fn holds_buffers(&self) -> bool {
        self.0.iter().any(|lane| lane.budget.held() > 0)
    }

    /// How many buffers have come back so far.
    pub(super) fn returned(&self) -> u64 {
        self.0.iter().map(|lane| lane.budget.returned()).sum()
    }

    pub(super) fn others_are_waiting(&self) -> bool {
        let own = self.0.iter().filter(|lane| lane.budget.waits_for_pool()).count();
        self.0[0].budget.pool().waiters() > own
    }
}
