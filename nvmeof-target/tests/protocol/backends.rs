//! What a backend says of itself, and how that reaches hosts.

use std::future::pending;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard};

use nvmeof_backends::SmartLog;
use nvmeof_target::{Backend, BlockIo, Buffer, Handle, NamespaceConfig, Nsid, Status, async_trait};

use crate::harness::*;

#[derive(Clone, Debug, Default)]
struct Described(Arc<Mutex<Facts>>);

#[derive(Debug, Default)]
struct Facts {
    /// The physical block, the atomic write and the optimal size.
    geometry: (u32, u32, Option<u32>),
    allocated: Option<u64>,
    extents: Vec<Range<u64>>,
    health: Option<SmartLog>,
    is_stalled: bool,
    status: Option<Status>,
    closes: usize,
}

impl Described {
    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap()
    }

    async fn answer<T>(&self, answer: impl Fn(&Facts) -> T) -> T {
        if self.facts().is_stalled {
            pending::<()>().await;
        }
        answer(&self.facts())
    }

    /// The status is two errors deep, as it is behind a proxy.
    fn outcome(&self) -> io::Result<()> {
        self.facts().status.map_or(Ok(()), |it| Err(io::Error::other(io::Error::other(it))))
    }
}

#[async_trait(?Send)]
impl Backend for Described {
    fn size(&self) -> u64 {
        MIB as u64
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(self.clone()))
    }

    async fn close(&self) {
        self.facts().closes += 1;
    }

    fn physical_block_size(&self) -> u32 {
        self.facts().geometry.0
    }

    fn atomic_write_size(&self) -> u32 {
        self.facts().geometry.1
    }

    fn optimal_io_size(&self) -> Option<u32> {
        self.facts().geometry.2
    }

    async fn allocated(&self) -> Option<u64> {
        self.answer(|it| it.allocated).await
    }

    async fn next_allocated(&self, offset: u64) -> io::Result<Option<Range<u64>>> {
        Ok(self.facts().extents.iter().find(|it| it.end > offset).cloned())
    }

    async fn health(&self) -> Option<SmartLog> {
        self.answer(|it| it.health).await
    }
}

impl BlockIo for Described {
    async fn read(&self, _: u64, buffer: Buffer) -> io::Result<Buffer> {
        self.outcome().map(|()| buffer)
    }

    async fn write(&self, _: u64, _: Buffer) -> io::Result<()> {
        self.outcome()
    }

    async fn flush(&self) -> io::Result<()> {
        self.outcome()
    }
}

async fn start() -> (Rig, [Described; 2]) {
    let (mut plan, disks) = (Plan::memory(), <[Described; 2]>::default());
    plan.subsystem().namespaces = disks.clone().map(|it| NamespaceConfig::new(Arc::new(it))).into();
    (plan.start().await, disks)
}

#[test]
fn a_chosen_status_reaches_the_host_but_no_sync_may_be_retried() {
    simulate(async {
        let (rig, [disk, _]) = start().await;
        let (mut admin, mut io) = rig.host().await;
        for (chosen, sync) in [(0x083, 0x4083), (0x4282, 0x4282), (0x082, 0x4082), (0x302, 0x4280)]
        {
            disk.facts().status = Some(Status(chosen));
            assert_eq!(io.status(read(1, 0, 1)).await, chosen);
            assert_eq!(io.status(write(1, 0, 1, 0)).await, chosen);
            assert_eq!(io.status(write(1, 0, 1, 0).or(12, FUA)).await, sync);
            assert_eq!(io.status(flush(1)).await, sync);
        }
        let media_errors = number(&admin.ok(log(2, 512)).await.data, 160, 8);
        assert_eq!(media_errors, 6);
        disk.facts().status = Some(Status::SUCCESS);
        assert_eq!(io.status(write(1, 0, 1, 0)).await, 0x4280);
    });
}

#[test]
fn geometry_claims_no_more_atomicity_than_the_storage_has() {
    simulate(async {
        let (rig, [disk, _]) = start().await;
        let mut admin = rig.admin().await;
        // NSFEAT, NAWUPF, NABSPF, NPWG, NPDG and NOWS.
        for (geometry, expected) in [
            ((512, 512, None), [0, 0, 0, 0, 0, 0]),
            ((4096, 512, None), [0x10, 0, 0, 0, 7, 0]),
            ((4096, 512, Some(1 << 20)), [0x10, 0, 0, 7, 7, 2047]),
            ((4096, 4096, Some(1 << 20)), [0x12, 7, 7, 7, 7, 2047]),
            ((512, 512, Some(1 << 30)), [0, 0, 0, 0, 0, 0]),
        ] {
            disk.facts().geometry = geometry;
            let data = admin.ok(identify(0, 1)).await.data;
            let fields = [(24, 1), (36, 2), (44, 2), (64, 2), (68, 2), (72, 2)];
            assert_eq!(fields.map(|(at, size)| number(&data, at, size)), expected, "{geometry:?}");
        }
    });
}

#[test]
fn space_and_the_worst_health_are_reported_even_while_a_disk_stalls() {
    simulate(async {
        let (rig, disks) = start().await;
        let mut admin = rig.admin().await;
        for (disk, kelvins, spare, used) in [(&disks[0], 320, 90, 3), (&disks[1], 300, 40, 70)] {
            let mut it = SmartLog::default();
            (it.temperature, it.available_spare, it.percentage_used) =
                (kelvins.into(), spare, used);
            disk.facts().health = Some(it);
        }
        disks[0].facts().allocated = Some(4097);
        for is_stalled in [false, true] {
            disks[0].facts().is_stalled = is_stalled;
            for (nsid, thin_and_used) in [(1, (1, 9)), (2, (0, 2048))] {
                let data = admin.ok(identify(0, nsid)).await.data;
                assert_eq!((data[24] & 1, number(&data, 16, 8)), thin_and_used);
            }
            for (nsid, expected) in [(ALL, (320, 40, 70)), (1, (320, 90, 3)), (2, (300, 40, 70))] {
                let page = admin.ok(log(2, 512).nsid(nsid)).await.data;
                assert_eq!((number(&page, 1, 2), page[3], page[5]), expected);
            }
        }
    });
}

#[test]
fn get_lba_status_lists_allocated_blocks() {
    simulate(async {
        let (rig, [disk, _]) = start().await;
        let mut admin = rig.admin().await;
        disk.facts().extents = vec![0..4096, 8192..8200, 65536..4 * MIB as u64];
        let mut ask =
            async |first, blocks, room| lba_status(&mut admin, 2, first, blocks, room).await;
        assert_eq!(ask(0, 0, 9).await, (2, vec![(0, 8), (16, 1), (128, 1920)]));
        assert_eq!(ask(4, 0, 2).await, (1, vec![(4, 4), (16, 1)]));
        assert_eq!(ask(8, 122, 9).await, (2, vec![(16, 1), (128, 2)]));
        assert_eq!(ask(8, 8, 9).await, (2, vec![]));
        let beyond = command(0x86).nsid(1).qword(10, 2048).dword(13, 2 << 24).length(4);
        assert_eq!(admin.status(beyond).await, 0x4080);
    });
}

#[test]
fn a_backend_is_closed_once_no_namespace_has_it() {
    simulate(async {
        let (mut rig, disks) = start().await;
        let closes = || disks.each_ref().map(|it| it.facts().closes);
        rig.change(|it| it.subsystems[0].namespaces[0].nsid = Some(Nsid(7))).await;
        assert_eq!(closes(), [0, 0]);
        rig.change(|it| it.subsystems[0].namespaces.truncate(1)).await;
        assert_eq!(closes(), [0, 1]);
        rig.target.shutdown().await.unwrap();
        assert_eq!(closes(), [1, 1]);
    });
}
