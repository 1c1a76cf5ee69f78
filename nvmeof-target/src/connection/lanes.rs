//! A connection's buffers, split so that a stalled namespace cannot hold them all.

use std::cell::Cell;

use nvmeof_transport::{Budget, Owner, Pool};

use crate::Nsid;

const LANES: usize = 4;

/// A few budgets. A namespace keeps its own for as long as it has buffers in it.
pub(super) struct Lanes([Lane; LANES]);

struct Lane {
    budget: Budget,
    user: Cell<Nsid>,
}

impl Lanes {
    pub(super) fn new(pool: &Pool, limit: usize) -> Self {
        Self(std::array::from_fn(|_| Lane {
            budget: Budget::new(pool, limit / LANES),
            user: Cell::new(Nsid::NONE),
        }))
    }

    #[inline]
    pub(super) fn budget(&self, nsid: Nsid) -> &Budget {
        if let Some(own) = self.0.iter().find(|lane| lane.user.get() == nsid) {
            return &own.budget;
        }
        // A stalled lane fills up, so the emptiest is the safest one to share.
        let emptiest = self.0.iter().min_by_key(|lane| lane.budget.held()).unwrap_or(&self.0[0]);
        if emptiest.budget.held() == 0 {
            emptiest.user.set(nsid);
        }
        &emptiest.budget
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
        self.0[0].budget.pool().is_exhausted()
    }
}
