//! Waiting in line for a permit.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use super::{LAST, Permit, Quota, State};

/// The future of [`Quota::acquire`]. It has a place in line from when it is first polled.
#[derive(Debug)]
#[must_use]
pub struct Acquire {
    quota: Quota,
    amount: usize,
    /// Its ticket in the line of `quota`.
    ticket: Option<u64>,
    /// The ancestor that holds it up, and its ticket there, which it keeps if it moves to another.
    above: Option<(Quota, u64)>,
}

pub(super) struct Waiter {
    ticket: u64,
    /// The quota that it asked.
    pub(super) quota: Quota,
    pub(super) waker: Waker,
}

impl Acquire {
    pub(super) fn new(quota: Quota, amount: usize) -> Self {
        Self { quota, amount, ticket: None, above: None }
    }

    /// Polls it, with a way past others who stall.
    ///
    /// If its quota holds nothing and one above is full, `reserve` may supply a permit from
    /// elsewhere. That also counts against this quota, though not its ancestors, so a quota has only
    /// one such permit at a time. The task is not woken when a reserve fills up again.
    ///
    /// # Panics
    ///
    /// If that permit is too small, 4 GiB too large, or itself came from a reserve.
    pub fn poll_or(
        &mut self,
        cx: &mut Context<'_>,
        reserve: impl FnOnce() -> Option<Permit>,
    ) -> Poll<Permit> {
        let permit = self.take_or_wait(cx.waker()).or_else(|| {
            let may_borrow = self.above.is_some() && self.quota.held() == 0;
            Some(may_borrow.then(reserve)??.lend(&self.quota, self.amount))
        });
        let Some(permit) = permit else { return Poll::Pending };
        self.leave();
        Poll::Ready(permit)
    }

    fn take_or_wait(&mut self, waker: &Waker) -> Option<Permit> {
        let mut state = self.quota.0.tree.state.lock();
        state.tickets += 1;
        let ticket = self.ticket.unwrap_or(state.tickets);
        let turn = self.above.as_ref().map_or(state.tickets, |(_, turn)| *turn);
        let full = match self.quota.take(self.amount, ticket, turn, &mut state) {
            Ok(permit) => return Some(permit),
            Err(full) => full,
        };
        state.waiters += usize::from(self.ticket.replace(ticket).is_none());
        self.quota.join_line(ticket, &self.quota, waker, &state);
        let before = self.above.take();
        if *full != self.quota {
            full.join_line(turn, &self.quota, waker, &state);
            self.above = Some((full.clone(), turn));
        }
        drop(state);
        if let Some((before, turn)) = before.filter(|(before, _)| before != full) {
            before.leave_line(turn);
        }
        None
    }

    fn leave(&mut self) {
        if let Some((above, turn)) = self.above.take() {
            above.leave_line(turn);
        }
        if let Some(ticket) = self.ticket.take() {
            self.quota.0.tree.state.lock().waiters -= 1;
            self.quota.leave_line(ticket);
        }
    }
}

impl Future for Acquire {
    type Output = Permit;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Permit> {
        self.poll_or(cx, || None)
    }
}

impl Drop for Acquire {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Quota {
    fn join_line(&self, ticket: u64, quota: &Self, waker: &Waker, _locked: &State) {
        let mut line = self.0.line.lock();
        match line.binary_search_by_key(&ticket, |waiter| waiter.ticket) {
            Ok(at) => line[at].waker.clone_from(waker),
            Err(at) => {
                line.insert(at, Waiter { ticket, quota: quota.clone(), waker: waker.clone() })
            }
        }
        self.0.first.store(line[0].ticket, Relaxed);
    }

    fn leave_line(&self, ticket: u64) {
        let (state, mut line) = (self.0.tree.state.lock(), self.0.line.lock());
        let at = line.partition_point(|waiter| waiter.ticket < ticket);
        let _waiter = line.remove(at);
        self.0.first.store(line.front().map_or(LAST, |waiter| waiter.ticket), Relaxed);
        drop((line, state));
        if at == 0 {
            self.wake_first();
        }
    }
}
