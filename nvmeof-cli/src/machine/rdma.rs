//! RDMA devices and their ports.

use std::net::{IpAddr, Ipv6Addr};

use derive_more::Display;

use super::family::Driver;
use super::interface::Interface;
use super::kernel::Route;
use super::pci::Card;
use super::{Directory, Machine};

const NODE_TYPE_RNIC: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    InfiniBand,
    Roce,
    Iwarp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Disabled,
    Down,
    /// The link is up, and no subnet manager has made the port active.
    Unmanaged,
    Active,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RoceVersion {
    V1,
    V2,
}

/// An entry of a RoCE port's address table.
#[derive(Clone, Debug)]
pub(crate) struct Gid {
    pub(crate) address: IpAddr,
    pub(crate) version: Option<RoceVersion>,
    pub(crate) interface: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rate {
    /// Of all lanes together, in Mb/s.
    pub(crate) megabits: u32,
    pub(crate) lanes: u8,
    /// Like `FDR`.
    pub(crate) generation: String,
}

/// A port, with the facts of its device.
#[derive(Clone, Debug, Display)]
#[display("{device} port {number}")]
pub(crate) struct Port {
    pub(crate) device: String,
    pub(crate) number: u32,
    pub(crate) card: Option<Card>,
    pub(crate) firmware: Option<String>,
    pub(crate) is_software: bool,
    pub(crate) lacks_guid: bool,
    pub(crate) protocol: Protocol,
    pub(crate) state: Option<State>,
    pub(crate) rate: Option<Rate>,
    pub(crate) subnet_manager: Option<u32>,
    pub(crate) gids: Vec<Gid>,
    /// The version of the connections that start here. configfs shows it only while the device has
    /// a directory there, and keeps it when that is removed.
    pub(crate) forced_version: Option<RoceVersion>,
    pub(crate) interfaces: Vec<String>,
}

impl Machine {
    pub(crate) fn rdma_ports(&self) -> Vec<Port> {
        let (class, mut ports) = (self.root.join("sys/class/infiniband"), Vec::new());
        for name in class.names() {
            let numbers = class.join(&name).join("ports").names();
            let numbers: Vec<u32> = numbers.iter().filter_map(|name| name.parse().ok()).collect();
            ports.extend(numbers.iter().map(|&number| self.port(&name, number, numbers.len())));
        }
        ports
    }

    pub(crate) fn device_files(&self, device: &str) -> Directory {
        self.root.join("sys/class/infiniband").join(device)
    }

    pub(crate) fn port_files(&self, device: &str, number: u32) -> Directory {
        self.device_files(device).join(format!("ports/{number}"))
    }

    /// The name in `/dev/infiniband` through which programs use a device.
    pub(crate) fn verbs_node(&self, device: &str) -> Option<String> {
        let class = self.root.join("sys/class/infiniband_verbs");
        let is_it = |node: &String| class.join(node).value("ibdev").as_deref() == Some(device);
        class.names().into_iter().find(is_it)
    }

    fn port(&self, name: &str, number: u32, of: usize) -> Port {
        let device = self.device_files(name);
        let files = self.port_files(name, number);
        let protocol =
            match (device.parsed("node_type", code), files.value("link_layer").as_deref()) {
                (Some(NODE_TYPE_RNIC), _) => Protocol::Iwarp,
                (_, Some("InfiniBand")) => Protocol::InfiniBand,
                _ => Protocol::Roce,
            };
        let gids = if protocol == Protocol::InfiniBand { Vec::new() } else { gids(&files) };
        let parent = device.value("parent");
        let is_software = parent.is_some() || !device.has("device");

        let mut interfaces: Vec<_> = gids.iter().filter_map(|gid| gid.interface.clone()).collect();
        interfaces.extend(parent);
        let siblings = device.join("device/net");
        let is_this_port = |name: &String| {
            of == 1 || siblings.join(name).number("dev_port") == number.checked_sub(1)
        };
        interfaces.extend(siblings.names().into_iter().filter(is_this_port));
        interfaces.sort();
        interfaces.dedup();

        let settings = self.root.join(format!("sys/kernel/config/rdma_cm/{name}/ports/{number}"));
        Port {
            device: name.to_owned(),
            number,
            card: Card::behind(&device).filter(|_| !is_software),
            firmware: device.value("fw_ver"),
            is_software,
            lacks_guid: device.value("node_guid").is_some_and(|guid| guid == "0000:0000:0000:0000"),
            protocol,
            state: state(&files),
            rate: files.parsed("rate", Rate::parse),
            subnet_manager: files.hex("sm_lid"),
            gids,
            forced_version: settings.parsed("default_roce_mode", roce_version),
            interfaces,
        }
    }
}

/// The number in `4: ACTIVE`.
fn code(text: &str) -> Option<u8> {
    text.split_once(':')?.0.parse().ok()
}

fn state(port: &Directory) -> Option<State> {
    const DISABLED: u8 = 3;
    Some(match port.parsed("state", code)? {
        2 | 3 => State::Unmanaged,
        4 | 5 => State::Active,
        _ if port.parsed("phys_state", code) == Some(DISABLED) => State::Disabled,
        _ => State::Down,
    })
}

fn roce_version(text: &str) -> Option<RoceVersion> {
    match text {
        "IB/RoCE v1" => Some(RoceVersion::V1),
        "RoCE v2" => Some(RoceVersion::V2),
        _ => None,
    }
}

fn gids(port: &Directory) -> Vec<Gid> {
    let table = port.join("gids");
    let gid = |index: &String| {
        let address = table.number::<Ipv6Addr>(index)?;
        // Unused entries are zeros, or on some drivers only the link-local prefix.
        (!matches!(address.segments(), [0 | 0xfe80, 0, 0, 0, 0, 0, 0, 0])).then(|| Gid {
            address: address.to_canonical(),
            version: port.parsed(&format!("gid_attrs/types/{index}"), roce_version),
            interface: port.value(&format!("gid_attrs/ndevs/{index}")),
        })
    };
    table.names().iter().filter_map(gid).collect()
}

/// The port that RDMA takes along a route, given the route's interface and those under it.
pub(crate) fn port_for<'a>(
    ports: &'a [Port],
    route: &Route,
    stack: &[Interface],
) -> Option<&'a Port> {
    let is_under = |port: &&Port| stack.iter().any(|under| port.interfaces.contains(&under.name));
    let has_source = |port: &Port| port.gids.iter().any(|gid| Some(gid.address) == route.source);
    ports.iter().filter(is_under).max_by_key(|port| (has_source(port), port.is_active()))
}

impl Port {
    pub(crate) fn is_active(&self) -> bool {
        self.state == Some(State::Active)
    }

    pub(crate) fn driver(&self) -> Option<Driver> {
        self.card.as_ref()?.driver()
    }

    /// The plug-in that libibverbs needs for it.
    pub(crate) fn provider(&self) -> Option<&'static str> {
        match self.protocol {
            Protocol::Roce if self.is_software => Some("rxe"),
            Protocol::Iwarp if self.is_software => Some("siw"),
            _ => self.driver().map(Driver::provider),
        }
    }
}

impl Rate {
    /// Reads `56 Gb/sec (4X FDR)`. Older kernels leave out `SDR`.
    fn parse(text: &str) -> Option<Self> {
        let (gigabits, rest) = text.split_once(" Gb/sec (")?;
        let (lanes, generation) = rest.strip_suffix(')')?.split_once('X')?;
        let gigabits = gigabits.parse::<f64>().ok().filter(|rate| (0.0..1e5).contains(rate))?;
        let generation = Some(generation.trim()).filter(|name| !name.is_empty()).unwrap_or("SDR");
        (generation.len() <= 8).then_some(Self {
            megabits: (gigabits * 1000.0) as u32,
            lanes: lanes.parse().ok()?,
            generation: generation.to_owned(),
        })
    }

    /// What is left of an InfiniBand rate after its line code, in Mb/s.
    pub(crate) fn data_megabits(&self) -> f64 {
        f64::from(self.megabits)
            * match self.generation.as_str() {
                "SDR" | "DDR" | "QDR" => 8.0 / 10.0,
                "FDR" => 64.0 / 66.0,
                _ => 1.0,
            }
    }
}
