//! A backend of one's own: a sparse terabyte in a map. It needs only read, write and flush.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use nvme_proto::{Lba, Nsid};
use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, async_trait};
use nvmeof_host::{ConnectOptions, Controller};
use nvmeof_target::{Config, Hosts, NamespaceConfig, Options, PortConfig, SubsystemConfig, Target};
use nvmeof_tcp::Tcp;

/// The blocks that have been written, by their offset.
#[derive(Clone, Debug, Default)]
struct Sparse(Arc<Mutex<HashMap<u64, Vec<u8>>>>);

#[async_trait(?Send)]
impl Backend for Sparse {
    fn size(&self) -> u64 {
        1 << 40
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(self.clone()))
    }
}

impl BlockIo for Sparse {
    async fn read(&self, offset: u64, mut buffer: Buffer) -> io::Result<Buffer> {
        let blocks = self.0.lock().expect("no holder panics");
        for (at, out) in (offset..).step_by(512).zip(buffer.chunks_mut(512)) {
            out.copy_from_slice(blocks.get(&at).map_or(&[0; 512], Vec::as_slice));
        }
        Ok(buffer)
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        let blocks = (offset..).step_by(512).zip(data.chunks(512).map(Vec::from));
        self.0.lock().expect("no holder panics").extend(blocks);
        Ok(())
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let tcp = Arc::new(Tcp::default());
    let subsystem = SubsystemConfig::new("nqn.2026-12.example:sparse".parse()?, Hosts::Any)
        .with_namespace(NamespaceConfig::new(Arc::new(Sparse::default())));
    let config = Config::default()
        .with_port(PortConfig::new(tcp.clone(), "tcp://127.0.0.1:0".parse()?))
        .with_subsystem(subsystem.clone());
    let target = Target::start(Options::default(), config).await?;

    // Write Zeroes works too, although the backend says nothing of it.
    let options = ConnectOptions::new("nqn.2026-12.example:host".parse()?);
    let host =
        Controller::connect(tcp, target.ports()[0].address, &subsystem.nqn, &options).await?;
    let disk = host.open_queue(32).await?.namespace(Nsid(1)).await?;
    disk.write(Lba(1 << 30), &[7; 1024]).await?;
    disk.write_zeroes(Lba(1 << 30), 1, false).await?;
    let data = disk.read(Lba(1 << 30), 2).await?;
    println!("the two blocks start with {} and {}", data[0], data[512]);
    Ok(target.shutdown().await?)
}
