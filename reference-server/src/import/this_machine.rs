//! Looking at the disks as the kernel's target would.

use std::fs;
use std::os::unix::fs::FileTypeExt;

use super::convert::{Machine, Storage};

pub(super) struct ThisMachine;

impl Machine for ThisMachine {
    fn storage(&self, path: &str) -> Storage {
        match (fs::metadata(path), rustix::fs::statvfs(path)) {
            (Ok(found), _) if found.file_type().is_block_device() => Storage::Device,
            (Ok(found), Ok(file_system)) if found.is_file() => Storage::File(file_system.f_bsize),
            _ => Storage::Unknown,
        }
    }

    fn binds_ipv6_only(&self) -> bool {
        std::fs::read("/proc/sys/net/ipv6/bindv6only").is_ok_and(|value| value.starts_with(b"1"))
    }

    fn buffers_devices(&self) -> bool {
        let system = rustix::system::uname();
        let release = system.release().to_string_lossy();
        let mut numbers = release.split(['.', '-']).map(|it| it.parse::<u32>().ok());
        (numbers.next().flatten(), numbers.next().flatten()) >= (Some(5), Some(18))
    }
}
