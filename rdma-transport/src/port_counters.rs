//! The names that Linux's drivers give their error counters, and what makes each rise.
//! The doctor and the metrics share them.
#![allow(missing_docs)]

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Damage,
    Flapping,
    Oversize,
    Loss,
    /// The card had no room for a packet.
    Overrun,
    /// The Ethernet driver had no room for a packet. RDMA does not use its ring.
    FullRing,
    NoReceiver,
    Partition,
    Access,
    IgnoredCongestion,
    Congestion,
}

/// Files in `counters` and `hw_counters`, and in a network interface's directory. Drivers rename
/// them now and then, so a driver may have two names for one count, or use those of mlx5. Counts
/// of failed or flushed requests are left out, since every disconnection raises them.
#[rustfmt::skip]
pub const CAUSES: [(Cause, &[&str]); 11] = [
    (Cause::Damage, &[
        // InfiniBand
        "symbol_error", "port_rcv_errors", "port_rcv_remote_physical_errors",
        "local_link_integrity_errors", "link_error_recovery",
        // mlx5
        "rx_icrc_encapsulated",
        // bnxt_re
        "rx_roce_errors",
        // irdma
        "CRC errors",
        // Ethernet
        "rx_crc_errors", "rx_frame_errors",
    ]),
    (Cause::Flapping, &["link_downed", "carrier_down_count"]),
    (Cause::Oversize, &["rx_length_errors"]),
    (Cause::Loss, &[
        // InfiniBand
        "port_xmit_discards",
        // mlx5
        "out_of_sequence", "packet_seq_err", "implied_nak_seq_err", "duplicate_request",
        "local_ack_timeout_err", "roce_adp_retrans", "req_transport_retries_exceeded",
        // mlx4
        "rq_num_oos", "sq_num_oos", "rq_num_dup", "sq_num_to", "sq_num_tree",
        // bnxt_re
        "to_retransmits", "seq_err_naks_rcvd", "max_retry_exceeded", "missing_resp", "dup_req",
        "oos_drop_count", "tx_roce_discards",
        // irdma
        "tcpRetransSegs", "RetransSegs", "Nak Sequence Error", "Nak Sequence Error Implied", "RTO",
        "Rcvd Out of order packets",
        // cxgb4
        "ip4RetransSegs", "ip6RetransSegs",
        // rxe
        "out_of_seq_request", "rcvd_seq_err", "completer_retry_err", "retry_exceeded_err",
    ]),
    (Cause::Overrun, &[
        // InfiniBand
        "excessive_buffer_overrun_errors",
        // bnxt_re
        "rx_roce_discards",
        // irdma
        "ip4InDiscards", "ip6InDiscards",
        // Ethernet
        "rx_fifo_errors", "rx_over_errors",
    ]),
    (Cause::FullRing, &["rx_missed_errors"]),
    (Cause::NoReceiver, &[
        // mlx5
        "out_of_buffer", "rnr_nak_retry_err", "req_rnr_retries_exceeded",
        // mlx4
        "rq_num_rnr", "sq_num_rnr", "sq_num_rree",
        // bnxt_re
        "rx_out_of_buffer", "rnr_naks_rcvd",
        // irdma
        "RNR sent", "RNR received",
        // rxe
        "rcvd_rnr_err", "send_rnr_err", "retry_rnr_exceeded_err",
    ]),
    (Cause::Partition, &["port_xmit_constraint_errors", "port_rcv_constraint_errors"]),
    (Cause::Access, &[
        // mlx5
        "req_remote_access_errors", "resp_remote_access_errors", "req_remote_invalid_request",
        "resp_local_length_error",
        // mlx4
        "rq_num_rae", "sq_num_rae", "rq_num_rire", "sq_num_rire", "rq_num_lle",
        // bnxt_re
        "remote_access_err", "remote_invalid_req_err", "res_length_mismatch", "res_exceeds_wqe",
        "res_rx_invalid_rkey", "res_rx_domain_err", "res_rx_no_perm", "res_rx_range_err",
        "res_tx_invalid_rkey", "res_tx_domain_err", "res_tx_no_perm", "res_tx_range_err",
    ]),
    (Cause::IgnoredCongestion, &["rp_cnp_ignored", "cnpIgnored"]),
    (Cause::Congestion, &[
        // mlx5
        "np_ecn_marked_roce_packets", "np_cnp_sent", "rp_cnp_handled",
        // bnxt_re
        "rx_ecn_marked_pkts", "tx_cnp_pkts", "np_cnp_pkts", "rx_cnp_pkts",
        // irdma
        "RxECNMrkd", "cnpSent", "cnpHandled",
    ]),
];
