//! Any commands do the same to our backend as to memory, whatever bytes another connection sends.
#![no_main]

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use libfuzzer_sys::arbitrary::Unstructured;
use nvme_proto::nvm::{BlockCount, CopyRange, DatasetRange, NvmCommand, RangeCount, WriteZeroes};
use nvme_proto::zerocopy::IntoBytes;
use nvme_proto::{Lba, Nsid};
use nvmeof_backends::{Backend, Buffer, Memory, conformance};
use nvmeof_fuzz_backend::{Extents, SIZE};
use nvmeof_host::{ConnectOptions, Controller};
use nvmeof_target::{
    Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig, SubsystemConfig, Target, Workers,
};
use nvmeof_tcp::PipeFabric;
use tokio::io::AsyncWriteExt;

const BLOCKS: u64 = SIZE / 512;

libfuzzer_sys::fuzz_target!(init: conformance::run(&Extents::default()), |bytes: &[u8]| {
    // On a paused clock timeouts cost no time, and a hang fails at once.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
    let run = async { tokio::time::timeout(Duration::from_secs(3600), run(bytes)).await? };
    tokio::task::LocalSet::new().block_on(&runtime.unwrap(), run).unwrap();
});

async fn run(bytes: &[u8]) -> Result<(), Box<dyn Error>> {
    let (fabric, address) = (Arc::new(PipeFabric::default()), "tcp://127.0.0.1:4420".parse()?);
    let name: Nqn = "nqn.2026-12.example:fuzzed".parse()?;
    let mut subsystem = SubsystemConfig::new(name.clone(), Hosts::Any);
    let disks: [Arc<dyn Backend>; 2] = [Arc::new(Extents::default()), Arc::new(Memory::new(SIZE)?)];
    for disk in disks {
        let mut namespace = NamespaceConfig::new(disk);
        namespace.block_size = Some(512);
        subsystem.namespaces.push(namespace);
    }
    let port = PortConfig::new(fabric.clone(), address);
    let mut options = Options::default();
    (options.workers, options.limits.worker_memory) = (Workers::Local(1), 1 << 20);
    let target =
        Target::start(options, Config::default().with_port(port).with_subsystem(subsystem)).await?;

    let mut stranger = fabric.open(address)?;
    let host = ConnectOptions::new("nqn.2026-12.example:host".parse()?);
    let queue = Controller::connect(fabric, address, &name, &host).await?.open_queue(4).await?;
    let mut input = Unstructured::new(bytes);
    while !input.is_empty() {
        if input.ratio(1, 8)? {
            // The target is right to hang up on most of these.
            let length = input.int_in_range(1..=128)?.min(input.len());
            _ = stranger.write_all(input.bytes(length)?).await;
            continue;
        }
        let (command, data) = aim(input.arbitrary()?, &mut input)?;
        let mut answers = Vec::new();
        for nsid in [Nsid(1), Nsid(2)] {
            let mut entry = command.emit();
            entry.set_nsid(nsid);
            let response = queue.execute(entry, Buffer::copy_of(&data)).await?;
            answers.push((response.completion.status(), response.data.to_vec()));
        }
        assert!(answers[0] == answers[1], "the disks disagree on {command:?}");
    }

    let (ours, memory) = (queue.namespace(Nsid(1)).await?, queue.namespace(Nsid(2)).await?);
    let all = BLOCKS as u32;
    assert!(ours.read(Lba(0), all).await?[..] == memory.read(Lba(0), all).await?[..]);
    Ok(target.shutdown().await?)
}

/// Moves a command on to the disk, or just past its end, and gives it data.
fn aim(
    mut command: NvmCommand,
    input: &mut Unstructured<'_>,
) -> Result<(NvmCommand, Vec<u8>), Box<dyn Error>> {
    use NvmCommand::{Compare, Read, Verify, Write};
    let lba = Lba(input.int_in_range(0..=BLOCKS)?);
    let blocks = BlockCount::new(input.int_in_range(1..=24)?).ok_or("no count")?;
    let list = match &mut command {
        Read(io)
        | Write(io)
        | Compare(io)
        | Verify(io)
        | NvmCommand::WriteZeroes(WriteZeroes { io, .. }) => {
            (io.lba, io.blocks) = (lba, blocks);
            None
        }
        NvmCommand::DatasetManagement(discard) => {
            discard.ranges = RangeCount::ONE;
            Some(DatasetRange::new(lba, blocks.get()).as_bytes().to_vec())
        }
        NvmCommand::Copy(copy) => {
            (copy.destination.0, copy.ranges) = (copy.destination.0 % BLOCKS, RangeCount::ONE);
            Some(CopyRange::new(lba, blocks).as_bytes().to_vec())
        }
        NvmCommand::ReservationReport(report) => {
            report.length = 4096;
            None
        }
        _ => None,
    };
    let (first, length): (u8, _) = (input.arbitrary()?, command.data_length(512));
    let pattern = || (0..length).map(|index| first.wrapping_add((index / 256) as u8)).collect();
    Ok((command, list.unwrap_or_else(pattern)))
}
