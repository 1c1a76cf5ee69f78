//! Which SGLs NVMe/TCP allows.

use std::ops::Range;

use nvme_proto::{Direction, Sgl, Status, SubmissionEntry};

/// Where a command's data is.
pub(super) enum Location {
    /// In this part of the capsule's data, which is not empty.
    Capsule(Range<usize>),
    /// This many bytes, perhaps none, travel in data PDUs.
    DataPdus(u32),
}

/// Checks the SGL of a command whose capsule has `capsule_len` bytes of data.
#[inline]
pub(super) fn locate(entry: &SubmissionEntry, capsule_len: usize) -> Result<Location, Status> {
    let status = match Sgl::parse(entry.sgl())? {
        Sgl::Transport { length } if capsule_len == 0 => return Ok(Location::DataPdus(length)),
        Sgl::InCapsule { length: 0, .. } => return Ok(Location::DataPdus(0)),
        Sgl::InCapsule { .. } if entry.direction() != Direction::HostToController => {
            Status::INVALID_FIELD
        }
        Sgl::InCapsule { offset, .. } if offset > 0 && offset >= capsule_len as u64 => {
            Status::SGL_OFFSET_INVALID
        }
        Sgl::InCapsule { offset, length } => {
            let (offset, length) = (offset as usize, length as usize);
            if length <= capsule_len - offset {
                return Ok(Location::Capsule(offset..offset + length));
            }
            Status::DATA_SGL_LENGTH_INVALID
        }
        _ => Status::SGL_DESCRIPTOR_TYPE_INVALID,
    };
    Err(status.with_do_not_retry())
}
