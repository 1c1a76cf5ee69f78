//! The structures of FC-NVMe.
