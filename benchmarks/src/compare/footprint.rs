//! What the server costs when it has little to do. It serves a file, on all CPUs.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use nvmeof_benchmarks::{NQN, Result, Server, sibling};
use nvmeof_host::Lba;

use crate::spread::Spread;

const STARTS: usize = 21;
const HOSTS: usize = 16;
const QUEUES: usize = 8;
const IDLE: Duration = Duration::from_secs(20);
const LOADS: [(&str, &str); 2] = [
    ("4 KiB at depth 128 on 2 queues", "--block-size 4k --depth 128 --queues 2"),
    ("1 MiB at depth 32 on 2 queues", "--block-size 1m --depth 32 --queues 2"),
];

pub(crate) fn run() -> Result<()> {
    // Beside the programs, since the system's temporary directory may be in memory.
    let scratch = tempfile::tempdir_in(sibling("")?)?;
    let disk = scratch.path().join("disk.img");
    fs::File::create(&disk)?.set_len(1 << 30)?;
    let start = |state: &str| {
        let mut command = Command::new(sibling("reference-server")?);
        command.args(["serve", "--listen", "tcp://127.0.0.1:0", "--nqn", NQN, "--state-dir"]);
        let began = Instant::now();
        let server = Server::start(command.arg(scratch.path().join(state)).arg(&disk))?;
        Result::Ok((server, began.elapsed().as_secs_f64() * 1000.0))
    };

    println!("| Measure | Value |\n|---|---|");
    for what in ["a new", "an existing"] {
        let times = (0..STARTS).map(|round| Ok(start(&round.to_string())?.1));
        let times = times.collect::<Result<Spread>>()?;
        println!("| Start until `ready`, with {what} state directory | {times:.1} ms |");
    }
    let (server, _) = start("0")?;
    println!("| Memory after the start | {:.1} MiB |", server.peak_memory()?);
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(idle(&server))?;
    for (what, arguments) in LOADS {
        server.load(
            Command::new(sibling("nvmeof")?),
            &format!("--pattern randrw --time 3 {arguments}"),
        )?;
        println!("| Peak memory after {what} | {:.1} MiB |", server.peak_memory()?);
    }
    Ok(())
}

async fn idle(server: &Server) -> Result<()> {
    let disks = server.open_disks(HOSTS, QUEUES).await?;
    for disk in &disks {
        disk.read(Lba(0), 8).await?;
    }
    let before = server.cpu_seconds()?;
    tokio::time::sleep(IDLE).await;
    let share = (server.cpu_seconds()? - before) / IDLE.as_secs_f64();
    // They must have stayed connected for that to count.
    for disk in &disks {
        disk.read(Lba(0), 8).await?;
    }
    let who = format!("{HOSTS} idle hosts of {QUEUES} I/O queues each");
    println!("| CPU with {who} | {:.2}% of a core |", share * 100.0);
    println!("| Peak memory with {who} | {:.1} MiB |", server.peak_memory()?);
    Ok(())
}
