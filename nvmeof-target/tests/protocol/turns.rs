//! Hosts on one worker take turns, even if their backend never waits.

use crate::harness::*;

#[test]
fn keep_alive_does_not_wait_for_a_queue_of_long_commands() {
    let verify = |blocks| on_blocks(0x0c, 1, 0, blocks);
    let ranges = Vec::from_iter((0..16).map(|index| (index * 2048, 8)));
    let sources = Vec::from_iter((0..16).map(|index| (index * 8, 8)));
    for (name, command, count) in [
        ("one Verify", verify(32768), 1),
        ("Verify", verify(2048), 100),
        ("Write Zeroes", on_blocks(0x08, 1, 0, 2048), 100),
        ("one Dataset Management", discard(&ranges), 1),
        ("Dataset Management", discard(&[(0, 2048)]), 100),
        ("Copy", copy(&sources, 4096), 20),
        ("Compare", compare(1, 0, 2048, 0), 100),
        ("Read", read(1, 0, 2048), 100),
        ("Write", write(1, 0, 2048, 0), 100),
    ] {
        simulate(async {
            let rig = Rig::start().await;
            let ((_admin, mut busy), (mut other, _io)) =
                (rig.host().await, rig.port(0).host(OTHER_HOST).await);
            (0..count).for_each(|_| _ = busy.send(command.clone()));
            other.ok(keep_alive()).await;
            let before = rig.disks[0].calls().len();
            busy.drain().await;
            let after = rig.disks[0].calls().len();
            assert!(before * 3 <= after, "{name}: {before} calls came first, and {after} later");
        });
    }
}
