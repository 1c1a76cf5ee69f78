//! The target's half.
//!
//! A [`Port`] checks connection requests. On a worker thread each becomes a `Queue`, which the
//! target calls, and a `Link`, which the queue shares with that worker's `PollGroup`. The group's
//! poller drains the completion queues into the links and wakes their queues.

mod capsule;
mod incoming;
mod link;
mod memlock;
mod poll_group;
mod poller;
mod port;
mod queue;
mod retire;
mod settings;

pub(crate) use port::Port;
pub(crate) use settings::Settings;
