use super::*;

fn series(files: &[(&str, &str)]) -> Vec<String> {
    let root = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{contents}\n")).unwrap();
    }
    let mut page = Vec::new();
    write(&mut Page(&mut page), root.path()).unwrap();
    let page = String::from_utf8(page).unwrap();
    page.lines().filter_map(|it| it.strip_prefix("nvmeof_rdma_port_")).map(Into::into).collect()
}

#[test]
fn a_card_has_its_counters_sorted_by_meaning() {
    let found = series(&[
        ("mlx5_0/ports/1/state", "4: ACTIVE"),
        ("mlx5_0/ports/1/rate", "2.5 Gb/sec (1X SDR)"),
        ("mlx5_0/ports/1/counters/port_rcv_data", "18446744073709551615"),
        ("mlx5_0/ports/1/counters/port_xmit_data", "10"),
        ("mlx5_0/ports/1/counters/port_rcv_errors", "N/A (no PMA)"),
        ("mlx5_0/ports/1/counters/link_downed", "2"),
        ("mlx5_0/ports/1/hw_counters/link_downed", "9"),
        ("mlx5_0/ports/1/hw_counters/lifespan", "12"),
        ("mlx5_0/ports/1/hw_counters/np_cnp_sent", "3"),
        ("mlx5_0/ports/1/hw_counters/rx_read_requests", "4"),
    ]);
    let wanted = [
        r#"active{device="mlx5_0",port="1"} 1"#,
        r#"rate_bytes_per_second{device="mlx5_0",port="1"} 312500000"#,
        r#"bytes_total{device="mlx5_0",port="1",direction="receive"} 73786976294838206460"#,
        r#"bytes_total{device="mlx5_0",port="1",direction="transmit"} 40"#,
        r#"errors_total{device="mlx5_0",port="1",counter="link_downed"} 2"#,
        r#"congestion_total{device="mlx5_0",port="1",counter="np_cnp_sent"} 3"#,
        r#"events_total{device="mlx5_0",port="1",counter="rx_read_requests"} 4"#,
    ];
    assert_eq!(found, wanted);
}

#[test]
fn what_a_device_lacks_is_left_out() {
    let found = series(&[
        ("rxe0/ports/1/state", "1: DOWN"),
        ("rxe0/ports/1/hw_counters/sent_pkts", "7"),
        ("vanishing/ports/1/rate", "10 Gb/sec (1X QDR)"),
        ("portless/node_type", "1: CA"),
    ]);
    let wanted = [
        r#"active{device="rxe0",port="1"} 0"#,
        r#"packets_total{device="rxe0",port="1",direction="transmit"} 7"#,
    ];
    assert_eq!(found, wanted);
    assert_eq!(series(&[]), [""; 0]);
}

/// The series of counters for an active port with these `hw_counters`, without its labels.
fn counted(counters: &[(&str, &str)]) -> Vec<String> {
    let paths: Vec<_> =
        counters.iter().map(|(name, _)| format!("card/ports/1/hw_counters/{name}")).collect();
    let mut files = vec![("card/ports/1/state", "4: ACTIVE")];
    files.extend(paths.iter().zip(counters).map(|(path, (_, count))| (path.as_str(), *count)));
    let found = series(&files).into_iter().filter(|line| line.contains("_total"));
    found.map(|line| line.replace(r#"device="card",port="1","#, "")).collect()
}

#[test]
fn each_driver_has_its_own_names_for_errors_and_congestion() {
    let errors = [
        &["roce_adp_retrans", "req_transport_retries_exceeded", "rx_icrc_encapsulated"][..],
        &["rq_num_oos", "sq_num_oos", "sq_num_to", "sq_num_tree", "rq_num_rnr"],
        &["to_retransmits", "seq_err_naks_rcvd", "rx_out_of_buffer", "rx_roce_discards"],
        &["ip4InDiscards", "tcpRetransSegs", "RetransSegs", "Nak Sequence Error"],
    ];
    let congestion = ["rx_cnp_pkts", "rx_ecn_marked_pkts", "cnpSent", "cnpIgnored", "RxECNMrkd"];
    let events = ["resp_cqe_error", "sq_num_wrfe", "rx_write_req", "iwInRdmaReads"];
    for (metric, names) in
        [("errors", &errors.concat()[..]), ("congestion", &congestion), ("events", &events)]
    {
        for name in names {
            assert_eq!(
                counted(&[(name, "5")]),
                [format!("{metric}_total{{counter=\"{name}\"}} 5")]
            );
        }
    }
}

#[test]
fn counters_that_alerts_rely_on_keep_their_metric() {
    let errors = "completer_retry_err duplicate_request excessive_buffer_overrun_errors \
        implied_nak_seq_err link_downed link_error_recovery local_ack_timeout_err \
        local_link_integrity_errors out_of_buffer out_of_seq_request out_of_sequence \
        packet_seq_err port_rcv_errors port_rcv_remote_physical_errors port_xmit_discards \
        rcvd_seq_err retry_exceeded_err rnr_nak_retry_err symbol_error";
    let congestion =
        "np_cnp_sent np_ecn_marked_roce_packets port_xmit_wait rp_cnp_handled rp_cnp_ignored";
    for (class, names) in [(Class::Error, errors), (Class::Congestion, congestion)] {
        names.split_whitespace().for_each(|name| assert!(Class::of(name) == class, "{name}"));
    }
}

#[test]
fn bnxt_re_has_traffic_and_its_levels_are_no_counters() {
    let found = counted(&[
        ("rx_bytes", "4096"),
        ("tx_bytes", "64"),
        ("rx_pkts", "2"),
        ("tx_pkts", "1"),
        ("active_qps", "9"),
        ("watermark_qps", "17"),
        ("db_fifo_register", "2147450881"),
    ]);
    let wanted = [
        r#"bytes_total{direction="receive"} 4096"#,
        r#"bytes_total{direction="transmit"} 64"#,
        r#"packets_total{direction="receive"} 2"#,
        r#"packets_total{direction="transmit"} 1"#,
    ];
    assert_eq!(found, wanted);
}

#[test]
fn irdma_has_its_two_ip_versions_added_up() {
    let found = counted(&[
        ("ip4InOctets", "18446744073709551615"),
        ("ip6InOctets", "1"),
        ("ip4OutOctets", "30"),
        ("ip6OutOctets", "4"),
        ("ip4InPkts", "5"),
        ("ip6InPkts", "6"),
        ("ip4OutPkts", "7"),
        ("ip6OutPkts", "0"),
    ]);
    let wanted = [
        r#"bytes_total{direction="receive"} 18446744073709551616"#,
        r#"bytes_total{direction="transmit"} 34"#,
        r#"packets_total{direction="receive"} 11"#,
        r#"packets_total{direction="transmit"} 7"#,
    ];
    assert_eq!(found, wanted);
}

#[test]
fn counters_of_a_whole_device_are_counted_once() {
    let mut found = series(&[
        ("cxgb4_0/ports/1/state", "4: ACTIVE"),
        ("cxgb4_0/ports/2/state", "4: ACTIVE"),
        ("cxgb4_0/hw_counters/ip4InSegs", "80"),
        ("cxgb4_0/hw_counters/ip4RetransSegs", "3"),
        ("mlx4_0/ports/1/state", "4: ACTIVE"),
        ("mlx4_0/ports/1/hw_counters/sq_num_oos", "2"),
        ("mlx4_0/hw_counters/sq_num_oos", "2"),
    ]);
    found.retain(|line| line.contains("_total") || line.contains(r#"port="0""#));
    let wanted = [
        r#"packets_total{device="cxgb4_0",port="0",direction="receive"} 80"#,
        r#"errors_total{device="cxgb4_0",port="0",counter="ip4RetransSegs"} 3"#,
        r#"errors_total{device="mlx4_0",port="1",counter="sq_num_oos"} 2"#,
    ];
    assert_eq!(found, wanted);
}
