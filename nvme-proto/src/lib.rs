//! NVMe queue entries, commands and data structures.
