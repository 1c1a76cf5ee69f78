//! Storage behind NVMe namespaces: the [`Backend`] trait, memory, files and block devices.

mod backend;
mod handle;
mod range_lock;

pub use async_trait::async_trait;
pub use backend::{Backend, BlockIo, Identity};
pub use handle::Handle;
pub use nvmeof_transport::{Buffer, Lender, Loan};
pub use range_lock::{Access, RangeGuard, RangeLock};
