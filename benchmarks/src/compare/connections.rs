//! What many connections cost one worker, and whether they share it fairly.

use std::cell::Cell;
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nvmeof_benchmarks::{
    NQN, Result, SERVER_CORE, Server, allow_many_files, become_client, on_core, sibling,
};
use nvmeof_host::{Lba, Namespace};
use tokio::task::{JoinSet, LocalSet};

use crate::spread::Spread;

const COUNTS: [usize; 2] = [100, 1000];
const QUEUES_OF_A_HOST: usize = 10;
const DEPTH: usize = 4;
const BUSY: Duration = Duration::from_secs(5);
const IDLE: Duration = Duration::from_secs(10);
/// The disk is 1 GiB.
const PAGES: u64 = 1 << 18;

pub(crate) fn run() -> Result<()> {
    allow_many_files()?;
    println!(
        "| Connections | kIOPS | CPU per I/O, µs | Reads on each | Longest read, ms \
         | Idle: memory for each, KiB | Idle: CPU |\n{}|",
        "|---".repeat(7)
    );
    become_client()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for count in COUNTS {
        let state = tempfile::tempdir()?;
        let mut command = on_core(SERVER_CORE, sibling("reference-server")?);
        command.args(["serve", "--listen", "tcp://127.0.0.1:0", "--nqn", NQN, "memory:1GiB"]);
        let server = Server::start(command.arg("--state-dir").arg(state.path()))?;
        let fill = "--pattern write --block-size 16k --verify --time 100ms";
        server.load(Command::new(sibling("nvmeof")?), fill)?;
        LocalSet::new().block_on(&runtime, measure(&server, count))?;
    }
    Ok(())
}

async fn measure(server: &Server, count: usize) -> Result<()> {
    let memory_before = server.memory()?;
    let disks = server.open_disks(count / QUEUES_OF_A_HOST, QUEUES_OF_A_HOST).await?;

    let (cpu_before, began) = (server.cpu_seconds()?, Instant::now());
    let (mut readers, mut all_stats) = (JoinSet::new(), Vec::new());
    for disk in &disks {
        let stats = Rc::new(ReadStats::default());
        for _ in 0..DEPTH {
            readers.spawn_local(read_until(began + BUSY, disk.clone(), Rc::clone(&stats)));
        }
        all_stats.push(stats);
    }
    readers.join_all().await.into_iter().collect::<Result<()>>()?;
    let (cpu_after, seconds) = (server.cpu_seconds()?, began.elapsed().as_secs_f64());
    let reads = || all_stats.iter().map(|stats| f64::from(stats.reads.get()));
    let (total, each) = (reads().sum::<f64>(), reads().collect::<Spread>());
    let longest = all_stats.iter().map(|stats| stats.longest.get()).max().unwrap_or_default();

    tokio::time::sleep(IDLE).await;
    let idle_share = (server.cpu_seconds()? - cpu_after) / IDLE.as_secs_f64();
    let kibibytes = (server.memory()? - memory_before) * 1024.0 / count as f64;
    // They must have stayed connected for that to count.
    for disk in &disks {
        disk.read(Lba(0), 8).await?;
    }
    println!(
        "| {count} | {:.0} | {:.1} | {each} | {:.0} | {kibibytes:.1} | {:.2}% |",
        total / seconds / 1000.0,
        (cpu_after - cpu_before) * 1e6 / total,
        longest.as_secs_f64() * 1000.0,
        idle_share * 100.0,
    );
    Ok(())
}

/// What one connection got done.
#[derive(Default)]
struct ReadStats {
    reads: Cell<u32>,
    longest: Cell<Duration>,
}

async fn read_until(end: Instant, disk: Namespace, stats: Rc<ReadStats>) -> Result<()> {
    loop {
        let sent = Instant::now();
        if sent >= end {
            return Ok(());
        }
        disk.read(Lba(fastrand::u64(..PAGES) * 8), 8).await?;
        stats.reads.update(|count| count + 1);
        stats.longest.update(|longest| longest.max(sent.elapsed()));
    }
}
