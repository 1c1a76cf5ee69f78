//! A fabric of one's own. The target and the host run over it as they do over TCP.

mod channels;

use std::error::Error;
use std::sync::Arc;

use nvmeof_backends::Memory;
use nvmeof_host::{ConnectOptions, Controller, Lba, Nsid};
use nvmeof_target::{
    Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig, SubsystemConfig, Target,
};

use self::channels::Channels;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (fabric, address) = (Arc::new(Channels::default()), "loop://127.0.0.1:4420".parse()?);
    let nqn: Nqn = "nqn.2026-12.example:channels".parse()?;
    let disk = NamespaceConfig::new(Arc::new(Memory::new(64 << 20)?));
    let config = Config::default()
        .with_port(PortConfig::new(fabric.clone(), address))
        .with_subsystem(SubsystemConfig::new(nqn.clone(), Hosts::Any).with_namespace(disk));
    let target = Target::start(Options::default(), config).await?;

    let options = ConnectOptions::new("nqn.2026-12.example:host".parse()?);
    let controller = Controller::connect(fabric, address, &nqn, &options).await?;
    let disk = controller.open_queue(32).await?.namespace(Nsid(1)).await?;
    disk.write(Lba(8), &b"channels".repeat(64)).await?;
    let block = disk.read(Lba(8), 1).await?;
    println!("read \"{}\" from {address}", block[..8].escape_ascii());

    controller.shutdown().await?;
    Ok(target.shutdown().await?)
}
