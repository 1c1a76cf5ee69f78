//! The part of a worker's pool that is registered with its ring.
//!
//! The kernel pins any other buffer for each request, which takes a sixth of a submission's time.
//! Registering makes memory resident, so it is only the start of the pool, which is used first.
#![allow(unsafe_code)]

use io_uring::IoUring;
use nvmeof_io::Pool;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::Buffer;

/// Room for 256 requests of 4 KiB. No pool is smaller.
const SIZE: usize = Pool::MAX_BUFFER;

#[derive(Default)]
pub(super) enum Registered {
    #[default]
    NotYet,
    /// The kernel knows pages, not addresses. So the pool is kept, and no other memory can come to
    /// lie at them.
    Start(Pool),
    Refused,
}

impl Registered {
    /// Whether `buffer` is in the ring's buffer 0. The first pool that is met is the one registered.
    #[inline]
    pub(super) fn holds(&mut self, kernel: &IoUring, buffer: &Buffer) -> bool {
        if matches!(self, Self::NotYet)
            && let Some(pool) = Pool::of(buffer)
        {
            *self = Self::register(kernel, pool);
        }
        let Self::Start(pool) = self else { return false };
        let offset = buffer.as_ptr().addr().checked_sub(pool.region().addr().get());
        offset.is_some_and(|offset| offset + buffer.len() <= SIZE)
    }

    #[cold]
    fn register(kernel: &IoUring, pool: Pool) -> Self {
        let region = libc::iovec { iov_base: pool.region().as_ptr().cast(), iov_len: SIZE };
        // SAFETY: the region is kept as long as the ring, and the kernel touches only those of its
        // bytes that a request names.
        if may_pin_freely() && unsafe { kernel.submitter().register_buffers(&[region]) }.is_ok() {
            Self::Start(pool)
        } else {
            Self::Refused
        }
    }
}

/// Under a limit on locked memory, all of that is left to RDMA, which cannot do without.
fn may_pin_freely() -> bool {
    getrlimit(Resource::Memlock).current.is_none()
        || capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK))
}
