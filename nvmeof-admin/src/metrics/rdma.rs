//! The state and the counters of RDMA ports, from sysfs. They count all traffic, not only ours.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::exposition::Kind::{Counter, Gauge};
use super::exposition::{Labels, Page};

/// The number of the state `ACTIVE`.
const ACTIVE: &str = "4";
/// For each direction, the counters that may hold its bytes, and their units. InfiniBand's count
/// words, and software RoCE has only its own.
const BYTES: [(&str, [(&str, u128); 2]); 2] = [
    ("receive", [("port_rcv_data", 4), ("rcvd_bytes", 1)]),
    ("transmit", [("port_xmit_data", 4), ("sent_bytes", 1)]),
];
const PACKETS: [(&str, [(&str, u128); 2]); 2] = [
    ("receive", [("port_rcv_packets", 1), ("rcvd_pkts", 1)]),
    ("transmit", [("port_xmit_packets", 1), ("sent_pkts", 1)]),
];
/// Counters that mean damaged or lost packets, or a link that failed. Those that rise whenever a
/// queue pair is closed, like `resp_cqe_error`, are not among them.
const ERRORS: [&str; 19] = [
    "completer_retry_err",
    "duplicate_request",
    "excessive_buffer_overrun_errors",
    "implied_nak_seq_err",
    "link_downed",
    "link_error_recovery",
    "local_ack_timeout_err",
    "local_link_integrity_errors",
    "out_of_buffer",
    "out_of_seq_request",
    "out_of_sequence",
    "packet_seq_err",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_xmit_discards",
    "rcvd_seq_err",
    "retry_exceeded_err",
    "rnr_nak_retry_err",
    "symbol_error",
];
const CONGESTION: [&str; 5] = [
    "np_cnp_sent",
    "np_ecn_marked_roce_packets",
    "port_xmit_wait",
    "rp_cnp_handled",
    "rp_cnp_ignored",
];

struct Port {
    labels: Labels,
    is_active: bool,
    bytes_per_second: Option<f64>,
    counters: BTreeMap<String, u64>,
}

/// `devices` is the class directory. What cannot be read is left out.
pub(super) fn write(page: &mut Page<'_>, devices: &Path) -> io::Result<()> {
    let mut ports = Vec::new();
    for (device, path) in entries(devices) {
        for (number, path) in entries(&path.join("ports")) {
            ports.extend(Port::read(Labels::of("device", &device).with("port", number), &path));
        }
    }
    page.family(
        ("nvmeof_rdma_port_active", Gauge, "Whether an RDMA port can carry traffic."),
        ports.iter().map(|port| (port.labels.clone(), u8::from(port.is_active))),
    )?;
    page.family(
        ("nvmeof_rdma_port_rate_bytes_per_second", Gauge, "The rate of its link."),
        ports.iter().filter_map(|port| Some((port.labels.clone(), port.bytes_per_second?))),
    )?;
    page.family(
        ("nvmeof_rdma_port_bytes_total", Counter, "Bytes through an RDMA port."),
        ports.iter_mut().flat_map(|port| port.take_traffic(&BYTES)),
    )?;
    page.family(
        ("nvmeof_rdma_port_packets_total", Counter, "Packets through an RDMA port."),
        ports.iter_mut().flat_map(|port| port.take_traffic(&PACKETS)),
    )?;
    page.family(
        (
            "nvmeof_rdma_port_errors_total",
            Counter,
            "Its counters of loss, damage and link failure.",
        ),
        ports.iter_mut().flat_map(|port| port.take(|name| ERRORS.contains(&name))),
    )?;
    page.family(
        ("nvmeof_rdma_port_congestion_total", Counter, "Its counters of congestion."),
        ports.iter_mut().flat_map(|port| port.take(|name| CONGESTION.contains(&name))),
    )?;
    page.family(
        ("nvmeof_rdma_port_events_total", Counter, "All its other counters."),
        ports.iter_mut().flat_map(|port| port.take(|_| true)),
    )
}

impl Port {
    fn read(labels: Labels, path: &Path) -> Option<Self> {
        // Like "4: ACTIVE", and "100 Gb/sec (4X EDR)".
        let state = fs::read_to_string(path.join("state")).ok()?;
        let rate = fs::read_to_string(path.join("rate")).unwrap_or_default();
        let gigabits = rate.split_once(" Gb/sec").and_then(|(it, _)| it.parse::<f64>().ok());
        // Where both have a name, the standard counter is kept.
        let files = ["hw_counters", "counters"].into_iter().flat_map(|it| entries(&path.join(it)));
        // That one is a setting: how long the driver keeps what it has read from the card.
        let counters = files.filter(|(name, _)| name != "lifespan").filter_map(|(name, path)| {
            Some((name, fs::read_to_string(path).ok()?.trim().parse().ok()?))
        });
        Some(Self {
            labels,
            is_active: state.split(':').next() == Some(ACTIVE),
            bytes_per_second: gigabits.filter(|it| it.is_finite()).map(|it| it * 1e9 / 8.0),
            counters: counters.collect(),
        })
    }

    fn take_traffic(&mut self, directions: &[(&str, [(&str, u128); 2])]) -> Vec<(Labels, u128)> {
        let take = |(direction, sources): &(&str, [(&str, u128); 2])| {
            let count = sources.iter().find_map(|&(name, unit)| {
                self.counters.remove(name).map(|count| u128::from(count) * unit)
            });
            Some((self.labels.with("direction", direction), count?))
        };
        directions.iter().filter_map(take).collect()
    }

    fn take(&mut self, is_wanted: impl Fn(&str) -> bool) -> Vec<(Labels, u64)> {
        let taken = self.counters.extract_if(.., |name, _| is_wanted(name));
        taken.map(|(name, count)| (self.labels.with("counter", name), count)).collect()
    }
}

fn entries(directory: &Path) -> BTreeMap<String, PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
        .collect()
}

#[cfg(test)]
mod tests {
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
}
