//! NVMe queue entries, commands and data structures, for hosts and controllers alike.
//!
//! Everything can be parsed and encoded. The crate does no I/O, never allocates, has no unsafe
//! code and needs only `core`. No bytes that a peer sends make it panic.
//!
//! | To | Use |
//! |---|---|
//! | Read or build queue entries | [`SubmissionEntry`], [`CompletionEntry`], [`Status`], [`Sgl`] |
//! | Decode or build a command | [`admin`], [`nvm`], [`zoned`], [`pcie`] |
//! | Protect blocks from end to end | [`protection`] |
//! | Read or fill in what a controller returns | [`identify`], [`log`], [`feature`], [`event`], [`register`] |
//! | Do so for Connect, or for the messages of TCP, RDMA or Fibre Channel | the crate `nvmeof-fabrics` |
//! | Do so for the discovery logs | the crate `nvmeof-discovery` |
//! | Talk to a target, or be one | the crates `nvmeof-host` and `nvmeof-target` |
//!
//! ```
//! use nvme_proto::nvm::{BlockCount, BlockCommand, NvmCommand};
//! use nvme_proto::{CommandId, CompletionEntry, Lba, Nsid, Sgl, Status, SubmissionEntry};
//! use nvme_proto::zerocopy::{FromBytes, IntoBytes};
//!
//! // A host asks for eight blocks.
//! let blocks = BlockCount::new(8).ok_or("too many blocks")?;
//! let read = NvmCommand::Read(BlockCommand::new(Nsid(1), Lba(2048), blocks));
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
//! wire. It has no alignment, any bytes are valid for it, and the traits of [`zerocopy`] 0.8 convert
//! it without a copy. Its integers are [`Le16`] and the like. Its reserved bytes are private and are
//! kept as they came, so start from `default()` and assign.
//!
//! A meaning, such as [`nvm::NvmCommand`] or [`Sgl`], comes from `parse` and goes back with `emit`;
//! its counts are true counts, never zero-based. To build one, start from `new` and assign.
//!
//! A parsed command emits every bit that it came with, also those that its type has no field for,
//! such as PSDT, the metadata pointer and reserved bits. Comparisons look at the fields alone. The
//! command identifier, FUSE and the data pointer belong to a queue, and are left to the caller.
//! Keep Alive, Asynchronous Event Request and Discovery Information Management have no struct, and
//! keep only their task.
//!
//! Flags keep unknown bits, and code points keep unknown values. A later release may name more of
//! either, which widens a set of flags' `all()`, and may parse a command that this one refuses.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `serde` | `Serialize` and `Deserialize` for layouts, identifiers, flags and statuses. Flags and code points are numbers, a long array leaves out the zeroes at its end, and a missing field is zero |
//! | `arbitrary` | `Arbitrary` for layouts, which get any bytes, and for [`nvm::NvmCommand`], [`admin::AdminCommand`] and the commands outside those, which always parse. It needs `std` |
//!
//! # Specifications
//!
//! The crate follows revision 2.0 of the NVM Express Base Specification and revision 1.0 of the
//! NVM Command Set Specification, as far as NVMe over Fabrics uses them. From Base 2.1 it has what
//! discovery needs, and a few flags and statuses. It has the zoned command set, and the basics of
//! PCIe. It leaves out firmware management, directives and the key value command set.
//!
//! Figures are renumbered in each revision. Those that the types cite are of **Base 2.2** and
//! **NVM 1.1**. A field's flags and code points are in the figure of the structure that holds it.

#![no_std]
#![forbid(unsafe_code)]
#![expect(missing_debug_implementations, reason = "zerocopy derives hidden types in `code_field!`")]

#[macro_use]
mod command;
#[macro_use]
mod macros;

pub mod admin;
pub mod event;
pub mod feature;
pub mod identify;
pub mod log;
pub mod nvm;
pub mod pcie;
pub mod protection;
pub mod register;
pub mod zoned;

mod ascii;
mod bits;
mod endian;
mod entry;
mod error;
#[cfg(feature = "arbitrary")]
mod generate;
mod id;
mod opcode;
mod reserved;
#[cfg(feature = "serde")]
mod serial;
mod sgl;
mod status;

pub use ascii::{Ascii, AsciiError};
pub use endian::{Flags16, Flags32, Le16, Le32, Le64, Le128};
pub use entry::{CompletionEntry, Fuse, Psdt, SubmissionEntry};
pub use error::{CommandError, DataError};
pub use id::{CommandId, ControllerId, Lba, Nsid, QueueId};
pub use opcode::{Direction, Opcode};
pub use sgl::{Sgl, SglDescriptor};
pub use status::Status;
pub use zerocopy;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
