//! Serves a namespace of another target. Its statuses pass through, Reservation Conflict included.
//!
//! Run it as `proxy FAR_URL FAR_NQN [URL]`.

use std::error::Error;
use std::sync::Arc;
use std::{env, io};

use nvmeof_host::{ConnectOptions, Controller, Lba, Namespace, Nsid};
use nvmeof_target::{Backend, BlockIo, Buffer, Handle, async_trait};
use nvmeof_target::{Config, Hosts, NamespaceConfig, Options, PortConfig, SubsystemConfig, Target};
use nvmeof_tcp::Tcp;

#[derive(Clone, Debug)]
struct Far(Namespace);

impl Far {
    fn lba(&self, offset: u64) -> Lba {
        Lba(offset / u64::from(self.block_size()))
    }
}

#[async_trait(?Send)]
impl Backend for Far {
    fn size(&self) -> u64 {
        self.0.info().blocks * u64::from(self.block_size())
    }

    fn block_size(&self) -> u32 {
        self.0.info().block_size
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(self.clone()))
    }
}

// Each `?` turns the host's error into an `io::Error` that keeps its status.
impl BlockIo for Far {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        let blocks = buffer.len() as u32 / self.block_size();
        buffer.copy_from_slice(&self.0.read(self.lba(offset), blocks).await?);
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        Ok(self.0.write(self.lba(offset), &data).await?)
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(self.0.flush().await?)
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (mut arguments, tcp) = (env::args().skip(1), Arc::new(Tcp::default()));
    let (address, nqn) = arguments.next().zip(arguments.next()).ok_or("give a URL and an NQN")?;
    let options = ConnectOptions::new("nqn.2026-12.example:proxy-host".parse()?);
    let far = Controller::connect(tcp.clone(), address.parse()?, &nqn.parse()?, &options).await?;
    let disk = Far(far.open_queue(128).await?.namespace(Nsid(1)).await?);

    let url = arguments.next().unwrap_or("tcp://127.0.0.1:4421".into());
    let subsystem = SubsystemConfig::new("nqn.2026-12.example:proxy".parse()?, Hosts::Any)
        .with_namespace(NamespaceConfig::new(Arc::new(disk)));
    let config =
        Config::default().with_port(PortConfig::new(tcp, url.parse()?)).with_subsystem(subsystem);
    let target = Target::start(Options::default(), config).await?;
    println!("serving on {}", target.ports()[0].address);
    tokio::signal::ctrl_c().await?;
    Ok(target.shutdown().await?)
}
