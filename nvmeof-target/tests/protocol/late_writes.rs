//! No write starts once its host may have given up on the controller.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use nvmeof_backends::{Backend, BlockIo, Buffer, Handle, async_trait};
use nvmeof_target::NamespaceConfig;
use nvmeof_target::status::Fault;
use tokio::time::{Instant, advance};

use crate::harness::*;

async fn host(rig: &Rig, keep_alive: u32) -> (Queue, Queue) {
    let admin = rig.port(0).enabled(Connect { keep_alive, ..Connect::admin() }).await;
    let io = rig.port(0).connect(Connect::io(admin.controller, 1)).await;
    (admin, io)
}

#[test]
fn what_is_read_after_a_pause_neither_runs_nor_revives_the_controller() {
    for with_keep_alive in [false, true] {
        simulate(async {
            let rig = Rig::start().await;
            let (mut admin, mut io) = host(&rig, 2000).await;
            if with_keep_alive {
                admin.send(keep_alive());
            }
            io.send(write(1, 0, 1, 7));
            advance(Duration::from_millis(2100)).await;
            io.closes().await;
            admin.closes().await;
            assert_eq!(rig.disks[0].calls(), [""; 0]);
            assert_eq!(rig.faults(Fault::KeepAlive), 1);
        });
    }
}

#[test]
fn completions_do_not_let_waiting_writes_start() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = host(&rig, 4000).await;
        rig.disks[0].slow_down(Duration::from_millis(1010));
        for _ in 0..20 {
            io.send(write(1, 0, 1, 7));
        }
        pause(60_000).await;
        assert_eq!(rig.disks[0].calls().len(), 4);
    });
}

#[test]
fn a_host_with_a_slow_disk_is_asked_for_keep_alives_and_stays() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = host(&rig, 4000).await;
        let attributes = number(&admin.ok(identify(1, 0)).await.data, 96, 4);
        assert_eq!(attributes & 1 << 6, 0, "with TBKAS a host may take completions for traffic");
        rig.disks[0].slow_down(Duration::from_secs(1));
        for _ in 0..20 {
            io.send(write(1, 0, 1, 7));
        }
        for _ in 0..10 {
            pause(2000).await;
            admin.ok(keep_alive()).await;
        }
        io.drain().await;
    });
}

#[test]
fn io_stands_in_for_a_keep_alive_that_is_held_up() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = host(&rig, 4000).await;
        for gap in [2, 8, 2, 2, 2, 8, 2] {
            admin.ok(keep_alive()).await;
            for _ in 0..gap {
                pause(1000).await;
                io.ok(write(1, 0, 1, 7)).await;
            }
        }
    });
}

#[test]
fn commands_that_trickle_in_stop_within_two_timeouts_and_cqt() {
    for keep_alive_delay in 1..12 {
        simulate(async {
            let rig = Rig::start().await;
            let (mut admin, mut io) = host(&rig, 4000).await;
            let cqt = number(&admin.ok(identify(1, 0)).await.data, 386, 2);
            admin.ok(keep_alive()).await;
            // The host gives up here. All that follows was held up on its way.
            let limit = Instant::now() + Duration::from_millis(2 * 4000 + cqt);
            for second in 1.. {
                pause(990).await;
                if second == keep_alive_delay {
                    admin.send(keep_alive());
                }
                io.send(write(1, 0, 1, 7));
                if io.next().await.is_none() {
                    break;
                }
                assert!(Instant::now() < limit, "a write ran after {second} s");
            }
        });
    }
}

/// Takes writes in line, and holds up its whole thread in each.
#[derive(Clone, Debug, Default)]
struct Freezing(Arc<AtomicUsize>);

#[async_trait(?Send)]
impl Backend for Freezing {
    fn size(&self) -> u64 {
        MIB as u64
    }

    async fn open(&self) -> io::Result<Handle> {
        Ok(Handle::new(self.clone()))
    }
}

impl BlockIo for Freezing {
    fn try_write(&self, _: u64, _: &[u8]) -> bool {
        self.0.fetch_add(1, SeqCst);
        std::thread::sleep(Duration::from_millis(2100));
        true
    }

    async fn read(&self, _: u64, buffer: Buffer) -> io::Result<Buffer> {
        Ok(buffer)
    }

    async fn write(&self, _: u64, _: Buffer) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    async fn flush(&self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_pause_within_a_batch_stops_the_rest_of_it() {
    in_real_time(async {
        let (mut plan, disk) = (Plan::memory(), Freezing::default());
        plan.subsystem().namespaces.push(NamespaceConfig::new(Arc::new(disk.clone())));
        let rig = plan.start().await;
        let (mut admin, mut io) = host(&rig, 2000).await;
        io.send(write(3, 0, 1, 7));
        io.send(write(3, 1, 1, 7));
        admin.closes().await;
        assert_eq!(disk.0.load(SeqCst), 1);
    });
}
