//! A target inside a program that has a tokio runtime of its own.
//!
//! It serves a memory disk, writes to it as a host would, and adds a second disk while it runs.

use std::error::Error;
use std::sync::Arc;

use nvmeof_backends::Memory;
use nvmeof_host::{ConnectOptions, Controller, Lba, Nsid};
use nvmeof_target::{
    Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig, SubsystemConfig, Target,
};
use nvmeof_tcp::Tcp;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (tcp, nqn) = (Arc::new(Tcp::default()), "nqn.2026-12.example:scratch".parse::<Nqn>()?);
    let disk = NamespaceConfig::new(Arc::new(Memory::new(64 << 20)?));
    let mut config = Config::default()
        .with_port(PortConfig::new(tcp.clone(), "tcp://127.0.0.1:0".parse()?))
        .with_subsystem(SubsystemConfig::new(nqn.clone(), Hosts::Any).with_namespace(disk));

    // The target runs on threads of its own, so this runtime stays free.
    let target = Target::start(Options::default(), config.clone()).await?;
    let address = target.ports()[0].address;
    println!("serving {nqn} on {address}");

    let options = ConnectOptions::new("nqn.2026-12.example:host".parse()?);
    let controller = Controller::connect(tcp, address, &nqn, &options).await?;
    let queue = controller.open_queue(32).await?;
    let first = queue.namespace(Nsid(1)).await?;
    first.write(Lba(0), &[42; 512]).await?;

    config.subsystems[0].namespaces.push(NamespaceConfig::new(Arc::new(Memory::new(1 << 20)?)));
    target.apply(config).await?;
    println!("namespace 2 has {} blocks", queue.namespace(Nsid(2)).await?.info().blocks);
    println!("namespace 1 still starts with {}", first.read(Lba(0), 1).await?[0]);

    controller.shutdown().await?;
    Ok(target.shutdown().await?)
}
