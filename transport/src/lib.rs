//! The traits that an NVMe over Fabrics transport implements, with addresses and buffers.
