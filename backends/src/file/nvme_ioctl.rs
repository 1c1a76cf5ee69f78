//! Sending an NVMe command to a drive that Linux has.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nvme_proto::admin::{AdminCommand, GetLogPage};
use nvme_proto::log::LogId;
use nvme_proto::{Nsid, Status, SubmissionEntry};
use rustix::ioctl::{Opcode, opcode};
use zerocopy::{Immutable, IntoBytes};

use crate::Buffer;

const NVME_IOCTL_ADMIN64_CMD: Opcode = opcode::read_write::<WithResult>(b'N', 0x47);

/// The kernel's `struct nvme_uring_cmd`, with which its `struct nvme_passthru_cmd64` begins.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct KernelCommand {
    opcode: u8,
    flags: u8,
    reserved: u16,
    nsid: u32,
    cdw2_and_3: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_length: u32,
    data_length: u32,
    cdw10_to_15: [u32; 6],
    timeout_ms: u32,
    padding: u32,
}

#[repr(C)]
struct WithResult(KernelCommand, u64);

const _: () = assert!(size_of::<WithResult>() == 80);

impl KernelCommand {
    /// `entry` with the addresses of these buffers, either of which may be empty.
    pub(super) fn new(entry: &SubmissionEntry, data: &mut [u8], metadata: &mut [u8]) -> Self {
        let address = |bytes: &mut [u8]| match bytes.is_empty() {
            true => 0,
            false => bytes.as_mut_ptr().expose_provenance() as u64,
        };
        let it = entry;
        Self {
            opcode: it.opcode().0,
            nsid: it.nsid().0,
            cdw2_and_3: [it.cdw2(), it.cdw3()],
            metadata: address(metadata),
            data: address(data),
            metadata_length: metadata.len() as u32,
            data_length: data.len() as u32,
            cdw10_to_15: [it.cdw10(), it.cdw11(), it.cdw12(), it.cdw13(), it.cdw14(), it.cdw15()],
            ..Self::default()
        }
    }
}

/// What the kernel's answer means. It is the drive's status, or an error number below zero.
pub(super) fn outcome(answer: i32, result: u64) -> io::Result<u64> {
    match answer {
        0 => Ok(result),
        ..0 => Err(io::Error::from_raw_os_error(-answer)),
        _ => Err(io::Error::other(Status(answer as u16))),
    }
}

/// Runs an admin command on the controller of `namespace`, and blocks until it has ended.
///
/// # Safety
///
/// The command must move no more bytes than `data` has. Neither Linux nor the drive checks that.
pub(super) unsafe fn admin(
    namespace: &File,
    entry: &SubmissionEntry,
    data: &mut [u8],
) -> io::Result<u64> {
    let mut command = WithResult(KernelCommand::new(entry, data, &mut []), 0);
    // SAFETY: this request reads and writes one such structure, and the caller vouches for `data`.
    match unsafe {
        libc::ioctl(namespace.as_raw_fd(), NVME_IOCTL_ADMIN64_CMD as _, &raw mut command)
    } {
        -1 => Err(io::Error::last_os_error()),
        answer => outcome(answer, command.1),
    }
}

/// Runs Identify or Get Log Page, and returns what it has read. This blocks.
pub(super) fn read(namespace: &File, command: AdminCommand) -> io::Result<Buffer> {
    let length = match command {
        AdminCommand::Identify(_) | AdminCommand::GetLogPage(_) => command.data_length(),
        _ => None,
    };
    let mut data = Buffer::zeroed(length.ok_or(io::ErrorKind::InvalidInput)? as usize);
    // SAFETY: these two commands move what their fields say.
    unsafe { admin(namespace, &command.emit(), &mut data) }.map(|_| data)
}

/// The start of a log of the whole drive. Its events are left for this machine's own driver.
pub(super) fn read_log(namespace: &File, log: LogId, length: usize) -> io::Result<Buffer> {
    let mut fields = GetLogPage::new(log, Nsid::BROADCAST, length as u64);
    fields.retain_event = true;
    read(namespace, AdminCommand::GetLogPage(fields))
}
