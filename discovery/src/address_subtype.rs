//! The part of an entry whose meaning depends on the transport.

use alloc::boxed::Box;

use nvme_proto::code_points;
use nvmeof_fabrics::TransportType;
use zerocopy::little_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

/// An entry's transport type (TRTYPE) and what goes with it (TSAS). One value holds both, so that
/// they cannot disagree.
///
/// TCP 1.0, figure 17, and RDMA 1.3, figure 3, "Transport Specific Address Subtype Definition".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[doc(alias = "TSAS")]
pub enum AddressSubtype {
    /// NVMe/TCP.
    #[non_exhaustive]
    Tcp {
        /// The secure channel that the port offers (SECTYPE).
        security: TcpSecurity,
    },
    /// NVMe/RDMA.
    #[non_exhaustive]
    Rdma {
        /// The queue pair service type (RDMA_QPTYPE).
        queue_pair_type: RdmaQueuePairType,
        /// The kind of network (RDMA_PRTYPE).
        provider: RdmaProvider,
        /// How connections are made (RDMA_CMS).
        connection_manager: RdmaConnectionManager,
        /// The partition key, for InfiniBand addresses (RDMA_PKEY).
        partition_key: u16,
    },
    /// NVMe over Fibre Channel, which has nothing to add.
    FibreChannel,
    /// Any other transport. A later release may give it a variant of its own, so tell transports
    /// apart by [`transport_type`](Self::transport_type).
    Other {
        /// Which one.
        transport_type: TransportType,
        /// The field as it is on the wire.
        bytes: Box<[u8; 256]>,
    },
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct RdmaLayout {
    qptype: u8,
    prtype: u8,
    cms: u8,
    reserved3: [u8; 5],
    pkey: U16,
    reserved10: [u8; 246],
}

const _: () = assert!(size_of::<RdmaLayout>() == 256);

impl AddressSubtype {
    /// NVMe/TCP without TLS.
    pub const TCP: Self = Self::tcp(TcpSecurity::NONE);

    /// NVMe/TCP with this secure channel.
    pub const fn tcp(security: TcpSecurity) -> Self {
        Self::Tcp { security }
    }

    /// NVMe/RDMA with reliable connections made through RDMA CM.
    pub const fn rdma(provider: RdmaProvider) -> Self {
        Self::Rdma {
            queue_pair_type: RdmaQueuePairType::RELIABLE_CONNECTED,
            provider,
            connection_manager: RdmaConnectionManager::RDMA_CM,
            partition_key: 0,
        }
    }

    /// The transport that this is for.
    pub const fn transport_type(&self) -> TransportType {
        match self {
            Self::Tcp { .. } => TransportType::TCP,
            Self::Rdma { .. } => TransportType::RDMA,
            Self::FibreChannel => TransportType::FIBRE_CHANNEL,
            Self::Other { transport_type, .. } => *transport_type,
        }
    }

    pub(crate) fn parse(transport_type: TransportType, field: &[u8; 256]) -> Self {
        match transport_type {
            TransportType::TCP => Self::Tcp { security: TcpSecurity(field[0]) },
            TransportType::RDMA => {
                let layout: &RdmaLayout = zerocopy::transmute_ref!(field);
                Self::Rdma {
                    queue_pair_type: RdmaQueuePairType(layout.qptype),
                    provider: RdmaProvider(layout.prtype),
                    connection_manager: RdmaConnectionManager(layout.cms),
                    partition_key: layout.pkey.get(),
                }
            }
            TransportType::FIBRE_CHANNEL => Self::FibreChannel,
            _ => Self::Other { transport_type, bytes: Box::new(*field) },
        }
    }

    pub(crate) fn emit(&self) -> [u8; 256] {
        match self {
            Self::Tcp { security } => {
                let mut field = [0; 256];
                field[0] = security.0;
                field
            }
            Self::Rdma { queue_pair_type, provider, connection_manager, partition_key } => {
                zerocopy::transmute!(RdmaLayout {
                    qptype: queue_pair_type.0,
                    prtype: provider.0,
                    cms: connection_manager.0,
                    pkey: U16::new(*partition_key),
                    ..FromZeros::new_zeroed()
                })
            }
            Self::FibreChannel => [0; 256],
            Self::Other { bytes, .. } => **bytes,
        }
    }
}

code_points! {
    /// The secure channel of an NVMe/TCP port.
    pub struct TcpSecurity: u8 {
        /// No secure channel.
        NONE = 0 => "none",
        /// TLS 1.2.
        TLS_1_2 = 1 => "tls1.2",
        /// TLS 1.3.
        TLS_1_3 = 2 => "tls1.3",
    }
}

code_points! {
    /// The service type of an RDMA queue pair.
    pub struct RdmaQueuePairType: u8 {
        /// Reliable connected.
        RELIABLE_CONNECTED = 1 => "connected",
        /// Reliable datagram.
        RELIABLE_DATAGRAM = 2 => "datagram",
    }
}

code_points! {
    /// The kind of RDMA network.
    pub struct RdmaProvider: u8 {
        /// Not specified.
        UNSPECIFIED = 1 => "not specified",
        /// InfiniBand.
        INFINIBAND = 2 => "infiniband",
        /// RoCE, version 1.
        ROCE = 3 => "roce",
        /// RoCE, version 2.
        ROCE_V2 = 4 => "roce-v2",
        /// iWARP.
        IWARP = 5 => "iwarp",
    }
}

code_points! {
    /// How RDMA connections are made.
    pub struct RdmaConnectionManager: u8 {
        /// RDMA CM, with IP addresses.
        RDMA_CM = 1 => "rdma-cm",
    }
}
