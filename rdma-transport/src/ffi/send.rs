//! The send queue: work requests are staged, then posted together with one doorbell.

use std::collections::VecDeque;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use nvmeof_transport::{Buffer, Error};

use super::memory::{Pinned, Registration, Slots};
use super::staging::Staging;
use super::sys::*;
use super::{Completion, Domain, Issuer, Role, check, provided, siw};

/// The longest run of work requests without a signalled one.
const MAX_UNSIGNALLED: usize = 32;
/// Room in a send queue for finished requests that no completion has told of yet.
pub(crate) const SPARE_SENDS: usize = MAX_UNSIGNALLED;

/// A place in the memory of the side that gave out `key`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u32,
}

/// What a send queue has done so far.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SendCounts {
    pub(crate) requests: u64,
    pub(crate) doorbells: u64,
    pub(crate) signalled: u64,
}

/// What a work request holds until it is known to be done.
#[derive(Default)]
pub(super) struct Held {
    pub(super) buffer: Option<Pinned>,
    /// Gives the buffer back to the caller under this name. Without one it is dropped.
    pub(super) token: Option<u16>,
    /// Whether it holds a part of the staging ring.
    pub(super) is_part: bool,
}

/// Lives inside a queue pair, which is destroyed before this is dropped.
pub(super) struct SendQueue {
    /// Every request that is staged or posted, and not known to be done, oldest first.
    held: VecDeque<Held>,
    staged: Vec<(ibv_send_wr, [ibv_sge; 2])>,
    /// A slot for the message of each request.
    message_region: Registration,
    messages: Slots,
    next_slot: usize,
    /// Only a target on iWARP has one.
    staging: Option<Staging>,
    queue_pair: NonNull<ibv_qp>,
    pub(super) domain: Arc<Domain>,
    issuer: Issuer,
    /// The number of the oldest request in `held`.
    oldest: u32,
    capacity: usize,
    max_inline: usize,
    is_soft_iwarp: bool,
    unsignalled: usize,
    /// A request since the last signalled one holds a buffer.
    owes_signal: bool,
    counts: SendCounts,
}

// SAFETY: the raw pointers are to thread-safe verbs objects, or to memory that this owns.
unsafe impl Send for SendQueue {}

impl SendQueue {
    /// # Safety
    ///
    /// `queue_pair` is in `domain`, is alive whenever a method is called, and is destroyed before
    /// the result is dropped.
    pub(super) unsafe fn new(
        queue_pair: NonNull<ibv_qp>,
        domain: &Arc<Domain>,
        capacity: usize,
        message_size: usize,
        max_inline: usize,
    ) -> io::Result<Self> {
        let messages = Slots::new(capacity, message_size);
        let is_staged = domain.role == Role::Target && domain.device.is_iwarp();
        let staging = is_staged.then(|| Staging::new(domain)).transpose()?;
        Ok(Self {
            held: VecDeque::with_capacity(capacity),
            staged: Vec::with_capacity(capacity),
            // SAFETY: the field is dropped before `messages`.
            message_region: unsafe { Registration::new(domain, messages.memory, 0) }?,
            messages,
            next_slot: 0,
            staging,
            queue_pair,
            domain: Arc::clone(domain),
            issuer: Issuer::unique(),
            oldest: 0,
            capacity,
            max_inline,
            is_soft_iwarp: domain.device.is_soft_iwarp(),
            unsignalled: 0,
            owes_signal: false,
            counts: SendCounts::default(),
        })
    }

    /// How many more requests fit.
    #[inline]
    pub(super) fn room(&self) -> usize {
        if self.is_midway() { 0 } else { self.capacity - self.held.len() }
    }

    /// Whether a transfer waits for [`resume`](Self::resume).
    #[inline]
    pub(super) fn is_midway(&self) -> bool {
        self.staging.as_ref().is_some_and(Staging::is_midway)
    }

    /// Stages as much of an unfinished transfer as there is room for.
    #[inline]
    pub(super) fn resume(&mut self) {
        while let Some(staging) = &mut self.staging
            && self.held.len() < self.capacity
            && let Some((request, element)) = staging.next_part()
        {
            self.stage(request, [element; 2], Held { is_part: true, ..Held::default() });
            // The ring is free again only after a completion.
            self.signal_last();
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.held.is_empty()
    }

    pub(super) fn counts(&self) -> SendCounts {
        self.counts
    }

    #[inline]
    pub(super) fn transfer(
        &mut self,
        opcode: u32,
        buffer: Buffer,
        remote: Remote,
        token: Option<u16>,
    ) -> io::Result<()> {
        self.check_room()?;
        if let Some(staging) = &mut self.staging {
            staging.begin(buffer, remote, token);
            self.resume();
            return Ok(());
        }
        let buffer = self.domain.pin(buffer)?;
        let request = ibv_send_wr {
            opcode,
            num_sge: 1,
            remote_addr: remote.address,
            rkey: remote.key,
            ..Default::default()
        };
        let elements = [buffer.element(), ibv_sge::default()];
        self.stage(request, elements, Held { buffer: Some(buffer), token, is_part: false });
        // The target can start on this data while that of later READs is on its way.
        if opcode == IBV_WR_RDMA_READ {
            self.signal_last();
        }
        Ok(())
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        message: &[u8],
        data: Option<(Buffer, u16)>,
        invalidate: Option<u32>,
    ) -> io::Result<()> {
        self.check_room()?;
        assert!(message.len() <= self.messages.slot_size);
        let slot = self.messages.slot(self.next_slot);
        // SAFETY: the message fits, and there is room, so the slot's last request is done.
        unsafe { slot.copy_from_nonoverlapping(message.as_ptr(), message.len()) };
        let (addr, lkey) = (slot.expose_provenance() as u64, self.message_region.local_key());
        let mut elements = [ibv_sge { addr, length: message.len() as u32, lkey }; 2];
        let mut request = ibv_send_wr {
            opcode: if invalidate.is_some() { IBV_WR_SEND_WITH_INV } else { IBV_WR_SEND },
            invalidate_rkey: invalidate.unwrap_or(0),
            num_sge: 1,
            ..Default::default()
        };
        let mut held = Held::default();
        if let Some((buffer, token)) = data {
            let buffer = self.domain.pin(buffer)?;
            (request.num_sge, elements[1]) = (2, buffer.element());
            held = Held { buffer: Some(buffer), token: Some(token), is_part: false };
        } else if message.len() <= self.max_inline {
            request.send_flags = IBV_SEND_INLINE;
        }
        self.stage(request, elements, held);
        Ok(())
    }

    /// Makes sure that a completion will follow all that was staged or posted, if there is room.
    pub(super) fn request_completion(&mut self) {
        if self.unsignalled > 0 && self.staged.is_empty() && self.room() > 0 {
            // A WRITE of no bytes needs no key, and the peer does not see it.
            let nothing = ibv_send_wr { opcode: IBV_WR_RDMA_WRITE, ..Default::default() };
            self.stage(nothing, Default::default(), Held::default());
        }
        self.signal_last();
    }

    /// Breaks the last staged message, so that only the packets of its data are sent.
    #[cfg(test)]
    pub(super) fn spoil_last(&mut self) {
        let [message, data] = &mut self.staged.last_mut().expect("a message is staged").1;
        (*message, *data) = (*data, ibv_sge { lkey: u32::MAX, ..*message });
    }

    #[inline]
    pub(super) fn check_room(&self) -> io::Result<()> {
        if self.room() > 0 { Ok(()) } else { Err(io::Error::other("the RDMA send queue is full")) }
    }

    /// Adds a request, after `check_room`. All that it refers to must be in `held`, or otherwise
    /// live until it is done.
    #[inline]
    pub(super) fn stage(&mut self, mut request: ibv_send_wr, elements: [ibv_sge; 2], held: Held) {
        request.wr_id = self.issuer.request_id(self.oldest.wrapping_add(self.held.len() as u32));
        self.owes_signal |= held.buffer.is_some();
        self.held.push_back(held);
        self.staged.push((request, elements));
        self.next_slot = if self.next_slot + 1 == self.capacity { 0 } else { self.next_slot + 1 };
        self.unsignalled += 1;
        // A queue that is nearly full must have a completion coming.
        if self.unsignalled >= MAX_UNSIGNALLED.min(self.capacity / 4) {
            self.signal_last();
        }
    }

    #[inline]
    fn signal_last(&mut self) {
        if self.unsignalled > 0
            && let Some((request, _)) = self.staged.last_mut()
        {
            request.send_flags |= IBV_SEND_SIGNALED;
            (self.unsignalled, self.owes_signal) = (0, false);
            self.counts.signalled += 1;
        }
    }

    #[inline]
    pub(super) fn post(&mut self) -> io::Result<()> {
        if self.staged.is_empty() {
            return Ok(());
        }
        let post = provided(self.domain.device.operations.post_send)?;
        if self.owes_signal {
            self.signal_last();
        }
        if self.is_soft_iwarp {
            self.staged.iter_mut().for_each(|(request, elements)| siw::adapt(request, elements));
        }
        let (mut first, mut refused) = (ptr::null_mut(), ptr::null_mut());
        for (request, elements) in self.staged.iter_mut().rev() {
            (request.next, request.sg_list) = (first, elements.as_mut_ptr());
            first = request;
        }
        // SAFETY: the chain is whole, and `held` keeps its memory even if only some is posted.
        let result = unsafe { post(self.queue_pair.as_ptr(), first, &raw mut refused) };
        self.counts.requests += self.staged.len() as u64;
        self.counts.doorbells += 1;
        self.staged.clear();
        check("post work requests", result)
    }

    /// Ends the request that `completion` is about and, as they finish in order, all before it.
    #[inline]
    pub(super) fn complete(
        &mut self,
        completion: Completion,
        mut give_back: impl FnMut(u16, Buffer),
    ) -> Result<(), Error> {
        completion.outcome()?;
        let position = self.issuer.recognize(completion.0.wr_id);
        let position = position.map(|number| number.wrapping_sub(self.oldest) as usize);
        let position = position
            .filter(|&position| position < self.held.len() - self.staged.len())
            .ok_or_else(|| io::Error::other("the RDMA device completed an unknown request"))?;
        // Each part has a completion of its own, before which its data may not have come.
        if self.staging.is_some() && self.held.range(..position).any(|held| held.is_part) {
            return Err(io::Error::other("the RDMA device completed requests out of order").into());
        }
        self.oldest = self.oldest.wrapping_add(position as u32 + 1);
        for held in self.held.drain(..=position) {
            if let Held { buffer: Some(buffer), token: Some(token), .. } = held {
                give_back(token, buffer.unpin()?);
            } else if held.is_part
                && let Some((buffer, token)) = self.staging.as_mut().and_then(Staging::finish_part)
            {
                give_back(token, buffer);
            }
        }
        Ok(())
    }
}
