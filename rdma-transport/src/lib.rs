//! NVMe/RDMA on verbs, for targets and hosts.
