//! Many hosts on the same blocks at once.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::nvm::{BlockCount, CopyRange, DatasetRange};
use nvme_proto::{Lba, Status};
use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, Loan, async_trait};
use nvmeof_host::Namespace;
use nvmeof_target::NamespaceConfig;
use nvmeof_transport::memory::MemoryFabric;
use tokio::task::JoinSet;

use crate::commands::{OK, filled, on, reap, send, value_of, write};
use crate::model::Model;
use crate::rig::{Rig, engines, file, memory, on_threads, settle, simulate};

const HOSTS: usize = 8;
const INCREMENTS: u64 = 60;

/// Runs `work` on eight hosts at once, which take turns over `ports`.
async fn on_each_host<F: Future<Output: 'static> + 'static>(
    rig: &Rig,
    ports: &[usize],
    work: impl Fn(u64, Namespace) -> F,
) -> Vec<F::Output> {
    let mut hosts = Vec::new();
    for host in 0..HOSTS {
        hosts.push(rig.host(host, ports[host % ports.len()]).await);
    }
    let mut tasks = JoinSet::new();
    for (number, host) in (0..).zip(&hosts) {
        tasks.spawn_local(work(number, host.disk.clone()));
    }
    tasks.join_all().await
}

/// Returns how often another host was faster.
async fn increment(disk: Namespace, lba: Lba, times: u64) -> u64 {
    let (mut done, mut collisions) = (0, 0);
    while done < times {
        let seen = disk.read(lba, 1).await.unwrap();
        match disk.compare_and_write(lba, &seen, &filled(value_of(&seen) + 1, 1)).await {
            Ok(()) => done += 1,
            Err(error) => {
                assert_eq!(error.status().map(Status::code), Some(Status::COMPARE_FAILURE));
                collisions += 1;
            }
        }
    }
    collisions
}

async fn count_together(backend: Arc<dyn Backend>) {
    let mut rig = Rig::new(backend).await;
    let ports = [0, 1, rig.add_tcp_port().await];
    let collisions =
        on_each_host(&rig, &ports, |_, disk| increment(disk, Lba(3), INCREMENTS)).await;
    assert!(collisions.iter().sum::<u64>() > 0, "the hosts never met");
    let total = rig.host(0, 0).await.disk.read(Lba(3), 1).await.unwrap();
    assert_eq!(value_of(&total), HOSTS as u64 * INCREMENTS);
    rig.target.shutdown().await.unwrap();
}

#[test]
fn eight_hosts_lose_no_increment_in_memory() {
    on_threads(async { count_together(memory()).await });
}

#[test]
fn eight_hosts_lose_no_increment_in_a_file() {
    on_threads(async {
        let directory = tempfile::tempdir().unwrap();
        for engine in engines(directory.path()) {
            count_together(file(&directory.path().join(engine.to_string()), engine)).await;
        }
    });
}

/// Writes of the advertised size, across a boundary between the range lock's shards.
async fn overwrite_and_watch(backend: Arc<dyn Backend>) {
    let rig = Rig::new(backend).await;
    let host = rig.host(0, 0).await;
    let identity = host.controller.identity();
    assert_eq!((identity.awun.get(), identity.acwu.get(), identity.awupf.get()), (255, 255, 0));
    let (lba, blocks) = (Lba(2048 - 100), 256);
    on_each_host(&rig, &[0, 1], move |number, disk| async move {
        for round in 1..=8 {
            let seen = disk.read(lba, blocks as u32).await.unwrap();
            value_of(&seen);
            let data = filled(number << 32 | round, blocks);
            if round % 2 == 0 {
                disk.write(lba, &data).await.unwrap();
            } else if let Err(error) = disk.compare_and_write(lba, &seen, &data).await {
                assert_eq!(error.status().map(Status::code), Some(Status::COMPARE_FAILURE));
            }
        }
    })
    .await;
    assert_ne!(value_of(&host.disk.read(lba, blocks as u32).await.unwrap()), 0);
    rig.target.shutdown().await.unwrap();
}

#[test]
fn nobody_sees_a_part_of_a_write_of_the_advertised_atomic_size() {
    simulate(overwrite_and_watch(Model::new().backend()));
    on_threads(async {
        overwrite_and_watch(memory()).await;
        let directory = tempfile::tempdir().unwrap();
        for engine in engines(directory.path()) {
            overwrite_and_watch(file(&directory.path().join(engine.to_string()), engine)).await;
        }
    });
}

/// Half of the hosts fill and clear a mebibyte by commands of `ranges` ranges, and half read it.
async fn change_in_bulk_and_watch(backend: Arc<dyn Backend>, ranges: u32) {
    const BLOCKS: u32 = 256;
    let mut namespace = NamespaceConfig::new(backend);
    namespace.block_size = Some(4096);
    let rig = Rig::start(MemoryFabric::new(), [namespace], None).await.unwrap();
    let (source, watched, each) = (Lba(0), Lba(400), BLOCKS / ranges);
    rig.host(0, 0).await.disk.write(source, &filled(7, BLOCKS as usize * 8)).await.unwrap();
    let starts = move |first: Lba| (0..ranges).map(move |it| Lba(first.0 + u64::from(it * each)));
    on_each_host(&rig, &[0, 1], move |number, disk| async move {
        let count = BlockCount::new(each).unwrap();
        let sources = Vec::from_iter(starts(source).map(|lba| CopyRange::new(lba, count)));
        let parts = Vec::from_iter(starts(watched).map(|lba| DatasetRange::new(lba, each)));
        for round in 0..12 {
            match (number % 2, round % 4) {
                (0, _) => _ = value_of(&disk.read(watched, BLOCKS).await.unwrap()),
                (_, 1) => disk.write_zeroes(watched, BLOCKS, false).await.unwrap(),
                (_, 3) => disk.deallocate(&parts).await.unwrap(),
                _ => disk.copy(&sources, watched).await.unwrap(),
            }
        }
    })
    .await;
    rig.target.shutdown().await.unwrap();
}

#[test]
fn nobody_sees_a_part_of_a_copy_a_zeroing_or_a_discard() {
    simulate(change_in_bulk_and_watch(memory(), 1));
    on_threads(async {
        change_in_bulk_and_watch(memory(), 1).await;
        let directory = tempfile::tempdir().unwrap();
        for engine in engines(directory.path()) {
            let file = file(&directory.path().join(engine.to_string()), engine);
            change_in_bulk_and_watch(file, 1).await;
        }
    });
}

/// Memory that lends, but copies and zeroes by the default methods, and takes its time to write.
#[derive(Debug)]
struct Stepping<T>(T);

#[async_trait(?Send)]
impl Backend for Stepping<Arc<dyn Backend>> {
    fn size(&self) -> u64 {
        self.0.size()
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(Stepping(self.0.open().await?)))
    }
}

impl BlockIo for Stepping<Handle> {
    async fn read(&self, offset: u64, buffer: Buffer) -> io::Result<Buffer> {
        self.0.read(offset, buffer).await
    }

    async fn write(&self, offset: u64, data: Buffer) -> io::Result<()> {
        tokio::time::sleep(Duration::from_millis(1)).await;
        self.0.write(offset, data).await
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }

    async fn discard(&self, range: Range<u64>) -> io::Result<()> {
        self.write_zeroes(range, true).await
    }

    fn lend(&self, range: Range<u64>) -> Option<Loan> {
        self.0.lend(range)
    }
}

#[test]
fn nor_of_one_that_has_many_ranges_or_that_the_backend_makes_in_steps() {
    on_threads(async {
        change_in_bulk_and_watch(memory(), 128).await;
        for ranges in [1, 4] {
            change_in_bulk_and_watch(Arc::new(Stepping(memory())), ranges).await;
        }
    });
}

async fn small_blocks_on_large() -> (Rig, Model) {
    let model = Model::new();
    model.state().block_size = 4096;
    let mut namespace = NamespaceConfig::new(model.backend());
    namespace.block_size = Some(512);
    (Rig::start(MemoryFabric::new(), [namespace], None).await.unwrap(), model)
}

async fn share_large_blocks() {
    let (rig, model) = small_blocks_on_large().await;
    let collisions = on_each_host(&rig, &[0, 1], |number, disk| async move {
        for round in 1..=20 {
            disk.write(Lba(4 + number), &filled(round, 1)).await.unwrap();
            assert_eq!(value_of(&disk.read(Lba(4 + number), 1).await.unwrap()), round);
        }
        increment(disk, Lba(4 + number), 10).await
    })
    .await;
    assert_eq!(collisions, [0; HOSTS]);
    let expected = |lba| if (4..12).contains(&lba) { 30 } else { 0 };
    (0..16).for_each(|lba| assert_eq!(model.value(lba), expected(lba), "block {lba}"));
}

#[test]
fn writers_of_small_blocks_within_one_large_block_keep_each_others_data() {
    simulate(share_large_blocks());
    on_threads(share_large_blocks());
}

#[test]
fn they_do_so_even_while_the_disk_moves_to_another_id() {
    simulate(async {
        let (mut rig, model) = small_blocks_on_large().await;
        let mut host = rig.host(0, 0).await;
        model.stall(1);
        let [old] = send(&mut host.raw, [write(0, 1, 1)]).await;
        settle().await;
        let moved = rig.change_namespaces(|it| it[0].nsid = Some(nvmeof_target::Nsid(2)));
        tokio::join!(moved, async {
            settle().await;
            let [new] = send(&mut host.raw, [on(2, write(1, 1, 2))]).await;
            settle().await;
            model.release();
            assert_eq!(reap(&mut host.raw, [old, new]).await, [OK, OK]);
        });
        assert_eq!([model.value(0), model.value(1)], [1, 2]);
    });
}
