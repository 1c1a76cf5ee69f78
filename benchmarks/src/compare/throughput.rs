//! The server beside the bare responder.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use nvme_proto::Nsid;
use nvme_proto::nvm::{PersistChange, ReservationType};
use nvmeof_benchmarks::{
    CLIENT_CORE, HOST_NQN, NQN, Result, SERVER_CORE, Server, on_core, require_tls, sibling,
};
use nvmeof_host::{ConnectOptions, Controller};
use nvmeof_tcp::Tcp;

use crate::spread::Spread;

const PATTERNS: [&str; 2] = ["randread", "randwrite"];
const KEY: &str = "tls.key";

#[derive(Args)]
pub(crate) struct Options {
    /// How often each server runs each pattern
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long one run takes
    #[arg(long, default_value_t = 1.0)]
    seconds: f64,
    /// I/Os in flight
    #[arg(long, default_value_t = 128)]
    depth: u16,
    /// The size of each
    #[arg(long, default_value_t = 4)]
    kibibytes: u16,
    /// Use TLS, and leave the responder out
    #[arg(long)]
    tls: bool,
    /// Another build of reference-server to run beside this one; may be repeated
    #[arg(long, value_name = "PROGRAM")]
    also: Vec<PathBuf>,
    /// Serve a file of 1 GiB in this directory instead of memory, and leave the responder out
    #[arg(long, value_name = "DIR")]
    file_in: Option<PathBuf>,
    /// The engine for that file
    #[arg(long, default_value = "auto", requires = "file_in")]
    engine: String,
}

/// One run.
#[derive(Clone, Copy)]
struct Sample {
    iops: f64,
    /// I/Os for each second of the server's own CPU time.
    per_cpu_second: f64,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    let scratch = tempfile::tempdir_in(options.file_in.clone().unwrap_or_else(std::env::temp_dir))?;
    let start = |program: &Path, name: &str, is_shared| {
        start(program, &scratch.path().join(name), is_shared, options)
    };
    let ours = sibling("reference-server")?;
    let mut servers = vec![("server".to_owned(), start(&ours, "plain", false)?)];
    if options.file_in.is_none() && !options.tls {
        let responder = Server::start(&mut on_core(SERVER_CORE, sibling("bare-responder")?))?;
        servers.insert(0, ("bare responder".to_owned(), responder));
        servers.push(("server, shared disk".to_owned(), start(&ours, "shared", true)?));
    }
    for (index, program) in options.also.iter().enumerate() {
        servers.push((program.display().to_string(), start(program, &index.to_string(), false)?));
    }
    let key = if options.tls {
        format!("--tls-key-file {}", scratch.path().join(KEY).display())
    } else {
        String::new()
    };
    for (_, server) in &servers {
        // Writing and checking every block also makes all of the disk resident.
        server.load(
            client()?,
            &format!("--pattern write --block-size 16k --verify --time 100ms {key}"),
        )?;
    }

    println!(
        "| {} KiB, depth {} | Server | kIOPS | Ratio | kI/O per CPU second | Ratio |",
        options.kibibytes, options.depth
    );
    println!("|---|---|---|---|---|---|");
    for pattern in PATTERNS {
        let Options { kibibytes, depth, seconds, .. } = options;
        let load = format!(
            "--pattern {pattern} --block-size {kibibytes}k --depth {depth} --time {seconds} {key}"
        );
        let mut samples = vec![Vec::new(); servers.len()];
        for round in 0..usize::from(options.rounds) {
            for index in (0..servers.len()).map(|turn| (round + turn) % servers.len()) {
                samples[index].push(measure(&servers[index].1, &load)?);
            }
        }
        for ((name, _), own) in servers.iter().zip(&samples) {
            let columns = [|it: &Sample| it.iops, |it: &Sample| it.per_cpu_second].map(|value| {
                let thousands: Spread = own.iter().map(|it| value(it) / 1000.0).collect();
                // Each run is set against the first server's run of the same round.
                let pairs = own.iter().zip(&samples[0]);
                let ratios: Spread = pairs.map(|(it, bare)| value(it) / value(bare)).collect();
                format!("{thousands:.1} | {ratios:.2}")
            });
            println!("| {pattern} | {name} | {} |", columns.join(" | "));
        }
    }
    Ok(())
}

fn client() -> Result<std::process::Command> {
    Ok(on_core(CLIENT_CORE, sibling("nvmeof")?))
}

fn measure(server: &Server, arguments: &str) -> Result<Sample> {
    let before = server.cpu_seconds()?;
    let (ios, seconds) = server.load(client()?, arguments)?;
    Ok(Sample { iops: ios / seconds, per_cpu_second: ios / (server.cpu_seconds()? - before) })
}

/// A shared disk makes every check do its full work: it is visible only to listed hosts, on a path
/// that is not optimized, and reserved for its registrants.
fn start(program: &Path, directory: &Path, is_shared: bool, options: &Options) -> Result<Server> {
    let (ana, hosts) = match is_shared {
        true => ("ana = { 1 = 'non-optimized' }", format!("hosts = ['{HOST_NQN}']")),
        false => ("", String::new()),
    };
    let backend = match options.file_in {
        None => "backend = 'memory:1GiB'".to_owned(),
        Some(_) => {
            let file = directory.with_extension("img");
            fs::File::create(&file)?.set_len(1 << 30)?;
            format!("backend = {file:?}\nengine = {:?}", options.engine)
        }
    };
    let tls =
        if options.tls { require_tls(&directory.with_file_name(KEY))? } else { String::new() };
    let config = directory.with_extension("toml");
    let settings = format!(
        "state_dir = {directory:?}
        [[port]]\nlisten = 'tcp://127.0.0.1:0'\n{ana}\n{tls}
        [[subsystem]]\nnqn = '{NQN}'\nallow_any_host = true
        [[subsystem.namespace]]\n{backend}\n{hosts}"
    );
    fs::write(&config, settings)?;
    let server =
        Server::start(on_core(SERVER_CORE, program).args(["serve", "--config"]).arg(config))?;
    if is_shared {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(reserve(&server))?;
    }
    Ok(server)
}

/// Registers 256 hosts, the client last, and has that reserve the disk for them all.
async fn reserve(server: &Server) -> Result<()> {
    for key in (1..=256).rev() {
        let name = if key == 1 { HOST_NQN.to_owned() } else { format!("other-{key}") };
        let mut options = ConnectOptions::new(HOST_NQN.parse()?);
        options.host_id = ConnectOptions::new(name.parse()?).host_id;
        let (tcp, nqn) = (Arc::new(Tcp::default()), NQN.parse()?);
        let controller = Controller::connect(tcp, server.address, &nqn, &options).await?;
        let disk = controller.open_queue(4).await?.namespace(Nsid(1)).await?;
        disk.register(key, PersistChange::Keep).await?;
        if key == 1 {
            disk.acquire(key, ReservationType::ExclusiveAccessRegistrantsOnly).await?;
        }
    }
    Ok(())
}
