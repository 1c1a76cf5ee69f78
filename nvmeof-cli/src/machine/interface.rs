//! Network interfaces.

use super::kernel::LinkSettings;
use super::pci::Card;
use super::{Directory, Machine};

const IFF_UP: u32 = 0x1;
const ARPHRD_INFINIBAND: u32 = 32;

#[derive(Clone, Debug)]
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) is_up: Option<bool>,
    pub(crate) has_carrier: Option<bool>,
    pub(crate) mtu: Option<u32>,
    /// In Mb/s. An interface without hardware may make one up.
    pub(crate) speed: Option<u32>,
    pub(crate) is_half_duplex: bool,
    pub(crate) is_infiniband: bool,
    pub(crate) is_bond: bool,
    pub(crate) has_hardware: bool,
    pub(crate) card: Option<Card>,
    /// The interfaces that this VLAN, bond or bridge is made of.
    pub(crate) lower: Vec<String>,
    pub(crate) settings: LinkSettings,
    /// The priorities on which the card both reports congestion and slows down for it. Only
    /// NVIDIA's own driver shows this.
    pub(crate) ecn_priorities: Option<Vec<u8>>,
}

impl Machine {
    pub(crate) fn interfaces(&self) -> Directory {
        self.root.join("sys/class/net")
    }

    pub(crate) fn interface(&self, name: &str) -> Option<Interface> {
        let files = Some(self.interfaces().join(name)).filter(|files| files.has("mtu"))?;
        let is_lower = |entry: &String| Some(entry.strip_prefix("lower_")?.to_owned());
        let has_ecn = |priority: &u8| {
            let is_on = |role| files.number(&format!("ecn/{role}/enable/{priority}")) == Some(1);
            is_on("roce_np") && is_on("roce_rp")
        };
        Some(Interface {
            name: name.to_owned(),
            is_up: files.hex("flags").map(|flags| flags & IFF_UP != 0),
            has_carrier: files.number::<u8>("carrier").map(|carrier| carrier != 0),
            mtu: files.number("mtu"),
            speed: files.number("speed").filter(|speed| !matches!(*speed, 0 | 65535 | u32::MAX)),
            is_half_duplex: files.value("duplex").is_some_and(|duplex| duplex == "half"),
            is_infiniband: files.number("type") == Some(ARPHRD_INFINIBAND),
            is_bond: files.has("bonding"),
            has_hardware: files.has("device"),
            card: Card::behind(&files),
            lower: files.names().iter().filter_map(is_lower).collect(),
            settings: self.kernel.link(name),
            ecn_priorities: files
                .has("ecn/roce_rp/enable")
                .then(|| (0..8).filter(has_ecn).collect()),
        })
    }

    /// Whether an interface answers ARP requests for the addresses of other interfaces, as it does
    /// by default. Of each setting, Linux takes the higher of its own and that of `all`.
    pub(crate) fn answers_arp_for_others(&self, interface: &str) -> Option<bool> {
        let settings = self.root.join("proc/sys/net/ipv4/conf");
        let setting = |name| {
            let values = ["all", interface].map(|scope| settings.join(scope).number::<i32>(name));
            values.into_iter().flatten().max()
        };
        let is_strict = matches!(setting("arp_ignore")?, 1 | 2 | 8);
        Some(!is_strict && setting("arp_filter").unwrap_or(0) == 0)
    }

    /// The named interfaces, and then all that they are made of, each once.
    pub(crate) fn stack(&self, mut names: Vec<String>) -> Vec<Interface> {
        let (mut stack, mut next) = (Vec::<Interface>::new(), 0);
        while let Some(name) = names.get(next) {
            next += 1;
            if stack.iter().all(|known| known.name != *name)
                && let Some(interface) = self.interface(name)
            {
                names.extend(interface.lower.iter().cloned());
                stack.push(interface);
            }
        }
        stack
    }
}

/// The payload of a RoCE packet on an interface, as Linux chooses it.
pub(crate) fn roce_payload(mtu: u32) -> u32 {
    let room = mtu.saturating_sub(ROCE_HEADROOM);
    [4096, 2048, 1024, 512].into_iter().find(|&size| size <= room).unwrap_or(256)
}

/// What Linux sets aside for the largest headers.
pub(crate) const ROCE_HEADROOM: u32 = 96;
