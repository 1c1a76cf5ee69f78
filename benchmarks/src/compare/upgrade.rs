//! The longest I/O while the server is upgraded, beside the longest while it is left alone.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;
use std::time::{Duration, Instant};

use clap::Args;
use nvmeof_benchmarks::{
    NQN, Result, SERVER_CORE, Server, allow_many_files, become_client, on_core, sibling,
};
use nvmeof_host::{Lba, Namespace};
use rustix::process::{Pid, Signal, kill_process};
use tokio::task::{JoinSet, LocalSet, spawn_blocking};
use tokio::time::sleep;

use crate::spread::Spread;

const QUEUES_OF_A_HOST: usize = 10;
const DISK_SIZE: u64 = 256 << 20;
/// How long after the command the I/O still counts, which covers the move of a memory disk.
const AFTERMATH: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(crate) struct Options {
    /// How many upgrades are measured for each row
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The numbers of I/O queues, in tens. Each ten have an admin queue too
    #[arg(long, value_delimiter = ',', default_value = "100,300,1000")]
    connections: Vec<usize>,
    /// How many commands each has outstanding
    #[arg(long, default_value_t = 4)]
    depth: usize,
    /// Where the disk file goes [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    file_in: Option<PathBuf>,
}

/// The process that serves after an upgrade, which is killed when this is dropped.
struct Successor(Option<Pid>);

impl Drop for Successor {
    fn drop(&mut self) {
        self.0.inspect(|&pid| _ = kill_process(pid, Signal::KILL));
    }
}

pub(crate) fn run(options: &Options) -> Result<()> {
    allow_many_files()?;
    println!(
        "| Disk | Connections | Longest I/O at rest, ms | Longest I/O in an upgrade, ms | Pause, ms |\n{}|",
        "|---".repeat(5)
    );
    become_client()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for kind in ["memory", "file"] {
        for &count in &options.connections {
            let directory =
                tempfile::tempdir_in(options.file_in.clone().unwrap_or_else(std::env::temp_dir))?;
            let (state, file) = (directory.path().join("state"), directory.path().join("disk"));
            std::fs::File::create(&file)?.set_len(DISK_SIZE)?;
            let mut command = on_core(SERVER_CORE, sibling("reference-server")?);
            command.args(["serve", "--listen", "tcp://127.0.0.1:0", "--nqn", NQN, "--state-dir"]);
            let disk = if kind == "file" { file } else { format!("memory:{DISK_SIZE}").into() };
            let server = Server::start(command.arg(&state).arg(disk))?;
            let fill = "--pattern write --block-size 128k --verify --time 100ms";
            server.load(Command::new(sibling("nvmeof")?), fill)?;
            let measured = measure(&server, &state, count, options);
            let [rest, upgrade, pause] = LocalSet::new().block_on(&runtime, measured)?;
            println!("| {kind} | {count} | {rest:.1} | {upgrade:.1} | {pause:.1} |");
        }
    }
    Ok(())
}

async fn measure(
    server: &Server,
    state: &Path,
    count: usize,
    options: &Options,
) -> Result<[Spread; 3]> {
    let (longest, mut load) = (Rc::new(Cell::new(Duration::ZERO)), JoinSet::new());
    for disk in server.open_disks(count / QUEUES_OF_A_HOST, QUEUES_OF_A_HOST).await? {
        (0..options.depth)
            .for_each(|_| _ = load.spawn_local(exercise(disk.clone(), Rc::clone(&longest))));
    }
    let take_longest = || longest.take().as_secs_f64() * 1e3;
    let (mut samples, mut successor) = (Vec::new(), Successor(None));
    sleep(AFTERMATH).await;
    for _ in 0..options.rounds {
        take_longest();
        sleep(AFTERMATH).await;
        let rest = take_longest();
        let mut command = Command::new(sibling("reference-server")?);
        command.args(["upgrade", "--json", "--state-dir"]).arg(state);
        let output = spawn_blocking(move || command.output()).await??;
        let outcome: serde_json::Value = serde_json::from_slice(&output.stdout)
            .map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
        successor.0 = outcome["pid"].as_i64().and_then(|pid| Pid::from_raw(pid as i32));
        let pause =
            outcome["changes"][0].as_str().and_then(|it| it.rsplit(' ').nth(1)?.parse().ok());
        sleep(AFTERMATH).await;
        samples.push([rest, take_longest(), pause.ok_or("the server has named no pause")?]);
        if let Some(ended) = load.try_join_next() {
            ended??;
        }
    }
    Ok([0, 1, 2].map(|column| samples.iter().map(|it| it[column]).collect()))
}

/// Reads and writes 4 KiB at random, half and half. It ends only with an error.
async fn exercise(disk: Namespace, longest: Rc<Cell<Duration>>) -> Result<()> {
    loop {
        let (lba, sent) = (Lba(fastrand::u64(..DISK_SIZE / 4096) * 8), Instant::now());
        match fastrand::bool() {
            true => drop(disk.read(lba, 8).await?),
            false => disk.write(lba, &[1; 4096]).await?,
        }
        longest.update(|it| it.max(sent.elapsed()));
    }
}
