//! The one place where a command waits for its share of a worker's memory.

use std::rc::Rc;

use nvmeof_io::{Owner, Pool, Reservation};
use tokio::sync::Semaphore;

use super::backlog::{Backlog, Share, Tenancies};
use super::lanes::Lanes;
use super::{Command, MAX_TRANSFER};
use crate::model::stats::TargetStats;

/// What one queue may hold.
pub(crate) struct Admission {
    lanes: Lanes,
    tenancies: Tenancies,
    /// Bytes that fused pairs may keep outside the pool while they wait for their second half.
    pub(super) fused_memory: Semaphore,
}

impl Admission {
    pub(crate) fn new(pool: &Pool, limit: usize) -> Self {
        let (lanes, fused_memory) = (Lanes::new(pool, limit), Semaphore::new(MAX_TRANSFER));
        Self { lanes, tenancies: Tenancies::default(), fused_memory }
    }

    /// Says whose data later buffers will hold.
    pub(crate) fn set_owner(&self, owner: Owner) {
        self.lanes.set_owner(owner);
    }

    pub(super) fn pool(&self) -> &Pool {
        self.lanes.pool()
    }

    /// A buffer as long as the command's SGL, if that needs no waiting.
    #[inline]
    pub(super) fn try_admit(&self, command: &Command) -> Option<Reservation> {
        self.lanes.budget(command.entry.nsid()).try_reserve(command.length)
    }

    /// A buffer as long as the command's SGL, for data that does not go to a backend.
    pub(super) async fn admit(&self, command: &Command) -> Reservation {
        self.lanes.budget(command.entry.nsid()).reserve(command.length).await
    }

    /// A buffer of `length` bytes for a backend, which counts against its namespace too.
    pub(super) async fn admit_to_backend(
        &self,
        command: &Command,
        length: usize,
        backlog: Rc<Backlog>,
        stats: &TargetStats,
    ) -> (Reservation, Share) {
        let budget = || self.lanes.budget(command.entry.nsid());
        self.tenancies.reserve(backlog, budget, length, stats).await
    }

    #[inline]
    pub(crate) fn holds_buffers(&self) -> bool {
        self.lanes.holds_buffers()
    }

    /// How many buffers have come back so far.
    pub(crate) fn returned(&self) -> u64 {
        self.lanes.returned()
    }

    pub(crate) fn holds_others_up(&self) -> bool {
        self.tenancies.hold_others_up() || self.lanes.others_are_waiting()
    }
}
