//! Made-up machines, whose files have the names and formats that Linux gives them.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{fs, io};

use rustix::io::Errno;
use tempfile::TempDir;

use super::kernel::{Destination, Kernel, LinkSettings, LocalAddress, Pfc, Route, Vlan};
use super::{Directory, Machine};

pub(crate) const CARD: &str = "sys/bus/pci/devices/0000:3b:00.0";
const SOURCE: [u8; 4] = [192, 0, 2, 2];

pub(crate) struct Fixture {
    pub(crate) root: TempDir,
    pub(crate) kernel: FakeKernel,
}

#[derive(Clone)]
pub(crate) struct FakeKernel {
    pub(crate) route: Result<Route, Errno>,
    pub(crate) addresses: Vec<LocalAddress>,
    pub(crate) links: BTreeMap<&'static str, LinkSettings>,
}

impl FakeKernel {
    pub(crate) fn route_through(&mut self, interface: &str) {
        let source = Some(SOURCE.into());
        self.route = Ok(Route { interface: interface.to_owned(), source, ..Route::default() });
        self.addresses.clear();
        self.add_address(interface, SOURCE);
    }

    /// In a subnet of 24 bits.
    pub(crate) fn add_address(&mut self, interface: &str, ip: [u8; 4]) {
        let (interface, netmask) = (interface.to_owned(), [255, 255, 255, 0].into());
        self.addresses.push(LocalAddress { interface, ip: ip.into(), netmask });
    }
}

impl Kernel for FakeKernel {
    fn route(&self, _: &Destination) -> io::Result<Route> {
        Ok(self.route.clone()?)
    }

    fn addresses(&self) -> io::Result<Vec<LocalAddress>> {
        Ok(self.addresses.clone())
    }

    fn link(&self, interface: &str) -> LinkSettings {
        self.links.get(interface).cloned().unwrap_or_default()
    }
}

impl Fixture {
    /// Has all the software, and no network.
    pub(crate) fn bare() -> Self {
        let kernel = FakeKernel {
            route: Err(Errno::NETUNREACH),
            addresses: Vec::new(),
            links: BTreeMap::new(),
        };
        let fixture = Self { root: TempDir::new().unwrap(), kernel };
        for module in ["nvme_tcp", "nvme_rdma", "ib_uverbs", "rdma_ucm"] {
            fixture.write(&format!("sys/module/{module}/initstate"), "live");
        }
        fixture.write_all(
            "",
            &[
                ("proc/sys/kernel/osrelease", "5.15.0-91-generic"),
                (
                    "lib/modules/5.15.0-91-generic/modules.dep",
                    "kernel/drivers/infiniband/core/rdma_ucm.ko:",
                ),
                ("proc/self/status", "Name:\tnvmeof\nCapEff:\t0000000000000000"),
                ("dev/infiniband/rdma_cm", ""),
                ("usr/lib64/libibverbs.so.1", ""),
                ("usr/lib64/librdmacm.so.1", ""),
                ("proc/sys/net/ipv4/conf/all/arp_ignore", "0"),
                ("proc/sys/net/ipv4/conf/all/arp_filter", "0"),
            ],
        );
        for provider in ["mlx4", "mlx5", "bnxt_re", "irdma"] {
            fixture.write(&format!("usr/lib64/libibverbs/lib{provider}-rdmav34.so"), "");
        }
        fixture.memlock("unlimited");
        fixture
    }

    /// A healthy ConnectX-4 Lx at 25 Gb/s, with the route on VLAN 100.
    pub(crate) fn roce() -> Self {
        let mut fixture = Self::with_card("0x1015", "mlx5_0", "eth1");
        fixture.write("sys/class/net/eth1/speed", "25000");
        fixture.write_all(
            "sys/class/net/eth1/ecn",
            &[("roce_np/enable/3", "1"), ("roce_rp/enable/3", "1")],
        );
        fixture.interface("eth1.100", &["eth1"]);
        fixture.write_all(
            "sys/class/infiniband/mlx5_0/ports/1",
            &[
                ("link_layer", "Ethernet"),
                ("rate", "25 Gb/sec (1X EDR)"),
                ("sm_lid", "0x0"),
                ("gids/0", "fe80:0000:0000:0000:0200:5eff:fe00:5301"),
                ("gid_attrs/types/0", "RoCE v2"),
                ("gid_attrs/ndevs/0", "eth1"),
                ("gids/1", "0000:0000:0000:0000:0000:ffff:c000:0202"),
                ("gid_attrs/types/1", "IB/RoCE v1"),
                ("gid_attrs/ndevs/1", "eth1.100"),
                ("gids/2", "0000:0000:0000:0000:0000:ffff:c000:0202"),
                ("gid_attrs/types/2", "RoCE v2"),
                ("gid_attrs/ndevs/2", "eth1.100"),
                ("gids/3", "0000:0000:0000:0000:0000:0000:0000:0000"),
                ("hw_counters/packet_seq_err", "0"),
                ("hw_counters/np_cnp_sent", "12"),
                ("hw_counters/resp_cqe_flush_error", "31"),
            ],
        );
        let vlan = Some(Vlan { id: 100, ..Vlan::default() });
        let pfc = Some(Pfc { priorities: vec![3], dscps: vec![24, 26] });
        fixture.kernel.links = BTreeMap::from([
            (
                "eth1",
                LinkSettings { vlan: None, best_speed: Some(25_000), pause: Some(false), pfc },
            ),
            ("eth1.100", LinkSettings { vlan, ..LinkSettings::default() }),
        ]);
        fixture.kernel.route_through("eth1.100");
        fixture
    }

    /// [`Self::roce`] with another card and the name of its device, and no counters on its port.
    pub(crate) fn roce_on(vendor: &str, id: &str, device: &str) -> Self {
        let fixture = Self::roce();
        fixture.write_all(CARD, &[("vendor", vendor), ("device", id)]);
        fixture.remove("sys/class/net/eth1/ecn");
        fixture.remove("sys/class/infiniband/mlx5_0/ports/1/hw_counters");
        let place = |device| fixture.place(&format!("sys/class/infiniband/{device}"));
        fs::rename(place("mlx5_0"), place(device)).unwrap();
        fixture.write("sys/class/infiniband_verbs/uverbs0/ibdev", device);
        fixture
    }

    /// A healthy ConnectX-3 Pro at FDR, whose second port has no cable.
    pub(crate) fn infiniband() -> Self {
        let mut fixture = Self::with_card("0x1007", "mlx4_0", "ib0");
        fixture.hardware_interface("ib1", "1");
        fixture.write_all(
            "sys/class/net",
            &[("ib0/type", "32"), ("ib1/type", "32"), ("ib1/carrier", "0")],
        );
        fixture.write_all(
            "sys/class/infiniband/mlx4_0/ports",
            &[
                ("1/link_layer", "InfiniBand"),
                ("1/rate", "56 Gb/sec (4X FDR)"),
                ("1/sm_lid", "0x1"),
                ("1/counters/symbol_error", "0"),
                ("1/counters/link_downed", "0"),
                ("1/hw_counters/sq_num_to", "0"),
                ("2/link_layer", "InfiniBand"),
                ("2/state", "1: DOWN"),
                ("2/phys_state", "2: Polling"),
                ("2/rate", "10 Gb/sec (4X)"),
                ("2/sm_lid", "0x0"),
                ("2/counters/symbol_error", "N/A (no PMA)"),
            ],
        );
        fixture.kernel.route_through("ib0");
        fixture
    }

    fn with_card(id: &str, device: &str, interface: &str) -> Self {
        let fixture = Self::bare();
        fixture.write_all(
            CARD,
            &[
                ("class", "0x020000"),
                ("vendor", "0x15b3"),
                ("device", id),
                ("current_link_speed", "8.0 GT/s PCIe"),
                ("current_link_width", "8"),
                ("max_link_speed", "8.0 GT/s PCIe"),
                ("max_link_width", "8"),
            ],
        );
        fixture.hardware_interface(interface, "0");
        fixture.write("sys/class/infiniband_verbs/uverbs0/ibdev", device);
        fixture.write("dev/infiniband/uverbs0", "");
        let device = format!("sys/class/infiniband/{device}");
        fixture.write_all(
            &device,
            &[
                ("node_type", "1: CA"),
                ("node_guid", "0000:5e03:0000:5301"),
                ("fw_ver", "14.32.1010"),
                ("ports/1/state", "4: ACTIVE"),
                ("ports/1/phys_state", "5: LinkUp"),
            ],
        );
        fixture.link(&format!("{device}/device"), CARD);
        fixture
    }

    pub(crate) fn interface(&self, name: &str, lower: &[&str]) {
        let files = format!("sys/class/net/{name}");
        self.write_all(
            &files,
            &[("flags", "0x1003"), ("carrier", "1"), ("mtu", "9000"), ("type", "1")],
        );
        for lower in lower {
            self.link(&format!("{files}/lower_{lower}"), &format!("sys/class/net/{lower}"));
        }
    }

    fn hardware_interface(&self, name: &str, port: &str) {
        let files = format!("sys/class/net/{name}");
        self.interface(name, &[]);
        self.write_all(&files, &[("dev_port", port), ("statistics/rx_crc_errors", "0")]);
        self.link(&format!("{files}/device"), CARD);
        self.link(&format!("{CARD}/net/{name}"), &files);
    }

    pub(crate) fn memlock(&self, hard: &str) {
        let limits =
            format!("Max open files  1024  4096  files\nMax locked memory  65536  {hard}  bytes");
        self.write("proc/self/limits", &limits);
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub(crate) fn write(&self, path: &str, value: &str) {
        fs::write(self.place(path), format!("{value}\n")).unwrap();
    }

    pub(crate) fn write_all(&self, directory: &str, files: &[(&str, &str)]) {
        files.iter().for_each(|(name, value)| self.write(&format!("{directory}/{name}"), value));
    }

    pub(crate) fn link(&self, path: &str, target: &str) {
        symlink(self.root.path().join(target), self.place(path)).unwrap();
    }

    pub(crate) fn remove(&self, path: &str) {
        let path = self.place(path);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
    }

    pub(crate) fn machine(&self) -> Machine {
        Machine { root: Directory::root(self.root.path()), kernel: Box::new(self.kernel.clone()) }
    }

    /// Only the fake kernel is ever asked about it.
    pub(crate) fn destination() -> Destination {
        Destination { address: ([192, 0, 2, 1], 4420).into(), source: None, interface: None }
    }
}
