//! The host against scripted targets on the in-memory fabric, with the clock paused.
#![allow(clippy::unwrap_used)]

mod controller;
mod discovery;
mod mock;
mod multipath;
mod queues;
