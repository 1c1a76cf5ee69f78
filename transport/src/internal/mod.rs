//! What several crates of this stack share, and have nowhere better to keep.
//!
//! This is no API: any release may change it.

#[cfg(feature = "test-utils")]
pub mod heap;
