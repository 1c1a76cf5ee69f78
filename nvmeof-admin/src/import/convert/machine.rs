//! What another target works out when it opens a disk, and so never saves.

#[derive(Clone, Copy, Debug)]
pub(crate) enum Storage {
    Device,
    /// With the block size of its inode, if that is known for its file system.
    File(Option<u64>),
    /// It cannot be looked at.
    Unknown,
}

pub(crate) trait Machine {
    fn storage(&self, path: &str) -> Storage;

    /// A path to the block device at `path` that does not depend on the order of probing.
    fn stable_path(&self, path: &str) -> Option<String> {
        Some(path.to_owned())
    }

    /// The block size that the operator gave for the disk at `path`.
    fn given_block_size(&self, _path: &str) -> Option<u64> {
        None
    }

    /// The key in the file at `path`.
    fn key(&self, _path: &str) -> Result<String, String> {
        Err("it cannot be read here".to_owned())
    }

    /// Whether `buffered_io` makes the kernel treat a block device as a file.
    fn buffers_devices(&self) -> bool;

    /// Whether a socket on the IPv6 wildcard takes no IPv4 connections.
    fn binds_ipv6_only(&self) -> bool {
        false
    }
}
