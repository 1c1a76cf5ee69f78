//! The cards that can do RDMA, by their PCI ids, and their drivers.

const MELLANOX: u32 = 0x15b3;
const BROADCOM: u32 = 0x14e4;
const INTEL: u32 = 0x8086;
const CHELSIO: u32 = 0x1425;

/// The driver that adds RDMA to a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Driver {
    Mlx4,
    Mlx5,
    BnxtRe,
    Irdma,
    Cxgb4,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Family {
    pub(crate) name: &'static str,
    pub(crate) driver: Driver,
    pub(crate) has_roce: bool,
    /// Where they are known. sysfs does not tell them.
    pub(crate) infiniband: Option<Rates>,
}

/// The InfiniBand rates of a family's slowest and fastest models, in Mb/s.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    pub(crate) slowest: u32,
    pub(crate) fastest: u32,
}

impl Driver {
    /// The one that builds on the driver of a PCI device.
    pub(super) fn above(pci_driver: &str) -> Option<Self> {
        match pci_driver {
            "mlx4_core" => Some(Self::Mlx4),
            "mlx5_core" => Some(Self::Mlx5),
            "bnxt_en" => Some(Self::BnxtRe),
            "ice" => Some(Self::Irdma),
            "cxgb4" => Some(Self::Cxgb4),
            _ => None,
        }
    }

    pub(crate) fn module(self) -> &'static str {
        match self {
            Self::Mlx4 => "mlx4_ib",
            Self::Mlx5 => "mlx5_ib",
            Self::BnxtRe => "bnxt_re",
            Self::Irdma => "irdma",
            Self::Cxgb4 => "iw_cxgb4",
        }
    }

    /// Its plug-in for libibverbs.
    pub(crate) fn provider(self) -> &'static str {
        match self {
            Self::Mlx4 => "mlx4",
            Self::Mlx5 => "mlx5",
            Self::BnxtRe => "bnxt_re",
            Self::Irdma => "irdma",
            Self::Cxgb4 => "cxgb4",
        }
    }
}

impl Family {
    pub(super) fn of(vendor: u32, id: u32) -> Option<Self> {
        use Driver::{BnxtRe, Cxgb4, Irdma, Mlx4, Mlx5};
        let roce = |name, driver| Self { name, driver, has_roce: true, infiniband: None };
        let iwarp = |name, driver| Self { has_roce: false, ..roce(name, driver) };
        let vpi = |name, driver, slowest, fastest| Self {
            infiniband: Some(Rates { slowest, fastest }),
            ..roce(name, driver)
        };
        Some(match vendor {
            MELLANOX => match id {
                0x1003 | 0x1004 => vpi("ConnectX-3", Mlx4, 40_000, 56_000),
                0x1007 => vpi("ConnectX-3 Pro", Mlx4, 40_000, 56_000),
                0x1011 | 0x1012 => {
                    Self { has_roce: false, ..vpi("Connect-IB", Mlx5, 56_000, 56_000) }
                }
                0x1013 | 0x1014 => vpi("ConnectX-4", Mlx5, 56_000, 100_000),
                0x1015 | 0x1016 => roce("ConnectX-4 Lx", Mlx5),
                0x1017 | 0x1018 => vpi("ConnectX-5", Mlx5, 100_000, 100_000),
                0x1019 | 0x101a => vpi("ConnectX-5 Ex", Mlx5, 100_000, 100_000),
                0x101b | 0x101c => vpi("ConnectX-6", Mlx5, 100_000, 200_000),
                0x101d => roce("ConnectX-6 Dx", Mlx5),
                // The virtual functions of all these families have one id.
                0x101e => roce("ConnectX-6 Dx or later", Mlx5),
                0x101f => roce("ConnectX-6 Lx", Mlx5),
                0x1021 => vpi("ConnectX-7", Mlx5, 200_000, 400_000),
                0x1023 => roce("ConnectX-8", Mlx5),
                0x1025 => roce("ConnectX-9", Mlx5),
                0xa2d2 | 0xa2d3 => roce("BlueField", Mlx5),
                0xa2d6 => roce("BlueField-2", Mlx5),
                0xa2dc => roce("BlueField-3", Mlx5),
                0xa2df => roce("BlueField-4", Mlx5),
                _ => return None,
            },
            BROADCOM if NETXTREME.contains(&id) => roce("Broadcom NetXtreme", BnxtRe),
            INTEL => match id {
                0x1591..=0x1593 | 0x1599..=0x159b => roce("Intel E810", Irdma),
                0x1890..=0x1894 | 0x1897..=0x189a => roce("Intel E822", Irdma),
                0x124c..=0x124f | 0x151d | 0x188a..=0x188e => roce("Intel E823", Irdma),
                0x37ce..=0x37d3 => iwarp("Intel X722", Irdma),
                _ => return None,
            },
            // The first digit is the generation and the second the function. Only 4 has RDMA.
            CHELSIO => match id >> 8 {
                0x44 => iwarp("Chelsio T4", Cxgb4),
                0x54 => iwarp("Chelsio T5", Cxgb4),
                0x64 => iwarp("Chelsio T6", Cxgb4),
                _ => return None,
            },
            _ => return None,
        })
    }

    /// The others are the ordinary Ethernet ports of many servers, whose RDMA nobody misses.
    pub(crate) fn is_meant_for_rdma(self) -> bool {
        matches!(self.driver, Driver::Mlx4 | Driver::Mlx5)
    }
}

/// The models that have RoCE.
const NETXTREME: [u32; 31] = [
    0x1605, 0x1606, 0x1614, 0x16c0, 0x16c1, 0x16ce, 0x16cf, 0x16d6, 0x16d7, 0x16d8, 0x16d9, 0x16df,
    0x16e2, 0x16e3, 0x16e5, 0x16eb, 0x16ed, 0x16ef, 0x16f0, 0x16f1, 0x1750, 0x1751, 0x1752, 0x1803,
    0x1804, 0x1805, 0x1807, 0x1809, 0xd800, 0xd802, 0xd804,
];

pub(super) fn is_virtual_function(vendor: u32, id: u32) -> bool {
    matches!(
        (vendor, id),
        (MELLANOX, 0x1004 | 0x1012 | 0x1014 | 0x1016 | 0x1018 | 0x101a | 0x101c | 0x101e | 0xa2d3)
            | (BROADCOM, 0x1606 | 0x16c1 | 0x16e5 | 0x1807 | 0x1809 | 0xd800)
    )
}
