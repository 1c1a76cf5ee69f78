//! What several crates of this stack share, and have nowhere better to keep.
//!
//! This is no API: any release may change it.

pub mod clock;
#[cfg(feature = "test-utils")]
pub mod heap;
mod library;
pub mod polling;
mod size;

pub use size::parse_size;
