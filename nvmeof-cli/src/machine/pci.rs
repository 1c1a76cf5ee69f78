//! Network cards on the PCI bus.

use std::ops::RangeInclusive;

use super::{Directory, Machine};

const MELLANOX: u32 = 0x15b3;
const NETWORK_CLASS: u32 = 0x02;
const INFINIBAND_CLASS: u32 = 0x0c06;

/// A family of Mellanox cards.
#[derive(Debug)]
pub(crate) struct Family {
    pub(crate) name: &'static str,
    /// The module that adds RDMA to the card.
    pub(crate) module: &'static str,
    /// The InfiniBand rates of its slowest and fastest models, in Mb/s. sysfs does not tell them.
    pub(crate) infiniband: Option<RangeInclusive<u32>>,
    id: u32,
    virtual_id: u32,
}

const fn family(name: &'static str, id: u32, virtual_id: u32, gbps: [u32; 2]) -> Family {
    let module = if id < 0x1011 { "mlx4_ib" } else { "mlx5_ib" };
    let infiniband = if gbps[0] == 0 { None } else { Some(gbps[0] * 1000..=gbps[1] * 1000) };
    Family { name, module, infiniband, id, virtual_id }
}

const ETHERNET_ONLY: [u32; 2] = [0, 0];
static FAMILIES: [Family; 11] = [
    family("ConnectX-3", 0x1003, 0x1004, [40, 56]),
    family("ConnectX-3 Pro", 0x1007, 0x1004, [40, 56]),
    family("Connect-IB", 0x1011, 0x1012, [56, 56]),
    family("ConnectX-4", 0x1013, 0x1014, [56, 100]),
    family("ConnectX-4 Lx", 0x1015, 0x1016, ETHERNET_ONLY),
    family("ConnectX-5", 0x1017, 0x1018, [100, 100]),
    family("ConnectX-5 Ex", 0x1019, 0x101a, [100, 100]),
    family("ConnectX-6", 0x101b, 0x101c, [100, 200]),
    // Every later family's virtual functions have this id too.
    family("ConnectX-6 Dx or later", 0x101d, 0x101e, ETHERNET_ONLY),
    family("ConnectX-6 Lx", 0x101f, 0x101e, ETHERNET_ONLY),
    family("ConnectX-7", 0x1021, 0x101e, [200, 400]),
];

#[derive(Clone, Debug)]
pub(crate) struct Card {
    /// Like `0000:3b:00.0`.
    pub(crate) slot: String,
    pub(crate) family: Option<&'static Family>,
    pub(crate) driver: Option<String>,
    pub(crate) is_virtual_function: bool,
    /// How many virtual functions are enabled, and how many could be.
    pub(crate) virtual_functions: Option<(u32, u32)>,
    pub(crate) link: Option<PcieLink>,
    pub(crate) best_link: Option<PcieLink>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PcieLink {
    pub(crate) gigatransfers: f64,
    pub(crate) lanes: u8,
}

impl PcieLink {
    /// A virtual function has no link of its own, and shows no lanes.
    fn read(device: &Directory, which: &str) -> Option<Self> {
        let gigatransfers = device.parsed(&format!("{which}_link_speed"), |text| {
            text.split_once(" GT/s")?.0.parse().ok().filter(|speed| (1.0..1000.0).contains(speed))
        })?;
        let lanes = device.number(&format!("{which}_link_width"))?;
        (1..=32).contains(&lanes).then_some(Self { gigatransfers, lanes })
    }

    /// After the line code, in Mb/s.
    pub(crate) fn rate(self) -> u32 {
        let code = if self.gigatransfers < 8.0 { 8.0 / 10.0 } else { 128.0 / 130.0 };
        (self.gigatransfers * f64::from(self.lanes) * code * 1000.0) as u32
    }
}

impl Card {
    /// The card behind an interface or RDMA device, if that is on the PCI bus.
    pub(super) fn behind(owner: &Directory) -> Option<Self> {
        let slot = owner.link("device").filter(|slot| slot.contains(':'))?;
        Self::read(&owner.join("device"), slot)
    }

    fn read(device: &Directory, slot: String) -> Option<Self> {
        let (vendor, id) = (device.hex("vendor")?, device.hex("device")?);
        let mut families = FAMILIES.iter().filter(|_| vendor == MELLANOX);
        let family = families.find(|family| family.id == id || family.virtual_id == id);
        // In a virtual machine there is no `physfn`, and only the id tells.
        let has_parent = device.has("physfn");
        let physical = if has_parent { device.join("physfn") } else { device.clone() };
        Some(Self {
            slot,
            family,
            driver: device.link("driver"),
            is_virtual_function: has_parent || family.is_some_and(|family| family.virtual_id == id),
            virtual_functions: device.number("sriov_numvfs").zip(device.number("sriov_totalvfs")),
            link: PcieLink::read(&physical, "current"),
            best_link: PcieLink::read(&physical, "max"),
        })
    }
}

impl Machine {
    /// The cards that are known to be able to do RDMA, with or without a driver.
    pub(crate) fn rdma_cards(&self) -> Vec<Card> {
        let bus = self.root.join("sys/bus/pci/devices");
        let card = |slot: String| {
            let device = bus.join(&slot);
            let class = device.hex("class")?;
            let is_network = class >> 16 == NETWORK_CLASS || class >> 8 == INFINIBAND_CLASS;
            is_network.then(|| Card::read(&device, slot))?.filter(|card| card.family.is_some())
        };
        bus.names().into_iter().filter_map(card).collect()
    }
}
