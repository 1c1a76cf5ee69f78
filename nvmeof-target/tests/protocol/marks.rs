//! Write Uncorrectable, Namespace Write Protection and the Timestamp.

use std::sync::Arc;

use nvmeof_backends::Memory;

use crate::embedding::Database;
use crate::harness::*;

const UNREADABLE: u16 = 0x4281;
const PROTECTED: u16 = 0x4020;

fn protect(nsid: u32, state: u32) -> Command {
    set_feature(0x84, state).nsid(nsid)
}

#[test]
fn uncorrectable_blocks_fail_every_read_until_they_are_written() {
    simulate(async {
        // Memory lends its blocks and takes writes in line, and neither may skip the marks.
        let mut plan = Plan::memory();
        plan.subsystem().namespaces[0].backend = Arc::new(Memory::new(1 << 20).unwrap());
        let rig = plan.start().await;
        let (mut admin, mut io) = rig.host().await;
        let mends =
            [write(1, 9, 1, 0), on_blocks(8, 1, 9, 1), discard(&[(9, 1)]), copy(&[(0, 1)], 9)];
        for mend in mends {
            io.ok(on_blocks(0x04, 1, 8, 3)).await;
            let verify = on_blocks(0x0c, 1, 9, 1);
            for refused in [read(1, 0, 9), compare(1, 9, 1, 0), verify, copy(&[(10, 2)], 99)] {
                assert_eq!(io.status(refused).await, UNREADABLE);
            }
            io.ok(mend).await;
            for fine in [read(1, 0, 8), read(1, 9, 1), read(1, 11, 1), read(2, 8, 3)] {
                io.ok(fine).await;
            }
            assert_eq!(lba_status(&mut admin, 0x11, 0, 0, 4).await, (2, vec![(8, 1), (10, 1)]));
        }
        assert_eq!(io.status(on_blocks(0x04, 1, 2047, 2)).await, 0x4080);
    });
}

#[test]
fn a_host_can_mark_only_so_many_runs() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        for lba in 0..1024 {
            io.ok(on_blocks(0x04, 1, lba, 1)).await;
        }
        assert_eq!(io.status(on_blocks(0x04, 1, 2000, 1)).await, 0x4189);
    });
}

#[test]
fn write_protection_waits_for_writes_and_then_refuses_them() {
    simulate(async {
        let mut rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        admin.ok(set_feature(0x0b, 1 << 8)).await;
        rig.disks[0].stall(true);
        io.send(write(1, 0, 1, 7));
        assert!(io.is_quiet().await);
        admin.send(protect(1, 1));
        assert!(admin.is_quiet().await);
        rig.disks[0].stall(false);
        io.drain().await;
        admin.drain().await;
        assert_eq!(rig.disks[0].calls().last().unwrap(), "flush");
        assert_eq!(admin.outcome(event_request()).await, (0, 0x04_00_02));
        assert_eq!(admin.ok(identify(0, 1)).await.data[99], 1);
        assert_eq!(admin.outcome(get_feature(0x84).nsid(1)).await, (0, 1));
        assert_eq!(io.status(write(1, 0, 1, 8)).await, PROTECTED);
        assert_eq!(io.ok(read(1, 0, 1)).await.data, [7; 512]);
        io.ok(write(2, 0, 1, 8)).await;

        admin.ok(protect(1, 0)).await;
        io.ok(write(1, 0, 1, 8)).await;
        assert_eq!(admin.status(protect(1, 3)).await, 0x4002);
        assert_eq!(admin.status(protect(ALL, 1)).await, 0x4002);
        rig.change(|it| it.subsystems[0].namespaces[0].read_only = true).await;
        assert_eq!(admin.status(protect(1, 0)).await, 0x410e);
    });
}

#[test]
fn marks_outlast_a_restart_but_not_the_disk() {
    simulate(async {
        let database = Arc::<Database>::default();
        let rig = database.serve().await;
        let (mut admin, mut io) = rig.host().await;
        io.ok(on_blocks(0x04, 1, 5, 1)).await;
        admin.ok(protect(1, 1)).await;
        rig.target.shutdown().await.unwrap();

        for expected in [[UNREADABLE, PROTECTED], [0, 0]] {
            let mut rig = database.serve().await;
            let (_admin, mut io) = rig.host().await;
            assert_eq!(
                [io.status(read(1, 5, 1)).await, io.status(write(1, 0, 1, 0)).await],
                expected
            );
            let uuid = rig.target.monitor().snapshot().subsystems[0].namespaces[0].uuid;
            rig.change(|it| it.subsystems.clear()).await;
            rig.target.forget_reservations(uuid).await.unwrap();
            rig.target.shutdown().await.unwrap();
        }
    });
}

#[test]
fn the_timestamp_runs_on_from_what_the_host_has_set() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        pause(50).await;
        assert_eq!(number(&admin.ok(get_feature(0x0e).length(8)).await.data, 0, 8), 50);
        admin.ok(set_feature(0x0e, 0).data(1_000_000u64.to_le_bytes().into())).await;
        pause(250).await;
        let now = admin.ok(get_feature(0x0e).length(8)).await.data;
        assert_eq!(number(&now, 0, 8), 2 << 48 | 1_000_250);
        assert_eq!(admin.status(set_feature(0x0e, 0)).await, 0x400f);
    });
}
