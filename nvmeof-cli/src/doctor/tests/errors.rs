//! The error counters of each driver.

use super::*;

/// The findings on an RDMA path while `file` rises by 7.
fn rising(fixture: &Fixture, file: &str) -> Vec<Finding> {
    fixture.write(file, "0");
    let findings = examine_with(fixture, RDMA, |_| fixture.write(file, "7"));
    fixture.write(file, "0");
    findings
}

#[track_caller]
fn assert_knows(fixture: &Fixture, device: &str, counters: &[(&str, Level, &str)]) {
    for &(name, level, meaning) in counters {
        let findings =
            rising(fixture, &format!("sys/class/infiniband/{device}/ports/1/hw_counters/{name}"));
        assert_says(&findings, level, "errors", &[meaning, &format!("{name} +7")]);
    }
}

#[test]
fn bnxt_re() {
    let counters = [
        ("to_retransmits", Warning, "lost"),
        ("seq_err_naks_rcvd", Warning, "lost"),
        ("max_retry_exceeded", Warning, "lost"),
        ("dup_req", Warning, "lost"),
        ("oos_drop_count", Warning, "lost"),
        ("rnr_naks_rcvd", Warning, "too slowly"),
        ("rx_out_of_buffer", Warning, "too slowly"),
        ("rx_roce_discards", Warning, "cannot deliver"),
        ("res_rx_invalid_rkey", Warning, "bad key"),
        ("rx_cnp_pkts", Note, "congested"),
        ("tx_cnp_pkts", Note, "congested"),
        ("rx_ecn_marked_pkts", Note, "congested"),
    ];
    assert_knows(&Fixture::roce_on("0x14e4", "0x1750", "bnxt_re0"), "bnxt_re0", &counters);
}

#[test]
fn irdma() {
    let counters = [
        ("tcpRetransSegs", Warning, "lost"),
        ("RetransSegs", Warning, "lost"),
        ("Nak Sequence Error", Warning, "lost"),
        ("ip4InDiscards", Warning, "cannot deliver"),
        ("cnpIgnored", Warning, "ignores it"),
        ("cnpSent", Note, "congested"),
        ("cnpHandled", Note, "congested"),
        ("RxECNMrkd", Note, "congested"),
    ];
    assert_knows(&Fixture::roce_on("0x8086", "0x1592", "irdma0"), "irdma0", &counters);
}

#[test]
fn cxgb4_counts_for_the_whole_device() {
    let fixture = Fixture::roce_on("0x1425", "0x6401", "cxgb4_0");
    fixture.write("sys/class/infiniband/cxgb4_0/node_type", "4: RNIC");
    let findings = rising(&fixture, "sys/class/infiniband/cxgb4_0/hw_counters/ip4RetransSegs");
    assert_says(&findings, Warning, "errors", &["ip4RetransSegs +7"]);
    let errors = findings.iter().filter(|finding| finding.check == "errors");
    assert_eq!(errors.map(|finding| &finding.subject).collect::<Vec<_>>(), ["cxgb4_0", "eth1"]);
}

#[test]
fn mlx4_is_not_counted_twice_and_gets_advice_for_infiniband() {
    let fixture = Fixture::infiniband();
    assert_faults(&rising(&fixture, "sys/class/infiniband/mlx4_0/hw_counters/sq_num_to"), &[]);
    let findings = rising(&fixture, &format!("{MLX4}/hw_counters/sq_num_to"));
    assert_only(&findings, Warning, "errors", &["ibqueryerrors"]);
    assert_never_says(&findings, "PFC");

    fixture.write("sys/class/infiniband/mlx4_0/ports/2/counters/link_downed", "255");
    assert_says(&examine(&fixture, None), Warning, "errors", &["perfquery -R -C mlx4_0 -P 2"]);
}

#[test]
fn the_ethernet_ring_matters_only_to_tcp() {
    let (fixture, file) = (Fixture::roce(), format!("{ETH1}/statistics/rx_missed_errors"));
    let findings = rising(&fixture, &file);
    assert_says(&findings, Note, "errors", &["ethtool -S eth1 | grep rx_discards_phy"]);
    assert_faults(&findings, &[]);
    let findings = examine_with(&fixture, TCP, |_| fixture.write(&file, "7"));
    assert_only(&findings, Warning, "errors", &["ethtool -G eth1 rx SIZE", "ethtool -g eth1"]);

    let findings = rising(&fixture, &format!("{MLX5}/hw_counters/packet_seq_err"));
    assert_only(&findings, Warning, "errors", &["rx_discards_phy"]);
    let broadcom = Fixture::roce_on("0x14e4", "0x1750", "bnxt_re0");
    assert_never_says(&rising(&broadcom, &file), "rx_discards_phy");
}
