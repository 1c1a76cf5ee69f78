//! The process's own metrics, under the names that other exporters use.

use std::{fs, io};

use rustix::time::{ClockId, clock_gettime};

use super::exposition::Kind::{Counter, Gauge};
use super::exposition::{Labels, Page};

pub(super) fn write(page: &mut Page<'_>) -> io::Result<()> {
    let version = Labels::of("version", env!("CARGO_PKG_VERSION"));
    page.family(("nvmeof_build_info", Gauge, "The server's version."), [(version, 1)])?;
    let used = clock_gettime(ClockId::ProcessCPUTime);
    page.single(
        ("process_cpu_seconds_total", Counter, "CPU time of all threads, user and system."),
        used.tv_sec as f64 + used.tv_nsec as f64 / 1e9,
    )?;
    page.family(
        ("process_resident_memory_bytes", Gauge, "Memory that is resident."),
        resident_bytes().map(|bytes| (Labels::default(), bytes)),
    )
}

fn resident_bytes() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(1024)
}
