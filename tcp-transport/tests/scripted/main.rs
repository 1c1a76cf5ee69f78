//! Both sides of the transport against a scripted peer on loopback. The peer writes its PDUs byte
//! by byte and shares no code with the codec.

#![allow(clippy::unwrap_used)]

mod host;
mod host_faults;
mod memory;
mod peer;
mod port;
mod quota;
mod setup;
mod target_data;
mod target_faults;
mod target_pressure;
#[cfg(feature = "tls")]
mod tls;
