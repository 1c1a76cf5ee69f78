//! What a healthy disk keeps of its IOPS while five others are frozen under load.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use clap::Args;
use nvmeof_benchmarks::{CLIENT_CORE, HOST_NQN, NQN, Result, SERVER_CORE, Server, sibling};

use crate::mounts::Mounts;
use crate::spread::Spread;

const DISKS: usize = 10;
/// The first so many are frozen, and the others are measured in turn.
const FROZEN: usize = 5;
/// A little more than XFS needs.
const FILE_SYSTEM_SIZE: u64 = 320 << 20;
const DISK_SIZE: usize = 32 << 20;
/// How long the load gets to start, and then to pile up.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Args)]
pub(crate) struct Options {
    /// How often each server is measured before and during a freeze
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long one run takes
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// Another build of reference-server to run beside this one; may be repeated
    #[arg(long, value_name = "PROGRAM")]
    also: Vec<PathBuf>,
    /// Where the images of the file systems go [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    images_in: Option<PathBuf>,
}

/// The IOPS of one healthy disk.
struct Sample {
    before: f64,
    frozen: f64,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Err("this mounts and freezes file systems, so run it as root".into());
    }
    let parent = options.images_in.clone().unwrap_or_else(std::env::temp_dir);
    let others = options.also.iter().map(|path| (path.display().to_string(), path.clone()));
    let ours = ("server".to_owned(), sibling("reference-server")?);
    let programs = Vec::from_iter([ours].into_iter().chain(others));

    println!("| File system | Engine | Server | kIOPS before | kIOPS with five frozen | Ratio |");
    println!("|---|---|---|---|---|---|");
    for kind in ["ext4", "xfs"] {
        let mounts = Mounts::new(&parent, kind, DISKS, FILE_SYSTEM_SIZE)?;
        let mut rows = Vec::new();
        for engine in ["io_uring", "threads"] {
            for (name, program) in &programs {
                let server = start(program, engine, &mounts, rows.len())?;
                rows.push((format!("{kind} | {engine} | {name}"), server, Vec::new()));
            }
        }
        for round in 0..usize::from(options.rounds) {
            let (count, healthy) = (rows.len(), FROZEN + round % (DISKS - FROZEN));
            for index in (0..count).map(|turn| (round + turn) % count) {
                let (_, server, samples) = &mut rows[index];
                samples.push(measure(server, &mounts, healthy, options.seconds)?);
            }
        }
        for (label, _, samples) in &rows {
            let spread = |value: fn(&Sample) -> f64| Spread::from_iter(samples.iter().map(value));
            let (before, frozen) = (spread(|it| it.before / 1e3), spread(|it| it.frozen / 1e3));
            let ratio = spread(|it| it.frozen / it.before);
            println!("| {label} | {before:.1} | {frozen:.1} | {ratio:.2} |");
        }
    }
    Ok(())
}

/// A command that runs on one core, and ends with the benchmark so that it holds no file system.
pub(crate) fn tied(core: usize, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "taskset", "--cpu-list", &core.to_string()]).arg(program);
    command
}

/// Starts a server with a file of its own on each file system.
fn start(program: &Path, engine: &str, mounts: &Mounts, number: usize) -> Result<Server> {
    let state = mounts.directory().join(format!("state-{number}"));
    let mut settings = format!(
        "state_dir = {state:?}
        [[port]]\nlisten = 'tcp://127.0.0.1:0'
        [[subsystem]]\nnqn = '{NQN}'\nallow_any_host = true\n"
    );
    for disk in 0..DISKS {
        let (file, nsid) = (mounts.point(disk).join(number.to_string()), disk + 1);
        fs::write(&file, vec![1; DISK_SIZE])?;
        let written = fs::File::open(&file)?;
        written.sync_all()?;
        // Pages left in the cache would slow down the first direct writes.
        rustix::fs::fadvise(&written, 0, None, rustix::fs::Advice::DontNeed)?;
        settings += &format!(
            "[[subsystem.namespace]]\nnsid = {nsid}\nbackend = {file:?}\nengine = '{engine}'\n"
        );
    }
    let config = state.with_extension("toml");
    fs::write(&config, settings)?;
    // It warns of each load that is ended.
    let (log, mut server) = (state.with_extension("log"), tied(SERVER_CORE, program));
    server.args(["serve", "--config"]).arg(config).stderr(fs::File::create(&log)?);
    Server::start(&mut server)
        .map_err(|error| format!("{error}: {}", fs::read_to_string(log).unwrap_or_default()).into())
}

fn measure(server: &Server, mounts: &Mounts, healthy: usize, seconds: f64) -> Result<Sample> {
    let iops = |seconds: f64| -> Result<f64> {
        let nsid = healthy + 1;
        let arguments = format!("--nsid {nsid} --pattern randrw --depth 32 --time {seconds}");
        let (ios, seconds) = server.load(tied(CLIENT_CORE, sibling("nvmeof")?), &arguments)?;
        Ok(ios / seconds)
    };
    // This warms the disk up, while what the last thaw let through comes to an end.
    iops(0.5)?;
    let before = iops(seconds)?;
    let mut loads = (0..FROZEN).map(|it| Load::start(server, it)).collect::<Result<Vec<_>>>()?;
    thread::sleep(PAUSE);
    let _frozen = (0..FROZEN).map(|disk| mounts.freeze(disk)).collect::<Result<Vec<_>>>()?;
    thread::sleep(PAUSE);
    let frozen = iops(seconds)?;
    if !loads.iter_mut().all(Load::is_running) {
        return Err("the load on a frozen disk has ended".into());
    }
    Ok(Sample { before, frozen })
}

/// A host that writes to one disk until this is dropped.
struct Load(Child);

impl Load {
    fn start(server: &Server, disk: usize) -> Result<Self> {
        let mut client = tied(CLIENT_CORE, sibling("nvmeof")?);
        client.args(["bench", &server.address.to_string(), "--nqn", NQN]);
        client.args([
            "--host-nqn",
            &format!("{HOST_NQN}-{disk}"),
            "--nsid",
            &(disk + 1).to_string(),
        ]);
        client.args([
            "--allow-writes",
            "--pattern",
            "randwrite",
            "--queues",
            "2",
            "--depth",
            "127",
        ]);
        Ok(Self(
            client.args(["--time", "3600s", "--timeout", "3600s"]).stdout(Stdio::null()).spawn()?,
        ))
    }

    fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
