//! NVMe queue entries, commands and data structures, for hosts and controllers alike.
//!
//! Everything can be parsed and encoded. The crate does no I/O, never allocates, has no unsafe
//! code and needs only `core`. No bytes that a peer sends make it panic.
//!
//! ```
//! use nvme_proto::nvm::{BlockCount, BlockIo, NvmCommand};
//! use nvme_proto::{CommandId, CompletionEntry, Lba, Nsid, Sgl, Status, SubmissionEntry};
//! use zerocopy::{FromBytes, IntoBytes};
//!
//! // A host asks for eight blocks.
//! let blocks = BlockCount::new(8).ok_or("too many blocks")?;
//! let read = NvmCommand::Read(BlockIo::new(Nsid(1), Lba(2048), blocks));
//! let mut entry = read.emit();
//! entry.set_command_id(CommandId(7));
//! entry.set_sgl(Sgl::Transport { length: 4096 }.emit());
//! let wire = entry.as_bytes();
//!
//! // A controller decodes the request, checks its length and answers.
//! let entry = SubmissionEntry::ref_from_bytes(wire).map_err(|_| "not 64 bytes")?;
//! let command = NvmCommand::parse(entry)?;
//! assert_eq!(command, read);
//! assert_eq!(command.data_length(512), Sgl::parse(entry.sgl())?.length().into());
//! let completion = CompletionEntry::new(entry.command_id(), Status::SUCCESS);
//! assert_eq!(completion.as_bytes()[12..], [7, 0, 0, 0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Layout and meaning
//!
//! A layout, such as [`SubmissionEntry`] or [`identify::IdentifyController`], is the bytes on the
//! wire. It has no alignment, any bytes are valid for it, and [`zerocopy`]'s traits convert it
//! without a copy. A meaning, such as [`nvm::NvmCommand`] or [`Sgl`], comes from `parse` and goes
//! back with `emit`; its counts are true counts, never zero-based. Flags keep unknown bits, and
//! code points keep unknown values.
//!
//! # Scope
//!
//! The crate follows revision 2.0 of the base and NVM command set specifications, as far as
//! NVMe over Fabrics uses them. It leaves out what only PCIe has (PRPs, queue creation, doorbells),
//! namespace and firmware management, and the zoned and key value command sets. The Fabrics
//! commands are in `nvmeof-fabrics`, and the discovery logs in `nvmeof-discovery`.

#![no_std]
#![forbid(unsafe_code)]
#![expect(
    missing_debug_implementations,
    reason = "zerocopy derives hidden types in `code_points!`"
)]

#[macro_use]
mod macros;

pub mod admin;
pub mod event;
pub mod feature;
pub mod identify;
pub mod log;
pub mod nvm;
pub mod register;

mod bits;
mod entry;
mod error;
mod field;
mod id;
mod opcode;
mod sgl;
mod status;

pub use entry::{CompletionEntry, Fuse, Psdt, SubmissionEntry};
pub use error::{CommandError, DataError};
pub use field::{Ascii, AsciiError, Flags16, Flags32};
pub use id::{CommandId, ControllerId, Lba, Nsid, QueueId};
pub use opcode::{Direction, Opcode};
pub use sgl::{Sgl, SglDescriptor};
pub use status::Status;
