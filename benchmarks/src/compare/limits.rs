//! How closely rate limits hold, and what a limited host does to the latency of another.

use std::fs::{self, File};
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use clap::Args;
use nvmeof_benchmarks::{HOST_NQN, NQN, Result, Server, sibling};

use crate::spread::Spread;

const READER_NQN: &str = "nqn.2026-12.example:bench-reader";
const MIB: f64 = (1 << 20) as f64;
/// Each setting with its value, the block size that it is tried with, and its field in a report.
const LIMITS: [(&str, u64, &str, &str); 2] =
    [("max_iops", 20_000, "4k", "iops"), ("max_bandwidth", 100 << 20, "128k", "bytes_per_second")];
/// The limited host starts this long before the reader, and stops as long after it.
const LEAD: f64 = 0.5;

#[derive(Args)]
pub(crate) struct Options {
    /// How often the reader runs alone, and beside the limited host
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long one run takes
    #[arg(long, default_value_t = 10.0)]
    seconds: f64,
    /// The build of reference-server to measure [default: this one]
    #[arg(long, value_name = "PROGRAM")]
    server: Option<PathBuf>,
    /// The directory for the file that is served [default: that of the programs]
    #[arg(long, value_name = "DIR")]
    file_in: Option<PathBuf>,
    /// The size of that file in MiB
    #[arg(long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(64..))]
    file_size: u32,
}

struct Bench<'a> {
    options: &'a Options,
    directory: &'a Path,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    // Beside the programs, since the system's temporary directory may be in memory.
    let scratch = tempfile::tempdir_in(options.file_in.clone().map_or_else(|| sibling(""), Ok)?)?;
    // A hole would be read without the disk.
    let (mut file, mut block) = (File::create(scratch.path().join("disk.img"))?, vec![0; 1 << 20]);
    fastrand::fill(&mut block);
    (0..options.file_size).try_for_each(|_| file.write_all(&block))?;
    file.sync_all()?;
    let bench = Bench { options, directory: scratch.path() };
    bench.accuracy()?;
    bench.latency()
}

impl Bench<'_> {
    fn accuracy(&self) -> Result<()> {
        println!("| Limit | On | 1 queue | 16 queues |\n|---|---|---|---|");
        for (name, value, block_size, field) in LIMITS {
            let setting = format!("{name} = {value}");
            for (place, host, disk) in [("A host", &*setting, ""), ("A namespace", "", &*setting)] {
                let server = self.start(host, disk)?;
                print!("| `{setting}` | {place} |");
                for queues in [1, 16] {
                    let load = format!("--block-size {block_size} --depth 32 --queues {queues}");
                    let rate = read(&server, HOST_NQN, &load, self.options.seconds, &[field])?;
                    print!(" {:.1}% |", rate / value as f64 * 100.0);
                }
                println!();
            }
        }
        Ok(())
    }

    fn latency(&self) -> Result<()> {
        let seconds = self.options.seconds;
        let deep = |server: &Server, seconds| {
            read(server, HOST_NQN, "--block-size 1m --depth 32", seconds, &["bytes_per_second"])
        };
        let p99 = |server: &Server| {
            read(server, READER_NQN, "--block-size 4k --depth 1", seconds, &["latency_us", "p99"])
        };
        let whole = deep(&self.start("", "")?, seconds)?;
        let server = self.start(&format!("max_bandwidth = {:.0}", whole / 10.0), "")?;
        let mut rounds = Vec::new();
        for _ in 0..self.options.rounds {
            let alone = p99(&server)?;
            let (beside, limited) = thread::scope(|scope| {
                let limited = scope.spawn(|| deep(&server, seconds + 2.0 * LEAD));
                thread::sleep(Duration::from_secs_f64(LEAD));
                (p99(&server), limited.join())
            });
            let (beside, limited) = (beside?, limited.map_err(|_| "a client's thread failed")??);
            rounds.push([limited / MIB, alone, beside, beside / alone]);
        }
        let [limited, alone, beside, ratio] =
            [0, 1, 2, 3].map(|column| Spread::from_iter(rounds.iter().map(|it| it[column])));
        println!("\n| Measure | Value |\n|---|---|");
        println!("| 1 MiB reads at depth 32, with no limit | {:.0} MiB/s |", whole / MIB);
        println!("| The same, limited to a tenth | {limited} MiB/s |");
        println!("| The reader's p99 alone | {alone} µs |");
        println!("| Its p99 beside the limited host | {beside} µs |");
        println!("| Their ratio | {ratio:.2} |");
        Ok(())
    }

    /// A server with two workers, and these settings for the limited host and for the namespace.
    fn start(&self, host: &str, namespace: &str) -> Result<Server> {
        let settings = format!(
            "state_dir = 'state'\ncores = [0, 1]
            [[port]]\nlisten = 'tcp://127.0.0.1:0'
            [[host]]\nnqn = '{HOST_NQN}'\n{host}
            [[subsystem]]\nnqn = '{NQN}'\nallow_any_host = true
            [[subsystem.namespace]]\nbackend = 'disk.img'\n{namespace}"
        );
        let config = self.directory.join("server.toml");
        fs::write(&config, settings)?;
        let program =
            self.options.server.clone().map_or_else(|| sibling("reference-server"), Ok)?;
        Server::start(Command::new(program).args(["serve", "--config"]).arg(config))
    }
}

/// Reads at random as `host`, and returns the number at `path` in the client's report.
fn read(server: &Server, host: &str, load: &str, seconds: f64, path: &[&str]) -> Result<f64> {
    let mut client = Command::new(sibling("nvmeof")?);
    client.args(["bench", &server.address.to_string(), "--nqn", NQN, "--host-nqn", host]);
    client.args(["--json", "--time", &seconds.to_string()]).args(load.split_whitespace());
    let output = client.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err("the client failed".into());
    }
    let report: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let number = path.iter().fold(&report, |value, name| &value[name]).as_f64();
    Ok(number.ok_or("the client's report lacks a field")?)
}
