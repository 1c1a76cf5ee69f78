//! Copy from other namespaces.

use std::os::unix::fs::FileExt;
use std::sync::Arc;

use nvmeof_backends::{File, FileOptions};

use crate::harness::*;

/// Each source is a namespace, a first block and a count.
fn copy_to(nsid: u32, destination: u64, sources: &[(u32, u64, u32)]) -> Command {
    let words = sources.iter().flat_map(|&(nsid, lba, n)| [nsid.into(), lba, u64::from(n) - 1, 0]);
    let list = words.flat_map(u64::to_le_bytes).collect();
    on_blocks(0x19, nsid, destination, sources.len()).or(12, 2 << 8).data(list)
}

async fn host_with_format_2(rig: &Rig) -> (Queue, Queue) {
    let (mut admin, mut io) = rig.host().await;
    assert_eq!(io.status(copy_to(1, 0, &[(2, 0, 1)])).await, 0x4002);
    let mut behavior = vec![0; 512];
    behavior[4] = 1 << 2;
    admin.ok(set_feature(0x16, 0).data(behavior.clone())).await;
    assert_eq!(admin.ok(get_feature(0x16).length(512)).await.data, behavior);
    (admin, io)
}

#[test]
fn sources_are_joined_in_order() {
    simulate(async {
        let rig = Plan::memory().with_disk().start().await;
        let (_admin, mut io) = host_with_format_2(&rig).await;
        for nsid in 1..=3 {
            io.ok(write(nsid, 0, 300, nsid as u8)).await;
        }
        io.ok(copy_to(1, 400, &[(3, 0, 1), (2, 1, 299), (1, 7, 2), (3, 300, 1)])).await;
        let expected = [(3, 1), (2, 299), (1, 2), (0, 1)].map(|(byte, n)| vec![byte; n * 512]);
        assert_eq!(io.ok(read(1, 400, 303)).await.data, expected.concat());
    });
}

#[test]
fn both_sides_are_checked_before_anything_is_written() {
    simulate(async {
        let mut plan = Plan::memory().with_disk().with_disk().with_disk();
        let namespaces = &mut plan.subsystem().namespaces;
        (namespaces[1].read_only, namespaces[2].hosts) = (true, only(OTHER_HOST));
        namespaces[3].block_size = Some(4096);
        let rig = plan.start().await;
        let (_admin, mut io) = host_with_format_2(&rig).await;
        io.ok(on_blocks(0x04, 5, 3, 1)).await;
        let copy_of = |source| copy_to(1, 0, &[(2, 0, 1), source]);
        assert_eq!(io.status(copy_of((3, 0, 1))).await, 0x400b);
        assert_eq!(io.status(copy_of((ALL, 0, 1))).await, 0x400b);
        assert_eq!(io.status(copy_of((4, 0, 1))).await, 0x4185);
        assert_eq!(io.status(copy_of((2, BLOCKS, 1))).await, 0x4080);
        assert_eq!(io.status(copy_of((1, 1, 1))).await, 0x4187);
        assert_eq!(io.status(copy_of((5, 3, 1))).await, 0x4281);
        assert_eq!(io.status(copy_to(2, 0, &[(1, 0, 1)])).await, 0x4020);

        let other = |connect| Connect { host: OTHER_HOST, host_id: 0x22, ..connect };
        let admin = rig.port(0).enabled(other(Connect::admin())).await;
        let mut holder = rig.port(0).connect(other(Connect::io(admin.controller, 1))).await;
        let keys = |first: u64, second: u64| [first, second].map(u64::to_le_bytes).concat();
        holder.ok(command(0x0d).nsid(5).data(keys(0, 1))).await;
        holder.ok(command(0x11).nsid(5).dword(10, 2 << 8).data(keys(1, 0))).await;
        assert_eq!(io.status(copy_of((5, 0, 1))).await, 0x4083);
        assert_eq!(rig.disks[0].calls(), [""; 0]);
    });
}

#[test]
fn opposite_copies_do_not_deadlock_and_a_stalled_source_locks_nothing_else() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = host_with_format_2(&rig).await;
        rig.disks[1].stall(true);
        io.send(write(2, 0, 1, 5));
        assert!(io.is_quiet().await);
        for _ in 0..4 {
            io.send(copy_to(1, 0, &[(2, 0, 1)]));
            io.send(copy_to(2, 0, &[(1, 0, 1)]));
        }
        assert!(io.is_quiet().await);
        io.ok(write(1, 0, 1, 5)).await;
        rig.disks[1].stall(false);
        io.drain().await;
        assert_eq!(io.ok(read(2, 0, 1)).await.data, [5; 512]);
    });
}

#[test]
fn files_are_copied_and_their_space_is_reported() {
    in_real_time(async {
        let (mut plan, files) =
            (Plan::tcp(), [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap()));
        for (namespace, file) in plan.subsystem().namespaces.iter_mut().zip(&files) {
            file.as_file().set_len(64 << 20).unwrap();
            namespace.backend = Arc::new(File::open(file, &FileOptions::default()).unwrap());
            namespace.block_size = Some(512);
        }
        let rig = plan.start().await;
        let (mut admin, mut io) = host_with_format_2(&rig).await;
        io.ok(write(2, 0, 2048, 9)).await;
        io.ok(copy_to(1, 4096, &[(2, 0, 2048)]).or(12, FUA)).await;
        let mut found = vec![0; 2 * MIB];
        files[0].as_file().read_exact_at(&mut found, 2 << 20).unwrap();
        assert_eq!(found, [vec![9; MIB], vec![0; MIB]].concat());
        assert_eq!(lba_status(&mut admin, 2, 0, 0, 4).await, (2, vec![(4096, 2048)]));
        // The target waits only so long for each answer.
        while !(2048..4096).contains(&number(&admin.ok(identify(0, 1)).await.data, 16, 8)) {}
    });
}
