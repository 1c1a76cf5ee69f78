//! What the kernel's target works out when it opens a disk, and so never saves.

#[derive(Clone, Copy, Debug)]
pub(crate) enum Storage {
    Device,
    /// With the block size of its file system.
    File(u64),
    /// It cannot be looked at.
    Unknown,
}

pub(crate) trait Machine {
    fn storage(&self, path: &str) -> Storage;

    /// Whether `buffered_io` makes the kernel treat a block device as a file.
    fn buffers_devices(&self) -> bool;

    /// Whether a socket on the IPv6 wildcard takes no IPv4 connections.
    fn binds_ipv6_only(&self) -> bool {
        false
    }
}
