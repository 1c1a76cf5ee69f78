//! A zoned namespace in memory: a command set that the target knows nothing of.

mod zones;

use std::env;
use std::sync::Arc;

use nvmeof_target::{Config, Hosts, NamespaceConfig, Options, PortConfig, SubsystemConfig, Target};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = env::args().nth(1).unwrap_or("tcp://127.0.0.1:4420".into());
    let port = PortConfig::new(Arc::new(nvmeof_tcp::Tcp::default()), url.parse()?);
    let subsystem = SubsystemConfig::new("nqn.2026-12.example:zoned".parse()?, Hosts::Any)
        .with_namespace(NamespaceConfig::new(Arc::new(zones::Zoned::new(32))));
    let config = Config::default().with_port(port).with_subsystem(subsystem);
    let target = Target::start(Options::default(), config).await?;
    println!("serving on {}", target.ports()[0].address);
    tokio::signal::ctrl_c().await?;
    Ok(target.shutdown().await?)
}
