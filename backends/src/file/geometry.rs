//! Block sizes, and the caches that a write passes through.

use std::fs::{File, Metadata};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{AtFlags, OFlags, StatxFlags};

use super::DirectIo;
use super::error::Cause;
use super::sysfs::Device;
use crate::Buffer;

pub(super) const SECTOR: u32 = 512;
/// What every [`Buffer`] is aligned to.
const BUFFER_ALIGNMENT: u32 = 4096;
const MAX_BLOCK: u32 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct Geometry {
    pub(super) direct: bool,
    pub(super) block_size: u32,
    pub(super) physical_block_size: u32,
    pub(super) atomic_write_size: u32,
    pub(super) optimal_io_size: Option<u32>,
    /// Whether a write is on stable storage when it completes.
    pub(super) writes_through: bool,
}

impl Geometry {
    /// Turns `O_DIRECT` on if it is wanted and works, and finds the sizes that then apply.
    pub(super) fn set_up(
        file: &File,
        metadata: &Metadata,
        wanted: DirectIo,
    ) -> Result<Self, Cause> {
        let mut direct =
            wanted != DirectIo::Off && rustix::fs::fcntl_setfl(file, OFlags::DIRECT).is_ok();
        let alignment = (direct && metadata.is_file()).then(|| direct_alignment(file, metadata));
        // Direct I/O could write a last, partial block only by extending the file.
        let has_tail = |block: u32| metadata.len() % u64::from(block) >= SECTOR.into();
        match alignment {
            Some(Some(block)) if has_tail(block) && wanted == DirectIo::On => {
                return Err(Cause::UnalignedTail(block));
            }
            Some(alignment) if alignment.is_none_or(has_tail) => {
                rustix::fs::fcntl_setfl(file, OFlags::empty())?;
                direct = false;
            }
            _ => {}
        }
        if wanted == DirectIo::On && !direct {
            return Err(Cause::NoDirectIo);
        }
        Self::find(file, metadata, direct, alignment.flatten().filter(|_| direct))
    }

    /// The same for a file that another process still uses, whose flags must stay as they are.
    pub(super) fn inherit(
        file: &File,
        metadata: &Metadata,
        wanted: DirectIo,
    ) -> Result<Self, Cause> {
        let direct = rustix::fs::fcntl_getfl(file)?.contains(OFlags::DIRECT);
        if wanted == if direct { DirectIo::Off } else { DirectIo::On } {
            return Err(Cause::OpenOtherwise("direct"));
        }
        let alignment = (direct && metadata.is_file())
            .then(|| direct_alignment(file, metadata).ok_or(Cause::NoDirectIo));
        Self::find(file, metadata, direct, alignment.transpose()?)
    }

    /// `alignment` is what direct I/O on a regular file needs.
    fn find(
        file: &File,
        metadata: &Metadata,
        direct: bool,
        alignment: Option<u32>,
    ) -> Result<Self, Cause> {
        let (block_size, physical) = if metadata.is_file() {
            // Network file systems give their transfer size here, which is no block size.
            (alignment.unwrap_or(SECTOR), metadata.blksize().min(4096) as u32)
        } else {
            (rustix::fs::ioctl_blksszget(file)?, rustix::fs::ioctl_blkpbszget(file)?)
        };
        let physical_block_size =
            if physical.is_power_of_two() { physical.max(block_size) } else { block_size };
        let device = (!metadata.is_file()).then(|| Device::numbered(metadata.rdev()));
        let device = device.flatten();
        let queue = |name: &str| device.as_ref()?.whole_disk().attribute(&format!("queue/{name}"));
        // Linux defines a physical block as what the device writes atomically.
        let offset = device.as_ref().and_then(|it| it.attribute("alignment_offset"));
        let is_aligned = offset.as_deref() == Some("0");
        let optimal = queue("optimal_io_size").and_then(|size| size.parse().ok());
        Ok(Self {
            direct,
            block_size,
            physical_block_size,
            atomic_write_size: if direct && is_aligned { physical_block_size } else { block_size },
            optimal_io_size: optimal.filter(|&size| size > 0),
            // A file system has its own records to flush, whatever the device under it does.
            writes_through: direct && queue("write_cache").as_deref() == Some("write through"),
        })
    }
}

/// What offsets and lengths must be multiples of, or `None` if direct I/O does not work.
fn direct_alignment(file: &File, metadata: &Metadata) -> Option<u32> {
    let reported = rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        .ok()
        .filter(|status| status.stx_mask & StatxFlags::DIOALIGN.bits() != 0);
    // Linux reports it from 6.1 on, and not for every file system.
    let Some(status) = reported else { return probe_alignment(file, metadata) };
    let alignment = status.stx_dio_offset_align;
    let usable = alignment.is_power_of_two()
        && alignment <= MAX_BLOCK
        && status.stx_dio_mem_align <= BUFFER_ALIGNMENT;
    usable.then_some(alignment.max(SECTOR))
}

pub(super) fn probe_alignment(file: &File, metadata: &Metadata) -> Option<u32> {
    let mut buffer = Buffer::zeroed(MAX_BLOCK as usize);
    let mut can_read = |length: u32| file.read_at(&mut buffer[..length as usize], 0).is_ok();
    if !can_read(1) {
        let mut sizes = (SECTOR.ilog2()..=MAX_BLOCK.ilog2()).map(|bits| 1 << bits);
        return sizes.find(|&size| can_read(size));
    }
    // Either any length works, or the file starts with a hole, which some file systems read
    // without looking at the alignment.
    let takes_any = [libc::TMPFS_MAGIC, libc::NFS_SUPER_MAGIC].map(|magic| magic as u64);
    if rustix::fs::fstatfs(file).is_ok_and(|status| takes_any.contains(&(status.f_type as u64))) {
        return Some(SECTOR);
    }
    let sector = Device::numbered(metadata.dev())
        .and_then(|device| device.whole_disk().attribute("queue/logical_block_size")?.parse().ok());
    Some(sector.unwrap_or(4096))
}
