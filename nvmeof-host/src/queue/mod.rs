//! Queues: one with a single owner, and on top of it one that tasks share.

mod association;
mod raw;
mod shared;

pub(crate) use association::Association;
pub use raw::{QueueFull, RawQueue};
pub(crate) use shared::{Failure, SharedQueue};
