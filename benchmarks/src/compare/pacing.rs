//! What a light load costs, beside a server that never polls.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use clap::Args;
use nvmeof_benchmarks::{NQN, Result, SERVER_CORE, Server, become_client, on_core, sibling};
use nvmeof_host::Lba;
use tokio::task::{JoinSet, LocalSet};

use crate::spread::Spread;

/// Reads a second. With `None` each is sent when the last has been answered.
const RATES: [Option<u32>; 4] = [Some(4000), Some(6000), Some(10_000), None];
const RUN: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(crate) struct Options {
    /// How often each server runs each load
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Another build of reference-server to run beside this one; may be repeated
    #[arg(long, value_name = "PROGRAM")]
    also: Vec<PathBuf>,
}

/// One run.
#[derive(Clone, Copy)]
struct Sample {
    iops: f64,
    percent_of_core: f64,
    median_micros: f64,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    become_client()?;
    let (scratch, ours) = (tempfile::tempdir()?, sibling("reference-server")?);
    let builds = [
        ("server".to_owned(), &ours, ""),
        ("never polling".to_owned(), &ours, "poll_microseconds = 0"),
    ];
    let others = options.also.iter().map(|program| (program.display().to_string(), program, ""));
    let mut servers = Vec::new();
    for (index, (name, program, limits)) in builds.into_iter().chain(others).enumerate() {
        servers.push((name, start(program, &scratch.path().join(index.to_string()), limits)?));
    }

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    println!(
        "| Load | Server | kIOPS | CPU, % of a core | Median latency, µs |\n{}|",
        "|---".repeat(5)
    );
    for rate in RATES {
        let mut samples = vec![Vec::new(); servers.len()];
        for round in 0..usize::from(options.rounds) {
            for index in (0..servers.len()).map(|turn| (round + turn) % servers.len()) {
                samples[index]
                    .push(LocalSet::new().block_on(&runtime, measure(&servers[index].1, rate))?);
            }
        }
        let load = if rate.is_some() { "Paced" } else { "Closed loop" };
        for ((name, _), own) in servers.iter().zip(&samples) {
            let of = |value: fn(&Sample) -> f64| own.iter().map(value).collect::<Spread>();
            let (iops, cpu) = (of(|it| it.iops / 1000.0).median(), of(|it| it.percent_of_core));
            println!(
                "| {load} | {name} | {iops:.1} | {cpu:.0} | {:.1} |",
                of(|it| it.median_micros)
            );
        }
    }
    Ok(())
}

fn start(program: &Path, directory: &Path, limits: &str) -> Result<Server> {
    let config = directory.with_extension("toml");
    let settings = format!(
        "state_dir = {directory:?}\n[limits]\n{limits}
        [[port]]\nlisten = 'tcp://127.0.0.1:0'
        [[subsystem]]\nnqn = '{NQN}'\nallow_any_host = true
        [[subsystem.namespace]]\nbackend = 'memory:1MiB'\nblock_size = 4096"
    );
    fs::write(&config, settings)?;
    Server::start(on_core(SERVER_CORE, program).args(["serve", "--config"]).arg(config))
}

async fn measure(server: &Server, rate: Option<u32>) -> Result<Sample> {
    let disk = server.open_disks(1, 1).await?.remove(0);
    let (cpu_before, began) = (server.cpu_seconds()?, Instant::now());
    let (mut reads, mut micros, mut due) = (JoinSet::new(), Vec::new(), began);
    while began.elapsed() < RUN {
        if rate.map_or(reads.is_empty(), |_| Instant::now() >= due) {
            due += Duration::from_secs(1) / rate.unwrap_or(1);
            let (disk, sent) = (disk.clone(), Instant::now());
            reads.spawn_local(async move { disk.read(Lba(0), 1).await.map(|_| sent.elapsed()) });
        }
        // Timers tick only each millisecond, so the client never sleeps.
        tokio::task::yield_now().await;
        while let Some(latency) = reads.try_join_next() {
            micros.push(latency??.as_secs_f64() * 1e6);
        }
    }
    let seconds = began.elapsed().as_secs_f64();
    Ok(Sample {
        iops: micros.len() as f64 / seconds,
        percent_of_core: (server.cpu_seconds()? - cpu_before) / seconds * 100.0,
        median_micros: Spread::from_iter(micros).median(),
    })
}
