//! The file systems that are treated in a way of their own.

use std::fs::File;

const EXT4_SUPER_MAGIC: u32 = 0xef53;
const NFS_SUPER_MAGIC: u32 = 0x6969;
const XFS_SUPER_MAGIC: u32 = 0x5846_5342;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileSystem {
    Ext4,
    Nfs,
    Xfs,
    Other,
}

impl FileSystem {
    pub(super) fn of(file: &File) -> Self {
        match rustix::fs::fstatfs(file).map(|status| status.f_type as u32) {
            Ok(EXT4_SUPER_MAGIC) => Self::Ext4,
            Ok(NFS_SUPER_MAGIC) => Self::Nfs,
            Ok(XFS_SUPER_MAGIC) => Self::Xfs,
            _ => Self::Other,
        }
    }
}
