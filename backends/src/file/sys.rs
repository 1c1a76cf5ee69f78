//! The system calls that `rustix` has no safe form of.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rustix::ioctl::{self, NoArg, Opcode, Setter, Updater, opcode};

const BLKROGET: Opcode = opcode::none(0x12, 94);
const BLKGETSIZE64: Opcode = opcode::read::<usize>(0x12, 114);
const BLKDISCARD: Opcode = opcode::none(0x12, 119);
const BLKZNAME: Opcode = opcode::read::<[u8; 256]>(0x12, 125);
const BLKGETDISKSEQ: Opcode = opcode::read::<u64>(0x12, 128);
const EXT4_IOC_PRECACHE_EXTENTS: Opcode = opcode::none(b'f', 18);
const FS_IOC_GETVERSION: Opcode = opcode::read::<libc::c_long>(b'v', 1);
const BTRFS_IOC_INO_LOOKUP: Opcode = opcode::read_write::<InodeLookup>(0x94, 18);
const LOOP_GET_STATUS64: Opcode = 0x4C05;

pub(super) fn is_read_only_device(device: &File) -> io::Result<bool> {
    let mut flag: libc::c_int = 0;
    // SAFETY: this request writes one `int`.
    unsafe { ioctl::ioctl(device, Updater::<BLKROGET, _>::new(&mut flag)) }?;
    Ok(flag != 0)
}

/// The size of a device. Unlike seeking to its end, this takes no lock that a stalled write holds.
pub(super) fn capacity(device: &File) -> rustix::io::Result<u64> {
    let mut bytes = 0u64;
    // SAFETY: this request writes one `u64`, although it is declared with a `size_t`.
    unsafe { ioctl::ioctl(device, Updater::<BLKGETSIZE64, _>::new(&mut bytes)) }?;
    Ok(bytes)
}

pub(super) fn discard(device: &File, range: Range<u64>) -> rustix::io::Result<()> {
    let start_and_length = [range.start, range.end - range.start];
    // SAFETY: this request reads two `u64`s.
    unsafe { ioctl::ioctl(device, Setter::<BLKDISCARD, _>::new(start_and_length)) }
}

/// Reads the extents of a file on ext4 into memory, where the kernel keeps them longer than others.
pub(super) fn precache_extents(file: &File) -> rustix::io::Result<()> {
    // SAFETY: this request has no argument.
    unsafe { ioctl::ioctl(file, NoArg::<EXT4_IOC_PRECACHE_EXTENTS>::new()) }
}

/// The number that a disk gets when it is attached, or its media change. Linux has it from 5.15.
pub(super) fn disk_sequence(device: &File) -> Option<u64> {
    let mut number = 0u64;
    // SAFETY: this request writes one `u64`.
    unsafe { ioctl::ioctl(device, Updater::<BLKGETDISKSEQ, _>::new(&mut number)) }.ok()?;
    Some(number)
}

/// The dataset of a ZFS volume.
pub(super) fn zvol_name(device: &File) -> Option<String> {
    let mut name = [0u8; 256];
    // SAFETY: this request writes at most 256 bytes.
    unsafe { ioctl::ioctl(device, Updater::<BLKZNAME, _>::new(&mut name)) }.ok()?;
    Some(CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned())
}

/// The kernel's `struct file_handle`, with room for the largest.
#[repr(C)]
struct FileHandle {
    length: u32,
    _kind: i32,
    bytes: [u8; 128],
}

/// What an NFS server would know a file by, and no later file with its inode.
pub(super) fn file_handle(file: &File) -> Option<Vec<u8>> {
    let (mut handle, mut mount) = (FileHandle { length: 128, _kind: 0, bytes: [0; _] }, 0i32);
    // SAFETY: the call reads a string, and writes one `int` and a handle of at most `length` bytes.
    let result = unsafe {
        libc::syscall(
            libc::SYS_name_to_handle_at,
            file.as_raw_fd(),
            c"".as_ptr(),
            &raw mut handle,
            &raw mut mount,
            libc::AT_EMPTY_PATH,
        )
    };
    handle.bytes.get(..handle.length as usize).filter(|_| result == 0).map(<[u8]>::to_vec)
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
#[derive(Default)]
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
    let mut status = LoopStatus::default();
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
