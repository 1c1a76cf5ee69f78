//! Receive buffers, and who has each of them: the device or us.

use std::io;
use std::ops::Deref;
use std::ptr;
use std::sync::Arc;

use nvmeof_transport::Error;
use parking_lot::Mutex;

use super::memory::{Registration, Slots};
use super::sys::*;
use super::{Completion, Domain, Issuer, check};

struct Shelf {
    slots: Slots,
    /// The slots that neither the device nor a `Received` has.
    free: Mutex<Vec<u16>>,
}

/// A message from the peer. Dropping it lets its receive be posted again.
pub(crate) struct Received {
    shelf: Arc<Shelf>,
    slot: u16,
    length: usize,
    invalidated: Option<u32>,
}

impl Received {
    /// The key of ours that the peer invalidated with this message.
    pub(crate) fn invalidated(&self) -> Option<u32> {
        self.invalidated
    }
}

impl Deref for Received {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the device is done with the slot, and is not given it again until we are dropped.
        unsafe { std::slice::from_raw_parts(self.shelf.slots.slot(self.slot.into()), self.length) }
    }
}

impl Drop for Received {
    #[inline]
    fn drop(&mut self) {
        self.shelf.free.lock().push(self.slot);
    }
}

#[derive(Clone, Copy)]
struct Posting {
    /// Which registration it was posted under.
    epoch: u16,
    /// `Ring::completed` at that time.
    time: u64,
}

/// The buffers of one receive queue.
pub(super) struct Ring {
    region: Registration,
    /// The registration of the epoch before this one, until it is revoked.
    old_region: Option<Registration>,
    shelf: Arc<Shelf>,
    issuer: Issuer,
    invalidation_flags: u32,
    epoch: u16,
    postings: Box<[Option<Posting>]>,
    /// How many receives have completed, and how many of them since the last `post`.
    pub(super) completed: u64,
    missing: usize,
    chain: Vec<(ibv_recv_wr, ibv_sge)>,
}

// SAFETY: the raw pointers are to thread-safe verbs objects, or unused between calls.
unsafe impl Send for Ring {}

impl Ring {
    pub(super) fn new(domain: &Arc<Domain>, count: u16, size: usize) -> io::Result<Self> {
        let slots = Slots::new(count.into(), size);
        Ok(Self {
            // SAFETY: the field is dropped before `shelf`.
            region: unsafe { Registration::new(domain, slots.memory, IBV_ACCESS_LOCAL_WRITE) }?,
            old_region: None,
            shelf: Arc::new(Shelf { slots, free: Mutex::new((0..count).collect()) }),
            issuer: Issuer::unique(),
            invalidation_flags: domain.device.invalidation_flags(),
            epoch: 0,
            postings: vec![None; count.into()].into(),
            completed: 0,
            missing: count.into(),
            chain: Vec::with_capacity(count.into()),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.postings.len()
    }

    /// Posts every free slot as one chain, and says whether there was any.
    ///
    /// # Safety
    ///
    /// `queue` is alive, in this ring's domain, and what `post` expects.
    #[inline]
    pub(super) unsafe fn post<Queue>(
        &mut self,
        post: PostReceive<Queue>,
        queue: *mut Queue,
    ) -> io::Result<bool> {
        if self.missing == 0 {
            return Ok(false);
        }
        let (slots, lkey) = (&self.shelf.slots, self.region.local_key());
        self.chain.clear();
        for slot in self.shelf.free.lock().drain(..) {
            self.postings[usize::from(slot)] =
                Some(Posting { epoch: self.epoch, time: self.completed });
            let wr_id = self.issuer.request_id(u32::from(self.epoch) << 16 | u32::from(slot));
            let addr = slots.slot(slot.into()).expose_provenance() as u64;
            self.chain.push((
                ibv_recv_wr { wr_id, num_sge: 1, ..Default::default() },
                ibv_sge { addr, length: slots.slot_size as u32, lkey },
            ));
        }
        self.missing -= self.chain.len();
        let mut first = ptr::null_mut();
        for (request, element) in self.chain.iter_mut().rev() {
            (request.next, request.sg_list) = (first, element);
            first = request;
        }
        if first.is_null() {
            return Ok(false);
        }
        let mut refused = ptr::null_mut();
        // SAFETY: the chain is whole, and nothing reads its slots until they complete.
        check("post receives", unsafe { post(queue, first, &raw mut refused) })?;
        Ok(true)
    }

    #[inline]
    pub(super) fn issued(&self, completion: &Completion) -> bool {
        self.issuer.recognize(completion.0.wr_id).is_some()
    }

    /// Takes a slot back from the device.
    #[inline]
    pub(super) fn complete(&mut self, completion: Completion) -> Result<Received, Error> {
        let entry = &completion.0;
        let posted = self.issuer.recognize(entry.wr_id).and_then(|number| {
            let (epoch, slot) = ((number >> 16) as u16, number as u16);
            let posting = self.postings.get_mut(usize::from(slot))?;
            posting.take_if(|posting| posting.epoch == epoch).map(|_| slot)
        });
        let slot = posted.ok_or_else(|| Error::protocol("a capsule took too long to arrive"))?;
        self.completed += 1;
        self.missing += 1;
        let received = Received {
            shelf: Arc::clone(&self.shelf),
            slot,
            length: (entry.byte_len as usize).min(self.shelf.slots.slot_size),
            invalidated: (entry.wc_flags & self.invalidation_flags != 0)
                .then_some(entry.invalidated_rkey),
        };
        completion.outcome().map(|()| received)
    }

    /// Whether a slot that was posted before `completed` reached `time` is still out.
    pub(super) fn has_posting_before(&self, time: u64) -> bool {
        self.postings.iter().flatten().any(|posting| posting.time < time)
    }

    /// Registers the same memory again, and posts under the new key from now on.
    pub(super) fn begin_epoch(&mut self, domain: &Arc<Domain>) -> io::Result<()> {
        if self.old_region.is_none() {
            let memory = self.shelf.slots.memory;
            // SAFETY: both fields are dropped before `shelf`.
            let region = unsafe { Registration::new(domain, memory, IBV_ACCESS_LOCAL_WRITE) }?;
            self.old_region = Some(std::mem::replace(&mut self.region, region));
            self.epoch = self.epoch.wrapping_add(1);
        }
        Ok(())
    }

    /// Revokes the old key, which frees the slots that are still out under it. Returns their count.
    pub(super) fn end_old_epoch(&mut self) -> io::Result<usize> {
        let Some(old_region) = self.old_region.take() else { return Ok(0) };
        old_region.end()?;
        let old_epoch = self.epoch.wrapping_sub(1);
        let mut free = self.shelf.free.lock();
        let before = free.len();
        for (slot, posting) in (0..=u16::MAX).zip(&mut self.postings) {
            free.extend(posting.take_if(|posting| posting.epoch == old_epoch).map(|_| slot));
        }
        self.missing += free.len() - before;
        Ok(free.len() - before)
    }
}
