//! The target as a host sees it, through its public API and a host that controls every field.
//!
//! Opcodes, offsets and statuses are literals, so that a mistake in the wire types shows here too.
//! A status of `0x4002` is Invalid Field (2) with Do Not Retry (`0x4000`).

#![allow(clippy::unwrap_used)]

mod abort;
mod backends;
mod connect;
mod controller;
mod cross_copy;
mod cross_reset;
mod discovery;
mod discovery_settings;
mod embedding;
mod events;
mod extensions;
mod features;
mod forgetting;
mod handover;
mod harness;
mod identify;
mod io;
mod isolation;
mod kept_buffers;
mod late_writes;
mod limits;
mod logs;
mod marks;
mod panics;
mod pressure;
mod queues;
mod random;
mod rate_limits;
mod tcp;
mod turns;
