//! Owning wrappers around verbs and RDMA CM. All of this crate's unsafe code is here.
//!
//! Two rules make them sound. Each object keeps alive the objects that it was made from. And
//! memory that a device may touch belongs to a wrapper until a [`Completion`], which cannot be
//! forged or used twice, says that the device is done with it, or the queue pair is destroyed.
#![allow(unsafe_code)]

mod completion;
mod control;
mod device;
mod events;
mod id;
pub(crate) mod library;
mod locality;
mod mapping;
mod memory;
mod queue_pair;
mod receive;
mod send;
mod shared_receive;
mod siw;
mod staging;
pub(crate) mod sys;

use std::ffi::c_int;
use std::io;
use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub(crate) use completion::{Completion, CompletionQueue};
pub(crate) use device::Device;
pub(crate) use id::{ConnectRequest, Id, IdEvent, Rejection};
pub(crate) use library::Library;
pub(crate) use mapping::Access;
pub(crate) use memory::{Domain, Role};
pub(crate) use queue_pair::{QueuePair, Receives, Shape};
pub(crate) use receive::Received;
pub(crate) use send::{Remote, SPARE_SENDS};
pub(crate) use shared_receive::SharedReceives;
pub(crate) use staging::STAGING_SIZE;

/// Says what failed, and keeps the kind of `error`.
fn failed(action: &str, error: io::Error) -> io::Error {
    let hint = match error.raw_os_error() {
        Some(libc::ENOMEM) => {
            "; if the memlock limit is the cause, raise it with `ulimit -l unlimited` or \
             LimitMEMLOCK=infinity"
        }
        _ => "",
    };
    io::Error::new(error.kind(), format!("cannot {action}: {error}{hint}"))
}

/// Checks the result of a call that returns null and sets `errno` when it fails.
fn created<T>(action: &str, object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| failed(action, io::Error::last_os_error()))
}

/// Checks the result of a call that fails with an error number, or with -1 and `errno`.
#[inline]
fn check(action: &str, result: c_int) -> io::Result<()> {
    match result {
        0 => Ok(()),
        -1 => Err(failed(action, io::Error::last_os_error())),
        number => Err(failed(action, io::Error::from_raw_os_error(number.saturating_abs()))),
    }
}

/// One of the operations that a device's driver may leave out.
#[inline]
fn provided<F>(operation: Option<F>) -> io::Result<F> {
    operation.ok_or_else(|| io::Error::other("the RDMA driver lacks an operation that we need"))
}

fn set_nonblocking(fd: RawFd) -> io::Result<()> {
    // SAFETY: this only changes a flag of the descriptor.
    check("set up an event channel", unsafe { libc::fcntl(fd, libc::F_SETFL, libc::O_NONBLOCK) })
}

/// Marks the work requests of one work queue, in the high half of their ids.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Issuer(u32);

impl Issuer {
    fn unique() -> Self {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    #[inline]
    fn request_id(self, number: u32) -> u64 {
        u64::from(self.0) << 32 | u64::from(number)
    }

    /// The number that was given to `request_id`, if the request is one of ours.
    #[inline]
    fn recognize(self, request_id: u64) -> Option<u32> {
        (request_id >> 32 == u64::from(self.0)).then_some(request_id as u32)
    }
}
