//! What volumes cost: I/O beside a plain file, the pause of a snapshot, and the thousandth creation.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use nvme_proto::Lba;
use nvmeof_benchmarks::{CLIENT_CORE, NQN, Result, SERVER_CORE, Server, sibling};
use nvmeof_host::Namespace;

use crate::isolation::tied;
use crate::mounts::Mounts;
use crate::spread::Spread;

const MIB: u64 = 1 << 20;
/// The size of the volume and the file whose I/O is compared.
const SMALL: u64 = 256 * MIB;
/// The namespaces.
const LARGE_VOLUME: u32 = 1;
const SMALL_VOLUME: u32 = 2;
const PLAIN_FILE: u32 = 3;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How often each figure is measured
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long one run of I/O takes
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// The GiB of the volume that is snapshotted, all of which is written
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    gibibytes: u16,
    /// A directory on a file system that shares extents [default: XFS on a loop device, as root]
    #[arg(long, value_name = "DIR")]
    pool_in: Option<PathBuf>,
}

struct Bench<'a> {
    options: &'a Options,
    server: Server,
    pool: PathBuf,
    socket: PathBuf,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let size = u64::from(options.gibibytes) << 30;
    let mount = || Mounts::new(&std::env::temp_dir(), "xfs", 1, 2 * size + (2 << 30));
    let mounts = options.pool_in.is_none().then(mount).transpose()?;
    let parent = options.pool_in.clone().or(mounts.as_ref().map(|it| it.point(0)));
    let (pool, state) = (tempfile::tempdir_in(parent.unwrap_or_default())?, tempfile::tempdir()?);
    let (pool, state) = (&std::path::absolute(pool.path())?, state.path());

    let settings = format!(
        "state_dir = {state:?}\n[[port]]\nlisten = 'tcp://127.0.0.1:0'
        [[pool]]\nname = 'bench'\npath = {pool:?}
        [[subsystem]]\nnqn = '{NQN}'\nallow_any_host = true\n"
    );
    fs::write(state.join("server.toml"), settings)?;
    let mut serve = tied(SERVER_CORE, sibling("reference-server")?);
    let server = Server::start(serve.args(["serve", "--config"]).arg(state.join("server.toml")))?;
    let bench = Bench { options, server, pool: pool.clone(), socket: state.join("admin.sock") };

    File::create(pool.join("plain.img"))?.set_len(SMALL)?;
    for (name, size) in [("large", size), ("small", SMALL)] {
        ask(
            &bench.socket,
            &format!("pools/bench/volumes/{name}"),
            &format!("{{\"size\": {size}}}"),
        )?;
    }
    for (nsid, backend, file) in [
        (LARGE_VOLUME, "volume:bench/large".into(), "large.volume"),
        (SMALL_VOLUME, "volume:bench/small".into(), "small.volume"),
        (PLAIN_FILE, pool.join("plain.img"), "plain.img"),
    ] {
        fill(&pool.join(file))?;
        let body = serde_json::json!({ "backend": backend }).to_string();
        ask(&bench.socket, &format!("subsystems/{NQN}/namespaces/{nsid}"), &body)?;
    }
    bench.compare_io()?;
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(bench.snapshots())?;
    bench.creations()?;
    bench.server.terminate()
}

impl Bench<'_> {
    fn compare_io(&self) -> Result<()> {
        println!(
            "| 4 KiB at depth 32 | Plain file, kIOPS | Volume, kIOPS | Ratio |\n|---|---|---|---|"
        );
        for pattern in ["randread", "randwrite"] {
            let iops = |nsid| -> Result<f64> {
                let seconds = self.options.seconds;
                let arguments =
                    format!("--nsid {nsid} --pattern {pattern} --depth 32 --time {seconds}");
                let (ios, seconds) =
                    self.server.load(tied(CLIENT_CORE, sibling("nvmeof")?), &arguments)?;
                Ok(ios / seconds / 1e3)
            };
            let round = |round: u16| match round % 2 {
                0 => Ok((iops(PLAIN_FILE)?, iops(SMALL_VOLUME)?)),
                _ => iops(SMALL_VOLUME).and_then(|volume| Ok((iops(PLAIN_FILE)?, volume))),
            };
            let pairs = (0..self.options.rounds).map(round).collect::<Result<Vec<_>>>()?;
            let spread = |value: fn(&(f64, f64)) -> f64| Spread::from_iter(pairs.iter().map(value));
            let (file, volume, ratio) =
                (spread(|it| it.0), spread(|it| it.1), spread(|it| it.1 / it.0));
            println!("| {pattern} | {file:.1} | {volume:.1} | {ratio:.2} |");
        }
        Ok(())
    }

    /// What is overwritten after a snapshot goes to new extents, and each costs the next one time.
    async fn snapshots(&self) -> Result<()> {
        println!(
            "\n| Scattered 4 KiB writes | Extents | Snapshot, ms | Longest write meanwhile, ms |"
        );
        println!("|---|---|---|---|");
        let disk = self.server.open_disks(1, 1).await?.remove(0);
        let mut done = 0;
        for writes in [0, 1_000, 10_000] {
            for _ in std::mem::replace(&mut done, writes)..writes {
                disk.write(Lba(fastrand::u64(..disk.info().blocks / 8) * 8), &[2; 4096]).await?;
            }
            let mut samples = Vec::new();
            for round in 0..self.options.rounds {
                samples.push(self.snapshot(&disk, format!("large@{writes}-{round}")).await?);
            }
            let [whole, pause] =
                [0, 1].map(|at| Spread::from_iter(samples.iter().map(|it| it[at])));
            let extents = extents(&self.pool.join("large.volume"))?;
            println!("| {writes} | {extents} | {whole:.1} | {pause:.1} |");
        }
        Ok(())
    }

    /// How long the snapshot takes, and the longest write of a host that writes all the while.
    async fn snapshot(&self, disk: &Namespace, name: String) -> Result<[f64; 2]> {
        disk.flush().await?;
        let (socket, route) = (self.socket.clone(), format!("pools/bench/volumes/{name}"));
        let (snapshot, mut longest) =
            (std::thread::spawn(move || ask(&socket, &route, "")), Duration::ZERO);
        while !snapshot.is_finished() {
            let began = Instant::now();
            disk.write(Lba(0), &[3; 4096]).await?;
            longest = longest.max(began.elapsed());
        }
        Ok([snapshot.join().map_err(|_| "a thread has panicked")??, longest.as_secs_f64() * 1e3])
    }

    fn creations(&self) -> Result<()> {
        let create =
            |it| ask(&self.socket, &format!("pools/bench/volumes/v{it}"), r#"{"size": "1GiB"}"#);
        let times = (1..=1010).map(create).collect::<Result<Vec<_>>>()?;
        let [early, late] =
            [100, 1000].map(|at| Spread::from_iter(times[at - 11..at + 10].to_vec()));
        println!("\n| Creating the 100th volume, ms | The 1,000th, ms | Ratio |\n|---|---|---|");
        println!("| {early:.2} | {late:.2} | {:.2} |", late.median() / early.median());
        Ok(())
    }
}

/// Makes a PUT request, and says how many milliseconds that took.
fn ask(socket: &Path, route: &str, body: &str) -> Result<f64> {
    let (began, mut stream, mut answer) =
        (Instant::now(), UnixStream::connect(socket)?, String::new());
    let head = format!("PUT /v1/{route} HTTP/1.0\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all((head + body).as_bytes())?;
    stream.read_to_string(&mut answer)?;
    match answer.split(' ').nth(1) {
        Some("200") => Ok(began.elapsed().as_secs_f64() * 1e3),
        _ => Err(answer.into()),
    }
}

fn fill(path: &Path) -> Result<()> {
    let (mut file, chunk) = (File::options().write(true).open(path)?, vec![1; MIB as usize]);
    for _ in 0..file.metadata()?.len() / SMALL {
        (0..SMALL / MIB).try_for_each(|_| file.write_all(&chunk))?;
        file.sync_all()?;
        // Pages left in the cache would slow down the first direct writes.
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}

fn extents(path: &Path) -> Result<String> {
    let report = String::from_utf8(Command::new("filefrag").arg(path).output()?.stdout)?;
    Ok(report.split(' ').nth_back(2).ok_or("filefrag has failed")?.to_owned())
}
