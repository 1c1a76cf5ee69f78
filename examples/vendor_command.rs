//! A vendor's admin command that adds to a counter, and a log page that shows it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{env, io};

use nvmeof_backends::Memory;
use nvmeof_target::extension::{Claim, CommandEffects, Extension, LogId, Opcode, Request};
use nvmeof_target::{Config, Hosts, NamespaceConfig, Options, PortConfig, SubsystemConfig};
use nvmeof_target::{Status, Target, async_trait};

const ADD: Claim = Claim::Admin(Opcode(0xc0), CommandEffects::empty());
const TOTAL: Claim = Claim::Log(LogId(0xc0));

#[derive(Debug, Default)]
struct Counter(AtomicU64);

#[async_trait(?Send)]
impl Extension for Counter {
    fn claims(&self) -> Vec<Claim> {
        vec![ADD, TOTAL]
    }

    async fn execute(&self, request: &mut Request<'_>) -> io::Result<u64> {
        match (request.claim, request.entry.cdw10()) {
            (ADD, 0) => Err(io::Error::other(Status::INVALID_FIELD.with_do_not_retry())),
            (ADD, amount) => Ok(self.0.fetch_add(amount.into(), Relaxed)),
            _ => request.reply(&self.0.load(Relaxed).to_le_bytes()),
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = env::args().nth(1).unwrap_or("tcp://127.0.0.1:4420".into());
    let port = PortConfig::new(Arc::new(nvmeof_tcp::Tcp::default()), url.parse()?);
    let subsystem = SubsystemConfig::new("nqn.2026-12.example:vendor".parse()?, Hosts::Any)
        .with_namespace(NamespaceConfig::new(Arc::new(Memory::new(64 << 20)?)))
        .with_extension(Arc::new(Counter::default()));
    let config = Config::default().with_port(port).with_subsystem(subsystem);
    let target = Target::start(Options::default(), config).await?;
    println!("serving on {}", target.ports()[0].address);
    tokio::signal::ctrl_c().await?;
    Ok(target.shutdown().await?)
}
