//! A shared receive queue that gets back the receives that dying queue pairs took with them.
//!
//! A queue pair that dies in the middle of a message may never complete its receive, and not every
//! device says when the last completion has come. So we watch for a receive that the rest of the
//! ring has lapped. It cannot just be posted again, since a slow but living peer may be filling it.
//! Instead the ring is registered under a second key, and some laps later the first is revoked.
//! From then on the device cannot touch what is still out under the first.

use std::collections::VecDeque;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use nvmeof_transport::Error;

use super::events::Events;
use super::receive::Ring;
use super::sys::*;
use super::{Completion, Domain, Received, created, provided};

/// A receive that has been out for this many laps of the ring is taken for lost.
const LAPS: u64 = 3;

/// The part of a shared receive queue that its queue pairs keep alive.
pub(crate) struct RawSharedQueue {
    pub(super) raw: NonNull<ibv_srq>,
    pub(super) domain: Arc<Domain>,
}

// SAFETY: verbs objects are thread-safe.
unsafe impl Send for RawSharedQueue {}
// SAFETY: as above.
unsafe impl Sync for RawSharedQueue {}

impl Drop for RawSharedQueue {
    fn drop(&mut self) {
        // SAFETY: no queue pair uses the queue.
        unsafe { (self.domain.device.library.ibv_destroy_srq)(self.raw.as_ptr()) };
    }
}

/// A shared receive queue and its buffers. Time is counted in completed receives.
pub(crate) struct SharedReceives {
    pub(crate) queue: Arc<RawSharedQueue>,
    ring: Ring,
    events: Events,
    /// When each queue pair left that may have taken a receive with it.
    departures: VecDeque<u64>,
    next_audit: u64,
    is_recovering: bool,
}

impl SharedReceives {
    /// Makes the queue, with all its receives posted.
    pub(crate) fn new(domain: &Arc<Domain>, count: u16, size: usize) -> io::Result<Self> {
        let ring = Ring::new(domain, count, size)?;
        // A lost receive keeps its place in the driver's queue, so that needs places to spare.
        let max_wr = (2 * usize::from(count)).min(domain.device.max_shared_receives()) as u32;
        let mut shape = ibv_srq_init_attr { max_wr, max_sge: 1, ..Default::default() };
        // SAFETY: the domain is alive.
        let raw =
            unsafe { (domain.device.library.ibv_create_srq)(domain.raw.as_ptr(), &raw mut shape) };
        let raw = created("create a shared receive queue", raw)?;
        let mut this = Self {
            queue: Arc::new(RawSharedQueue { raw, domain: Arc::clone(domain) }),
            ring,
            events: Events::of(&domain.device, raw),
            departures: VecDeque::new(),
            next_audit: 0,
            is_recovering: false,
        };
        this.post()?;
        Ok(this)
    }

    pub(crate) fn len(&self) -> usize {
        self.ring.len()
    }

    /// Why it is of no more use, if the device has said so.
    pub(crate) fn failure(&self) -> Option<io::Error> {
        self.events.failure()
    }

    /// Whether half of the receives would be left if one more queue pair joined, and every queue
    /// pair that could be sitting on one did.
    pub(crate) fn has_room(&self) -> bool {
        Arc::strong_count(&self.queue) + self.departures.len() <= self.len() / 2
    }

    /// Notes that one of its queue pairs was destroyed.
    pub(crate) fn note_departure(&mut self) {
        self.departures.push_back(self.ring.completed);
    }

    /// Posts the receives that are free, and says whether there were any.
    #[inline]
    pub(crate) fn post(&mut self) -> io::Result<bool> {
        let post = provided(self.queue.domain.device.operations.post_srq_recv)?;
        // SAFETY: the queue is alive, and was made in the ring's domain.
        unsafe { self.ring.post(post, self.queue.raw.as_ptr()) }
    }

    /// Whether `completion` is that of one of these receives.
    #[inline]
    pub(crate) fn issued(&self, completion: &Completion) -> bool {
        self.ring.issued(completion)
    }

    #[inline]
    pub(crate) fn complete(&mut self, completion: Completion) -> Result<Received, Error> {
        self.ring.complete(completion)
    }

    /// Looks for lost receives now and then, and returns how many it has just got back. Call it
    /// after draining the completion queues.
    #[inline]
    pub(crate) fn audit(&mut self) -> io::Result<usize> {
        let now = self.ring.completed;
        if self.departures.is_empty() || now < self.next_audit {
            return Ok(0);
        }
        let patience = LAPS * self.len() as u64;
        self.next_audit = now + patience;
        if std::mem::take(&mut self.is_recovering) {
            return self.ring.end_old_epoch();
        }
        let long_ago = now.saturating_sub(patience);
        if self.ring.has_posting_before(long_ago) {
            self.ring.begin_epoch(&self.queue.domain)?;
            self.is_recovering = true;
        } else {
            self.departures.retain(|&time| time >= long_ago);
        }
        Ok(0)
    }
}
