//! Tests that need an RDMA device, whose IP address is in `NVMEOF_TEST_RDMA_ADDRESS`.
//!
//! They need root, add and remove devices, and expect to be the only user of RDMA. So run them in
//! a throw-away machine, as `interop/scenarios/rdma-transport.sh` does.
#![allow(clippy::unwrap_used)]

// The crate's own wrappers, to play peers that break the rules.
#[allow(dead_code, unused_imports)]
#[path = "../../src/ffi/mod.rs"]
mod ffi;

mod bad_host;
mod bad_target;
mod client;
mod connecting;
mod faults;
mod iwarp;
mod load;
mod machine;
mod mpa_peer;
mod raw_peer;
mod server;
mod whole_stack;
