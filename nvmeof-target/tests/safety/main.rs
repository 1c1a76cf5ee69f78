//! That the target loses, reorders and tears no write, whatever hosts and operators do meanwhile.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod commands;
mod lingering;
mod model;
mod rig;

mod atomicity;
mod bad_config;
mod busy_worker;
mod copy;
mod durability;
mod failover;
mod fused;
mod identifiers;
mod leaks;
mod linearizability;
mod migration;
mod reload;
mod reservations;
mod restarts;
mod sharing;
mod simulation;
mod status;
