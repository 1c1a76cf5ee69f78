//! NVMe/TCP for targets and hosts.
