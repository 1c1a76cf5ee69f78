//! Error counters, and what makes each rise.

use std::collections::BTreeMap;

use super::facts::Facts;
use crate::machine::{Directory, Machine};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Damage,
    Flapping,
    Oversize,
    Loss,
    Overrun,
    NoReceiver,
    Partition,
    Access,
    IgnoredCongestion,
    Congestion,
}

/// Names from a port's `counters` and `hw_counters` and an interface's `statistics`. Within a cause
/// they are those of InfiniBand, mlx5, mlx4, rxe and Ethernet. Counts of flushed requests are left
/// out, since every disconnection raises them.
pub(super) const CAUSES: [(Cause, &str); 10] = [
    (
        Cause::Damage,
        "symbol_error port_rcv_errors port_rcv_remote_physical_errors local_link_integrity_errors \
         link_error_recovery rx_icrc_encapsulated rx_crc_errors rx_frame_errors",
    ),
    (Cause::Flapping, "link_downed carrier_down_count"),
    (Cause::Oversize, "rx_length_errors"),
    (
        Cause::Loss,
        "port_xmit_discards out_of_sequence packet_seq_err implied_nak_seq_err duplicate_request \
         local_ack_timeout_err roce_adp_retrans req_transport_retries_exceeded rq_num_oos \
         sq_num_oos rq_num_dup sq_num_to sq_num_tree out_of_seq_request rcvd_seq_err \
         completer_retry_err retry_exceeded_err",
    ),
    (
        Cause::Overrun,
        "excessive_buffer_overrun_errors rx_missed_errors rx_fifo_errors rx_over_errors",
    ),
    (
        Cause::NoReceiver,
        "out_of_buffer rnr_nak_retry_err req_rnr_retries_exceeded rq_num_rnr sq_num_rnr \
         sq_num_rree rcvd_rnr_err send_rnr_err retry_rnr_exceeded_err",
    ),
    (Cause::Partition, "port_xmit_constraint_errors port_rcv_constraint_errors"),
    (
        Cause::Access,
        "req_remote_access_errors resp_remote_access_errors req_remote_invalid_request \
         resp_local_length_error rq_num_rae sq_num_rae rq_num_rire sq_num_rire rq_num_lle",
    ),
    (Cause::IgnoredCongestion, "rp_cnp_ignored"),
    (Cause::Congestion, "np_ecn_marked_roce_packets np_cnp_sent rp_cnp_handled"),
];

/// InfiniBand's counters stop at these values.
pub(super) const CEILINGS: [(&str, u64); 6] = [
    ("symbol_error", 0xffff),
    ("port_rcv_errors", 0xffff),
    ("port_xmit_discards", 0xffff),
    ("link_error_recovery", 0xff),
    ("link_downed", 0xff),
    ("local_link_integrity_errors", 0xf),
];

/// For each port or interface, its counters by name.
pub(super) type Sample = BTreeMap<String, BTreeMap<&'static str, u64>>;

pub(super) fn read(machine: &Machine, facts: &Facts) -> Sample {
    let ports = facts.ports.iter().map(|port| {
        let files = machine.port_files(&port.device, port.number);
        (port.to_string(), values([files.join("counters"), files.join("hw_counters")]))
    });
    let interfaces = facts.interfaces.iter().filter(|link| link.has_hardware).map(|link| {
        let files = machine.interfaces().join(&link.name);
        (link.name.clone(), values([files.join("statistics"), files]))
    });
    ports.chain(interfaces).collect()
}

fn values(places: [Directory; 2]) -> BTreeMap<&'static str, u64> {
    let names = CAUSES.iter().flat_map(|(_, names)| names.split_whitespace());
    names.filter_map(|name| Some((name, places.iter().find_map(|at| at.number(name))?))).collect()
}
