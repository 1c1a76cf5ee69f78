//! Looking at the disks as the kernel's target would.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use super::convert::{Machine, Storage};
use super::stable_path;
use crate::file::{FileKind, read_path};

const ZFS: u32 = 0x2fc1_2fc1;
/// The file systems whose inodes have the block size that `statfs` gives: ext2 to ext4, XFS, Btrfs,
/// F2FS, tmpfs, ramfs and NFS. FUSE, overlays and others report one size and use another.
const PLAIN: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x0102_1994, 0x8584_58f6, 0x6969];

pub(super) struct ThisMachine<'a> {
    /// From `--block-size`.
    pub(super) block_sizes: &'a [(String, u64)],
}

/// The kernel's target goes by an inode's `i_blkbits`, which no system call shows.
pub(super) fn inode_block_size(file_system: u32, reported: u64) -> Option<u64> {
    match file_system {
        // It reports its record size.
        ZFS => Some(512),
        _ => PLAIN.contains(&file_system).then_some(reported),
    }
}

impl Machine for ThisMachine<'_> {
    fn storage(&self, path: &str) -> Storage {
        match (fs::metadata(path), rustix::fs::statfs(path)) {
            (Ok(found), _) if found.file_type().is_block_device() => Storage::Device,
            (Ok(found), Ok(under)) if found.is_file() => {
                Storage::File(inode_block_size(under.f_type as u32, under.f_bsize as u64))
            }
            _ => Storage::Unknown,
        }
    }

    fn stable_path(&self, path: &str) -> Option<String> {
        stable_path::of(Path::new(path), Path::new("/dev"))?.into_os_string().into_string().ok()
    }

    fn given_block_size(&self, path: &str) -> Option<u64> {
        self.block_sizes.iter().rfind(|(given, _)| given == path).map(|(_, size)| *size)
    }

    fn key(&self, path: &str) -> Result<String, String> {
        let bytes = read_path(Path::new(path)).map_err(|cause| cause.to_string())?;
        let text = String::from_utf8_lossy(&bytes);
        let key = text.trim_start_matches('\u{feff}').trim();
        match FileKind::of(key.as_bytes()) {
            Some(FileKind::Key) => Ok(key.to_owned()),
            Some(other) => Err(other.instead_of(FileKind::Key)),
            None => Err("it holds no key".to_owned()),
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
