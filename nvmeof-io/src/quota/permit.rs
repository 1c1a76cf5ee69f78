//! What a quota grants.

use std::sync::atomic::Ordering::Relaxed;

use super::Quota;
use crate::pages::{Owner, Pages};

/// An amount that counts against a [`Quota`] until this is dropped, on any thread.
#[derive(Debug)]
#[must_use]
pub struct Permit {
    quota: Quota,
    /// The quota that could not grant it, if it is from a reserve.
    borrower: Option<Quota>,
    amount: usize,
    /// What counts beside `amount`.
    excess: u32,
    first_page: u32,
}

impl Permit {
    /// Under a pool, the `cost` bytes from `first_page` must be this permit's alone.
    #[inline]
    pub(super) fn new(quota: Quota, amount: usize, cost: usize, first_page: u32) -> Self {
        Self { quota, borrower: None, amount, excess: (cost - amount) as u32, first_page }
    }

    /// Makes it serve a request to `borrower` for `amount`.
    pub(super) fn lend(mut self, borrower: &Quota, amount: usize) -> Self {
        assert!(self.borrower.is_none(), "a reserve is not itself borrowed");
        assert!(amount <= self.amount, "a reserve grants at least what was asked for");
        self.excess = (self.cost() - amount).try_into().expect("a reserve grants little more");
        (self.amount, self.borrower) = (amount, Some(borrower.clone()));
        let _state = borrower.0.tree.state.lock();
        borrower.charge(amount);
        self
    }

    /// The quota that granted it.
    pub fn quota(&self) -> &Quota {
        &self.quota
    }

    /// How much was asked for.
    #[inline]
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Its pool's memory, its first page there, and whom that is for.
    #[inline]
    pub(crate) fn place(&self) -> Option<(&Pages, usize, Owner)> {
        let owner = self.borrower.as_ref().unwrap_or(&self.quota).0.owner.load(Relaxed);
        Some((self.quota.pages()?, self.first_page as usize, Owner(owner)))
    }

    #[inline]
    pub(crate) fn cost(&self) -> usize {
        self.amount + self.excess as usize
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        let mut state = self.quota.0.tree.state.lock();
        if self.quota.pages().is_some() {
            state.free_pages.give_back(self.first_page, self.cost());
        }
        self.quota.path().for_each(|it| it.credit(self.cost()));
        drop(state);
        self.quota.path().for_each(Quota::wake_first);
        if let Some(borrower) = &self.borrower {
            let state = borrower.0.tree.state.lock();
            borrower.credit(self.amount);
            drop(state);
            borrower.wake_first();
        }
    }
}
