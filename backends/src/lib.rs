//! Storage behind NVMe namespaces: the Backend trait, memory, files and block devices.
