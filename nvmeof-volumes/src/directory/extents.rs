//! Sharing, copying and reserving the space of files.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, SeekFrom};
use rustix::io::{Errno, retry_on_intr};

const CHUNK: u64 = 1 << 20;
const ZFS_MAGIC: u32 = 0x2fc1_2fc1;

/// Gives `to` all the extents of `from`, and says whether the file system can do that.
///
/// The kernel waits for the writes that are under way and holds back later ones, so `to` has the
/// data of one moment.
pub(super) fn share(from: &File, to: &File) -> io::Result<bool> {
    // What is in the page cache would otherwise be written while the writers wait.
    from.sync_data()?;
    match retry_on_intr(|| rustix::fs::ioctl_ficlone(to, from)) {
        Ok(()) => Ok(true),
        // ZFS answers EAGAIN for data that it has yet to commit.
        Err(
            Errno::NOTSUP | Errno::NOTTY | Errno::NOSYS | Errno::XDEV | Errno::INVAL | Errno::AGAIN,
        ) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

/// Copies a file that nobody writes to, and leaves its holes as holes.
pub(super) fn copy(from: &File, to: &File) -> io::Result<()> {
    to.set_len(from.metadata()?.len())?;
    let (mut buffer, mut end) = (vec![0; CHUNK as usize], 0);
    loop {
        let start = match rustix::fs::seek(from, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(()),
            found => found?,
        };
        end = rustix::fs::seek(from, SeekFrom::Hole(start))?;
        for offset in (start..end).step_by(CHUNK as usize) {
            let chunk = &mut buffer[..CHUNK.min(end - offset) as usize];
            from.read_exact_at(chunk, offset)?;
            to.write_all_at(chunk, offset)?;
        }
    }
}

/// Allocates `range`, which reads as zeros, and leaves the file's size as it is.
pub(super) fn reserve(file: &File, range: Range<u64>) -> io::Result<()> {
    // ZFS reports success, and keeps nothing.
    if rustix::fs::fstatfs(file)?.f_type as u32 == ZFS_MAGIC {
        return Err(Errno::NOTSUP.into());
    }
    let (keep, length) = (FallocateFlags::KEEP_SIZE, range.end - range.start);
    Ok(retry_on_intr(|| rustix::fs::fallocate(file, keep, range.start, length))?)
}
