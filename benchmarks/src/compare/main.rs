//! Measures the server. `benchmarks/run` builds what this needs and starts it.

mod connections;
mod footprint;
mod isolation;
mod limits;
mod mounts;
mod namespaces;
mod pacing;
mod spdk;
mod spread;
mod throughput;
mod upgrade;
mod volumes;

use std::process::ExitCode;

use clap::Parser;

/// Measures the server over TCP on loopback. Nothing else should be running.
#[derive(Parser)]
enum Benchmark {
    /// IOPS, latency and CPU time beside SPDK's target, in interleaved runs
    Spdk(spdk::Options),
    /// IOPS and CPU time beside the bare responder, in interleaved runs
    Throughput(throughput::Options),
    /// CPU time and latency under a paced load, and in a closed loop at depth 1
    Pacing(pacing::Options),
    /// Start-up time, memory, and CPU time while idle
    Footprint,
    /// Fairness, CPU time and memory with 100 and 1,000 connections
    Connections,
    /// IOPS of a healthy disk while five of ten are frozen under load; needs root
    Isolation(isolation::Options),
    /// Start, one change and SIGTERM with 500 and 5,000 file namespaces
    Namespaces(namespaces::Options),
    /// How closely rate limits hold, and the latency of a reader beside a limited host
    Limits(limits::Options),
    /// A volume beside a plain file, the pause of a snapshot, and the cost of the 1,000th volume
    Volumes(volumes::Options),
    /// The longest I/O during an upgrade, with 100 to 1,000 busy connections
    Upgrade(upgrade::Options),
}

fn main() -> ExitCode {
    let result = match Benchmark::parse() {
        Benchmark::Spdk(options) => spdk::run(&options),
        Benchmark::Throughput(options) => throughput::run(&options),
        Benchmark::Pacing(options) => pacing::run(&options),
        Benchmark::Footprint => footprint::run(),
        Benchmark::Connections => connections::run(),
        Benchmark::Isolation(options) => isolation::run(&options),
        Benchmark::Namespaces(options) => namespaces::run(&options),
        Benchmark::Limits(options) => limits::run(&options),
        Benchmark::Volumes(options) => volumes::run(&options),
        Benchmark::Upgrade(options) => upgrade::run(&options),
    };
    result
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
