//! A queue that moves to another worker loses and mixes up nothing.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use nvme_proto::Lba;
use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, async_trait};
use nvmeof_host::Namespace;
use tokio::task::JoinSet;

use crate::rig::{DISK_SIZE, NSID, Rig, WORKERS, memory, on_threads, until};

/// Each of the two busy queues has half of the disk, and each of its writers an equal part of that.
const HALF: u64 = DISK_SIZE / 2;
const WRITERS: u64 = 4;

/// A disk that keeps its worker busy, and notes which thread last wrote to each half.
#[derive(Debug)]
struct Heavy<T>(T, Arc<Mutex<HashMap<u64, ThreadId>>>);

#[async_trait(?Send)]
impl Backend for Heavy<Arc<dyn Backend>> {
    fn size(&self) -> u64 {
        DISK_SIZE
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(Heavy(self.0.open().await?, Arc::clone(&self.1))))
    }
}

impl BlockIo for Heavy<Handle> {
    async fn read(&self, offset: u64, buffer: Buffer) -> io::Result<Buffer> {
        tokio::task::yield_now().await;
        self.0.read(offset, buffer).await
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        // It counts as work, however little of a CPU the test gets.
        thread::sleep(Duration::from_millis(3));
        self.1.lock().unwrap().insert(offset / HALF, thread::current().id());
        tokio::task::yield_now().await;
        self.0.write(offset, data).await
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes in capsules and by R2T in turn, and reads each write back.
async fn write_and_check(disk: Namespace, offset: u64, rounds_left: Rc<Cell<u32>>) {
    for (round, length) in [4096, 32 << 10].into_iter().cycle().enumerate() {
        let data = (offset + round as u64).to_le_bytes().repeat(length / 8);
        let lba = Lba(offset / 512);
        disk.write(lba, &data).await.unwrap();
        assert_eq!(*disk.read(lba, length as u32 / 512).await.unwrap(), *data);
        let Some(left) = rounds_left.get().checked_sub(1) else { return };
        rounds_left.set(left);
    }
}

#[test]
fn two_busy_queues_of_one_worker_come_apart_under_load() {
    on_threads(async {
        let threads = Arc::default();
        let mut rig = Rig::new(Arc::new(Heavy(memory(), Arc::clone(&threads)))).await;
        let port = rig.add_tcp_port().await;
        let controller = rig.connect(0, port).await.unwrap();
        let mut disks = Vec::new();
        for _ in 0..=WORKERS {
            disks.push(controller.open_queue(32).await.unwrap().namespace(NSID).await.unwrap());
        }
        let thread_of = |half| threads.lock().unwrap()[&half];
        let mut homes = Vec::new();
        for disk in &disks {
            disk.write(Lba(0), &[0; 512]).await.unwrap();
            homes.push(thread_of(0));
        }
        assert_eq!(HashSet::<_>::from_iter(&homes[..WORKERS]).len(), WORKERS, "they are spread");
        let neighbour = homes.iter().position(|&home| home == homes[WORKERS]).unwrap();
        disks[WORKERS].write(Lba(HALF / 512), &[0; 512]).await.unwrap();
        disks[neighbour].write(Lba(0), &[0; 512]).await.unwrap();
        assert_eq!(thread_of(0), thread_of(1));

        let (mut writers, rounds_left) = (JoinSet::new(), Rc::new(Cell::new(u32::MAX)));
        for (start, disk) in [(0, &disks[neighbour]), (HALF, &disks[WORKERS])] {
            for offset in (start..start + HALF).step_by((HALF / WRITERS) as usize) {
                writers.spawn_local(write_and_check(disk.clone(), offset, Rc::clone(&rounds_left)));
            }
        }
        until(|| thread_of(0) != thread_of(1)).await;
        rounds_left.set(100);
        writers.join_all().await;

        // The queue that has moved still belongs to its controller and its target.
        let controllers = rig.target.monitor().snapshot().subsystems.remove(0).controllers;
        assert_eq!(controllers[0].io_queues, WORKERS + 1);
        rig.stop().await;
        for disk in &disks {
            disk.read(Lba(0), 1).await.unwrap_err();
        }
    });
}
