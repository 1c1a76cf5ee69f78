//! Two gateways on a real Ceph cluster. `interop/ceph/run` starts one and runs these in turn.

#![allow(clippy::unwrap_used, reason = "a helper that fails should fail its test")]

mod gateway;
mod lab;
mod load;

mod agreement;
mod bad_input;
mod changes;
mod commands;
mod failures;
mod handover;
mod terms;
mod upgrade;
mod volumes;
