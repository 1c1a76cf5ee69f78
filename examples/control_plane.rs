//! A control plane: it creates and deletes volumes as it is told, and prints who connects.
//!
//! Each line of its input is `create NAME MEBIBYTES HOST_NQN` or `delete NAME`. A volume is a
//! subsystem of its own, `nqn.2026-12.example:NAME`, that only its host may use.

use std::error::Error;
use std::sync::Arc;
use std::{env, io};

use nvmeof_backends::Memory;
use nvmeof_target::status::{Event, Events};
use nvmeof_target::{Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig};
use nvmeof_target::{SubsystemConfig, Target};

async fn obey(target: &Target, line: &str) -> Result<(), Box<dyn Error>> {
    let nqn = |name| format!("nqn.2026-12.example:{name}").parse::<Nqn>();
    match line.split_whitespace().collect::<Vec<_>>()[..] {
        ["create", name, mebibytes, host] => {
            let disk = Memory::new(u64::from(mebibytes.parse::<u32>()?) << 20)?;
            let volume = SubsystemConfig::new(nqn(name)?, Hosts::Only([host.parse()?].into()))
                .with_namespace(NamespaceConfig::new(Arc::new(disk)));
            target.update(|config| config.subsystems.push(volume)).await?;
        }
        ["delete", name] => {
            let nqn = nqn(name)?;
            target.update(|config| config.subsystems.retain(|it| it.nqn != nqn)).await?;
        }
        _ => return Err("say `create NAME MEBIBYTES HOST_NQN` or `delete NAME`".into()),
    }
    println!("volumes: {}", target.config().await.subsystems.len());
    Ok(())
}

async fn print_connections(mut events: Events) {
    while let Some(event) = events.next().await {
        match event {
            Event::Connected(it) => println!("{} connected to {}", it.host, it.subsystem),
            Event::Disconnected(it) => println!("{} left {}", it.host, it.subsystem),
            _ => {}
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::args().nth(1).unwrap_or("tcp://127.0.0.1:4420".into());
    let port = PortConfig::new(Arc::new(nvmeof_tcp::Tcp::default()), url.parse()?);
    let target = Target::start(Options::default(), Config::default().with_port(port)).await?;
    let printer = tokio::spawn(print_connections(target.monitor().events()));
    println!("serving on {}", target.ports()[0].address);
    // This blocks only the main thread, which runs no other task.
    for line in io::stdin().lines() {
        if let Err(error) = obey(&target, &line?).await {
            println!("error: {error}");
        }
    }
    target.shutdown().await?;
    Ok(printer.await?)
}
