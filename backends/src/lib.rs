//! Storage behind NVMe namespaces: the [`Backend`] trait, memory, files and block devices.

mod backend;
#[cfg(feature = "memory")]
mod bounds;
mod handle;
#[cfg(feature = "memory")]
mod memory;
#[cfg(feature = "null")]
mod null;
mod range_lock;

pub use async_trait::async_trait;
pub use backend::{Backend, BlockIo, Identity};
pub use handle::Handle;
#[cfg(feature = "memory")]
pub use memory::Memory;
#[cfg(feature = "null")]
pub use null::Null;
pub use nvmeof_transport::{Buffer, Lender, Loan};
pub use range_lock::{Access, RangeGuard, RangeLock};
