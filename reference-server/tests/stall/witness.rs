//! A host that behaves, and checks every byte that it reads back.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use nvme_proto::{Lba, Nsid};
use nvmeof_host::{ConnectOptions, Controller, Namespace};
use nvmeof_target::Address;
use nvmeof_tcp::Tcp;
use tokio::runtime::{Builder, Runtime};

use crate::{SUBSYSTEM, TRANSFER, nqn};

pub(crate) struct Witness {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<[Record; 2]>,
}

/// How the I/O of one size went.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) length: usize,
    pub(crate) rounds: u32,
    pub(crate) slowest: Duration,
}

pub(crate) fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().expect("a runtime")
}

impl Witness {
    /// Connects, and runs small and large I/O on a queue each until it is stopped. It keeps the
    /// host's default time limits, which are those of Linux.
    pub(crate) fn start(address: Address, first: Lba) -> Self {
        let (runtime, stop) = (runtime(), Arc::new(AtomicBool::new(false)));
        let (small, large) = runtime.block_on(async {
            let options = ConnectOptions::new(nqn("nqn.2026-12.example:witness"));
            let subsystem = nqn(SUBSYSTEM);
            let controller =
                Controller::connect(Arc::new(Tcp::default()), address, &subsystem, &options);
            let controller = controller.await.expect("a host can connect");
            let disk = async || {
                let queue = controller.open_queue(4).await.expect("an I/O queue");
                queue.namespace(Nsid(1)).await.expect("the namespace")
            };
            (disk().await, disk().await)
        });
        let stopped = Arc::clone(&stop);
        let thread = thread::spawn(move || {
            let small = verify(&small, first, 4096, &stopped);
            let large = verify(&large, Lba(first.0 + 8), TRANSFER, &stopped);
            runtime.block_on(async { tokio::join!(small, large).into() })
        });
        Self { stop, thread }
    }

    pub(crate) fn finish(self) -> [Record; 2] {
        self.stop.store(true, Relaxed);
        self.thread.join().expect("the verified I/O saw no error")
    }
}

async fn verify(disk: &Namespace, lba: Lba, length: usize, stop: &AtomicBool) -> Record {
    let mut record = Record { length, rounds: 0, slowest: Duration::ZERO };
    while record.rounds == 0 || !stop.load(Relaxed) {
        record.rounds += 1;
        let (data, started) = (record.rounds.to_le_bytes().repeat(length / 4), Instant::now());
        disk.write(lba, &data).await.expect("a write succeeds");
        let written = Instant::now();
        let read = disk.read(lba, length as u32 / 512).await.expect("a read succeeds");
        assert!(*read == *data, "round {} read back other data", record.rounds);
        record.slowest = record.slowest.max(written - started).max(written.elapsed());
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
    record
}
