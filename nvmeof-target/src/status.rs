//! What a running target is doing: who is connected, what they have moved, and what went wrong.
//!
//! A [`Monitor`] takes a [`Snapshot`] from any thread, without pausing I/O. Counters only rise, so
//! a rate is the difference between two snapshots. It also has a stream of [`Events`].

pub use crate::config::{Outage, OutageKind};
pub use crate::control::snapshot::{
    ControllerStatus, Monitor, NamespaceStatus, Snapshot, SubsystemStatus,
};
pub use crate::model::events::{Association, Event, Events};
pub use crate::model::port::PortStatus;
pub use crate::model::stats::{
    Activity, BufferStatus, Fault, HostActivity, Latency, Operation, Transfers,
};
