//! Log pages, and that all which they claim is done.

use std::io::ErrorKind;

use nvmeof_target::Workers;

use crate::cross_reset::reset_of;
use crate::harness::*;

/// The numbers whose entries, a dword each, have their "supported" bit set.
fn listed(table: &[u8]) -> Vec<u8> {
    (0..=255).filter(|&index| table[usize::from(index) * 4] & 1 == 1).collect()
}

#[test]
fn the_logs_that_are_listed_work_and_no_other_does() {
    let io = [0x00, 0x01, 0x02, 0x03, 0x04, 0x05, 0x0c, 0x0e, 0x12, 0x13, 0x1e, 0x80];
    for (subsystem, expected) in [(SUBSYSTEM, &io[..]), (DISCOVERY, &[0x00, 0x12, 0x70])] {
        simulate(async {
            let rig = Rig::start().await;
            let mut admin = rig.port(0).enabled(Connect { subsystem, ..Connect::admin() }).await;
            assert_eq!(listed(&admin.ok(log(0, 1024)).await.data), expected);
            for id in 0..=255 {
                let status = if expected.contains(&id) { 0 } else { 0x4109 };
                assert_eq!(admin.status(log(id.into(), 64)).await, status, "log {id:#x}");
            }
        });
    }
}

#[test]
fn the_features_that_are_listed_work_and_no_other_does() {
    let io = [
        0x01, 0x02, 0x04, 0x05, 0x06, 0x07, 0x0a, 0x0b, 0x0e, 0x0f, 0x15, 0x16, 0x19, 0x81, 0x82,
        0x83, 0x84,
    ];
    for (subsystem, expected) in [(SUBSYSTEM, &io[..]), (DISCOVERY, &[0x0b, 0x0f])] {
        simulate(async {
            let rig = Rig::start().await;
            let mut admin = rig.port(0).enabled(Connect { subsystem, ..Connect::admin() }).await;
            assert_eq!(listed(&admin.ok(log(0x12, 1024)).await.data), expected);
            for id in 0..=255 {
                let get = get_feature(id.into()).nsid(1).dword(11, 1).length(512);
                let set = set_feature(id.into(), 0).nsid(if id == 0x84 { 1 } else { ALL });
                let set = if [0x0e, 0x16].contains(&id) { set.length(512) } else { set };
                let statuses = match id {
                    _ if !expected.contains(&id) => [0x4002, 0x4002],
                    0x81 => [0, 0x400c],
                    _ => [0, 0],
                };
                assert_eq!([admin.status(get).await, admin.status(set).await], statuses, "{id:#x}");
            }
        });
    }
}

#[test]
fn the_commands_that_are_listed_work_and_no_other_does() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        let effects = admin.ok(log(5, 4096)).await.data;
        let mut lost = rig.admin().await;
        let admin_commands = vec![
            log(2, 512),
            identify(1, 0),
            abort(0, 99),
            set_feature(1, 0),
            get_feature(1),
            event_request(),
            keep_alive(),
            reset_of(&mut lost).await,
            command(0x86).nsid(1).dword(13, 2 << 24).length(4),
        ];
        let keys = |keys: &[u64]| keys.iter().flat_map(|key| key.to_le_bytes()).collect();
        let io_commands = vec![
            flush(1),
            write(1, 0, 1, 7),
            read(1, 0, 1),
            on_blocks(0x04, 1, 9, 1),
            compare(1, 0, 1, 7),
            on_blocks(0x08, 1, 0, 1),
            discard(&[(0, 1)]),
            on_blocks(0x0c, 1, 0, 1),
            command(0x0d).nsid(1).data(keys(&[0, 5])),
            command(0x0e).nsid(1).dword(10, 1023).dword(11, 1).length(4096),
            command(0x11).nsid(1).dword(10, 1 << 8).data(keys(&[5, 0])),
            command(0x15).nsid(1).dword(10, 1 << 8).data(keys(&[5])),
            copy(&[(0, 1)], 1),
        ];
        for (queue, table, commands) in [
            (&mut admin, &effects[..1024], admin_commands),
            (&mut io, &effects[1024..], io_commands),
        ] {
            let opcodes: Vec<u8> = commands.iter().map(|it| it.entry[0]).collect();
            assert_eq!(listed(table), opcodes);
            for opcode in (0..=255).filter(|it| !opcodes.contains(it) && *it != 0x7f) {
                assert_eq!(queue.status(command(opcode).nsid(1)).await, 0x4001, "{opcode:#x}");
            }
            for command in commands {
                if command.entry == event_request().entry {
                    queue.send(command);
                    assert!(queue.is_quiet().await);
                } else {
                    queue.ok(command).await;
                }
            }
        }
        let changes_blocks = (0..256).filter(|opcode| effects[1024 + opcode * 4] & 2 != 0);
        assert_eq!(changes_blocks.collect::<Vec<_>>(), [0x01, 0x04, 0x08, 0x09, 0x19]);
    });
}

#[test]
fn other_command_sets_list_the_admin_commands_and_no_io() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        let nvm = admin.ok(log(5, 4096)).await.data;
        for csi in 1..=255 {
            let other = admin.ok(log(5, 4096).dword(14, csi << 24)).await.data;
            assert_eq!(other[..1024], nvm[..1024], "command set {csi}");
            assert_eq!(other[1024..], [0; 3072], "command set {csi}");
        }
    });
}

#[test]
fn smart_counts_the_load_of_all_workers() {
    in_real_time(async {
        let mut plan = Plan::tcp();
        plan.workers = Workers::Threads(3);
        let rig = plan.start().await;
        let mut admin = rig.admin().await;
        for queue in 1..=3 {
            let mut io = rig.port(0).connect(Connect::io(1, queue)).await;
            for _ in 0..10 {
                io.send(write(1, 0, 100, 1));
                io.send(read(1, 0, 200));
                io.send(read(2, 0, 1));
            }
            io.drain().await;
            assert_eq!(io.status(read(1, BLOCKS, 1)).await, 0x4080);
        }
        // Thousands of blocks read and written, rounded up; then commands; then errors.
        for (nsid, expected) in
            [(1, [6, 3, 30, 30, 0, 3]), (2, [1, 0, 30, 0, 0, 3]), (ALL, [7, 3, 60, 30, 0, 3])]
        {
            let data = admin.ok(log(2, 512).nsid(nsid)).await.data;
            assert_eq!([32, 48, 64, 80, 160, 176].map(|at| number(&data, at, 8)), expected);
        }
        assert_eq!(admin.status(log(2, 512).nsid(3)).await, 0x400b);
    });
}

#[test]
fn the_error_log_has_the_newest_errors_first() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        assert_eq!(admin.ok(log(1, 4096)).await.data, [0; 4096]);
        for _ in 0..70 {
            admin.call(identify(0xff, 0)).await;
        }
        rig.disks[1].fail(Some(ErrorKind::Other));
        io.send(read(1, 0, 1));
        assert_eq!(io.status(read(2, 77, 1)).await, 0x4281);

        let data = admin.ok(log(1, 4096)).await.data;
        // Count, queue, command, status, location, LBA and namespace.
        let fields = [(0, 8), (8, 2), (10, 2), (12, 2), (14, 2), (16, 8), (24, 4)];
        let entry = |index: usize| fields.map(|(at, size)| number(&data, index * 64 + at, size));
        assert_eq!(entry(0), [71, 1, 1, 0x4281 << 1, 0xffff, 77, 2]);
        assert_eq!(entry(1), [70, 0, 0, 0x4002 << 1, 40, 0, 0]);
        assert_eq!(entry(63)[0], 8);
        assert_eq!(number(&admin.ok(log(2, 512)).await.data, 160, 8), 1);
    });
}

#[test]
fn a_log_can_be_read_from_any_dword_and_is_padded_with_zeros() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        let firmware = admin.ok(log(3, 1024)).await.data;
        assert_eq!((firmware[0], text(&firmware[8..16])), (1, env!("CARGO_PKG_VERSION")));
        assert_eq!(firmware[16..], [0; 1008]);
        assert_eq!(admin.ok(log(3, 4).qword(12, 8)).await.data, firmware[8..12]);
        assert_eq!(admin.ok(log(3, 4).length(16)).await.data[4..], [0; 12]);
        for (row, (bad, expected)) in (0..).zip([
            (log(3, 4).qword(12, 2), 0x4002),
            (log(3, 4).qword(12, 516), 0x4002),
            (log(3, 4).qword(12, u64::MAX - 3), 0x4002),
            (log(3, 4).dword(14, 1 << 23), 0x4002),
            (log(3, 512).length(508), 0x400f),
            (log(3, MIB + 4), 0x4002),
            (log(3, 4).or(10, 0xffff << 16).dword(11, 0xffff), 0x4002),
        ]) {
            assert_eq!(admin.status(bad).await, expected, "row {row}");
        }
    });
}
