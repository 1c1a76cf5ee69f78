//! An asynchronous NVMe over Fabrics host.
