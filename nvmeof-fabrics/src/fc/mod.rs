//! The wire formats of NVMe over Fibre Channel.

mod address;

pub use address::{FcAddress, FcAddressError, WorldWideName};
