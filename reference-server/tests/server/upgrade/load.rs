//! Hosts that write and check what they wrote, on a thread of their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, JoinHandle};

use nvme_proto::{Lba, Nsid};
use nvmeof_host::{Controller, Error, Namespace};
use tokio::task::{JoinSet, LocalSet};

use crate::harness::{Server, until};

/// Each writer has one extent of a disk. Some are sent in the capsule, and some after an R2T.
const LENGTHS: [usize; 4] = [512, 8 << 10, 24 << 10, 256 << 10];
const NSIDS: [u32; 2] = [1, 2];
/// The blocks from one extent to the next.
const STRIDE: u64 = 512;

/// An extent, and the number of the last write to it that has been answered.
pub(super) struct Extent {
    pub(super) nsid: u32,
    lba: Lba,
    length: usize,
    acknowledged: AtomicU64,
}

impl Extent {
    pub(super) fn acknowledged(&self) -> u64 {
        self.acknowledged.load(SeqCst)
    }

    pub(super) async fn write(&self, disk: &Namespace, number: u64) -> Result<(), Error> {
        disk.write(self.lba, &number.to_le_bytes().repeat(self.length / 8)).await
    }

    /// The number of the write that each of its blocks has.
    pub(super) async fn read(&self, disk: &Namespace) -> Result<Vec<u64>, Error> {
        let data = disk.read(self.lba, self.length as u32 / 512).await?;
        let number = |block: &[u8]| {
            assert!(block[8..] == block[..504], "a block is torn");
            u64::from_le_bytes(*block.first_chunk().expect("it is long enough"))
        };
        Ok(data.chunks(512).map(number).collect())
    }

    async fn exercise(&self, disk: Namespace, stop: &AtomicBool) -> Result<(), Error> {
        while !stop.load(SeqCst) {
            let number = self.acknowledged() + 1;
            self.write(&disk, number).await?;
            self.acknowledged.store(number, SeqCst);
            assert!(self.read(&disk).await?.iter().all(|&it| it == number), "a write is lost");
            if number.is_multiple_of(16) {
                disk.flush().await?;
            }
        }
        Ok(())
    }
}

pub(super) struct Load {
    pub(super) extents: Vec<Arc<Extent>>,
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Result<(), Error>>,
}

impl Load {
    pub(super) fn start(server: &Server, hosts: &'static [&str]) -> Self {
        let kinds = hosts.iter().flat_map(|_| NSIDS).flat_map(|nsid| LENGTHS.map(|it| (nsid, it)));
        let extent = |((nsid, length), index)| {
            Arc::new(Extent { nsid, lba: Lba(index * STRIDE), length, acknowledged: 0.into() })
        };
        let extents = Vec::from_iter(kinds.zip(0..).map(extent));
        let (address, nqn, stop) =
            (server.address, server.nqn.clone(), Arc::<AtomicBool>::default());
        let (all, stopped) = (extents.clone(), Arc::clone(&stop));
        let run = async move || {
            let mut writers = JoinSet::new();
            for (name, extents) in hosts.iter().zip(all.chunks(all.len() / hosts.len())) {
                let (tcp, options) = super::host(name);
                let controller =
                    Controller::connect(Arc::new(tcp), address, &nqn, &options).await?;
                let queue = controller.open_queue(32).await?;
                for extent in extents.iter().cloned() {
                    let (disk, stop) =
                        (queue.namespace(Nsid(extent.nsid)).await?, Arc::clone(&stopped));
                    writers.spawn_local(async move { extent.exercise(disk, &stop).await });
                }
            }
            writers.join_all().await.into_iter().collect()
        };
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            LocalSet::new().block_on(&runtime.expect("a runtime"), run())
        });
        let this = Self { extents, stop, thread };
        this.goes_on();
        this
    }

    /// Waits until every writer has had another answer.
    pub(super) fn goes_on(&self) {
        let before = Vec::from_iter(self.extents.iter().map(|it| it.acknowledged()));
        until("every writer has gone on", || {
            assert!(!self.thread.is_finished(), "the load has ended");
            self.extents.iter().zip(&before).all(|(it, &before)| it.acknowledged() > before)
        });
    }

    pub(super) fn finish(self) -> Result<(), Error> {
        self.stop.store(true, SeqCst);
        self.thread.join().expect("all that was read was right")
    }
}
