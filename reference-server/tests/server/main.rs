//! The program as an operator runs it.

mod access;
mod admin;
mod bad_input;
mod changes;
mod check;
mod client;
mod discovery;
mod harness;
mod hosts;
mod import;
mod management;
mod metrics;
mod mounts;
mod openapi;
mod outages;
mod releases;
mod reload;
mod resources;
mod restart;
mod serve;
mod settings;
mod socket;
mod stalls;
mod systemd;
mod volume_kills;
mod volumes;
