//! The target's half.
//!
//! A [`Port`] checks connection requests. On a worker thread each becomes a `Queue`, which the
//! target calls, and a `Link`, which the queue shares with that thread's `Worker`. The worker's
//! task drains the completion queues into the links and wakes their queues.

mod capsule;
mod incoming;
mod link;
mod memlock;
mod port;
mod queue;
mod worker;

pub(crate) use port::Port;
