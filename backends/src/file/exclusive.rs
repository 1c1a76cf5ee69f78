//! Opening storage so that nobody else changes it.

use std::ffi::OsString;
use std::fs::{self, File, FileType, Metadata, TryLockError};
use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::error::Cause;
use super::nvmet;
use super::sys::{self, ByteLock};
use super::sysfs::Device;

/// A process that was killed holds its files until the kernel has finished its last I/O, which can
/// be a moment after its successor has started.
const PATIENCE: Duration = Duration::from_millis(500);

/// QEMU takes a read lock on this byte of an image while it writes to the image.
const QEMU_WRITING: u8 = 101;
/// QEMU does not write to an image while anyone has a lock on this byte.
const QEMU_NO_WRITERS: u8 = 201;

/// An open regular file or block device that no cooperating program writes to.
#[derive(Debug)]
pub(super) struct Exclusive {
    file: File,
    /// Whether another process has the same open file, and so the same locks.
    is_in_handover: AtomicBool,
}

impl Exclusive {
    /// Goes on with a file that another process has opened.
    pub(super) fn inherit(file: File, read_only: bool) -> Result<Self, Cause> {
        let this = Self { file, is_in_handover: true.into() };
        if !read_only && !this.is_open_for_writing()? {
            return Err(Cause::OpenOtherwise("read_only"));
        }
        Ok(this)
    }

    pub(super) fn is_open_for_writing(&self) -> io::Result<bool> {
        Ok(rustix::fs::fcntl_getfl(&self.file)?.contains(OFlags::RDWR))
    }

    pub(super) fn set_in_handover(&self, is_in_handover: bool) {
        self.is_in_handover.store(is_in_handover, SeqCst);
    }

    pub(super) fn open(path: &Path, read_only: bool) -> Result<Self, Cause> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match Self::try_open(path, read_only) {
                Err(Cause::Claimed | Cause::Locked) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                result => return result,
            }
        }
    }

    fn try_open(path: &Path, read_only: bool) -> Result<Self, Cause> {
        // Merely opening some character devices has effects, so look first.
        check_type(fs::metadata(path)?.file_type())?;
        // Without O_CREAT, O_EXCL claims a block device and means nothing for a file. O_NONBLOCK
        // keeps a FIFO that has just taken the path from hanging the call.
        let access = if read_only { OFlags::RDONLY } else { OFlags::RDWR };
        let flags = access | OFlags::EXCL | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = match rustix::fs::open(path, flags, Mode::empty()) {
            Err(Errno::BUSY) => return Err(Cause::Claimed),
            // Someone holds a lease, and is being asked to give it up.
            Err(Errno::WOULDBLOCK) => return Err(Cause::Locked),
            opened => Self { file: opened?.into(), is_in_handover: false.into() },
        };
        let metadata = file.metadata()?;
        check_type(metadata.file_type())?;
        rustix::fs::fcntl_setfl(&*file, OFlags::empty())?;

        check_kernel_users(&metadata, read_only)?;
        if metadata.is_file() {
            // Not on devices, where it would make udev ignore them.
            match if read_only { file.try_lock_shared() } else { file.try_lock() } {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => return Err(Cause::Locked),
                Err(TryLockError::Error(error)) => return Err(Cause::CannotLock(error)),
            }
        } else if !read_only && sys::is_read_only_device(&file)? {
            return Err(Cause::ReadOnlyDevice);
        }
        lock_bytes(&file, read_only).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::PermissionDenied => Cause::Locked,
            _ => Cause::CannotLock(error),
        })?;
        Ok(file)
    }
}

impl Deref for Exclusive {
    type Target = File;

    fn deref(&self) -> &File {
        &self.file
    }
}

impl Drop for Exclusive {
    fn drop(&mut self) {
        // Closing is not enough while the kernel, or a child before its `exec`, has a reference.
        if !*self.is_in_handover.get_mut() {
            let _ = self.file.unlock();
            let _ = sys::lock_bytes(&self.file, ByteLock::Unlock, None);
        }
    }
}

fn check_type(kind: FileType) -> Result<(), Cause> {
    Err(Cause::WrongType(match kind {
        _ if kind.is_file() || kind.is_block_device() => return Ok(()),
        _ if kind.is_dir() => "a directory",
        _ if kind.is_fifo() => "a FIFO",
        _ if kind.is_socket() => "a socket",
        _ => "a character device",
    }))
}

/// Takes the `fcntl` locks, which programs that use `flock` do not see, nor the reverse.
fn lock_bytes(file: &File, read_only: bool) -> io::Result<()> {
    if !read_only {
        return sys::lock_bytes(file, ByteLock::Write, None);
    }
    sys::lock_bytes(file, ByteLock::Read, Some(QEMU_NO_WRITERS))?;
    match sys::other_lock_on(file, QEMU_WRITING)? {
        // A lock from the start of the file is another reader's: NFS turns `flock` into that.
        None | Some(0) => Ok(()),
        Some(_) => Err(ErrorKind::WouldBlock.into()),
    }
}

/// Refuses storage that the kernel itself uses, since it takes no locks, and a loop device does not
/// claim the device behind it.
fn check_kernel_users(file: &Metadata, read_only: bool) -> Result<(), Cause> {
    let is_this_file = |path: PathBuf| fs::metadata(path).is_ok_and(|other| overlap(file, &other));
    for device in Device::all() {
        let only_readers = || read_only && device.attribute("ro").as_deref() == Some("1");
        if device.backing_file().is_some_and(is_this_file) && !only_readers() {
            return Err(Cause::BacksLoop(format!("/dev/{}", device.name())));
        }
    }
    if swap_paths(&fs::read("/proc/swaps").unwrap_or_default()).any(is_this_file) {
        return Err(Cause::Swap);
    }
    if let Some((_, nqn)) = nvmet::served().into_iter().find(|(path, _)| is_this_file(path.clone()))
    {
        return Err(Cause::Nvmet(nqn));
    }
    Ok(())
}

/// Whether two are the same file or device, or a disk and one of its partitions.
fn overlap(one: &Metadata, other: &Metadata) -> bool {
    if !one.file_type().is_block_device() || !other.file_type().is_block_device() {
        return (one.dev(), one.ino()) == (other.dev(), other.ino());
    }
    let (one, other) = (Device::numbered(one.rdev()), Device::numbered(other.rdev()));
    one.zip(other).is_some_and(|(one, other)| {
        one == other || one.whole_disk() == other || one == other.whole_disk()
    })
}

/// The first column of `/proc/swaps`, which has blanks and backslashes as octal escapes.
fn swap_paths(table: &[u8]) -> impl Iterator<Item = PathBuf> {
    table.split(|&byte| byte == b'\n').skip(1).filter_map(|line| {
        let mut parts = line.split(u8::is_ascii_whitespace).next()?.split(|&byte| byte == b'\\');
        let mut path = parts.next().filter(|start| !start.is_empty())?.to_vec();
        for part in parts {
            let (octal, rest) = part.split_at_checked(3)?;
            path.push(u8::from_str_radix(str::from_utf8(octal).ok()?, 8).ok()?);
            path.extend(rest);
        }
        Some(OsString::from_vec(path).into())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn swap_paths_are_unescaped() {
        let table = b"Filename\tType\tSize\n/swap   file\t1\n/a\\040b\\134c file\t1\n";
        assert_eq!(swap_paths(table).collect::<Vec<_>>(), ["/swap", "/a b\\c"].map(PathBuf::from));
    }

    #[test]
    fn byte_locks_follow_qemu() {
        let image = tempfile::NamedTempFile::new().unwrap();
        let (qemu, open) = (image.as_file(), |ro| Exclusive::try_open(image.path(), ro));

        sys::lock_bytes(qemu, ByteLock::Read, Some(QEMU_NO_WRITERS)).unwrap();
        assert!(matches!(open(false), Err(Cause::Locked)));
        assert!(open(true).is_ok());
        sys::lock_bytes(qemu, ByteLock::Read, Some(QEMU_WRITING)).unwrap();
        assert!(matches!(open(true), Err(Cause::Locked)));

        sys::lock_bytes(qemu, ByteLock::Unlock, None).unwrap();
        for read_only in [false, true] {
            let _held = open(read_only).unwrap();
            assert!(sys::other_lock_on(qemu, QEMU_NO_WRITERS).unwrap().is_some());
        }
    }
}
