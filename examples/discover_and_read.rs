//! A host: it asks a target what it offers, connects to each subsystem, and reads from each disk.

use std::error::Error;
use std::sync::Arc;

use nvmeof_host::discovery::{SubsystemType, address_of};
use nvmeof_host::{ConnectOptions, Controller, Lba, discover};
use nvmeof_tcp::Tcp;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).unwrap_or("tcp://127.0.0.1:4420".into()).parse()?;
    let tcp = Arc::new(Tcp::default());
    let mut options = ConnectOptions::new("nqn.2026-12.example:host".parse()?);

    for entry in discover(tcp.clone(), address, &options).await?.entries {
        // The log also lists discovery controllers, and other paths to the same subsystems.
        if entry.subsystem_type != SubsystemType::NVM || address_of(&entry) != Some(address) {
            continue;
        }
        println!("{}", entry.nqn);
        options.controller_id = entry.controller_id;
        let controller = Controller::connect(tcp.clone(), address, &entry.nqn, &options).await?;
        let queue = controller.open_queue(32).await?;
        for nsid in controller.namespaces().await? {
            let disk = queue.namespace(nsid).await?;
            let (blocks, size) = (disk.info().blocks, disk.info().block_size);
            let first = disk.read(Lba(0), 1).await?;
            println!(
                "  namespace {nsid}: {blocks} blocks of {size} bytes, {:02x?}...",
                &first[..4]
            );
        }
        controller.shutdown().await?;
    }
    Ok(())
}
