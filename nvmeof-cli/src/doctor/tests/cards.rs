//! Findings and fixes that depend on the card, or on which of its ports is meant.

use super::*;
use crate::doctor::support::Node;
use crate::machine::kernel::Vlan;

const SECOND_FUNCTION: &str = "sys/bus/pci/devices/0000:3b:00.1";
const WHOLE_MAP: &str = "egress-qos-map 0:3 2:3 4:3 6:3";

fn connectx3() -> Fixture {
    Fixture::roce_on("0x15b3", "0x1007", "mlx4_0")
}

fn map_vlan(fixture: &mut Fixture, map: &[(u32, u8)]) {
    let vlan = Vlan { id: 100, egress_map: map.iter().copied().collect() };
    fixture.kernel.links.get_mut("eth1.100").unwrap().vlan = Some(vlan);
}

fn add_function(fixture: &Fixture, place: &str, vendor: &str, id: &str) {
    fixture.write_all(place, &[("class", "0x020000"), ("vendor", vendor), ("device", id)]);
}

/// A machine whose one card has no RDMA device.
fn idle(vendor: &str, id: &str) -> Fixture {
    let fixture = Fixture::bare();
    add_function(&fixture, CARD, vendor, id);
    fixture
}

#[test]
fn mlx4_gets_its_priority_from_a_vlan_and_never_from_dscp() {
    // Its table maps DSCP 26 to the lossless priority.
    let mut fixture = connectx3();
    assert_only(&examine(&fixture, RDMA), Warning, "pfc", &[WHOLE_MAP]);
    fixture.kernel.route_through("eth1");
    let findings = examine(&fixture, RDMA);
    assert_only(&findings, Warning, "pfc", &["ignores DSCP", WHOLE_MAP, "ethtool -A eth1"]);
    assert_never_says(&findings, "dscp-prio");

    eth1(&mut fixture).pfc = Some(Pfc::default());
    let findings = examine(&fixture, RDMA);
    assert_only(&findings, Warning, "pfc", &["prio-pfc 3:on", WHOLE_MAP]);
    assert_never_says(&findings, "dscp-prio");
    assert_never_says(&findings, "ROCE_CC_PRIO_MASK");
}

#[test]
fn ice_takes_dcb_settings_only_without_its_firmware_agent() {
    let mut fixture = Fixture::roce_on("0x8086", "0x1592", "irdma0");
    eth1(&mut fixture).pfc = Some(Pfc::default());
    let words = ["eth1 fw-lldp-agent off; dcb pfc set", "dscp-prio 26:3"];
    assert_only(&examine(&fixture, RDMA), Warning, "pfc", &words);
}

#[test]
fn a_vlan_must_map_every_type_of_service() {
    let mut fixture = Fixture::roce();
    eth1(&mut fixture).pfc = Some(Pfc { priorities: vec![3], dscps: Vec::new() });
    let fix = format!("ip link set eth1.100 type vlan {WHOLE_MAP}");
    for url in [None, RDMA] {
        map_vlan(&mut fixture, &[(0, 5), (1, 3)]);
        assert_only(&examine(&fixture, url), Warning, "pfc", &["no RoCE traffic", &fix]);
        map_vlan(&mut fixture, &[(0, 3)]);
        assert_says(&examine(&fixture, url), Note, "pfc", &["--tos", &fix]);
        map_vlan(&mut fixture, &[(0, 3), (2, 3), (4, 3), (6, 3)]);
        assert_says(&examine(&fixture, url), Level::Ok, "pfc", &["all RoCE traffic"]);
    }
}

#[test]
fn the_port_to_turn_to_ethernet_is_the_one_that_is_down() {
    let fixture = Fixture::infiniband();
    let findings = examine(&fixture, None);
    assert_says(&findings, Note, "port", &["mstconfig -d 0000:3b:00.0 set LINK_TYPE_P2=ETH"]);
    assert_never_says(&findings, "LINK_TYPE_P1");

    fixture.remove("sys/class/infiniband/mlx4_0/ports/2");
    let device = "sys/class/infiniband/mlx5_1";
    fixture
        .write_all(device, &[("ports/1/link_layer", "InfiniBand"), ("ports/1/state", "1: DOWN")]);
    add_function(&fixture, SECOND_FUNCTION, "0x15b3", "0x1017");
    fixture.link(&format!("{device}/device"), SECOND_FUNCTION);
    let words = ["mstconfig -d 0000:3b:00.1 set LINK_TYPE_P2=ETH"];
    assert_says(&examine(&fixture, None), Note, "port", &words);

    // A virtual function, and Connect-IB.
    for id in ["0x1018", "0x1011"] {
        add_function(&fixture, SECOND_FUNCTION, "0x15b3", id);
        let findings = examine(&fixture, None);
        assert_says(&findings, Note, "port", &["down", "cable"]);
        assert_never_says(&findings, "LINK_TYPE");
    }
}

#[test]
fn a_card_without_a_device_is_told_its_own_driver() {
    for (vendor, id, name, module, has_devlink) in [
        ("0x15b3", "0x1007", "ConnectX-3 Pro", "modprobe mlx4_ib", false),
        ("0x15b3", "0x1023", "ConnectX-8", "modprobe mlx5_ib", true),
        ("0x15b3", "0xa2dc", "BlueField-3", "modprobe mlx5_ib", true),
        ("0x14e4", "0x16d7", "Broadcom", "modprobe bnxt_re", false),
        ("0x8086", "0x159b", "Intel E810", "modprobe irdma", true),
        ("0x8086", "0x37d2", "Intel X722", "modprobe irdma", false),
        ("0x1425", "0x6401", "Chelsio T6", "modprobe iw_cxgb4", false),
    ] {
        let findings = examine(&idle(vendor, id), RDMA);
        assert_says(&findings, Failure, "rdma-device", &[name, module]);
        assert_never_says(&findings, "rdma_rxe");
        let mut fixes = findings.iter().filter_map(|finding| finding.fix.as_ref());
        assert_eq!(fixes.any(|fix| fix.contains("enable_roce")), has_devlink, "{name}");
    }
}

#[test]
fn an_ordinary_ethernet_card_without_rdma_is_no_fault() {
    let fixture = idle("0x14e4", "0x16d7");
    fixture.remove("sys/module/rdma_ucm");
    let findings = examine(&fixture, None);
    assert_says(&findings, Note, "rdma-device", &["modprobe bnxt_re"]);
    assert_never_says(&findings, "rdma_rxe");
    assert_faults(&findings, &[]);
    assert_faults(&examine(&idle("0x15b3", "0x1017"), None), &["rdma-device"]);
}

#[test]
fn bonded_functions_of_mlx5_share_one_device() {
    let fixture = Fixture::roce();
    add_function(&fixture, SECOND_FUNCTION, "0x15b3", "0x1015");
    fixture.interface("eth2", &[]);
    fixture.link(&format!("{SECOND_FUNCTION}/net/eth2"), "sys/class/net/eth2");
    fixture.write("sys/class/net/bond0/bonding/mode", "802.3ad 4");
    fixture.link("sys/class/net/eth2/master", "sys/class/net/bond0");
    assert_says(&examine(&fixture, None), Note, "rdma-device", &["has no RDMA device"]);
    fixture.link("sys/class/net/eth1/master", "sys/class/net/bond0");
    assert_never_says(&examine(&fixture, None), "has no RDMA device");
}

#[test]
fn a_card_needs_its_own_provider() {
    let fixture = Fixture::roce();
    fixture.remove("usr/lib64/libibverbs/libmlx4-rdmav34.so");
    assert_faults(&examine(&fixture, None), &[]);
    fixture.remove("usr/lib64/libibverbs/libmlx5-rdmav34.so");
    assert_only(&examine(&fixture, None), Warning, "library", &["ibverbs-providers"]);

    // A model that is not in the table.
    fixture.write_all(CARD, &[("device", "0x1fff")]);
    fixture.link(&format!("{CARD}/driver"), "sys/bus/pci/drivers/mlx5_core");
    assert_faults(&examine(&fixture, None), &["library"]);

    fixture.write("sys/class/infiniband/mlx5_0/parent", "eth1");
    fixture.remove("sys/bus/pci/devices/0000:3b:00.0/class");
    assert_faults(&examine(&fixture, None), &["library"]);
    fixture.write("usr/lib64/libibverbs/librxe-rdmav57.so", "");
    assert_faults(&examine(&fixture, None), &[]);
}

#[test]
fn a_card_needs_its_own_device_file() {
    let fixture = Fixture::roce();
    // Permissions on a file would not stop root.
    let findings = examine_with(&fixture, None, |facts| {
        *facts.rdma.as_mut().unwrap().verbs.get_mut("uverbs0").unwrap() = Node::Forbidden;
    });
    assert_only(&findings, Warning, "access", &["may not open", "chmod"]);
    fixture.remove("dev/infiniband/uverbs0");
    assert_only(&examine(&fixture, RDMA), Failure, "access", &["missing", "container"]);
}

#[test]
fn two_interfaces_in_one_subnet_must_not_answer_for_each_other() {
    let mut fixture = Fixture::roce();
    fixture.interface("eth2", &[]);
    fixture.kernel.add_address("eth2", [198, 51, 100, 2]);
    fixture.kernel.add_address("eth1.100", [192, 0, 2, 4]);
    assert_faults(&examine(&fixture, RDMA), &[]);
    fixture.kernel.route_through("eth1.100");
    fixture.kernel.add_address("eth2", [192, 0, 2, 3]);
    for url in [None, RDMA] {
        assert_only(
            &examine(&fixture, url),
            Warning,
            "arp",
            &["eth2", "192.0.2.2", "arp_ignore=2"],
        );
    }
    assert_faults(&examine(&fixture, TCP), &[]);
    for setting in ["all/arp_ignore", "eth2/arp_ignore", "all/arp_filter"] {
        fixture.write_all("proc/sys/net/ipv4/conf", &[(setting, "1")]);
        assert_faults(&examine(&fixture, RDMA), &[]);
        fixture.write_all("proc/sys/net/ipv4/conf", &[(setting, "0")]);
    }
}

#[test]
fn the_roce_version_is_claimed_only_where_it_is_known() {
    let (fixture, directory) = (Fixture::roce(), "sys/kernel/config/rdma_cm/mlx5_0");
    let findings = examine(&fixture, RDMA);
    assert_says(&findings, Note, "gid", &[&format!("mkdir -p /{directory};")]);
    assert_never_says(&findings, "uses RoCE v2");
    fixture.write_all(directory, &[("ports/1/default_roce_mode", "RoCE v2")]);
    assert_says(&examine(&fixture, RDMA), Level::Ok, "gid", &["192.0.2.2 uses RoCE v2"]);

    // As on software RoCE, which has no v1 to be set to.
    fixture.remove(directory);
    fixture.remove(&format!("{MLX5}/gids/1"));
    assert_says(&examine(&fixture, RDMA), Level::Ok, "gid", &["192.0.2.2 uses RoCE v2"]);
}

#[test]
fn only_hosts_have_to_be_set_to_roce_v1() {
    let fixture = Fixture::roce_on("0x15b3", "0x1003", "mlx4_0");
    fixture.remove(&format!("{MLX4}/gids/2"));
    let findings = examine(&fixture, RDMA);
    assert_says(&findings, Warning, "gid", &["each host", "mkdir", "echo 'IB/RoCE v1'"]);
    assert_never_says(&findings, "cma_roce_mode");
}

#[test]
fn no_answer_is_explained_in_the_terms_of_the_network() {
    let unanswered = |fixture: Fixture| {
        examine_with(&fixture, RDMA, |facts| {
            facts.probe = Some(Probe {
                host_nqn: "nqn.2026-12.example:gpu".parse().unwrap(),
                discovery: Err(Fault { kind: FaultKind::Unreachable, message: String::new() }),
                segment_size: None,
                visit: None,
            });
        })
    };
    let findings = unanswered(Fixture::roce());
    assert_only(&findings, Failure, "discovery", &["offers the RoCE version"]);
    let findings = unanswered(Fixture::infiniband());
    assert_only(&findings, Failure, "discovery", &["partition"]);
    assert_never_says(&findings, "RoCE");
}
