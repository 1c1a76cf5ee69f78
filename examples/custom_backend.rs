//! A backend of one's own: a sparse terabyte in a map. It needs only read, write and flush.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::{env, io};

use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, async_trait};
use nvmeof_target::{Config, Hosts, NamespaceConfig, Options, PortConfig, SubsystemConfig, Target};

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
    let url = env::args().nth(1).unwrap_or("tcp://127.0.0.1:4420".into());
    let port = PortConfig::new(Arc::new(nvmeof_tcp::Tcp::default()), url.parse()?);
    let subsystem = SubsystemConfig::new("nqn.2026-12.example:sparse".parse()?, Hosts::Any)
        .with_namespace(NamespaceConfig::new(Arc::new(Sparse::default())));
    let config = Config::default().with_port(port).with_subsystem(subsystem);
    let target = Target::start(Options::default(), config).await?;
    println!("serving on {}", target.ports()[0].address);
    tokio::signal::ctrl_c().await?;
    Ok(target.shutdown().await?)
}
