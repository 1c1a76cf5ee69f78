//! Storage behind NVMe namespaces, for `nvmeof-target` to serve.
//!
//! | Backend | Feature | What it is |
//! |---|---|---|
//! | [`File`] | `file` | A regular file or block device, on io_uring or a thread pool |
//! | [`Passthrough`] | `file` | A namespace of an NVMe drive, with its own commands and logs |
//! | [`Memory`] | `memory` | Anonymous memory, sent to hosts without a copy |
//! | [`Null`] | `null` | Zeros, for benchmarks |
//! | [`Rbd`] | `rbd` | A Ceph image, which several servers can export at once |
//!
//! All features are on by default. With none, the crate has only the traits and [`SmallBlocks`],
//! which offers 512-byte blocks on a backend that has larger ones.
//!
//! # Writing a backend
//!
//! A [`Backend`] is the disk, which all worker threads share. Each worker opens its own
//! [`BlockIo`] on it, which need not be `Send`. Write `read`, `write` and `flush`; the other
//! methods have correct defaults. A backend can also [choose a status](BlockIo#errors),
//! [wrap another](Backend::inner), and bring [commands of its own](extension).
//!
//! ```
//! use std::io;
//! use std::sync::{Arc, Mutex};
//!
//! use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, async_trait};
//!
//! #[derive(Clone, Debug)]
//! struct Tiny(Arc<Mutex<Vec<u8>>>);
//!
//! #[async_trait(?Send)]
//! impl Backend for Tiny {
//!     fn size(&self) -> u64 {
//!         self.0.lock().unwrap().len() as u64
//!     }
//!
//!     async fn open(&self) -> io::Result<Handle> {
//!         Ok(Handle::new(self.clone()))
//!     }
//! }
//!
//! impl BlockIo for Tiny {
//!     async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
//!         let length = buffer.len();
//!         buffer.copy_from_slice(&self.0.lock().unwrap()[offset as usize..][..length]);
//!         Ok(buffer)
//!     }
//!
//!     async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
//!         self.0.lock().unwrap()[offset as usize..][..data.len()].copy_from_slice(&data);
//!         Ok(())
//!     }
//!
//!     async fn flush(&self) -> io::Result<()> {
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> io::Result<()> {
//! let disk = Tiny(Arc::new(Mutex::new(vec![0; 4096]))).open().await?;
//! disk.write(0, Buffer::copy_of(&[7; 512])).await?;
//! disk.copy(0..512, 1024).await?;
//! assert_eq!(disk.read(1024, Buffer::zeroed(512)).await?[..], [7; 512]);
//! # Ok(())
//! # }
//! ```

mod backend;
mod block_io;
mod bounds;
#[cfg(feature = "conformance")]
pub mod conformance;
pub mod extension;
#[cfg(feature = "file")]
mod file;
mod handle;
#[cfg(feature = "memory")]
mod memory;
#[cfg(feature = "null")]
mod null;
#[cfg(feature = "rbd")]
mod rbd;
mod sharing;
mod small_blocks;

pub use async_trait::async_trait;
pub use backend::{Backend, Identity};
pub use block_io::BlockIo;
#[cfg(feature = "file")]
pub use file::{
    DirectIo, Engine, File, FileError, FileOptions, Inherited, Passthrough, PassthroughOptions,
};
pub use handle::Handle;
#[cfg(feature = "memory")]
pub use memory::Memory;
#[cfg(feature = "null")]
pub use null::Null;
#[doc(no_inline)]
pub use nvme_proto::{Status, log::SmartLog};
pub use nvmeof_io::{Buffer, Lender, Loan, Parcel, Worker};
#[cfg(feature = "rbd")]
pub use rbd::{Rbd, RbdError, RbdImage, RbdName, RbdNameError, RbdOptions, RbdPool, RbdSnapshot};
pub use sharing::{Agreement, Peer, Sharing, Standing, Tenure, Terms};
pub use small_blocks::SmallBlocks;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
