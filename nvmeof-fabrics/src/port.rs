//! What describes a subsystem port.

use derive_more::Display;
use nvme_proto::code_points;

/// Names a port within its subsystem (PORTID).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct PortId(pub u16);

code_points! {
    /// The kind of fabric (TRTYPE).
    ///
    /// Base 2.2, figure 295, "Discovery Log Page Entry Data Structure".
    pub struct TransportType: u8 {
        /// NVMe/RDMA.
        RDMA = 1 => "rdma",
        /// NVMe over Fibre Channel.
        FIBRE_CHANNEL = 2 => "fc",
        /// NVMe/TCP.
        TCP = 3 => "tcp",
        /// A fabric within one machine.
        INTRA_HOST = 254 => "loop",
    }
}

code_points! {
    /// The kind of transport address (ADRFAM).
    ///
    /// Base 2.2, figure 295, "Discovery Log Page Entry Data Structure".
    pub struct AddressFamily: u8 {
        /// IPv4, in dotted decimal.
        IPV4 = 1 => "ipv4",
        /// IPv6, in its text form.
        IPV6 = 2 => "ipv6",
        /// An InfiniBand GID.
        INFINIBAND = 3 => "ib",
        /// Fibre Channel node and port names.
        FIBRE_CHANNEL = 4 => "fc",
        /// An address within one machine.
        INTRA_HOST = 254 => "loop",
    }
}
