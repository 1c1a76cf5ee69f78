//! Findings on made-up machines.

mod cards;
mod errors;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;

use super::facts::Facts;
use super::finding::Level::{self, Failure, Note, Unknown, Warning};
use super::finding::{Diagnosis, Finding, Verdict};
use super::probe::{Fault, FaultKind, Latency, Listing, Probe, Visit};
use super::{counters, judge};
use crate::machine::fixture::{CARD, Fixture};
use crate::machine::kernel::{LinkSettings, Pfc};

const RDMA: Option<&str> = Some("rdma://192.0.2.1");
const TCP: Option<&str> = Some("tcp://192.0.2.1");
const MLX4: &str = "sys/class/infiniband/mlx4_0/ports/1";
const MLX5: &str = "sys/class/infiniband/mlx5_0/ports/1";
const ETH1: &str = "sys/class/net/eth1";

/// `meanwhile` runs between the two looks at the counters.
fn examine_with(
    fixture: &Fixture,
    url: Option<&str>,
    meanwhile: impl FnOnce(&mut Facts),
) -> Vec<Finding> {
    let machine = fixture.machine();
    let mut facts =
        Facts::gather(&machine, url.map(|url| (url.parse().unwrap(), Fixture::destination())));
    let before = counters::read(&machine, &facts);
    meanwhile(&mut facts);
    facts.finish(&machine, &before, Duration::from_secs(2));
    judge::all(&facts)
}

fn examine(fixture: &Fixture, url: Option<&str>) -> Vec<Finding> {
    examine_with(fixture, url, |_| {})
}

/// Asserts a finding, whose message and fix together have each of `words`.
#[track_caller]
fn assert_says(findings: &[Finding], level: Level, check: &str, words: &[&str]) {
    let is_it = |finding: &Finding| {
        let text = format!("{} {}", finding.message, finding.fix.as_deref().unwrap_or(""));
        (finding.level, finding.check) == (level, check)
            && words.iter().all(|word| text.contains(word))
    };
    assert!(findings.iter().any(is_it), "no {level:?} {check} with {words:?} in {findings:#?}");
}

/// Asserts that only these checks warn or fail.
#[track_caller]
fn assert_faults(findings: &[Finding], checks: &[&str]) {
    let faults: Vec<_> = findings.iter().filter(|finding| finding.level >= Warning).collect();
    assert!(faults.iter().map(|finding| finding.check).eq(checks.iter().copied()), "{faults:#?}");
}

#[track_caller]
fn assert_only(findings: &[Finding], level: Level, check: &str, words: &[&str]) {
    assert_says(findings, level, check, words);
    assert_faults(findings, &[check]);
}

#[track_caller]
fn assert_never_says(findings: &[Finding], word: &str) {
    for finding in findings {
        let fix = finding.fix.as_deref().unwrap_or("");
        assert!(!finding.message.contains(word) && !fix.contains(word), "{finding:#?}");
    }
}

fn eth1(fixture: &mut Fixture) -> &mut LinkSettings {
    fixture.kernel.links.get_mut("eth1").unwrap()
}

#[test]
fn healthy_machines_have_no_faults() {
    for fixture in [Fixture::roce(), Fixture::infiniband()] {
        for url in [None, RDMA, TCP] {
            let findings = examine(&fixture, url);
            assert_faults(&findings, &[]);
            assert!(findings.iter().all(|finding| finding.check != "unread"), "{findings:#?}");
            assert_eq!(Diagnosis::new(None, findings).verdict, Verdict::Healthy);
        }
    }
    let findings = examine(&Fixture::roce(), RDMA);
    assert_says(&findings, Level::Ok, "rdma-device", &["ConnectX-4 Lx", "14.32.1010"]);
    assert_says(&findings, Level::Ok, "vlan", &["VLAN 100 on eth1"]);
    assert_says(&findings, Note, "gid", &["192.0.2.2", "connects with v2"]);
    assert_says(&findings, Note, "pfc", &["priority 3", "--tos 104"]);
    assert_says(&examine(&Fixture::infiniband(), None), Note, "port", &["down"]);
    assert_faults(&examine(&Fixture::bare(), None), &[]);
}

#[test]
fn a_card_that_does_iwarp() {
    let fixture = Fixture::roce();
    fixture.write("sys/class/infiniband/mlx5_0/node_type", "4: RNIC");
    assert_says(&examine(&fixture, RDMA), Level::Ok, "port", &["active, iWARP"]);
}

#[test]
fn a_degraded_infiniband_link() {
    let fixture = Fixture::infiniband();
    let at = |rate| {
        fixture.write_all(MLX4, &[("rate", rate)]);
        examine(&fixture, RDMA)
    };
    assert_only(&at("14 Gb/sec (1X FDR)"), Warning, "rate", &["1 of its 4 lanes", "cable"]);
    assert_only(&at("10 Gb/sec (4X)"), Warning, "rate", &["4X SDR", "can do 40 Gb/s"]);
    assert_says(&at("40 Gb/sec (4X QDR)"), Note, "rate", &["models can do 56 Gb/s"]);
    assert_faults(&at("100 Gb/sec (2X HDR)"), &[]);
    assert_eq!(Diagnosis::new(None, at("2.5 Gb/sec (1X SDR)")).verdict, Verdict::Degraded);
}

#[test]
fn a_degraded_ethernet_link() {
    let fixture = Fixture::roce();
    fixture.write_all(ETH1, &[("speed", "10000")]);
    for url in [None, RDMA, TCP] {
        assert_only(&examine(&fixture, url), Warning, "rate", &["10 Gb/s", "can do 25 Gb/s"]);
    }
    fixture.write_all(ETH1, &[("duplex", "half")]);
    assert_only(&examine(&fixture, TCP), Warning, "rate", &["half duplex"]);
    fixture.write_all(ETH1, &[("speed", "-1")]);
    assert_says(&examine(&fixture, TCP), Unknown, "rate", &["hypervisor"]);
}

#[test]
fn a_degraded_pcie_link_warns_only_if_it_starves_the_port() {
    let fixture = Fixture::roce();
    fixture.write_all(CARD, &[("current_link_width", "4")]);
    assert_says(&examine(&fixture, RDMA), Note, "pcie", &["8 GT/s x4", "x8"]);
    fixture.write_all(CARD, &[("current_link_speed", "5.0 GT/s PCIe")]);
    assert_only(
        &examine(&fixture, RDMA),
        Warning,
        "pcie",
        &["16 Gb/s", "its 25 Gb/s link", "slot"],
    );
}

#[test]
fn a_missing_subnet_manager() {
    let fixture = Fixture::infiniband();
    fixture.write_all(MLX4, &[("state", "2: INIT"), ("sm_lid", "0x0")]);
    fixture.write("sys/class/net/ib0/carrier", "0");
    let findings = examine(&fixture, RDMA);
    assert_only(&findings, Failure, "subnet-manager", &["opensm"]);
    assert_eq!(Diagnosis::new(None, findings).verdict, Verdict::Broken);
    assert_says(&examine(&fixture, None), Failure, "subnet-manager", &["opensm"]);
    assert_says(&examine(&fixture, TCP), Failure, "subnet-manager", &["opensm"]);
}

#[test]
fn ports_that_are_down_or_have_no_address() {
    let mut fixture = Fixture::infiniband();
    fixture.kernel.addresses.clear();
    assert_only(&examine(&fixture, None), Warning, "address", &["ip address add", "ib0"]);
    fixture.remove(&format!("{CARD}/net"));
    assert_only(&examine(&fixture, None), Warning, "address", &["modprobe ib_ipoib"]);
    fixture.write_all(MLX4, &[("state", "1: DOWN"), ("phys_state", "3: Disabled")]);
    assert_says(&examine(&fixture, None), Failure, "port", &["disabled", "enable"]);

    let mut fixture = Fixture::roce();
    fixture.write_all(MLX5, &[("state", "1: DOWN"), ("phys_state", "3: Disabled")]);
    fixture.write_all(ETH1, &[("flags", "0x1002")]);
    fixture.kernel.route = Err(Errno::NETUNREACH);
    let findings = examine_with(&fixture, RDMA, |facts| assert!(!facts.may_probe()));
    assert_faults(&findings, &["link", "port", "route"]);
    assert_says(&examine(&fixture, TCP), Warning, "link", &["ip link set eth1 up"]);
}

#[test]
fn rising_errors_are_told_from_old_ones() {
    let fixture = Fixture::infiniband();
    let rising =
        |name, value| examine_with(&fixture, RDMA, |_| fixture.write_all(MLX4, &[(name, value)]));
    assert_only(
        &rising("counters/symbol_error", "40"),
        Warning,
        "errors",
        &["symbol_error +40 in 2.0 s", "cable"],
    );
    let findings = examine(&fixture, RDMA);
    assert_says(&findings, Note, "errors", &["earlier: symbol_error 40"]);
    assert_faults(&findings, &[]);
    assert_faults(&rising("counters/symbol_error", "0"), &[]);
    assert_only(
        &rising("hw_counters/sq_num_to", "3"),
        Warning,
        "errors",
        &["lost", "sq_num_to +3"],
    );
    fixture.write_all(MLX4, &[("counters/symbol_error", "65535")]);
    assert_only(&examine(&fixture, RDMA), Warning, "errors", &["stops counting", "perfquery"]);
}

#[test]
fn loss_is_a_fault_and_congestion_or_a_flush_is_not() {
    let fixture = Fixture::roce();
    let rising =
        |at, name| examine_with(&fixture, RDMA, |_| fixture.write_all(at, &[(name, "500")]));
    assert_faults(&rising(MLX5, "hw_counters/resp_cqe_flush_error"), &[]);
    assert_says(&rising(MLX5, "hw_counters/np_cnp_sent"), Note, "errors", &["congested", "+488"]);
    assert_only(&rising(MLX5, "hw_counters/packet_seq_err"), Warning, "errors", &["PFC"]);
    assert_only(&rising(ETH1, "statistics/rx_crc_errors"), Warning, "errors", &["damaged"]);
}

#[test]
fn flow_control_and_ecn() {
    let mut fixture = Fixture::roce();
    eth1(&mut fixture).pfc = Some(Pfc { priorities: vec![3], dscps: Vec::new() });
    assert_only(&examine(&fixture, RDMA), Warning, "pfc", &["egress-qos-map 0:3"]);
    fixture.kernel.route_through("eth1");
    assert_only(&examine(&fixture, RDMA), Warning, "pfc", &["no traffic has that priority"]);

    fixture.write_all(ETH1, &[("ecn/roce_rp/enable/3", "0")]);
    assert_says(&examine(&fixture, RDMA), Warning, "ecn", &["priority 3"]);
    fixture.remove(&format!("{ETH1}/ecn"));
    assert_says(&examine(&fixture, RDMA), Unknown, "ecn", &[]);

    eth1(&mut fixture).pfc = Some(Pfc::default());
    assert_only(&examine(&fixture, RDMA), Warning, "pfc", &["ethtool -A eth1"]);
    assert_faults(&examine(&fixture, TCP), &[]);
    eth1(&mut fixture).pfc = None;
    assert_says(&examine(&fixture, RDMA), Unknown, "pfc", &[]);
    eth1(&mut fixture).pause = Some(true);
    assert_says(&examine(&fixture, RDMA), Level::Ok, "pfc", &["pause frames"]);
}

#[test]
fn roce_versions_and_addresses() {
    let mut fixture = Fixture::roce();
    fixture.write("sys/kernel/config/rdma_cm/mlx5_0/ports/1/default_roce_mode", "IB/RoCE v1");
    assert_only(&examine(&fixture, RDMA), Warning, "gid", &["default_roce_mode"]);
    fixture.remove(&format!("{MLX5}/gids/2"));
    assert_only(&examine(&fixture, RDMA), Warning, "gid", &["only RoCE v1"]);
    fixture.kernel.route.as_mut().unwrap().gateway = Some([192, 0, 2, 254].into());
    assert_only(&examine(&fixture, RDMA), Failure, "gid", &["router"]);
    fixture.remove(&format!("{MLX5}/gids/1"));
    assert_only(&examine(&fixture, None), Warning, "gid", &["no IP address"]);
    fixture.interface("br0", &["eth1"]);
    fixture.kernel.route_through("br0");
    assert_says(&examine(&fixture, RDMA), Failure, "gid", &["bridge"]);
}

#[test]
fn routes_and_mtus() {
    let mut fixture = Fixture::roce();
    fixture.kernel.route.as_mut().unwrap().mtu = Some(1500);
    assert_only(&examine(&fixture, RDMA), Failure, "mtu", &["only 1500", "eth1.100 mtu 1500"]);
    assert_only(&examine(&fixture, TCP), Warning, "mtu", &["1500"]);
    fixture.write("sys/class/net/eth1.100/mtu", "1500");
    assert_says(&examine(&fixture, RDMA), Note, "mtu", &["1024 bytes", "mtu 9000"]);

    fixture.interface("eth0", &[]);
    fixture.kernel.route_through("eth0");
    assert_only(&examine(&fixture, RDMA), Failure, "route", &["eth0 has no RDMA device", "eth1"]);
    fixture.kernel.route = Err(Errno::PERM);
    let findings = examine_with(&fixture, TCP, |facts| assert!(facts.may_probe()));
    assert_says(&findings, Unknown, "route", &["ip route get"]);
}

#[test]
fn virtual_functions() {
    let fixture = Fixture::roce();
    fixture.write_all(CARD, &[("sriov_numvfs", "2"), ("sriov_totalvfs", "8")]);
    assert_says(&examine(&fixture, RDMA), Level::Ok, "sr-iov", &["2 of 8"]);
    fixture.write_all(
        CARD,
        &[("device", "0x1016"), ("current_link_speed", "Unknown"), ("current_link_width", "0")],
    );
    let findings = examine(&fixture, RDMA);
    assert_says(&findings, Note, "sr-iov", &["hypervisor"]);
    assert_says(&findings, Unknown, "pcie", &["lspci"]);
    fixture.write("sys/class/infiniband/mlx5_0/node_guid", "0000:0000:0000:0000");
    assert_only(&examine(&fixture, RDMA), Warning, "sr-iov", &["GUID is zero", "vf N mac"]);
}

#[test]
fn missing_software() {
    let fixture = Fixture::roce();
    fixture.remove("sys/module/rdma_ucm");
    let findings = examine_with(&fixture, RDMA, |facts| assert!(!facts.may_probe()));
    assert_only(&findings, Failure, "module", &["not loaded", "modprobe rdma_ucm"]);
    fixture.remove("sys/module/nvme_tcp");
    assert_only(&examine(&fixture, TCP), Warning, "module", &["linux-modules-extra"]);
    fixture.write(
        "lib/modules/5.15.0-91-generic/modules.builtin",
        "kernel/drivers/nvme/host/nvme-tcp.ko",
    );
    assert_faults(&examine(&fixture, TCP), &[]);

    let fixture = Fixture::roce();
    fixture.remove("dev/infiniband");
    fixture.remove("usr/lib64/librdmacm.so.1");
    assert_faults(&examine(&fixture, RDMA), &["access", "library"]);
    fixture.remove("sys/class/infiniband");
    assert_says(&examine(&fixture, RDMA), Failure, "rdma-device", &["modprobe mlx5_ib"]);
    assert_says(&examine(&Fixture::bare(), RDMA), Failure, "rdma-device", &["tcp://"]);
}

#[test]
fn locked_memory() {
    let fixture = Fixture::roce();
    fixture.memlock("8388608");
    assert_only(&examine(&fixture, RDMA), Warning, "memlock", &["8 MiB", "LimitMEMLOCK"]);
    fixture.memlock("65536");
    assert_only(&examine(&fixture, RDMA), Failure, "memlock", &["64 KiB"]);
    fixture.write("proc/self/status", "CapEff:\t000001ffffffffff");
    assert_faults(&examine(&fixture, RDMA), &[]);
    fixture.write("proc/self/uid_map", "         0     100000      65536");
    assert_faults(&examine(&fixture, RDMA), &["memlock"]);
}

#[test]
fn what_the_target_did() {
    let fixture = Fixture::roce();
    let probed = |url, discovery, segment_size, visit| {
        let host_nqn = "nqn.2026-12.example:gpu".parse().unwrap();
        examine_with(&fixture, url, |facts| {
            facts.probe = Some(Probe { host_nqn, discovery, segment_size, visit })
        })
    };
    let fault = |kind| Err(Fault { kind, message: "cause".to_owned() });
    let listing = || Ok(Listing { subsystems_here: 1, elsewhere: Vec::new() });
    assert_only(
        &probed(RDMA, fault(FaultKind::Stalled), None, None),
        Failure,
        "mtu",
        &["ping -M do -s 8972"],
    );
    assert_only(
        &probed(RDMA, fault(FaultKind::Unreachable), None, None),
        Failure,
        "discovery",
        &["VLAN 100", "4791"],
    );
    assert_only(&probed(TCP, listing(), Some(1448), None), Warning, "mtu", &["about 1500"]);
    let hung = Some(Err(Fault { kind: FaultKind::Stalled, message: String::new() }));
    assert_only(&probed(TCP, listing(), None, hung), Failure, "connect", &["stopped answering"]);
    assert_says(&probed(TCP, listing(), Some(8948), None), Level::Ok, "mtu", &["9000"]);

    let taking = |micros| {
        let time = Duration::from_micros(micros);
        let (nqn, round_trip) =
            ("nqn.disks".parse().unwrap(), Ok(Latency { median: time, worst: time }));
        Some(Ok(Visit {
            nqn,
            model: String::new(),
            security: Default::default(),
            round_trip,
            reads: None,
        }))
    };
    assert_faults(&probed(RDMA, listing(), None, taking(500)), &["latency", "read"]);
    assert_only(&probed(TCP, listing(), None, taking(500)), Warning, "read", &["no disks"]);
}

fn files_under(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap());
    let files = |entry: fs::DirEntry| match entry.file_type().unwrap() {
        kind if kind.is_dir() => files_under(&entry.path()),
        kind if kind.is_file() => vec![entry.path()],
        _ => Vec::new(),
    };
    entries.flat_map(files).collect()
}

#[test]
fn garbage_in_any_file_is_survived() {
    let garbage: [&[u8]; 8] = [
        b"",
        b"0",
        b"4294967295",
        b"18446744073709551615",
        b"\xff\xfe\0:\x1b[2J",
        b"NaN GT/s",
        b"99999 Gb/sec (255X",
        b"0 Gb/sec (0X \xc3\xa9)",
    ];
    for fixture in [Fixture::roce(), Fixture::infiniband()] {
        let mut files = files_under(fixture.root.path());
        files.sort();
        // A few files at a time, so that the rest of the machine still leads to them.
        for (index, some) in files.chunks(4).enumerate() {
            let originals: Vec<_> = some.iter().map(|file| fs::read(file).unwrap()).collect();
            for (turn, bytes) in garbage.iter().enumerate() {
                some.iter().for_each(|file| fs::write(file, bytes).unwrap());
                let findings = examine(&fixture, [None, RDMA][(index + turn) % 2]);
                assert!(findings.iter().any(|finding| finding.check == "memlock"));
            }
            some.iter().zip(originals).for_each(|(file, bytes)| fs::write(file, bytes).unwrap());
        }
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let fixture = Fixture::infiniband();
    fixture.write_all(MLX4, &[("state", "fine")]);
    fixture.remove(&format!("{MLX4}/counters/symbol_error"));
    fixture.write_all(MLX4, &[("counters/symbol_error/now-a-directory", "")]);
    let findings = examine(&fixture, RDMA);
    assert_says(&findings, Unknown, "port", &["cannot read"]);
    let unread = findings.iter().filter(|finding| finding.check == "unread");
    let names: Vec<_> = unread.filter_map(|finding| finding.subject.rsplit('/').next()).collect();
    assert_eq!(names, ["symbol_error", "state"]);
}
