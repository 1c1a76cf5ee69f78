//! Page-aligned payload buffers, the pool they come from, and each connection's share of it.

mod aligned;
mod budget;
mod page_map;
mod payload;
mod pool;

pub use aligned::{Buffer, Reservation};
pub use budget::{Budget, Owner};
pub use payload::{Lender, Loan, Payload};
pub use pool::Pool;

/// Buffers start on a multiple of this, which suits `O_DIRECT`, and pools count in it.
const PAGE_SIZE: usize = 4096;

#[cfg(test)]
mod tests;
