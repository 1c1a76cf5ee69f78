//! Measures the server. `benchmarks/run` builds what this needs and starts it.

mod footprint;
mod process;
mod spread;
mod throughput;

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const NQN: &str = "nqn.2026-12.example:bench";
const HOST_NQN: &str = "nqn.2026-12.example:bench-host";

/// Measures the server over TCP on loopback. Nothing else should be running.
#[derive(Parser)]
enum Benchmark {
    /// IOPS and CPU time beside the bare responder, in interleaved runs
    Throughput(throughput::Options),
    /// Start-up time, memory, and CPU time while idle
    Footprint,
}

fn main() -> Result<()> {
    match Benchmark::parse() {
        Benchmark::Throughput(options) => throughput::run(&options),
        Benchmark::Footprint => footprint::run(),
    }
}
