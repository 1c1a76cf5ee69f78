//! Page-aligned payload buffers, and the pool that they come from.

mod aligned;
mod payload;
mod pool;
#[cfg(test)]
mod tests;

pub use aligned::Buffer;
pub use payload::{Lender, Loan, Payload};
pub use pool::Pool;
