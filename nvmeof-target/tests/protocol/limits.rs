//! The limits on connections, queues, depth and the time to connect.

use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::harness::*;

#[test]
fn a_connection_over_the_limit_is_closed_until_another_leaves() {
    simulate(async {
        let mut plan = Plan::memory();
        plan.limits.connections = 2;
        let rig = plan.start().await;
        let (mut admin, io) = rig.host().await;
        assert!(rig.port(1).open(0).await.is_err());
        admin.ok(keep_alive()).await;
        drop(io);
        pause(1).await;
        rig.port(1).connect(Connect::admin()).await;
    });
}

#[test]
fn the_limits_on_queues_and_depth_are_advertised_and_enforced() {
    simulate(async {
        let mut plan = Plan::memory();
        (plan.limits.io_queues, plan.limits.queue_depth) = (2, 64);
        let rig = plan.start().await;
        let mut admin = rig.admin().await;
        assert_eq!(admin.ok(set_feature(0x07, 0x7_0007)).await.result, 0x1_0001);
        assert_eq!(admin.ok(get_property(0)).await.result & 0xffff, 63);
        assert_eq!(number(&admin.ok(identify(1, 0)).await.data, 514, 2), 64);
        for (queue, size, expected) in
            [(3, 64, (0x4182, 42)), (2, 65, (0x4182, 44)), (2, 64, (0, 1))]
        {
            assert_eq!(
                rig.port(0).attempt(Connect { size, ..Connect::io(1, queue) }).await,
                expected
            );
        }
    });
}

#[test]
fn a_host_that_overruns_the_depth_loses_its_controller() {
    in_real_time(async {
        let mut plan = Plan::tcp();
        plan.limits.queue_depth = 32;
        let rig = plan.start().await;
        let mut admin = rig.admin().await;
        let mut io = rig.port(0).connect(Connect { size: 32, ..Connect::io(1, 1) }).await;
        rig.disks[0].stall(true);
        (0..32).for_each(|_| _ = io.send(read(1, 0, 1)));
        assert!(io.is_quiet().await);
        (0..8).for_each(|_| _ = io.send(read(1, 0, 1)));
        io.closes().await;
        admin.closes().await;
        rig.disks[0].stall(false);
    });
}

#[test]
fn a_connection_has_thirty_seconds_to_connect_however_busy_it_is() {
    simulate(async {
        let rig = Rig::start().await;
        let start = Instant::now();
        let mut slow = rig.port(0).open(0).await.unwrap();
        let mut never = rig.port(0).open(0).await.unwrap();
        for _ in 0..29 {
            pause(1000).await;
            assert_eq!(never.status(keep_alive()).await, 0x400c);
        }
        slow.ok(Connect::admin().command()).await;
        never.closes().await;
        assert_eq!(start.elapsed().as_secs(), 30);
        pause(60_000).await;
        slow.ok(configure(ENABLE)).await;
    });
}

#[test]
fn a_socket_that_never_starts_its_handshake_is_closed() {
    in_real_time(async {
        let mut plan = Plan::tcp();
        plan.limits.connect_timeout = Duration::from_millis(100);
        let rig = plan.start().await;
        let mut socket = TcpStream::connect(rig.address(0).socket()).await.unwrap();
        assert_eq!(socket.read(&mut [0]).await.unwrap(), 0);
    });
}

#[test]
fn dead_connections_to_a_stalled_disk_keep_no_place_and_leave_a_bounded_number_of_requests() {
    for nsid in [1, ALL] {
        simulate(async {
            let mut plan = Plan::memory();
            plan.limits.connections = 2;
            let rig = plan.start().await;
            rig.disks[0].stall(true);
            for _ in 0..20 {
                let (admin, mut io) = rig.host().await;
                (0..128).for_each(|_| _ = io.send(flush(nsid)));
                assert!(io.is_quiet().await);
                drop((admin, io));
                pause(5000).await;
            }
            assert_eq!((rig.disks[0].calls().len(), rig.connections()), (1024, 1024 / 128));

            let (mut admin, mut io) = rig.host().await;
            let (aborted, waiting) = (io.send(read(1, 0, 1)), io.send(read(1, 8, 1)));
            io.ok(read(2, 0, 1)).await;
            assert_eq!(rig.disks[0].calls().len(), 0);
            admin.ok(abort(1, aborted)).await;
            assert_eq!(io.wait(aborted).await.status, 0x0007);
            rig.disks[0].stall(false);
            assert_eq!(io.wait(waiting).await.status, 0);
            assert_eq!(rig.disks[0].calls(), ["read 8..9"]);
        });
    }
}
