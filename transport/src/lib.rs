//! The traits that an NVMe over Fabrics transport implements, with addresses and buffers.
//!
//! A fabric has two halves, and either can be implemented alone: [`target`] accepts queues and
//! [`host`] opens them. Both speak in commands, data and completions, never in bytes on a wire.
//!
//! ```
//! use nvmeof_transport::{Address, Budget, Pool};
//!
//! let address: Address = "tcp://[::1]:4420".parse()?;
//! assert_eq!(address.socket().port(), 4420);
//!
//! let pool = Pool::new(8 << 20);
//! let budget = Budget::new(&pool, 1 << 20);
//! let buffer = budget.try_reserve(4096).expect("nothing is in use").into_buffer();
//! assert!(pool.contains(&buffer));
//! # Ok::<(), nvmeof_transport::AddressError>(())
//! ```

mod address;
mod buffer;
#[cfg(feature = "test-utils")]
pub mod conformance;
mod error;
pub mod host;
#[doc(hidden)]
pub mod internal;
pub mod memory;
pub mod target;

pub use address::{Address, AddressError};
pub use async_trait::async_trait;
pub use buffer::{Budget, Buffer, Lender, Loan, Owner, Payload, Pool, Reservation};
pub use error::Error;
