//! What a pool reports.

use crate::VolumeName;

/// A volume or a snapshot, as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Volume {
    /// Its name.
    pub name: VolumeName,
    /// Its size in bytes.
    pub size: u64,
    /// How many of those have space in the pool. What is shared counts for each that shares it. A
    /// snapshot in Ceph is not measured.
    pub allocated: Option<u64>,
    /// When it takes its space.
    pub provisioning: Provisioning,
    /// The snapshot that it was cloned from, which may be gone.
    pub origin: Option<VolumeName>,
}

/// When a volume takes space from its pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provisioning {
    /// As it is written. What hosts discard goes back to the pool.
    #[default]
    Thin,
    /// When it is made or grown, and it keeps what hosts discard. To overwrite what it shares with a
    /// snapshot still takes new space, as does every overwrite on Btrfs.
    Reserved,
}

/// The space of a pool, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capacity {
    /// What is used, also by others on the same storage, and what is free.
    pub size: u64,
    /// What volumes can still take.
    pub free: u64,
}

impl Capacity {
    /// That of the file system which has `path`. What it keeps for root counts as neither used nor
    /// free, as in `df`. This blocks.
    #[cfg(feature = "directory")]
    pub fn of_file_system(path: &std::path::Path) -> std::io::Result<Self> {
        let status = rustix::fs::statvfs(path)?;
        let bytes = |blocks: u64| blocks.saturating_mul(status.f_frsize);
        let used = bytes(status.f_blocks.saturating_sub(status.f_bfree));
        Ok(Self { size: used.saturating_add(bytes(status.f_bavail)), free: bytes(status.f_bavail) })
    }
}
