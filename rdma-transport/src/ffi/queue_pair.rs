//! A reliable connection: an id, its queue pair, and all memory that the pair may touch.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{Context, Poll};

use nvmeof_transport::{Buffer, Error};

use super::completion::RawCompletionQueue;
use super::events::Events;
use super::mapping::Mapping;
use super::receive::Ring;
use super::send::{SendCounts, SendQueue};
use super::shared_receive::RawSharedQueue;
use super::sys::*;
use super::{
    Access, Completion, Device, Domain, Id, IdEvent, Received, Remote, check, created, provided,
};

/// The most retries that can be asked for. While the peer has no receive, it means "for ever".
const RETRIES: u8 = 7;
/// Tells a peer that found no receive to try again in 0.64 ms. The default is 655 ms.
const RNR_TIMER: u8 = 12;

/// Where a queue pair's messages arrive.
pub(crate) enum Receives {
    Own { count: u16, size: usize },
    Shared(Arc<RawSharedQueue>),
}

/// The sizes of a queue pair.
pub(crate) struct Shape {
    /// Work requests in the send queue, at least 4.
    pub(crate) sends: usize,
    /// The longest message, not counting data that is sent with it.
    pub(crate) message_size: usize,
    /// Whether data is sent with messages.
    pub(crate) gathers: bool,
    pub(crate) receives: Receives,
    /// How many buffers can be mapped at a time.
    pub(crate) mappings: u16,
    /// Whether through memory windows if the device has them, or else by registering each.
    pub(crate) windows: bool,
}

/// Destroys the queue pair before anything that it was made from.
struct Handle {
    raw: NonNull<ibv_qp>,
    id: Id,
    domain: Arc<Domain>,
    _completions: Arc<RawCompletionQueue>,
    shared_receives: Option<Arc<RawSharedQueue>>,
}

// SAFETY: verbs objects are thread-safe.
unsafe impl Send for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the id is alive and has this queue pair.
        unsafe { (self.domain.device.library.rdma_destroy_qp)(self.id.as_ptr()) }
    }
}

/// One end of a connection.
pub(crate) struct QueuePair {
    // The order matters: the queue pair is destroyed before any memory is freed.
    handle: Handle,
    mappings: Box<[Mapping]>,
    sends: SendQueue,
    receives: Option<Ring>,
    events: Events,
    is_disconnected: bool,
}

impl QueuePair {
    /// Makes a queue pair on `id`, with its own receives posted.
    pub(crate) fn new(
        mut id: Id,
        domain: &Arc<Domain>,
        completions: &Arc<RawCompletionQueue>,
        shape: Shape,
    ) -> io::Result<Self> {
        let device = &domain.device;
        assert!(id.device().is_some_and(|own| Arc::ptr_eq(own, device)));
        assert!(Arc::ptr_eq(&completions.device, device));
        let (receives, shared_receives) = match shape.receives {
            Receives::Own { count, size } => (Some(Ring::new(domain, count, size)?), None),
            Receives::Shared(shared) => (None, Some(shared)),
        };
        let windows = shape.windows && domain.has_windows;
        let mappings = (0..shape.mappings).map(|_| Mapping::new(domain, windows));
        let mappings = mappings.collect::<io::Result<_>>()?;

        let mut create = |max_inline: usize| {
            let mut attributes = ibv_qp_init_attr {
                send_cq: completions.raw,
                recv_cq: completions.raw,
                srq: shared_receives.as_ref().map_or(ptr::null_mut(), |queue| queue.raw.as_ptr()),
                max_send_wr: shape.sends as u32,
                max_recv_wr: receives.as_ref().map_or(0, |ring| ring.len() as u32),
                max_send_sge: 1 + u32::from(shape.gathers || device.is_soft_iwarp()),
                max_recv_sge: receives.is_some().into(),
                max_inline_data: max_inline as u32,
                qp_type: IBV_QPT_RC,
                ..Default::default()
            };
            // SAFETY: all these objects are alive and of one device, and `Handle` keeps them.
            check("create a queue pair", unsafe {
                (device.library.rdma_create_qp)(
                    id.as_ptr(),
                    domain.raw.as_ptr(),
                    &raw mut attributes,
                )
            })
            .map(|()| max_inline)
        };
        // No attribute tells how much a device can send inline.
        let max_inline = create(shape.message_size).or_else(|_| create(0))?;
        // SAFETY: the id is alive.
        let raw = created("create a queue pair", unsafe { (*id.as_ptr()).qp })?;
        let handle = Handle {
            raw,
            id,
            domain: Arc::clone(domain),
            _completions: Arc::clone(completions),
            shared_receives,
        };
        // SAFETY: both go into `Self`, which drops the handle first.
        let sends =
            unsafe { SendQueue::new(raw, domain, shape.sends, shape.message_size, max_inline) }?;
        let events = Events::of(device, raw);
        let mut this = Self { handle, mappings, sends, receives, events, is_disconnected: false };
        this.post_receives()?;
        Ok(this)
    }

    /// The number that its completions carry.
    pub(crate) fn number(&self) -> u32 {
        // SAFETY: the queue pair is alive.
        unsafe { self.handle.raw.as_ref().qp_num }
    }

    #[inline]
    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.handle.domain.device
    }

    pub(crate) fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<IdEvent>> {
        self.handle.id.poll_event(cx)
    }

    /// Why it is of no more use, if the device has said so other than by a completion.
    pub(crate) fn failure(&self) -> Option<io::Error> {
        self.events.failure()
    }

    /// Waits, after `disconnect`, until it will complete no more shared receives. Software RoCE
    /// never says so.
    pub(crate) fn last_wqe(&self) -> impl Future<Output = ()> + use<> {
        let is_reported = self.shares_receives() && !self.device().is_soft_roce();
        let event = is_reported.then(|| self.events.last_wqe());
        async {
            if let Some(event) = event {
                event.await;
            }
        }
    }

    /// Asks for a connection, on which we answer and issue so many RDMA READs at a time.
    pub(crate) fn connect(&mut self, data: &[u8], answered: u8, issued: u8) -> io::Result<()> {
        let mut parameters = self.parameters(data, answered, issued);
        let connect = self.device().library.rdma_connect;
        // SAFETY: the id is alive, and `data` is at least as long as the parameters say.
        check("connect", unsafe { connect(self.handle.id.as_ptr(), &raw mut parameters) })
    }

    /// Accepts the request that the id came with, after `make_ready`.
    pub(crate) fn accept(&mut self, data: &[u8], reads: u8) -> io::Result<()> {
        let mut parameters = self.parameters(data, 0, reads);
        let (accept, id) = (self.device().library.rdma_accept, self.handle.id.as_ptr());
        // SAFETY: as in `connect`. An id without a queue pair accepts for the one that the
        // parameters name, and leaves its state alone.
        check("accept a connection", unsafe {
            (*id).qp = ptr::null_mut();
            let result = accept(id, &raw mut parameters);
            (*id).qp = self.handle.raw.as_ptr();
            result
        })?;
        self.handle.id.refusal = None;
        Ok(())
    }

    /// Prepares to issue `reads` RDMA READs at a time, and to answer none.
    ///
    /// `rdma_accept` would do this, but it takes the traffic class from the peer's request, allows
    /// remote access, and makes the peer wait long for a receive.
    pub(crate) fn make_ready(&mut self, reads: u8, tos: Option<u8>) -> io::Result<()> {
        // There the kernel does it, and the traffic class is the listener's.
        if self.device().is_iwarp() {
            return Ok(());
        }
        let library = self.device().library;
        for qp_state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            let (mut attributes, mut mask) = (ibv_qp_attr { qp_state, ..Default::default() }, 0);
            // SAFETY: the id is alive, and `attributes` is as large as the C structure.
            check("prepare a queue pair", unsafe {
                (library.rdma_init_qp_attr)(
                    self.handle.id.as_ptr(),
                    &raw mut attributes,
                    &raw mut mask,
                )
            })?;
            // The mask picks those that apply to this step.
            attributes.qp_access_flags = 0;
            attributes.max_dest_rd_atomic = 0;
            attributes.max_rd_atomic = reads;
            attributes.min_rnr_timer = RNR_TIMER;
            attributes.traffic_class = tos.unwrap_or(attributes.traffic_class);
            self.modify(attributes, mask)?;
        }
        Ok(())
    }

    fn modify(&mut self, mut attributes: ibv_qp_attr, mask: i32) -> io::Result<()> {
        let modify = self.device().library.ibv_modify_qp;
        // SAFETY: the queue pair is alive.
        let result = unsafe { modify(self.handle.raw.as_ptr(), &raw mut attributes, mask) };
        check("change the state of a queue pair", result)
    }

    fn parameters(&self, data: &[u8], answered: u8, issued: u8) -> rdma_conn_param {
        rdma_conn_param {
            private_data: data.as_ptr(),
            private_data_len: data.len().try_into().unwrap_or(u8::MAX),
            responder_resources: answered,
            initiator_depth: issued,
            flow_control: 1,
            retry_count: RETRIES,
            rnr_retry_count: RETRIES,
            srq: self.shares_receives().into(),
            qp_num: self.number(),
        }
    }

    /// Tells the peer, and stops the queue pair. It keeps its buffers until it is dropped.
    pub(crate) fn disconnect(&mut self) {
        if !std::mem::replace(&mut self.is_disconnected, true) {
            // It fails only if there is nothing left to stop.
            // SAFETY: the id is alive.
            unsafe { (self.device().library.rdma_disconnect)(self.handle.id.as_ptr()) };
        }
    }

    pub(crate) fn shares_receives(&self) -> bool {
        self.handle.shared_receives.is_some()
    }

    /// Posts those of its own receives that are free, and says whether there were any.
    #[inline]
    pub(crate) fn post_receives(&mut self) -> io::Result<bool> {
        let Some(ring) = &mut self.receives else { return Ok(false) };
        let post = provided(self.handle.domain.device.operations.post_recv)?;
        // SAFETY: the queue pair is alive, and was made in the ring's domain.
        unsafe { ring.post(post, self.handle.raw.as_ptr()) }
    }

    /// How many more work requests can be staged. Staging one more is an error.
    #[inline]
    pub(crate) fn room(&self) -> usize {
        self.sends.room()
    }

    /// Whether a WRITE or READ is only partly staged, as may happen on iWARP. It leaves no room.
    #[inline]
    pub(crate) fn is_midway(&self) -> bool {
        self.sends.is_midway()
    }

    /// Stages more of such a transfer.
    #[inline]
    pub(crate) fn resume(&mut self) {
        self.sends.resume();
    }

    /// Whether every work request is known to be done.
    pub(crate) fn is_idle(&self) -> bool {
        self.sends.is_idle()
    }

    #[inline]
    pub(crate) fn counts(&self) -> SendCounts {
        self.sends.counts()
    }

    /// Stages an RDMA WRITE of `buffer`, which is dropped when that is done.
    #[inline]
    pub(crate) fn write(&mut self, buffer: Buffer, to: Remote) -> io::Result<()> {
        self.sends.transfer(IBV_WR_RDMA_WRITE, buffer, to, None)
    }

    /// Stages an RDMA READ into `buffer`, which comes back as `token`.
    #[inline]
    pub(crate) fn read(&mut self, buffer: Buffer, from: Remote, token: u16) -> io::Result<()> {
        self.sends.transfer(IBV_WR_RDMA_READ, buffer, from, Some(token))
    }

    /// Stages a SEND, which may invalidate a key of the peer.
    #[inline]
    pub(crate) fn send(&mut self, message: &[u8], invalidate: Option<u32>) -> io::Result<()> {
        self.sends.send(message, None, invalidate)
    }

    /// Stages a SEND of `message` followed by `data`, which comes back as `token`.
    pub(crate) fn send_with(&mut self, message: &[u8], data: Buffer, token: u16) -> io::Result<()> {
        self.sends.send(message, Some((data, token)), None)
    }

    /// Lets the peer reach `buffer` from the next SEND on. This stages at most one request.
    pub(crate) fn map(&mut self, place: u16, buffer: Buffer, access: Access) -> io::Result<Remote> {
        self.mappings[usize::from(place)].begin(&mut self.sends, buffer, access)
    }

    /// The key that the peer may invalidate to end the mapping at `place`.
    pub(crate) fn window_key(&self, place: u16) -> Option<u32> {
        self.mappings[usize::from(place)].window_key()
    }

    /// Takes back the buffer at `place`, unless it is in a window that `message` left open.
    pub(crate) fn unmap(&mut self, place: u16, message: &Received) -> io::Result<Option<Buffer>> {
        self.mappings[usize::from(place)].end_with(message)
    }

    /// Stages a request that closes the window at `place`. Its buffer comes back as `place`.
    pub(crate) fn close_window(&mut self, place: u16) -> io::Result<()> {
        self.mappings[usize::from(place)].invalidate(&mut self.sends, place)
    }

    /// Makes the queue pair idle some time after the next `post`, if it has room.
    pub(crate) fn request_completion(&mut self) {
        self.sends.request_completion();
    }

    /// Posts all that is staged. A completion is asked for only to free a buffer or room.
    #[inline]
    pub(crate) fn post(&mut self) -> io::Result<()> {
        self.sends.post()
    }

    /// Acts on a completion: returns the message of a receive, or gives back finished buffers.
    #[inline]
    pub(crate) fn complete(
        &mut self,
        completion: Completion,
        give_back: impl FnMut(u16, Buffer),
    ) -> Result<Option<Received>, Error> {
        match &mut self.receives {
            Some(ring) if ring.issued(&completion) => ring.complete(completion).map(Some),
            _ => self.sends.complete(completion, give_back).map(|()| None),
        }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.disconnect();
        // Some drivers cannot destroy a queue pair that a window is bound to.
        self.mappings.iter_mut().for_each(Mapping::free_window);
    }
}

/// The device tests include this module, to play a faulty peer and to look inside.
#[cfg(test)]
#[allow(dead_code)]
impl QueuePair {
    pub(crate) fn spoil_last(&mut self) {
        self.sends.spoil_last();
    }

    pub(crate) fn attributes(&self) -> ibv_qp_attr {
        type Query =
            unsafe extern "C" fn(*mut ibv_qp, *mut ibv_qp_attr, i32, *mut ibv_qp_init_attr) -> i32;
        let verbs = super::library::open("libibverbs.so.1").unwrap();
        let (mut attributes, mut shape) = Default::default();
        // SAFETY: the type is the one in the C header, and the queue pair is alive.
        let result = unsafe {
            let query = verbs.get::<Query>("ibv_query_qp").unwrap();
            query(self.handle.raw.as_ptr(), &raw mut attributes, 0x1f_ffff, &raw mut shape)
        };
        check("query a queue pair", result).unwrap();
        attributes
    }
}
