//! Too little memory, hosts that stall, and backends that do.

use std::time::Duration;

use nvmeof_transport::memory::MemoryFabric;
use tokio::time::Instant;

use crate::harness::*;

async fn full_depth_of_large_commands(plan: Plan) {
    let mut plan = plan.with_tiny_pool();
    plan.limits.queue_depth = 32;
    // The test's own thread may be slow to read, and that is not the subject here.
    plan.limits.stall_timeout = Duration::from_secs(600);
    let rig = plan.start().await;
    let _admin = rig.admin().await;
    let load = async |nsid: u32| {
        let mut io = rig.port(0).connect(Connect { size: 32, ..Connect::io(1, nsid as u16) }).await;
        let place = |index: u8| u64::from(index % 4) * 2048;
        (0..32).for_each(|index| _ = io.send(write(nsid, place(index), 2048, index % 4 + 1)));
        io.drain().await;
        let ids: Vec<_> = (0..32).map(|index| io.send(read(nsid, place(index), 2048))).collect();
        for (index, id) in (0..).zip(ids) {
            let answer = io.wait(id).await;
            assert!(answer.status == 0 && answer.data == vec![index % 4 + 1; MIB]);
        }
    };
    tokio::join!(load(1), load(2));
}

#[test]
fn a_full_depth_of_large_commands_waits_for_a_tiny_pool_over_tcp() {
    in_real_time(full_depth_of_large_commands(Plan::tcp()));
}

#[test]
fn a_full_depth_of_large_commands_waits_for_a_tiny_pool_when_buffers_return_late() {
    simulate(full_depth_of_large_commands(Plan::on(&MemoryFabric::with_seed(3))));
}

#[test]
fn connect_identify_and_discovery_work_while_the_pool_is_exhausted() {
    simulate(async {
        let rig = Plan::memory().with_tiny_pool().start().await;
        let ((_first, mut holder), (_second, mut waiter)) = (rig.host().await, rig.host().await);
        rig.disks[0].stall(true);
        holder.send(write(1, 0, 2048, 1));
        assert!(holder.is_quiet().await);
        waiter.send(read(2, 0, 2048));
        assert!(waiter.is_quiet().await);

        let start = Instant::now();
        let (mut admin, mut io) = rig.port(0).host(OTHER_HOST).await;
        (0..8).for_each(|_| _ = admin.send(identify(1, 0)));
        // The ANA log, as long as Linux reads it.
        admin.send(log(0x0c, 16 + 32 * 128 + 4 * 2048));
        admin.drain().await;
        io.ok(write(2, 0, 8, 1)).await;
        let discovery = Connect { subsystem: DISCOVERY, ..Connect::admin() };
        rig.port(0).enabled(discovery).await.ok(log(0x70, 4096)).await;
        assert_eq!(start.elapsed(), Duration::ZERO);

        // It is not the holder's fault, so it is not dropped.
        pause(60_000).await;
        rig.disks[0].stall(false);
        holder.drain().await;
        waiter.drain().await;
    });
}

#[test]
fn a_host_that_never_sends_its_data_cannot_take_the_pool() {
    simulate(async {
        let fabric = MemoryFabric::new();
        let rig = Plan::on(&fabric).start().await;
        let ((_admin, mut io), (_idle, mut idler)) =
            (rig.host().await, rig.port(1).host(OTHER_HOST).await);
        fabric.hold(rig.address(1));
        (0..100).for_each(|_| _ = idler.send(write(1, 0, 2048, 1)));
        pause(60_000).await;
        assert_eq!(fabric.held_fetches(rig.address(1)), 4);
        let start = Instant::now();
        io.ok(write(1, 0, 2048, 2)).await;
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert!(idler.is_quiet().await);
    });
}

#[test]
fn a_host_that_never_sends_its_data_is_dropped_only_when_others_wait() {
    simulate(async {
        let fabric = MemoryFabric::new();
        let rig = Plan::on(&fabric).with_tiny_pool().start().await;
        let ((_admin, mut io), (_idle, mut idler)) =
            (rig.host().await, rig.port(1).host(OTHER_HOST).await);
        fabric.hold(rig.address(1));
        idler.send(write(1, 0, 2048, 1));
        pause(1).await;
        // Waiting behind itself does not count.
        idler.send(write(2, 0, 2048, 1));
        pause(60_000).await;
        assert!(idler.is_quiet().await);

        let start = Instant::now();
        io.ok(write(1, 0, 2048, 2)).await;
        assert!(start.elapsed() < Duration::from_secs(1));
        idler.closes().await;
        assert_eq!(rig.disks[0].calls(), ["write 0..2048"]);
    });
}

#[test]
fn a_host_that_never_reads_is_dropped_only_when_others_wait() {
    in_real_time(async {
        let mut plan = Plan::tcp().with_tiny_pool();
        plan.limits.stall_timeout = Duration::from_millis(200);
        let rig = plan.start().await;
        let ((_admin, mut io), (_idle, mut idler)) =
            (rig.host().await, rig.port(1).host(OTHER_HOST).await);
        (0..64).for_each(|_| _ = idler.send(read(1, 0, 2048)));
        pause(1700).await;
        assert_eq!(rig.connections(), 4);

        // No lock waits on it either.
        io.ok(write(1, 0, 1, 7)).await;
        while rig.connections() == 4 {
            io.ok(read(2, 0, 2048)).await;
        }
        while idler.next().await.is_some() {}
        assert!(idler.outstanding() > 0);
        io.ok(read(1, 0, 2048)).await;
    });
}

#[test]
fn a_stalled_backend_stops_no_admin_command_keep_alive_or_other_namespace() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.port(0).enabled(Connect { keep_alive: 5000, ..Connect::admin() }).await;
        let mut io = rig.port(0).connect(Connect::io(1, 1)).await;
        rig.disks[0].stall(true);
        (0..40).for_each(|index| _ = io.send(write(1, index % 16 * 2048, 2048, 1)));
        for round in 0..30 {
            pause(2500).await;
            admin.ok(keep_alive()).await;
            admin.ok(identify(0, 1)).await;
            admin.ok(log(2, 512)).await;
            io.ok(write(2, 0, 2048, round)).await;
            assert!(io.ok(read(2, 0, 2048)).await.data == vec![round; MIB]);
        }
        assert_eq!(rig.disks[0].calls().len(), 4);
        rig.disks[0].stall(false);
        io.drain().await;
    });
}

/// Opens 70 more queues of controller 1, and fills each with 1 MiB commands for namespace 1.
async fn flood(port: Path, command: impl Fn(u64) -> Command) -> Vec<Queue> {
    let mut queues = Vec::new();
    for id in 2..72 {
        queues.push(port.connect(Connect::io(1, id)).await);
    }
    for queue in &mut queues {
        (0..8).for_each(|index| _ = queue.send(command(index * 2048)));
    }
    pause(100).await;
    for queue in &mut queues {
        assert!(tokio::time::timeout(Duration::ZERO, queue.next()).await.is_err());
    }
    queues
}

#[test]
fn a_stalled_backend_cannot_take_the_pool_through_many_connections() {
    for command in [|lba| read(1, lba, 2048), |lba| write(1, lba, 2048, 1)] {
        simulate(async {
            let rig = Rig::start().await;
            let (_admin, mut io) = rig.host().await;
            rig.disks[0].stall(true);
            let mut stalled = flood(rig.port(0), command).await;
            pause(60_000).await;
            let start = Instant::now();
            io.ok(write(2, 0, 2048, 1)).await;
            assert_eq!(start.elapsed(), Duration::ZERO);
            rig.disks[0].stall(false);
            for queue in &mut stalled {
                queue.drain().await;
            }
        });
    }
}

#[test]
fn five_stalled_backends_leave_room_for_a_healthy_one() {
    simulate(async {
        let rig = (0..4).fold(Plan::memory(), |plan, _| plan.with_disk()).start().await;
        let (_admin, io) = rig.host().await;
        let mut queues = vec![io];
        for id in 2..=16 {
            queues.push(rig.port(0).connect(Connect::io(1, id)).await);
        }
        // One after another is the worst order, since each finds all that the others left.
        for (nsid, disk) in (1..).zip(&rig.disks[..5]) {
            disk.stall(true);
            for queue in &mut queues {
                (0..8).for_each(|_| _ = queue.send(read(nsid, 0, 2048)));
                assert!(queue.is_quiet().await);
            }
        }
        let start = Instant::now();
        for queue in &mut queues {
            queue.ok(write(6, 0, 2048, 1)).await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);

        // It also keeps its depth.
        rig.disks[5].stall(true);
        assert_eq!(rig.disks[5].calls().len(), 16);
        (0..32).for_each(|index| _ = queues[0].send(read(6, index * 8, 8)));
        assert!(queues[0].is_quiet().await);
        assert_eq!(rig.disks[5].calls().len(), 32);
        rig.disks.iter().for_each(|disk| disk.stall(false));
    });
}

#[test]
fn a_newcomer_does_not_wait_for_two_dozen_hosts_that_never_read() {
    for blocks in [256, 2048] {
        in_real_time(async {
            let mut plan = Plan::tcp();
            // So the newcomer is served with all of them still there, or never.
            plan.limits.stall_timeout = Duration::from_secs(600);
            let rig = plan.start().await;
            let mut idlers = Vec::new();
            for _ in 0..24 {
                let (admin, mut idler) = rig.port(1).host(OTHER_HOST).await;
                (0..64).for_each(|_| _ = idler.send(read(1, 0, blocks)));
                idlers.push((admin, idler));
            }
            pause(200).await;
            let (_admin, mut io) = rig.host().await;
            io.ok(write(1, 0, 256, 7)).await;
            assert!(io.ok(read(1, 0, 256)).await.data == vec![7; 128 << 10]);
            assert_eq!(rig.connections(), 50);
        });
    }
}

#[test]
fn a_host_is_not_dropped_for_those_who_wait_on_another_namespace() {
    simulate(async {
        let fabric = MemoryFabric::new();
        let rig = Plan::on(&fabric).start().await;
        let (_host, (_admin, mut slow)) = (rig.host().await, rig.port(1).host(OTHER_HOST).await);
        rig.disks[0].stall(true);
        let _stalled = flood(rig.port(0), |lba| read(1, lba, 2048)).await;
        fabric.hold(rig.address(1));
        let id = slow.send(write(2, 0, 2048, 1));
        pause(60_000).await;
        fabric.release(rig.address(1));
        assert_eq!(slow.wait(id).await.status, 0);
        rig.disks[0].stall(false);
    });
}

#[test]
fn a_host_that_withholds_data_on_many_queues_does_not_close_a_namespace_to_others() {
    simulate(async {
        let fabric = MemoryFabric::new();
        let rig = Plan::on(&fabric).start().await;
        let (_idle, (_admin, mut io)) = (rig.host().await, rig.port(1).host(OTHER_HOST).await);
        // The queues must have connected before their data is held.
        let withheld = |lba| {
            fabric.hold(rig.address(0));
            write(1, lba, 2048, 1)
        };
        let _stalled = flood(rig.port(0), withheld).await;
        let start = Instant::now();
        (0..4).for_each(|_| _ = io.send(write(1, 0, 8, 2)));
        io.drain().await;
        assert_eq!(start.elapsed(), Duration::ZERO);
        // Large I/O waits for no more than the stall timeout, after which their buffers are free.
        (0..4).for_each(|_| _ = io.send(write(1, 0, 2048, 2)));
        io.drain().await;
        assert!(start.elapsed() <= Duration::from_secs(6));
    });
}

#[test]
fn a_namespace_does_not_queue_behind_a_stalled_one_that_has_no_buffer_yet() {
    simulate(async {
        let fabric = MemoryFabric::new();
        let mut plan = Plan::on(&fabric).with_disk().with_disk();
        plan.limits.worker_memory = 4 * MIB;
        let rig = plan.start().await;
        let (_admin, mut io) = rig.host().await;
        rig.disks[2..].iter().for_each(|disk| disk.stall(true));
        let mut holders = Vec::new();
        for queue in 2..6 {
            let mut holder = rig.port(0).connect(Connect::io(1, queue)).await;
            holder.send(read(3 + u32::from(queue % 2), 0, 2048));
            holders.push(holder);
        }
        pause(1).await;
        rig.disks[0].stall(true);
        (0..8).for_each(|_| _ = io.send(read(1, 0, 2048)));
        let healthy = io.send(read(2, 0, 2048));
        assert!(io.is_quiet().await);
        rig.disks[2..].iter().for_each(|disk| disk.stall(false));
        assert_eq!(io.wait(healthy).await.status, 0);
    });
}

#[test]
fn a_stalled_namespace_does_not_spread_over_a_busy_connections_quota() {
    simulate(async {
        let rig = Plan::memory().with_disk().with_disk().with_disk().start().await;
        let (_admin, mut io) = rig.host().await;
        rig.disks.iter().for_each(|disk| disk.stall(true));
        let slow = [1, 2, 3, 4].map(|nsid| io.send(read(nsid, 0, 1)));
        (0..32).for_each(|_| _ = io.send(read(5, 0, 2048)));
        assert!(io.is_quiet().await);
        rig.disks[..4].iter().for_each(|disk| disk.stall(false));
        for id in slow {
            io.wait(id).await;
        }
        for nsid in 1..=4 {
            io.ok(read(nsid, 0, 2048)).await;
        }
        assert_eq!(rig.disks[4].calls().len(), 4);
    });
}

#[test]
fn a_recycled_buffer_shows_a_second_host_nothing() {
    simulate(async {
        let rig = Plan::memory().with_tiny_pool().start().await;
        let ((_first, mut writer), (_second, mut reader)) =
            (rig.host().await, rig.port(0).host(OTHER_HOST).await);
        rig.disks[1].skip_reads();
        for blocks in [1, 8, 2048] {
            writer.ok(write(1, 0, 2048, 0x5e)).await;
            // The writer does get its own bytes back, so the buffer is really recycled.
            assert!(writer.ok(read(2, 0, blocks)).await.data == vec![0x5e; blocks * 512]);
            assert!(reader.ok(read(2, 0, blocks)).await.data == vec![0; blocks * 512]);
        }
    });
}
