//! Once it is warm, a worker serves reads and writes over TCP without allocating.
#![allow(clippy::unwrap_used)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use nvme_proto::{Lba, Nsid};
use nvmeof_backends::{
    Backend, BlockIo, Buffer, Engine, File, FileOptions, Handle, Memory, async_trait,
};
use nvmeof_host::{ConnectOptions, Controller, Namespace};
use nvmeof_target::{
    Config, Hosts, NamespaceConfig, Nqn, Options, PortConfig, SubsystemConfig, Target, Workers,
};
use nvmeof_tcp::Tcp;
use test_support::Counting;
use tokio::task::JoinSet;

#[global_allocator]
static HEAP: Counting = Counting::new();

const DEPTH: u64 = 8;
/// In a capsule, and by R2T.
const SIZES: [u32; 2] = [4 << 10, 128 << 10];
const DISK_SIZE: u64 = DEPTH << 20;
const PASSES: usize = 12;

/// A disk whose Flush notes how often the worker has allocated, since it runs on that thread.
#[derive(Clone, Debug, Default)]
struct Probe(Arc<AtomicU64>);

#[async_trait(?Send)]
impl Backend for Probe {
    fn size(&self) -> u64 {
        4096
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(self.clone()))
    }
}

impl BlockIo for Probe {
    async fn read(&self, _: u64, _: Buffer) -> io::Result<Buffer> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn write(&self, _: u64, _: Buffer) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn flush(&self) -> io::Result<()> {
        self.0.store(HEAP.thread_allocations(), SeqCst);
        Ok(())
    }
}

/// Writes and reads back each size, with several commands in flight.
async fn pass(disk: &Namespace) {
    let mut jobs = JoinSet::new();
    for (job, disk) in (0..DEPTH).map(|job| (job, disk.clone())) {
        jobs.spawn(async move {
            for (round, size) in (0..16).zip(SIZES.into_iter().cycle()) {
                let (lba, data) = (Lba(job << 11), vec![round; size as usize]);
                disk.write(lba, &data).await.unwrap();
                assert!(disk.read(lba, size / 512).await.unwrap()[..] == data);
            }
        });
    }
    jobs.join_all().await;
}

/// The worker's allocations in each pass.
async fn allocations(backend: Arc<dyn Backend>, tcp: Tcp) -> Vec<u64> {
    let (nqn, probe): (Nqn, _) = ("nqn.2026-12.example:warm".parse().unwrap(), Probe::default());
    let subsystem = SubsystemConfig::new(nqn.clone(), Hosts::Any)
        .with_namespace(NamespaceConfig::new(backend))
        .with_namespace(NamespaceConfig::new(Arc::new(probe.clone())));
    let port = PortConfig::new(Arc::new(Tcp::default()), "tcp://127.0.0.1:0".parse().unwrap());
    let mut options = Options::default();
    options.workers = Workers::Threads(1);
    let config = Config::default().with_port(port).with_subsystem(subsystem);
    let target = Target::start(options, config).await.unwrap();

    let (address, host) = (target.ports()[0].address, ConnectOptions::new(nqn.clone()));
    let controller = Controller::connect(Arc::new(tcp), address, &nqn, &host).await.unwrap();
    let queue = controller.open_queue(32).await.unwrap();
    let disk = queue.namespace(Nsid(1)).await.unwrap();
    let probe_disk = queue.namespace(Nsid(2)).await.unwrap();
    let mut counts = vec![];
    for _ in 0..=PASSES {
        probe_disk.flush().await.unwrap();
        counts.push(probe.0.load(SeqCst));
        pass(&disk).await;
    }
    counts.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// Tables grow when a batch is the largest so far, which depends on timing and can happen in any
/// pass. But what a command or a batch allocated would show in every pass.
fn assert_settles(counts: &[u64]) {
    assert_ne!(counts[0], 0, "the first pass has tables to fill, so nothing is being counted");
    let clean = counts.iter().filter(|&&count| count == 0).count();
    assert!(clean >= PASSES / 3, "allocations in each pass: {counts:?}");
}

#[tokio::test]
async fn from_memory_with_and_without_digests() {
    for digests in [false, true] {
        let tcp = Tcp::default().with_header_digest(digests).with_data_digest(digests);
        assert_settles(&allocations(Arc::new(Memory::new(DISK_SIZE).unwrap()), tcp).await);
    }
}

#[tokio::test]
async fn from_a_file_on_io_uring() {
    let image = tempfile::NamedTempFile::new().unwrap();
    image.as_file().set_len(DISK_SIZE).unwrap();
    let mut options = FileOptions::default();
    options.engine = Engine::IoUring;
    let file = match File::open(image.path(), &options) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            return test_support::skip(error);
        }
        opened => opened.unwrap(),
    };
    assert_settles(&allocations(Arc::new(file), Tcp::default()).await);
}
