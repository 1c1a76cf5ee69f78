//! The state and the counters of RDMA ports, from sysfs. They count all traffic, not only ours.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use nvmeof_rdma::port_counters::{CAUSES, Cause};

use super::exposition::Kind::{Counter, Gauge};
use super::exposition::{Labels, Page};

/// The number of the state `ACTIVE`.
const ACTIVE: &str = "4";
/// The label `port` of counters that a driver keeps only for the whole device. Ports start at 1.
const WHOLE_DEVICE: &str = "0";

/// Counters that add up to a port's traffic in one direction.
struct Traffic {
    receive: &'static [&'static str],
    transmit: &'static [&'static str],
    unit: u128,
}

/// The first that a port has is used: the standard ones, which count words, and then those of rxe,
/// bnxt_re and irdma.
const BYTES: [Traffic; 4] = [
    Traffic { receive: &["port_rcv_data"], transmit: &["port_xmit_data"], unit: 4 },
    Traffic { receive: &["rcvd_bytes"], transmit: &["sent_bytes"], unit: 1 },
    Traffic { receive: &["rx_bytes"], transmit: &["tx_bytes"], unit: 1 },
    Traffic {
        receive: &["ip4InOctets", "ip6InOctets"],
        transmit: &["ip4OutOctets", "ip6OutOctets"],
        unit: 1,
    },
];
/// In the same order, and then the TCP segments of cxgb4.
const PACKETS: [Traffic; 5] = [
    Traffic { receive: &["port_rcv_packets"], transmit: &["port_xmit_packets"], unit: 1 },
    Traffic { receive: &["rcvd_pkts"], transmit: &["sent_pkts"], unit: 1 },
    Traffic { receive: &["rx_pkts"], transmit: &["tx_pkts"], unit: 1 },
    Traffic {
        receive: &["ip4InPkts", "ip6InPkts"],
        transmit: &["ip4OutPkts", "ip6OutPkts"],
        unit: 1,
    },
    Traffic {
        receive: &["ip4InSegs", "ip6InSegs"],
        transmit: &["ip4OutSegs", "ip6OutSegs"],
        unit: 1,
    },
];

#[derive(PartialEq, Eq)]
enum Class {
    Error,
    Congestion,
    Event,
}

struct Port {
    labels: Labels,
    is_active: bool,
    bytes_per_second: Option<f64>,
}

/// Those of a port or a device that no metric has taken yet.
struct Counters {
    labels: Labels,
    values: BTreeMap<String, u64>,
}

/// `devices` is the class directory. What cannot be read is left out.
pub(super) fn write(page: &mut Page<'_>, devices: &Path) -> io::Result<()> {
    let (mut ports, mut counters) = (Vec::new(), Vec::new());
    for (name, device) in entries(devices) {
        let labels = |port: &str| Labels::of("device", &name).with("port", port);
        let its_ports = entries(&device.join("ports"));
        for (number, path) in &its_ports {
            if let Some(port) = Port::read(labels(number), path) {
                ports.push(port);
                counters.push(Counters::read(labels(number), path));
            }
        }
        // Where mlx4 has both, those of the device repeat those of its ports.
        if !its_ports.values().any(|port| port.join("hw_counters").exists()) {
            counters.push(Counters::read(labels(WHOLE_DEVICE), &device));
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
        counters.iter_mut().flat_map(|it| it.take_traffic(&BYTES)),
    )?;
    page.family(
        ("nvmeof_rdma_port_packets_total", Counter, "Packets through an RDMA port."),
        counters.iter_mut().flat_map(|it| it.take_traffic(&PACKETS)),
    )?;
    page.family(
        (
            "nvmeof_rdma_port_errors_total",
            Counter,
            "Its counters of loss, damage and link failure.",
        ),
        counters.iter_mut().flat_map(|it| it.take(Class::Error)),
    )?;
    page.family(
        ("nvmeof_rdma_port_congestion_total", Counter, "Its counters of congestion."),
        counters.iter_mut().flat_map(|it| it.take(Class::Congestion)),
    )?;
    page.family(
        ("nvmeof_rdma_port_events_total", Counter, "All its other counters."),
        counters.iter_mut().flat_map(|it| it.take(Class::Event)),
    )
}

impl Port {
    fn read(labels: Labels, path: &Path) -> Option<Self> {
        // Like "4: ACTIVE", and "100 Gb/sec (4X EDR)".
        let state = fs::read_to_string(path.join("state")).ok()?;
        let rate = fs::read_to_string(path.join("rate")).unwrap_or_default();
        let gigabits = rate.split_once(" Gb/sec").and_then(|(it, _)| it.parse::<f64>().ok());
        Some(Self {
            labels,
            is_active: state.split(':').next() == Some(ACTIVE),
            bytes_per_second: gigabits.filter(|it| it.is_finite()).map(|it| it * 1e9 / 8.0),
        })
    }
}

impl Counters {
    fn read(labels: Labels, path: &Path) -> Self {
        // Where both have a name, the standard counter is kept.
        let files = ["hw_counters", "counters"].into_iter().flat_map(|it| entries(&path.join(it)));
        let values = files.filter(|(name, _)| is_counter(name)).filter_map(|(name, path)| {
            Some((name, fs::read_to_string(path).ok()?.trim().parse().ok()?))
        });
        Self { labels, values: values.collect() }
    }

    fn take_traffic(&mut self, sources: &[Traffic]) -> Vec<(Labels, u128)> {
        let received = sources.iter().find_map(|it| Some(self.take_sum(it.receive)? * it.unit));
        let sent = sources.iter().find_map(|it| Some(self.take_sum(it.transmit)? * it.unit));
        [("receive", received), ("transmit", sent)]
            .into_iter()
            .filter_map(|(direction, sum)| Some((self.labels.with("direction", direction), sum?)))
            .collect()
    }

    fn take_sum(&mut self, names: &[&str]) -> Option<u128> {
        let counts = names.iter().filter_map(|&name| self.values.remove(name));
        counts.map(u128::from).reduce(|sum, count| sum + count)
    }

    fn take(&mut self, class: Class) -> Vec<(Labels, u64)> {
        let taken = self.values.extract_if(.., |name, _| Class::of(name) == class);
        taken.map(|(name, count)| (self.labels.with("counter", name), count)).collect()
    }
}

impl Class {
    fn of(counter: &str) -> Self {
        use Cause::*;
        match CAUSES.iter().find(|(_, names)| names.contains(&counter)).map(|&(cause, _)| cause) {
            Some(Damage | Flapping | Oversize | Loss | Overrun | FullRing | NoReceiver) => {
                Self::Error
            }
            Some(Congestion | IgnoredCongestion) => Self::Congestion,
            // It rises on any busy InfiniBand link, so it has no cause for the doctor to report.
            None if counter == "port_xmit_wait" => Self::Congestion,
            Some(Partition | Access) | None => Self::Event,
        }
    }
}

/// `lifespan` is a setting. The others are levels that bnxt_re shows, which Prometheus would take
/// for a reset each time that they fall.
fn is_counter(name: &str) -> bool {
    !(matches!(name, "lifespan" | "db_fifo_register")
        || name.starts_with("active_")
        || name.starts_with("watermark_"))
}

fn entries(directory: &Path) -> BTreeMap<String, PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
        .collect()
}
