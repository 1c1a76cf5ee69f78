//! The traits that an NVMe over Fabrics transport implements, with addresses and buffers.

mod buffer;

pub use buffer::{Budget, Buffer, Lender, Loan, Owner, Payload, Pool, Reservation};
