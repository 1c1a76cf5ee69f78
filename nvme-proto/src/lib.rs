//! NVMe queue entries, commands and data structures.

#![no_std]
#![forbid(unsafe_code)]

mod entry;
mod id;
mod opcode;
mod sgl;
mod status;

pub use entry::{CompletionEntry, Fuse, Psdt, SubmissionEntry};
pub use id::{CommandId, ControllerId, Lba, Nsid, QueueId};
pub use opcode::{Direction, Opcode};
pub use sgl::{Sgl, SglDescriptor};
pub use status::Status;
