//! Completion queues, and sleeping on them.

use std::ffi::{CStr, c_int};
use std::io;
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use nvmeof_transport::Error;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::events::Events;
use super::sys::*;
use super::{Device, Library, check, created, failed, provided, set_nonblocking};

const BATCH: usize = 64;

/// The device's word that it is done with a work request.
pub(crate) struct Completion(pub(super) ibv_wc);

impl Completion {
    /// The number of the queue pair that it is about.
    #[inline]
    pub(crate) fn queue_pair(&self) -> u32 {
        self.0.qp_num
    }

    /// Whether the work was done. After an error the queue pair does no more.
    #[inline]
    pub(super) fn outcome(&self) -> Result<(), Error> {
        if self.0.status == IBV_WC_SUCCESS { Ok(()) } else { Err(status_error(&self.0)) }
    }
}

#[cold]
fn status_error(&ibv_wc { status, vendor_err, .. }: &ibv_wc) -> Error {
    let library = match Library::get() {
        _ if status == IBV_WC_WR_FLUSH_ERR => return Error::Closed,
        Ok(library) => library,
        Err(error) => return error,
    };
    // SAFETY: this returns a static string for any status.
    let name = unsafe { CStr::from_ptr((library.ibv_wc_status_str)(status)) }.to_string_lossy();
    let words = |meaning| format!("{meaning} ({name}, vendor code {vendor_err:#x})");
    let failure = |kind, meaning| Error::Io(io::Error::new(kind, words(meaning)));
    match status {
        IBV_WC_RETRY_EXC_ERR => failure(
            io::ErrorKind::TimedOut,
            "the peer has stopped acknowledging: it is gone, or the MTU is smaller somewhere on \
             the path, or packets are lost for lack of PFC or pause frames",
        ),
        IBV_WC_RNR_RETRY_EXC_ERR => failure(io::ErrorKind::TimedOut, "the peer posts no receive"),
        IBV_WC_LOC_LEN_ERR => Error::protocol(words("the peer sent a capsule that is too long")),
        IBV_WC_REM_ACCESS_ERR => Error::protocol(words(
            "the peer refused access to its memory: the key, address or length that it gave is wrong",
        )),
        IBV_WC_REM_INV_REQ_ERR | IBV_WC_REM_OP_ERR => Error::protocol(words(
            "the peer's RDMA device refused a request, as it may if its MTU is smaller than ours",
        )),
        _ => failure(io::ErrorKind::Other, "the RDMA device failed a work request"),
    }
}

/// The part of a completion queue that its queue pairs keep alive.
pub(crate) struct RawCompletionQueue {
    pub(super) raw: *mut ibv_cq,
    channel: NonNull<ibv_comp_channel>,
    pub(super) device: Arc<Device>,
}

// SAFETY: verbs objects are thread-safe.
unsafe impl Send for RawCompletionQueue {}
// SAFETY: as above.
unsafe impl Sync for RawCompletionQueue {}

impl Drop for RawCompletionQueue {
    fn drop(&mut self) {
        // SAFETY: no queue pair uses the queue, and every event was acknowledged when it was taken.
        unsafe {
            if !self.raw.is_null() {
                (self.device.library.ibv_destroy_cq)(self.raw);
            }
            (self.device.library.ibv_destroy_comp_channel)(self.channel.as_ptr());
        }
    }
}

/// A completion queue with a completion channel to itself.
pub(crate) struct CompletionQueue {
    readiness: AsyncFd<RawFd>,
    events: Events,
    pub(crate) shared: Arc<RawCompletionQueue>,
    batch: Box<[ibv_wc; BATCH]>,
    /// The device will send one event, or has sent one that we have not read.
    armed: bool,
}

impl CompletionQueue {
    /// `vector` chooses its interrupt, and wraps around at the number that the device has.
    pub(crate) fn new(device: &Arc<Device>, size: usize, vector: usize) -> io::Result<Self> {
        let (library, context) = (device.library, device.context.as_ptr());
        // SAFETY: the context is open while `device` lives.
        let channel = unsafe { (library.ibv_create_comp_channel)(context) };
        let channel = created("create a completion channel", channel)?;
        let mut shared =
            RawCompletionQueue { raw: ptr::null_mut(), channel, device: Arc::clone(device) };
        let size = c_int::try_from(size).unwrap_or(c_int::MAX);
        let vector = (vector % device.operations.num_comp_vectors.max(1) as usize) as c_int;
        // SAFETY: the context and the channel are alive.
        let (raw, fd) = unsafe {
            let raw =
                (library.ibv_create_cq)(context, size, ptr::null_mut(), channel.as_ptr(), vector);
            (raw, channel.as_ref().fd)
        };
        let raw = created("create a completion queue", raw)?;
        shared.raw = raw.as_ptr();
        set_nonblocking(fd)?;
        Ok(Self {
            // SAFETY: `shared` keeps the descriptor open, and is dropped later.
            readiness: unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?,
            events: Events::of(device, raw),
            shared: Arc::new(shared),
            batch: Box::new([ibv_wc::default(); BATCH]),
            armed: false,
        })
    }

    /// Why it is of no more use, if the device has said so.
    pub(crate) fn failure(&self) -> Option<io::Error> {
        self.events.failure()
    }

    /// Empties the queue into `handle`, and says whether anything was in it.
    #[inline]
    pub(crate) fn drain(&mut self, mut handle: impl FnMut(Completion)) -> io::Result<bool> {
        let poll = provided(self.shared.device.operations.poll_cq)?;
        let mut found = false;
        loop {
            // SAFETY: the queue is alive, and the batch is as long as we say.
            let count = unsafe { poll(self.shared.raw, BATCH as c_int, self.batch.as_mut_ptr()) };
            let count = usize::try_from(count)
                .map_err(|_| io::Error::other("cannot poll the RDMA completion queue"))?;
            self.batch[..count].iter().for_each(|entry| handle(Completion(*entry)));
            found |= count > 0;
            if count < BATCH {
                return Ok(found);
            }
        }
    }

    /// Takes one step towards sleeping, after `drain` found nothing. `Ready` means that the queue
    /// must be drained again first.
    pub(crate) fn poll_sleep(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let RawCompletionQueue { raw, channel, device } = &*self.shared;
        if !self.armed {
            let arm = provided(device.operations.req_notify_cq)?;
            // SAFETY: the queue is alive.
            check("arm the completion queue", unsafe { arm(*raw, 0) })?;
            self.armed = true;
            return Poll::Ready(Ok(()));
        }
        // One arming gives one event, so no second read is needed to see the channel empty.
        ready!(self.readiness.poll_read_ready(cx))?.clear_ready();
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        let take = device.library.ibv_get_cq_event;
        // SAFETY: the channel is alive and does not block.
        if unsafe { take(channel.as_ptr(), &raw mut queue, &raw mut context) } == 0 {
            // SAFETY: the event is about our queue, the only one on the channel.
            unsafe { (device.library.ibv_ack_cq_events)(queue, 1) };
            self.armed = false;
            return Poll::Ready(Ok(()));
        }
        Poll::Ready(match io::Error::last_os_error() {
            error if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            error => Err(failed("wait for RDMA completions", error)),
        })
    }
}
