//! What only netlink tells: routes, addresses, link modes and flow control. None of it needs root.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};

use if_addrs::IfAddr;
use nvmeof_host::ConnectOptions;
use nvmeof_transport::Address;
use rustix::net::netdevice::{index_to_name, name_to_index};
use rustix::net::netlink::GENERIC;

use super::netlink::{NESTED, Socket, all, attribute, find, half_word, text_attribute, word};

// From linux/rtnetlink.h and if_link.h.
const RTM_GETLINK: u16 = 18;
const RTM_GETROUTE: u16 = 26;
const RTM_GETDCB: u16 = 78;
const RTA_DST: u16 = 1;
const RTA_SRC: u16 = 2;
const RTA_OIF: u16 = 4;
const RTA_GATEWAY: u16 = 5;
const RTA_PREFSRC: u16 = 7;
const RTA_METRICS: u16 = 8;
const RTAX_MTU: u16 = 2;
const RTN_LOCAL: u8 = 2;
const IFLA_IFNAME: u16 = 3;
const IFLA_LINKINFO: u16 = 18;
const IFLA_INFO_KIND: u16 = 1;
const IFLA_INFO_DATA: u16 = 2;
const IFLA_VLAN_ID: u16 = 1;
const IFLA_VLAN_EGRESS_QOS: u16 = 3;
const IFLA_VLAN_QOS_MAPPING: u16 = 1;
// From linux/dcbnl.h.
const DCB_CMD_IEEE_GET: u8 = 21;
const DCB_ATTR_IFNAME: u16 = 1;
const DCB_ATTR_IEEE: u16 = 13;
const DCB_ATTR_IEEE_PFC: u16 = 2;
const DCB_ATTR_IEEE_APP_TABLE: u16 = 3;
const DCB_ATTR_IEEE_APP: u16 = 1;
const APP_SELECTOR_DSCP: u8 = 5;
// From linux/genetlink.h and ethtool_netlink.h.
const GENL_ID_CTRL: u16 = 16;
const CTRL_CMD_GETFAMILY: u8 = 3;
const CTRL_ATTR_FAMILY_ID: u16 = 1;
const CTRL_ATTR_FAMILY_NAME: u16 = 2;
const ETHTOOL_MSG_LINKMODES_GET: u8 = 4;
const ETHTOOL_MSG_PAUSE_GET: u8 = 21;
const ETHTOOL_HEADER: u16 = 1;
const HEADER_DEV_NAME: u16 = 2;
const LINKMODES_OURS: u16 = 3;
const BITSET_BITS: u16 = 3;
const BITS_BIT: u16 = 1;
const BIT_NAME: u16 = 2;
const PAUSE_RX: u16 = 3;
const PAUSE_TX: u16 = 4;

/// Where a connection is to go, and from where if the user chose that.
#[derive(Clone, Debug)]
pub(crate) struct Destination {
    pub(crate) address: SocketAddr,
    pub(crate) source: Option<IpAddr>,
    pub(crate) interface: Option<String>,
}

impl Destination {
    pub(crate) fn new(url: Address, options: &ConnectOptions) -> Self {
        Self { address: url.socket(), source: options.source, interface: options.interface.clone() }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Route {
    /// For an address of this machine, the interface that has it.
    pub(crate) interface: String,
    pub(crate) source: Option<IpAddr>,
    pub(crate) gateway: Option<IpAddr>,
    /// Set on the route, or learnt from a router.
    pub(crate) mtu: Option<u32>,
    pub(crate) is_local: bool,
}

/// An address of this machine.
#[derive(Clone, Debug)]
pub(crate) struct LocalAddress {
    pub(crate) interface: String,
    pub(crate) ip: IpAddr,
    pub(crate) netmask: IpAddr,
}

impl LocalAddress {
    pub(crate) fn is_in_ipv4_subnet_of(&self, other: &Self) -> bool {
        let subnet = |it: &Self| match (it.ip, it.netmask) {
            (IpAddr::V4(ip), IpAddr::V4(netmask)) => Some((ip & netmask, netmask)),
            _ => None,
        };
        subnet(self).is_some() && subnet(self) == subnet(other)
    }
}

/// Each is `None` if the driver does not tell.
#[derive(Clone, Debug, Default)]
pub(crate) struct LinkSettings {
    pub(crate) vlan: Option<Vlan>,
    /// The fastest link mode that the card supports, in Mb/s.
    pub(crate) best_speed: Option<u32>,
    /// Whether pause frames are both sent and obeyed.
    pub(crate) pause: Option<bool>,
    pub(crate) pfc: Option<Pfc>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Vlan {
    pub(crate) id: u16,
    /// From Linux's priority of a packet to the one in its tag, which is 0 for those not listed.
    pub(crate) egress_map: BTreeMap<u32, u8>,
}

/// Priority flow control.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Pfc {
    pub(crate) priorities: Vec<u8>,
    /// The DSCP values that are mapped to those priorities. Linux keeps such a table even for a
    /// driver that ignores it.
    pub(crate) dscps: Vec<u8>,
}

pub(crate) trait Kernel {
    fn route(&self, destination: &Destination) -> io::Result<Route>;
    fn addresses(&self) -> io::Result<Vec<LocalAddress>>;
    fn link(&self, interface: &str) -> LinkSettings;
}

pub(super) struct Linux;

impl Kernel for Linux {
    fn route(&self, destination: &Destination) -> io::Result<Route> {
        let (socket, target) = (Socket::open(None)?, destination.address.ip().to_canonical());
        let (family, bits) = if target.is_ipv4() { (2, 32) } else { (10, 128) };
        let mut request = vec![family, bits, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        request.extend(address_attribute(RTA_DST, target));
        if let Some(source) = destination.source {
            request[2] = bits;
            request.extend(address_attribute(RTA_SRC, source));
        }
        let index = match (&destination.interface, destination.address) {
            (Some(name), _) => name_to_index(&socket.0, name)?,
            (None, SocketAddr::V6(address)) => address.scope_id(),
            (None, SocketAddr::V4(_)) => 0,
        };
        request.extend(attribute(RTA_OIF, &index.to_ne_bytes()));

        let answer = socket.ask(RTM_GETROUTE, &request)?;
        let (fixed, found) = answer.split_at_checked(12).ok_or(ErrorKind::InvalidData)?;
        let index = find(found, &[RTA_OIF]).and_then(word).ok_or(ErrorKind::InvalidData)?;
        let mut route = Route {
            interface: index_to_name(&socket.0, index)?,
            source: destination.source.or(find(found, &[RTA_PREFSRC]).and_then(address)),
            gateway: find(found, &[RTA_GATEWAY]).and_then(address),
            mtu: find(found, &[RTA_METRICS, RTAX_MTU]).and_then(word),
            is_local: fixed[7] == RTN_LOCAL,
        };
        if route.is_local {
            let owner = self.addresses()?.into_iter().find(|address| address.ip == target);
            route.interface = owner.map_or(route.interface, |address| address.interface);
        }
        Ok(route)
    }

    fn addresses(&self) -> io::Result<Vec<LocalAddress>> {
        let socket = Socket::open(None)?;
        let named = |it: &if_addrs::Interface| {
            // Its `name` may be a label, like `eth0:1`.
            let interface = index_to_name(&socket.0, it.index?).ok()?;
            let netmask = match &it.addr {
                IfAddr::V4(address) => address.netmask.into(),
                IfAddr::V6(address) => address.netmask.into(),
            };
            Some(LocalAddress { interface, ip: it.ip(), netmask })
        };
        Ok(if_addrs::get_if_addrs()?.iter().filter_map(named).collect())
    }

    fn link(&self, interface: &str) -> LinkSettings {
        let routing = |kind, fixed: &[u8], name| {
            Socket::open(None).ok()?.get(kind, fixed, &text_attribute(name, interface)).ok()
        };
        let dcb = routing(RTM_GETDCB, &[0, DCB_CMD_IEEE_GET, 0, 0], DCB_ATTR_IFNAME);
        LinkSettings {
            vlan: routing(RTM_GETLINK, &[0; 16], IFLA_IFNAME).as_deref().and_then(vlan),
            best_speed: ethtool(ETHTOOL_MSG_LINKMODES_GET, interface)
                .as_deref()
                .and_then(best_speed),
            pause: ethtool(ETHTOOL_MSG_PAUSE_GET, interface).as_deref().and_then(pause),
            pfc: dcb.as_deref().and_then(pfc),
        }
    }
}

fn ethtool(command: u8, interface: &str) -> Option<Vec<u8>> {
    let socket = Socket::open(Some(GENERIC)).ok()?;
    let name = text_attribute(CTRL_ATTR_FAMILY_NAME, "ethtool");
    let family = socket.get(GENL_ID_CTRL, &[CTRL_CMD_GETFAMILY, 1, 0, 0], &name).ok()?;
    let family = half_word(find(&family, &[CTRL_ATTR_FAMILY_ID])?)?;
    let header = attribute(ETHTOOL_HEADER | NESTED, &text_attribute(HEADER_DEV_NAME, interface));
    socket.get(family, &[command, 1, 0, 0], &header).ok()
}

fn address_attribute(kind: u16, address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => attribute(kind, &address.octets()),
        IpAddr::V6(address) => attribute(kind, &address.octets()),
    }
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    let four = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    four.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn vlan(link: &[u8]) -> Option<Vlan> {
    find(link, &[IFLA_LINKINFO, IFLA_INFO_KIND]).filter(|kind| *kind == b"vlan\0")?;
    let data = find(link, &[IFLA_LINKINFO, IFLA_INFO_DATA])?;
    let mappings = find(data, &[IFLA_VLAN_EGRESS_QOS]).unwrap_or_default();
    let mapping = |pair: &[u8]| Some((word(pair)?, u8::try_from(word(pair.get(4..)?)?).ok()?));
    Some(Vlan {
        id: half_word(find(data, &[IFLA_VLAN_ID])?)?,
        egress_map: all(mappings, IFLA_VLAN_QOS_MAPPING).filter_map(mapping).collect(),
    })
}

/// The supported modes have names like `25000baseCR/Full`.
fn best_speed(modes: &[u8]) -> Option<u32> {
    let speed = |bit| {
        let (speed, kind) = str::from_utf8(find(bit, &[BIT_NAME])?).ok()?.split_once("base")?;
        speed.parse().ok().filter(|_| kind.contains('/'))
    };
    all(find(modes, &[LINKMODES_OURS, BITSET_BITS])?, BITS_BIT).filter_map(speed).max()
}

fn pause(settings: &[u8]) -> Option<bool> {
    Some(find(settings, &[PAUSE_RX])? == [1] && find(settings, &[PAUSE_TX])? == [1])
}

fn pfc(dcb: &[u8]) -> Option<Pfc> {
    // `struct ieee_pfc` starts with the capability, and then a bit for each priority.
    let enabled = *find(dcb, &[DCB_ATTR_IEEE, DCB_ATTR_IEEE_PFC])?.get(1)?;
    let priorities: Vec<u8> = (0..8).filter(|priority| enabled >> priority & 1 == 1).collect();
    let table = find(dcb, &[DCB_ATTR_IEEE, DCB_ATTR_IEEE_APP_TABLE]).unwrap_or_default();
    let dscp = |entry: &[u8]| match entry {
        [APP_SELECTOR_DSCP, priority, value @ ..] if priorities.contains(priority) => {
            u8::try_from(half_word(value)?).ok().filter(|&dscp| dscp < 64)
        }
        _ => None,
    };
    let mut dscps: Vec<_> = all(table, DCB_ATTR_IEEE_APP).filter_map(dscp).collect();
    dscps.sort_unstable();
    Some(Pfc { priorities, dscps })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn linux_routes_loopback_to_itself() {
        let address = SocketAddr::from(([127, 0, 0, 1], 4420));
        let mut destination = Destination { address, source: None, interface: None };
        let route = Linux.route(&destination).unwrap();
        assert!(route.is_local && route.interface == "lo" && route.gateway.is_none(), "{route:?}");
        let own = Linux.addresses().unwrap().into_iter().find(|it| it.ip == address.ip()).unwrap();
        assert_eq!((own.interface.as_str(), own.netmask), ("lo", [255, 0, 0, 0].into()));
        destination.interface = Some("no-such-name".to_owned());
        assert!(Linux.route(&destination).is_err());
    }

    #[test]
    fn the_best_speed_is_that_of_the_fastest_mode() {
        let bit = |name| attribute(1 | NESTED, &text_attribute(2, name));
        let bits = ["Autoneg", "25000baseCR/Full", "1000baseKX/Full", "100000baseR_FEC"].map(bit);
        let modes = attribute(3 | NESTED, &attribute(3 | NESTED, &bits.concat()));
        assert_eq!(best_speed(&modes), Some(25_000));
    }

    #[test]
    fn a_vlan_has_its_id_and_the_priorities_of_what_it_sends() {
        let pair = |from: u32, to: u32| attribute(1, &[from, to].map(u32::to_ne_bytes).concat());
        let egress = attribute(3, &[pair(0, 3), pair(2, 5), attribute(1, &[4, 0])].concat());
        let data = [attribute(1, &100u16.to_ne_bytes()), attribute(4, &pair(6, 1)), egress];
        let info = [text_attribute(1, "vlan"), attribute(2, &data.concat())].concat();
        let wanted = Vlan { id: 100, egress_map: [(0, 3), (2, 5)].into() };
        assert_eq!(vlan(&attribute(18, &info)), Some(wanted));
    }

    #[test]
    fn pfc_has_its_priorities_and_the_dscps_that_lead_there() {
        let mut settings = [0; 136];
        settings[..2].copy_from_slice(&[8, 0b1000]);
        let entry = |selector, priority, value: u16| {
            attribute(1, &[[selector, priority], value.to_ne_bytes()].concat())
        };
        let table = [entry(5, 3, 26), entry(5, 0, 1), entry(3, 3, 4791), entry(5, 3, 24)].concat();
        let dcb = attribute(13, &[attribute(2, &settings), attribute(3, &table)].concat());
        assert_eq!(pfc(&dcb), Some(Pfc { priorities: vec![3], dscps: vec![24, 26] }));
    }
}
