//! The system calls that `rustix` has no safe form of.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::ioctl::{self, Opcode, Setter, Updater, opcode};

const BLKROGET: Opcode = opcode::none(0x12, 94);
const BLKDISCARD: Opcode = opcode::none(0x12, 119);
const FS_IOC_GETVERSION: Opcode = opcode::read::<libc::c_long>(b'v', 1);
const BTRFS_IOC_INO_LOOKUP: Opcode = opcode::read_write::<InodeLookup>(0x94, 18);
const LOOP_GET_STATUS64: Opcode = 0x4C05;

pub(super) fn is_read_only_device(device: &File) -> io::Result<bool> {
    let mut flag: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    unsafe { ioctl::ioctl(device, Updater::<BLKROGET, _>::new(&mut flag)) }?;
    Ok(flag != 0)
}

pub(super) fn discard(device: &File, range: Range<u64>) -> rustix::io::Result<()> {
    let start_and_length = [range.start, range.end - range.start];
    // SAFETY: this request reads two `u64`s.
    unsafe { ioctl::ioctl(device, Setter::<BLKDISCARD, _>::new(start_and_length)) }
}

/// The number that tells a file from earlier ones with its inode, if its file system has one.
pub(super) fn generation(file: &File) -> Option<u32> {
    // The request is declared with a `long`, but file systems write an `int`.
    let mut words = [0u32; 2];
    // SAFETY: `words` has room for either.
    unsafe { ioctl::ioctl(file, Updater::<FS_IOC_GETVERSION, _>::new(&mut words)) }.ok()?;
    Some(words[0])
}

/// The kernel's `struct btrfs_ioctl_ino_lookup_args`.
#[repr(C)]
struct InodeLookup {
    tree: u64,
    inode: u64,
    _path: [u8; 4080],
}

/// The number of the subvolume that holds a file on Btrfs.
pub(super) fn btrfs_subvolume(file: &File) -> io::Result<u64> {
    // Asking for the root directory of the file's own tree takes no privilege.
    const ROOT_DIRECTORY: u64 = 256;
    let mut lookup = InodeLookup { tree: 0, inode: ROOT_DIRECTORY, _path: [0; _] };
    // SAFETY: this request reads and writes one such structure, for which all bytes are valid.
    unsafe { ioctl::ioctl(file, Updater::<BTRFS_IOC_INO_LOOKUP, _>::new(&mut lookup)) }?;
    Ok(lookup.tree)
}

/// The kernel's `struct loop_info64`.
#[repr(C)]
pub(super) struct LoopStatus {
    pub(super) backing_device: u64,
    pub(super) backing_inode: u64,
    _backing_rdev: u64,
    pub(super) offset: u64,
    _rest: [u64; 25],
}

const _: () = assert!(size_of::<LoopStatus>() == 232);

pub(super) fn loop_status(device: &File) -> io::Result<LoopStatus> {
    let mut status = LoopStatus {
        backing_device: 0,
        backing_inode: 0,
        _backing_rdev: 0,
        offset: 0,
        _rest: [0; 25],
    };
    // SAFETY: this request writes one `struct loop_info64`, for which all bytes are valid.
    unsafe { ioctl::ioctl(device, Updater::<LOOP_GET_STATUS64, _>::new(&mut status)) }?;
    Ok(status)
}

/// What to do to the bytes of an open file description's lock.
#[derive(Clone, Copy)]
pub(super) enum ByteLock {
    Read,
    Write,
    Unlock,
}

/// Locks one byte, or all with `None`, without waiting.
pub(super) fn lock_bytes(file: &File, lock: ByteLock, byte: Option<u8>) -> io::Result<()> {
    lock_command(file, libc::F_OFD_SETLK, lock, byte).map(drop)
}

/// Where a lock that someone else holds on `byte` starts, if there is one.
pub(super) fn other_lock_on(file: &File, byte: u8) -> io::Result<Option<libc::off_t>> {
    let found = lock_command(file, libc::F_OFD_GETLK, ByteLock::Write, Some(byte))?;
    Ok((libc::c_int::from(found.l_type) != libc::F_UNLCK).then_some(found.l_start))
}

fn lock_command(
    file: &File,
    command: libc::c_int,
    lock: ByteLock,
    byte: Option<u8>,
) -> io::Result<libc::flock> {
    // SAFETY: the structure is all integers. Zeros mean the whole file, counted from its start.
    let mut request: libc::flock = unsafe { std::mem::zeroed() };
    request.l_type = match lock {
        ByteLock::Read => libc::F_RDLCK,
        ByteLock::Write => libc::F_WRLCK,
        ByteLock::Unlock => libc::F_UNLCK,
    } as libc::c_short;
    if let Some(byte) = byte {
        (request.l_start, request.l_len) = (byte.into(), 1);
    }
    // SAFETY: both lock commands take a pointer to one `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut request) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(request),
    }
}
