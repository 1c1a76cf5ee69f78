//! What the fabrics, the backends and the target of an NVMe over Fabrics stack share.
//!
//! | To | Use |
//! |---|---|
//! | Hold the data of a command | [`Buffer`], from a [`Pool`] |
//! | Share memory or any other resource fairly | [`Quota`] |
//! | Send a backend's memory without a copy | [`Loan`] and [`Payload`] |
//! | Share state among the queues or disks of one thread | [`Worker::local`] |
//! | Find completions in memory, with no system call | [`Worker::spawn_poller`] |
//! | Make a call that may hang on storage | [`Offload`] |
//! | Keep overlapping reads and writes apart | [`RangeLock`] |
//! | Hand state and descriptors over to another process | [`Parcel`], and the feature `serde` for its records |
//!
//! The target gives each backend and connection the [`Worker`] that it runs on. Here two disks
//! share one submission queue on it:
//!
//! ```
//! use std::cell::RefCell;
//!
//! use nvmeof_io::{Buffer, Worker};
//!
//! #[derive(Default)]
//! struct Submissions(RefCell<Vec<Buffer>>);
//!
//! let worker = Worker::new();
//! let (first, second) = (worker.local(Submissions::default), worker.local(Submissions::default));
//! first.0.borrow_mut().push(Buffer::zeroed(4096));
//! assert_eq!(second.0.borrow().len(), 1);
//! ```

mod buffer;
pub mod clock;
mod dynamic_library;
mod offload;
mod pages;
mod parcel;
mod quota;
mod range_lock;
pub mod size;
mod worker;

pub use buffer::{Buffer, Lender, Loan, Payload, Pool};
pub use offload::Offload;
pub use pages::Owner;
pub use parcel::Parcel;
pub use quota::{Acquire, Permit, Quota};
pub use range_lock::{Access, RangeGuard, RangeLock};
pub use worker::{Interest, Load, Registration, Worker};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
