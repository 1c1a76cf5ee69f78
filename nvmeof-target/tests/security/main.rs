//! Authentication and TLS as a host sees them, through a host that controls every field.
//!
//! The in-memory fabric stands in for TLS: it holds hosts to the port's policy and compares keys.
//! A status of `0x4191` is Authentication Required with Do Not Retry; `0x184` is Invalid Host.

#![allow(clippy::unwrap_used)]

mod concatenation;
mod dhchap;
mod impostors;
mod key_source;
mod log;
mod reload;
mod rig;
mod rotation;
mod tls;
