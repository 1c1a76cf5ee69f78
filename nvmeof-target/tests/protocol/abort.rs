//! Abort. Its result is 0 if the command has been aborted, and 1 if not.

use nvmeof_transport::memory::MemoryFabric;

use crate::harness::*;

#[test]
fn a_command_that_waits_is_aborted_and_one_in_the_backend_is_not() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        rig.disks[0].stall(true);
        let in_backend = io.send(write(1, 0, 2048, 0xaa));
        assert!(io.is_quiet().await);
        let behind_lock = io.send(write(1, 0, 1, 0xbb));
        let others = [1, 2].map(|index| io.send(write(1, index * 2048, 2048, 0xcc)));
        let without_buffer = io.send(write(1, 3 * 2048, 2048, 0xdd));
        assert!(io.is_quiet().await);

        for waiting in [without_buffer, behind_lock] {
            assert_eq!(admin.outcome(abort(1, waiting)).await, (0, 0));
            assert_eq!(io.wait(waiting).await.status, 0x007);
        }
        assert_eq!(admin.outcome(abort(1, in_backend)).await, (0, 1));
        rig.disks[0].stall(false);
        assert_eq!(io.outstanding(), 1 + others.len());
        io.drain().await;
        assert_eq!(rig.disks[0].calls(), ["write 0..2048", "write 2048..4096", "write 4096..6144"]);
    });
}

#[test]
fn a_command_whose_data_is_being_fetched_is_aborted_when_that_ends() {
    simulate(async {
        let fabric = MemoryFabric::new();
        let rig = Plan::on(&fabric).start().await;
        let (mut admin, mut io) = rig.host().await;
        fabric.hold(rig.address(0));
        let fetching = io.send(write(1, 0, 1, 0xaa));
        assert!(io.is_quiet().await);
        assert_eq!(admin.outcome(abort(1, fetching)).await, (0, 1));
        assert!(io.is_quiet().await);
        fabric.release(rig.address(0));
        assert_eq!(io.wait(fetching).await.status, 0x007);
        assert_eq!(io.ok(read(1, 0, 1)).await.data, [0; 512]);
    });
}

#[test]
fn an_unknown_command_is_not_aborted_nor_that_of_another_controller() {
    simulate(async {
        let rig = Rig::start().await;
        let ((mut admin, mut io), mut other) = (rig.host().await, rig.admin().await);
        let request = other.send(event_request());
        admin.send(keep_alive());
        for (queue, id) in [(1, 0), (9, 0), (0, 77), (0, request)] {
            assert_eq!(admin.outcome(abort(queue, id)).await, (0, 1));
        }
        assert!(other.is_quiet().await);
        io.ok(read(1, 0, 1)).await;
    });
}

#[test]
fn a_fifth_abort_at_once_is_refused() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, _io) = rig.host().await;
        let ids = [(); 5].map(|()| admin.send(abort(1, 0)));
        assert_eq!(admin.wait(ids[4]).await.status, 0x103);
        admin.drain().await;
    });
}
