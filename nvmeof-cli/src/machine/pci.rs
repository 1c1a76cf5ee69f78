//! Network cards on the PCI bus.

use super::family::{Driver, Family, is_virtual_function};
use super::{Directory, Machine};

const NETWORK_CLASS: u32 = 0x02;
const INFINIBAND_CLASS: u32 = 0x0c06;

#[derive(Clone, Debug)]
pub(crate) struct Card {
    /// Like `0000:3b:00.0`.
    pub(crate) slot: String,
    pub(crate) family: Option<Family>,
    pub(crate) pci_driver: Option<String>,
    pub(crate) interfaces: Vec<String>,
    /// The bond that its interface is a member of.
    bond: Option<String>,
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
        let interfaces = device.join("net").names();
        let bond = |name: &String| {
            let files = device.join("net").join(name);
            files.link("master").filter(|_| files.has("master/bonding"))
        };
        // In a virtual machine there is no `physfn`, and only the id tells.
        let has_parent = device.has("physfn");
        let physical = if has_parent { device.join("physfn") } else { device.clone() };
        Some(Self {
            slot,
            family: Family::of(vendor, id),
            pci_driver: device.link("driver"),
            bond: interfaces.iter().find_map(bond),
            interfaces,
            is_virtual_function: has_parent || is_virtual_function(vendor, id),
            virtual_functions: device.number("sriov_numvfs").zip(device.number("sriov_totalvfs")),
            link: PcieLink::read(&physical, "current"),
            best_link: PcieLink::read(&physical, "max"),
        })
    }

    /// A model that is newer than the table of families is known by the driver that took it.
    pub(crate) fn driver(&self) -> Option<Driver> {
        self.family.map(|family| family.driver).or_else(|| Driver::above(self.pci_driver.as_ref()?))
    }

    /// The last part of its slot.
    pub(crate) fn function(&self) -> Option<u8> {
        self.slot.rsplit_once('.')?.1.parse().ok()
    }

    /// Whether the RDMA device of `other` serves this function too. mlx5 makes one device of the
    /// ports of a card that are in one bond.
    pub(crate) fn is_served_by(&self, other: &Self) -> bool {
        let is_same_card = self.slot.split('.').next() == other.slot.split('.').next();
        let is_same_bond = self.bond.is_some() && self.bond == other.bond;
        self.slot == other.slot
            || self.driver() == Some(Driver::Mlx5) && is_same_card && is_same_bond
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
