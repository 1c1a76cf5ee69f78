//! A connection's buffers, split so that a stalled namespace cannot hold them all.

use std::cell::{Cell, RefCell};

use nvmeof_io::{Budget, Owner, Pool};

use crate::{NamespaceConfig, Nsid};

const LANES: usize = 4;

/// A few budgets. A namespace stays in its own for as long as that holds or waits for buffers.
///
/// With more busy namespaces than lanes some share one, and a stalled one can hold those up.
pub(super) struct Lanes([Lane; LANES]);

struct Lane {
    budget: Budget,
    user: Cell<Option<Nsid>>,
    /// The namespaces that share it, if it has no single user. Each leaves when a lane is idle.
    guests: RefCell<Vec<Nsid>>,
}

impl Lanes {
    pub(super) fn new(pool: &Pool, limit: usize) -> Self {
        Self(std::array::from_fn(|_| Lane {
            budget: Budget::unproven(pool, limit / LANES),
            user: Cell::new(None),
            guests: RefCell::default(),
        }))
    }

    #[inline]
    pub(super) fn budget(&self, nsid: Nsid) -> &Budget {
        let own = self.0.iter().find(|lane| lane.user.get() == Some(nsid));
        &own.unwrap_or_else(|| self.assign(nsid)).budget
    }

    fn assign(&self, nsid: Nsid) -> &Lane {
        if let Some(idle) = self.0.iter().find(|lane| lane.budget.is_idle()) {
            self.0.iter().for_each(|lane| lane.guests.borrow_mut().retain(|&guest| guest != nsid));
            idle.guests.borrow_mut().clear();
            idle.user.set(Some(nsid));
            return idle;
        }
        // If a stalled namespace went from one shared lane to the next, it would fill them all.
        if let Some(shared) = self.0.iter().find(|lane| lane.guests.borrow().contains(&nsid)) {
            return shared;
        }
        // A stalled lane fills up, so the emptiest is the safest one to share.
        let emptiest = self.0.iter().min_by_key(|lane| lane.budget.held()).unwrap_or(&self.0[0]);
        let sharers = emptiest.user.take().into_iter().chain([nsid]);
        // An admin command can name any id, and those must not make the list grow.
        emptiest.guests.borrow_mut().extend(sharers.filter(|&it| it <= NamespaceConfig::MAX_NSID));
        emptiest
    }

    pub(super) fn pool(&self) -> &Pool {
        self.0[0].budget.pool()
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
        self.pool().waiters() > own
    }
}
