//! Measures a central discovery controller at one size and at a tenth of it.

mod cluster;
mod tearing;

use std::process::Command;
use std::time::{Duration, Instant};

use clap::Parser;
use nvmeof_benchmarks::{Result, Server, allow_many_files, sibling};

use crate::cluster::{Cluster, Layout, Size};

const CHANGES: usize = 21;
const SETTINGS: &str = r#"
state_dir = "state"

[[port]]
listen = "tcp://127.0.0.1:0"

[[central.target]]
nqn = "nqn.2026-12.example:target-*"
from = ["127.0.0.0/8"]
"#;

/// Measures `reference-server` as a central discovery controller, over TCP on loopback. It fails
/// if a host misses a change or reads a torn log. Nothing else should be running.
#[derive(Parser)]
struct Options {
    /// Hosts that stay connected. There are ten entries for each, and a target for every hundred
    #[arg(long, default_value_t = 1000, value_parser = clap::value_parser!(u16).range(100..=1600))]
    hosts: u16,

    /// For how many seconds readers look for a torn log, in each of the four runs
    #[arg(long, default_value_t = 5)]
    seconds: u64,
}

/// A row of the table: its title, whether it should grow with the size, and its value.
type Figure = (&'static str, bool, f64);

fn main() -> Result<()> {
    let options = Options::parse();
    allow_many_files()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (hosts, duration) = (usize::from(options.hosts), Duration::from_secs(options.seconds));
    for layout in [Layout::Open, Layout::Zoned] {
        let [small, large] = [hosts / 10, hosts]
            .map(|hosts| runtime.block_on(measure(layout, Size { hosts }, duration)));
        println!("| {layout} | A tenth | Full size | Ratio |\n|---|---|---|---|");
        for ((title, grows, small), (_, _, large)) in small?.into_iter().zip(large?) {
            if grows {
                println!("| {title} | {small:.1} | {large:.1} | {:.1} |", large / small);
            } else {
                println!("| {title} | {small} | {large} | |");
            }
        }
        println!();
    }
    Ok(())
}

fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

async fn measure(layout: Layout, size: Size, duration: Duration) -> Result<Vec<Figure>> {
    let directory = tempfile::tempdir()?;
    std::fs::write(directory.path().join("config.toml"), [SETTINGS, &layout.zones(size)].concat())?;
    let mut command = Command::new(sibling("reference-server")?);
    let server =
        Server::start(command.args(["serve", "--config", "config.toml"]).current_dir(&directory))?;
    let empty = server.memory()?;
    let mut cluster = Cluster::new(server.address, layout, size);
    let started = Instant::now();
    cluster.register().await?;
    let registering = started.elapsed();
    cluster.connect_hosts().await?;
    let connecting = started.elapsed() - registering;

    let (cpu, mut notices, mut reads) = (server.cpu_seconds()?, Vec::new(), Vec::new());
    for _ in 0..CHANGES {
        // The server gathers changes that follow each other closely.
        tokio::time::sleep(Duration::from_millis(20)).await;
        let (noticed, read) = cluster.change().await?;
        notices.push(millis(noticed));
        reads.push(millis(read));
    }
    let cpu = (server.cpu_seconds()? - cpu) * 1000.0 / CHANGES as f64;
    [&mut notices, &mut reads].into_iter().for_each(|times| times.sort_by(f64::total_cmp));
    let memory = server.memory()?;
    let tearing = tearing::check(&cluster, duration).await?;

    Ok(vec![
        ("Entries", false, size.entries() as f64),
        ("Hosts", false, size.hosts as f64),
        ("Registering all entries, ms", true, millis(registering)),
        ("Connecting all hosts, ms", true, millis(connecting)),
        ("From a change to the last host's notice, median ms", true, notices[CHANGES / 2]),
        ("The same, worst ms", true, notices[CHANGES - 1]),
        (layout.reread_title(), true, reads[CHANGES / 2]),
        ("Server CPU for a change and those reads, ms", true, cpu),
        ("One host reading all entries, ms", true, millis(tearing.quiet_read)),
        ("Server memory with all hosts connected, MiB", true, memory),
        ("Of that, taken since it started, MiB", true, memory - empty),
        ("Its peak in the whole run, MiB", true, server.peak_memory()?),
        ("Reads whose counter held, all found whole", false, tearing.whole as f64),
        ("Reads whose counter moved", false, tearing.moved as f64),
        ("Of those, found torn", false, tearing.torn_and_marked as f64),
    ])
}
