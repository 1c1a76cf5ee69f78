//! What a run measured.

use std::time::Duration;

use hdrhistogram::Histogram;
use nvmeof_fabrics::Nqn;
use nvmeof_host::Controller;
use serde::Serialize;

use super::Pattern;
use super::link::{Link, Usage};
use super::plan::Plan;
use crate::output::{Report, fact};
use crate::units::show_size;

/// Longer latencies count as this long.
const MAX_LATENCY: Duration = Duration::from_secs(3600);

/// The counts of one queue, or the sum of several.
pub(super) struct IoStats {
    writes: u64,
    /// In nanoseconds.
    latency: Histogram<u64>,
    pub(super) elapsed: Duration,
    pub(super) verified: u64,
}

impl Default for IoStats {
    fn default() -> Self {
        let latency = Histogram::new_with_max(MAX_LATENCY.as_nanos() as u64, 3);
        let latency = latency.expect("the bounds are valid");
        Self { writes: 0, latency, elapsed: Duration::ZERO, verified: 0 }
    }
}

impl IoStats {
    #[inline]
    pub(super) fn record(&mut self, is_write: bool, latency: Duration) {
        self.writes += u64::from(is_write);
        self.latency.saturating_record(latency.as_nanos() as u64);
    }

    #[inline]
    pub(super) fn ios(&self) -> u64 {
        self.latency.len()
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.writes += other.writes;
        self.latency += &other.latency;
        self.elapsed = self.elapsed.max(other.elapsed);
        self.verified += other.verified;
    }
}

#[derive(Serialize)]
pub(super) struct Summary {
    pub(super) url: String,
    pub(super) nqn: String,
    #[serde(skip)]
    pub(super) model: String,
    pub(super) nsid: u32,
    pub(super) pattern: Pattern,
    pub(super) block_size: u64,
    pub(super) depth: u16,
    pub(super) queues: u16,
    pub(super) size_bytes: u64,
    pub(super) seconds: f64,
    pub(super) ios: u64,
    pub(super) reads: u64,
    pub(super) writes: u64,
    pub(super) iops: f64,
    pub(super) bytes_per_second: f64,
    pub(super) latency_us: Latency,
    /// With `--verify`, how many reads were checked, those of the read-back included.
    pub(super) verified_reads: Option<u64>,
    pub(super) link: Usage,
}

#[derive(Serialize)]
pub(super) struct Latency {
    pub(super) min: f64,
    pub(super) mean: f64,
    pub(super) p50: f64,
    pub(super) p90: f64,
    pub(super) p99: f64,
    pub(super) p99_9: f64,
    pub(super) p99_99: f64,
    pub(super) max: f64,
}

impl Summary {
    pub(super) fn new(
        controller: &Controller,
        nqn: &Nqn,
        plan: &Plan,
        stats: &IoStats,
        link: &Link,
    ) -> Self {
        let (ios, seconds, block_size) =
            (stats.ios(), stats.elapsed.as_secs_f64(), plan.io_size() as u64);
        let iops = ios as f64 / seconds;
        let micros = |nanos: u64| nanos as f64 / 1000.0;
        let percentile = |percent| micros(stats.latency.value_at_percentile(percent));
        // A link carries reads one way and writes the other.
        let busier_way = stats.writes.max(ios - stats.writes) as f64 * block_size as f64 / seconds;
        Self {
            url: controller.address().to_string(),
            nqn: nqn.to_string(),
            model: controller.identity().mn.to_string(),
            nsid: plan.nsid.0,
            pattern: plan.pattern,
            block_size,
            depth: plan.depth,
            queues: plan.queues,
            size_bytes: plan.extents * block_size,
            seconds,
            ios,
            reads: ios - stats.writes,
            writes: stats.writes,
            iops,
            bytes_per_second: iops * block_size as f64,
            latency_us: Latency {
                min: micros(stats.latency.min()),
                mean: micros(stats.latency.mean() as u64),
                p50: percentile(50.0),
                p90: percentile(90.0),
                p99: percentile(99.0),
                p99_9: percentile(99.9),
                p99_99: percentile(99.99),
                max: micros(stats.latency.max()),
            },
            verified_reads: plan.verify.then_some(stats.verified),
            link: link.usage(busier_way),
        }
    }
}

impl Report for Summary {
    fn lines(&self) -> Vec<String> {
        let Self { url, nqn, nsid, depth, queues, seconds, ios, reads, writes, .. } = self;
        let Latency { min, mean, p50, p90, p99, p99_9, p99_99, max } = self.latency_us;
        let (pattern, io_size, span) =
            (self.pattern, show_size(self.block_size), show_size(self.size_bytes));
        let mut lines = vec![
            format!("Namespace {nsid} of {nqn} at {url}"),
            fact(
                "workload",
                format!("{pattern} of {io_size} over {span}, depth {depth}, queues {queues}"),
            ),
            fact("IOPS", format!("{:.0}", self.iops)),
            fact("throughput", format!("{}/s", show_size(self.bytes_per_second as u64))),
            fact("I/Os", format!("{ios} in {seconds:.2} s ({reads} reads, {writes} writes)")),
            fact("latency (us)", format!("min {min:.1}, mean {mean:.1}, max {max:.1}")),
            fact(
                "",
                format!(
                    "p50 {p50:.1}, p90 {p90:.1}, p99 {p99:.1}, p99.9 {p99_9:.1}, p99.99 {p99_99:.1}"
                ),
            ),
        ];
        lines.push(fact("link", &self.link));
        lines.extend(
            self.verified_reads.map(|count| fact("verified", format!("{count} reads, no fault"))),
        );
        lines
    }
}
