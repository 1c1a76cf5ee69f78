//! How the start, one change and the stop grow with the number of file namespaces.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use nvmeof_benchmarks::{NQN, Result, Server, sibling};

use crate::spread::Spread;

const NAMESPACES_IN_A_SUBSYSTEM: usize = 500;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The numbers of namespaces to measure
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    counts: Vec<usize>,
    /// How often to measure each
    #[arg(long, default_value_t = 5)]
    rounds: usize,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    println!("| Namespaces | Start, ms | One change, ms | SIGTERM, ms | Threads |");
    println!("|---|---|---|---|---|");
    for &count in &options.counts {
        // Beside the programs, since the system's temporary directory may be in memory.
        let scratch = tempfile::tempdir_in(sibling("")?)?;
        configure(scratch.path(), count)?;
        // The first start gives each file its id, and the first change writes out each nsid.
        measure(scratch.path(), 0)?;
        let rounds = (1..=options.rounds).map(|round| measure(scratch.path(), round));
        let rounds = rounds.collect::<Result<Vec<_>>>()?;
        let [start, change, stop, threads] =
            [0, 1, 2, 3].map(|column| rounds.iter().map(|it| it[column]).collect::<Spread>());
        println!("| {count} | {start:.0} | {change:.0} | {stop:.0} | {threads:.0} |");
    }
    Ok(())
}

fn configure(directory: &Path, count: usize) -> Result<()> {
    let mut text = "state_dir = 'state'\n[[port]]\nlisten = 'tcp://127.0.0.1:0'\n".to_owned();
    for index in 0..count {
        if index % NAMESPACES_IN_A_SUBSYSTEM == 0 {
            writeln!(text, "[[subsystem]]\nnqn = '{NQN}-{index}'\nallow_any_host = true")?;
        }
        writeln!(text, "[[subsystem.namespace]]\nbackend = '{index}.img'")?;
        fs::File::create(directory.join(format!("{index}.img")))?.set_len(1 << 20)?;
    }
    Ok(fs::write(directory.join("server.toml"), text)?)
}

/// The three times in milliseconds, and the most threads that were seen.
fn measure(directory: &Path, round: usize) -> Result<[f64; 4]> {
    let command = |arguments: &str| {
        let mut command = Command::new(sibling("reference-server")?);
        command.args(arguments.split(' ')).args(["--config", "server.toml"]).current_dir(directory);
        Result::Ok(command)
    };
    let since = |began: Instant| began.elapsed().as_secs_f64() * 1000.0;

    let began = Instant::now();
    let server = Server::start(&mut command("serve")?)?;
    let (start, threads) = (since(began), server.threads()?);

    let began = Instant::now();
    let output = command(&format!("subsystem add {NQN}-added-{round}"))?.output()?;
    let (change, threads) = (since(began), threads.max(server.threads()?));
    // A warning would be of a disk that is down, which costs less than one that is served.
    if !output.status.success() || !output.stderr.is_empty() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }

    let began = Instant::now();
    server.terminate()?;
    Ok([start, change, since(began), threads as f64])
}
