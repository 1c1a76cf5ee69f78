//! The NVM commands, and what reaches the backend.

use std::io::ErrorKind;

use crate::harness::*;

const NO_CALLS: [&str; 0] = [];

/// The first byte of each of the first blocks of namespace 1.
async fn first_bytes<const N: usize>(io: &mut Queue) -> [u8; N] {
    let data = io.ok(read(1, 0, N)).await.data;
    std::array::from_fn(|block| data[block * 512])
}

#[test]
fn what_is_written_is_read_back_at_every_size() {
    in_real_time(async {
        let rig = Plan::tcp().start().await;
        let (_admin, mut io) = rig.host().await;
        let mut random = fastrand::Rng::with_seed(1);
        for blocks in [1, 8, 16, 17, 255, 2048] {
            let (lba, mut data) = (BLOCKS - blocks as u64, vec![0; blocks * 512]);
            random.fill(&mut data);
            io.ok(on_blocks(0x01, 1, lba, blocks).data(data.clone())).await;
            assert!(io.ok(read(1, lba, blocks)).await.data == data, "{blocks} blocks");
        }
        assert_eq!(rig.disks[1].calls(), NO_CALLS);
    });
}

#[test]
fn flush_reaches_storage_before_it_completes() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        for (nsid, first_disk) in [(2, &[][..]), (ALL, &["flush"])] {
            rig.disks[1].stall(true);
            io.send(flush(nsid));
            assert!(io.is_quiet().await);
            rig.disks[1].stall(false);
            io.drain().await;
            assert_eq!(rig.disks[0].calls(), first_disk);
            assert_eq!(rig.disks[1].calls(), ["flush"]);
        }
        rig.disks[0].fail(Some(ErrorKind::Other));
        assert_eq!(io.status(flush(ALL)).await, 0x4280);
        assert_eq!(rig.disks[1].calls(), ["flush"]);
    });
}

#[test]
fn fua_and_a_disabled_write_cache_make_changes_durable() {
    simulate(async {
        let rig = Rig::start().await;
        let ((mut admin, mut io), disk) = (rig.host().await, &rig.disks[0]);
        let changes = [
            (write(1, 3, 1, 7), &["write 3..4"][..]),
            (on_blocks(0x08, 1, 3, 2), &["zero 3..5"]),
            (copy(&[(0, 1)], 9), &["read 0..1", "write 9..10"]),
        ];
        for (change, calls) in changes.clone() {
            io.ok(change.clone()).await;
            assert_eq!(disk.calls(), calls);
            io.ok(change.or(12, FUA)).await;
            assert_eq!(disk.calls(), [calls, &["flush"]].concat());
        }
        io.ok(read(1, 0, 1).or(12, FUA)).await;
        assert_eq!(disk.calls(), ["flush", "read 0..1"]);

        admin.ok(set_feature(0x06, 0)).await;
        assert_eq!(disk.calls(), ["flush"]);
        for (change, calls) in
            changes.into_iter().chain([(discard(&[(1, 1)]), &["discard 1..2"][..])])
        {
            io.ok(change).await;
            assert_eq!(disk.calls(), [calls, &["flush"]].concat());
        }
    });
}

#[test]
fn dataset_management_takes_a_whole_page_and_a_bad_range_changes_nothing() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        io.ok(write(1, 0, 6, 7)).await;
        for bad in [(BLOCKS, 1), (1, u32::MAX), (u64::MAX, 2)] {
            assert_eq!(io.status(discard(&[(0, 1), bad])).await, 0x4080);
        }
        assert_eq!(io.status(discard(&[(0, 1), (1, 1)]).length(16)).await, 0x400f);
        io.ok(discard(&[(0, 6)]).dword(11, 0b11)).await;
        assert_eq!(first_bytes(&mut io).await, [7; 6]);

        io.ok(discard(&[(1, 1)])).await;
        io.ok(discard(&[(5, 1), (0, 0), (3, 1)])).await;
        assert_eq!(first_bytes(&mut io).await, [7, 0, 7, 0, 7, 0]);
    });
}

#[test]
fn write_zeroes_and_verify_are_not_bound_by_mdts() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        io.ok(on_blocks(0x08, 2, 1, 4097)).await;
        io.ok(on_blocks(0x08, 2, 1, 1).or(12, 1 << 25)).await;
        io.ok(on_blocks(0x0c, 2, 1, 2050)).await;
        let calls = ["zero 1..4098", "punch 1..2", "read 1..2049", "read 2049..2051"];
        assert_eq!(rig.disks[1].calls(), calls);
    });
}

#[test]
fn compare_finds_one_wrong_byte() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        io.ok(write(1, 0, 64, 7)).await;
        let mut command = compare(1, 0, 64, 7);
        io.ok(command.clone()).await;
        *command.data.last_mut().unwrap() = 8;
        assert_eq!(io.status(command).await, 0x4285);
    });
}

#[test]
fn copy_joins_its_sources_and_a_bad_one_changes_nothing() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        for block in 0..3 {
            io.ok(write(1, block, 1, block as u8 + 1)).await;
        }
        for (bad, expected) in [
            (copy(&[(0, 1), (BLOCKS, 1)], 3), 0x4080),
            (copy(&[(0, 2)], BLOCKS - 1), 0x4080),
            (copy(&[(0, 1), (4, 1)], 3), 0x4187),
            (copy(&[(0, 0x1_0000)], 3), 0x4183),
            (copy(&[(0, 0xffff); 5], 3), 0x4183),
            (copy(&[(0, 1)], 3).or(12, 1 << 8), 0x4002),
            (copy(&[(0, 1)], 3).length(16), 0x400f),
        ] {
            assert_eq!(io.status(bad).await, expected);
        }
        assert_eq!(first_bytes(&mut io).await, [1, 2, 3, 0, 0, 0]);
        io.ok(copy(&[(2, 1), (0, 2)], 3)).await;
        assert_eq!(first_bytes(&mut io).await, [1, 2, 3, 3, 1, 2, 0]);
    });
}

#[test]
fn a_bad_range_or_namespace_never_reaches_the_backend() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        for (opcode, length) in [(0x01, 1024), (0x02, 1024), (0x05, 1024), (0x08, 0), (0x0c, 0)] {
            for lba in [BLOCKS - 1, BLOCKS, 1 << 55, u64::MAX - 1, u64::MAX] {
                assert_eq!(io.status(on_blocks(opcode, 1, lba, 2).length(length)).await, 0x4080);
            }
            for nsid in [0, 3, 2049, ALL] {
                assert_eq!(io.status(on_blocks(opcode, nsid, 0, 2).length(length)).await, 0x400b);
            }
        }
        assert_eq!(io.status(flush(0)).await, 0x400b);
        assert_eq!(rig.disks[0].calls(), NO_CALLS);
    });
}

#[test]
fn a_short_long_or_oversized_sgl_writes_nothing() {
    in_real_time(async {
        let rig = Plan::tcp().start().await;
        let (_admin, mut io) = rig.host().await;
        for opcode in [0x01, 0x02, 0x05] {
            for (blocks, length, expected) in [
                (10, 4096, 0x400f),
                (10, 0, 0x400f),
                (10, 5632, 0x400f),
                (10, 2 * MIB, 0x400f),
                (2049, MIB + 512, 0x4002),
            ] {
                let command = on_blocks(opcode, 1, 0, blocks).length(length);
                assert_eq!(io.status(command).await, expected, "{opcode} {blocks} {length}");
            }
        }
        // PRPs, and the reserved value of FUSE.
        assert_eq!(io.status(write(1, 0, 1, 7).dword(0, 0x0001)).await, 0x4002);
        assert_eq!(io.status(write(1, 0, 1, 7).or(0, 0x0300)).await, 0x4002);
        assert_eq!(rig.disks[0].calls(), NO_CALLS);
    });
}

#[test]
fn backend_errors_become_statuses_and_a_failed_sync_is_never_retried() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        for (kind, [of_read, of_write, of_sync]) in [
            (ErrorKind::Other, [0x4281, 0x4280, 0x4280]),
            (ErrorKind::StorageFull, [0x4081; 3]),
            (ErrorKind::ReadOnlyFilesystem, [0x4020; 3]),
            (ErrorKind::TimedOut, [0x300, 0x300, 0x4280]),
        ] {
            rig.disks[0].fail(Some(kind));
            for (command, expected) in [
                (read(1, 0, 1), of_read),
                (compare(1, 0, 1, 0), of_read),
                (on_blocks(0x0c, 1, 0, 1), of_read),
                (write(1, 0, 1, 7), of_write),
                (on_blocks(0x08, 1, 0, 1), of_write),
                (discard(&[(0, 1)]), of_write),
                (write(1, 0, 1, 7).or(12, FUA), of_sync),
                (flush(1), of_sync),
            ] {
                assert_eq!(io.status(command).await, expected, "{kind}");
            }
        }
        rig.disks[0].fail(None);
        io.ok(write(1, 0, 1, 7)).await;
    });
}
