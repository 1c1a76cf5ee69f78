//! Checks a command's SGL against the capsule that it came in.

use std::ops::Range;

use nvme_proto::{Direction, Sgl, Status, SubmissionEntry};

use crate::ffi::Remote;

/// The most data in a capsule. Some Linux hosts send too little of it if more is offered.
pub(super) const CAPSULE_DATA_SIZE: usize = 4096;
pub(super) const CAPSULE_SIZE: usize = SubmissionEntry::SIZE + CAPSULE_DATA_SIZE;

/// Where a command's data is.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Location {
    Nowhere,
    /// These bytes of the capsule, counted from the start of the command.
    Capsule(Range<usize>),
    Host {
        remote: Remote,
        length: u32,
        invalidate: bool,
    },
}

/// `capsule_size` is how many bytes arrived, the command included.
#[inline]
pub(super) fn locate(entry: &SubmissionEntry, capsule_size: usize) -> Result<Location, Status> {
    let sgl = Sgl::parse(entry.sgl())?;
    match sgl {
        Sgl::Keyed { address, length, key, invalidate } => {
            Ok(Location::Host { remote: Remote { address, key }, length, invalidate })
        }
        _ if sgl.length() == 0 => Ok(Location::Nowhere),
        Sgl::InCapsule { offset, length } if entry.direction() == Direction::HostToController => {
            let arrived = capsule_size.saturating_sub(SubmissionEntry::SIZE) as u64;
            if offset > arrived {
                return Err(Status::SGL_OFFSET_INVALID.with_do_not_retry());
            }
            if u64::from(length) > arrived - offset {
                return Err(Status::DATA_SGL_LENGTH_INVALID.with_do_not_retry());
            }
            let start = SubmissionEntry::SIZE + offset as usize;
            Ok(Location::Capsule(start..start + length as usize))
        }
        _ => Err(Status::SGL_DESCRIPTOR_TYPE_INVALID.with_do_not_retry()),
    }
}

#[cfg(test)]
mod tests {
    use nvme_proto::Opcode;

    use super::*;

    fn check(opcode: Opcode, sgl: Sgl, data: usize) -> Result<Location, Status> {
        let mut entry = SubmissionEntry::new(opcode);
        entry.set_sgl(sgl.emit());
        locate(&entry, SubmissionEntry::SIZE + data).map_err(Status::code)
    }

    #[test]
    fn capsule_data_must_have_arrived() {
        let write = |offset, length| check(Opcode::WRITE, Sgl::InCapsule { offset, length }, 1024);
        assert_eq!(write(0, 1024), Ok(Location::Capsule(64..1088)));
        assert_eq!(write(512, 512), Ok(Location::Capsule(576..1088)));
        assert_eq!(write(0, 0), Ok(Location::Nowhere));
        assert_eq!(write(0, 1025), Err(Status::DATA_SGL_LENGTH_INVALID));
        assert_eq!(write(1024, u32::MAX), Err(Status::DATA_SGL_LENGTH_INVALID));
        assert_eq!(write(1025, 1), Err(Status::SGL_OFFSET_INVALID));
        assert_eq!(write(u64::MAX, 2), Err(Status::SGL_OFFSET_INVALID));
    }

    #[test]
    fn sgls_of_another_direction_or_transport_are_refused() {
        let refused = Err(Status::SGL_DESCRIPTOR_TYPE_INVALID);
        assert_eq!(check(Opcode::READ, Sgl::InCapsule { offset: 0, length: 512 }, 512), refused);
        assert_eq!(check(Opcode::WRITE, Sgl::Transport { length: 512 }, 0), refused);
        assert_eq!(check(Opcode::FLUSH, Sgl::Transport { length: 0 }, 0), Ok(Location::Nowhere));
    }
}
