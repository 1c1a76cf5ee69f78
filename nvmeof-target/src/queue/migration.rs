//! Moving a busy queue to an idler worker.
//!
//! Nothing that runs can move. So the queue's new commands are held back until its old ones have
//! ended, and go with it. Its input is still read meanwhile, since that has the data of the old ones.

use std::pin::Pin;
use std::task::Context;
use std::time::{Duration, Instant};

use nvme_proto::Status;
use tokio::time::{Sleep, sleep};

use crate::command::Command;
use crate::model::balance::Assignment;

/// How many measurements in a row must find a better worker.
const PERSISTENCE: u8 = 4;
/// How many are ignored after a queue has failed to drain, as one with a stalled disk always does.
const REST: u8 = 150;
/// How long new commands may be held back. A queue that has not drained by then stays.
const DRAIN_TIME: Duration = Duration::from_millis(50);

/// Commands that have arrived but not started, and what the fabric found of each one's SGL.
pub(super) type Held = Vec<(Command, Result<(), Status>)>;

/// Decides when a queue leaves its worker.
#[derive(Default)]
pub(super) struct Migration {
    uneven: u8,
    resting: u8,
    /// Where it goes, and when it gives up.
    leaving: Option<(usize, Pin<Box<Sleep>>)>,
    pub(super) held: Held,
}

impl Migration {
    /// The worker that it is leaving for. Until this is `None` again, new commands are held.
    #[inline]
    pub(super) fn destination(&self) -> Option<usize> {
        self.leaving.as_ref().map(|(worker, _)| *worker)
    }

    /// Takes the queue's latest share of its worker's load.
    #[cold]
    pub(super) fn consider(&mut self, assignment: &Assignment, share: f32) {
        if self.resting > 0 {
            return self.resting -= 1;
        }
        let Some(worker) = assignment.better_worker(share) else { return self.uneven = 0 };
        self.uneven = self.uneven.saturating_add(1);
        if self.uneven >= PERSISTENCE && assignment.claim_move(worker, Instant::now()) {
            (self.uneven, self.leaving) = (0, Some((worker, Box::pin(sleep(DRAIN_TIME)))));
        }
    }

    pub(super) fn stay(&mut self) {
        self.leaving = None;
    }

    /// Stops leaving if that has taken too long, and says whether it has.
    pub(super) fn gives_up(&mut self, cx: &mut Context<'_>) -> bool {
        let late = self.leaving.take_if(|(_, deadline)| deadline.as_mut().poll(cx).is_ready());
        late.inspect(|_| self.resting = REST).is_some()
    }
}
