//! Serves a disk that is slow or fails when you say so, for testing hosts.

mod faulty;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use nvmeof_backends::{Backend, File, FileOptions, Memory};
use nvmeof_target::{
    Address, Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig, SubsystemConfig, Target,
};
use nvmeof_tcp::Tcp;

use self::faulty::{Faults, Faulty};

/// Serves a disk that is slow or fails when you say so, as nqn.2026-12.example:faulty
#[derive(Parser)]
struct Arguments {
    /// A file or block device [default: 1 GiB of memory]
    path: Option<PathBuf>,
    /// Where to listen
    #[arg(long, value_name = "URL", default_value = "tcp://127.0.0.1:4420")]
    listen: Address,
    /// A host that may connect [default: any, on loopback only]
    #[arg(long, value_name = "NQN")]
    allow_host: Vec<Nqn>,
    #[command(flatten)]
    faults: Faults,
}

async fn serve(arguments: Arguments) -> Result<(), Box<dyn Error>> {
    let Arguments { path, listen, allow_host, faults } = arguments;
    let hosts = match allow_host[..] {
        [] if listen.socket().ip().is_loopback() => Hosts::Any,
        [] => return Err("an address beyond loopback needs --allow-host".into()),
        _ => Hosts::Only(allow_host.into_iter().collect()),
    };
    let inner: Box<dyn Backend> = match path {
        Some(path) => Box::new(File::open(path, &FileOptions::default())?),
        None => Box::new(Memory::new(1 << 30)?),
    };
    let disk = NamespaceConfig::new(Arc::new(Faulty { inner, faults: Arc::new(faults) }));
    let subsystem = SubsystemConfig::new("nqn.2026-12.example:faulty".parse()?, hosts);
    let config = Config::default()
        .with_port(PortConfig::new(Arc::new(Tcp::default()), listen))
        .with_subsystem(subsystem.with_namespace(disk));

    let target = Target::start(Options::default(), config).await?;
    println!("serving on {}", target.ports()[0].address);
    tokio::signal::ctrl_c().await?;
    Ok(target.shutdown().await?)
}

#[tokio::main]
async fn main() -> ExitCode {
    let Err(error) = serve(Arguments::parse()).await else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
