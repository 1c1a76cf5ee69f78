//! Whether to take a command whose in-capsule data may have to be set aside.
//!
//! Usually it can stay in the socket until the commands before it have buffers. But the buffers that
//! those wait for may be held by transfers whose data is behind it. Such a connection has to read
//! on, even if the shared memory is used up, and so they take turns to overcommit it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use nvmeof_transport::{Acquire, Permit};

use crate::CAPSULE_DATA_SIZE;
use crate::memory::{Memory, Peer};

/// In-capsule data that the target had no buffer for when it came.
pub(super) struct SetAside {
    pub(super) data: Box<[u8]>,
    permit: Option<Permit>,
}

/// What one connection has set aside.
#[derive(Default)]
pub(super) struct InCapsule {
    /// The bytes that have no permit.
    uncounted: usize,
    /// The permit that the next capsule was taken on.
    next: Option<Permit>,
    waiting: Option<Acquire>,
    overcommit: Option<Permit>,
}

impl InCapsule {
    pub(super) fn set_aside(&mut self, data: &[u8], memory: &Memory) -> SetAside {
        let permit = self.next.take().or_else(|| memory.try_set_aside(data.len()));
        self.uncounted += if permit.is_none() { data.len() } else { 0 };
        SetAside { data: data.into(), permit }
    }

    pub(super) fn release(&mut self, data: SetAside) {
        self.uncounted -= if data.permit.is_none() { data.data.len() } else { 0 };
        if !self.is_full() {
            *self = Self { uncounted: self.uncounted, ..Self::default() };
        }
    }

    /// One capsule is every connection's right: a fused pair needs that.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.uncounted > CAPSULE_DATA_SIZE
    }

    /// Waits until more may be set aside. The task is woken only for a turn to overcommit.
    #[cold]
    pub(super) fn poll_room(
        &mut self,
        cx: &mut Context<'_>,
        memory: &Memory,
        has_transfers: bool,
    ) -> Poll<()> {
        self.next = self.next.take().or_else(|| memory.try_set_aside(CAPSULE_DATA_SIZE));
        if self.next.is_some() || !has_transfers || memory.peer == Peer::Unauthenticated {
            self.stop_waiting();
            return if self.next.is_some() { Poll::Ready(()) } else { Poll::Pending };
        }
        if self.overcommit.is_none() {
            let turn = self.waiting.get_or_insert_with(|| memory.overcommit().acquire(1));
            self.overcommit = Some(ready!(Pin::new(turn).poll(cx)));
            self.stop_waiting();
        }
        Poll::Ready(())
    }

    /// Gives up its place in the line to overcommit, since it would not use its turn.
    pub(super) fn stop_waiting(&mut self) {
        self.waiting = None;
    }

    /// Whether it has a turn that another connection waits for.
    pub(super) fn holds_others_up(&self) -> bool {
        self.overcommit.as_ref().is_some_and(|permit| permit.quota().waiters() > 0)
    }
}
