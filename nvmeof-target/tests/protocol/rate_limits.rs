//! `max_iops` and `max_bandwidth`, on hosts and on namespaces.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_backends::Memory;
use nvmeof_target::security::HostConfig;
use nvmeof_target::status::Operation;
use nvmeof_target::{Config, NamespaceConfig, Workers};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, timeout_at};

use crate::harness::*;

/// Sets the IOPS and the bandwidth of something, where 0 is no limit.
type Limit = fn(&mut Config, u64, u64);

fn limit_host(config: &mut Config, iops: u64, bandwidth: u64) {
    let mut host = HostConfig::new(nqn(HOST));
    (host.max_iops, host.max_bandwidth) = (NonZeroU64::new(iops), NonZeroU64::new(bandwidth));
    config.hosts = vec![host];
}

fn limit_namespace(config: &mut Config, iops: u64, bandwidth: u64) {
    let disk = &mut config.subsystems[0].namespaces[0];
    (disk.max_iops, disk.max_bandwidth) = (NonZeroU64::new(iops), NonZeroU64::new(bandwidth));
}

const BOTH: [Limit; 2] = [limit_host, limit_namespace];

async fn limited(limit: Limit, iops: u64, bandwidth: u64) -> Rig {
    let mut plan = Plan::memory();
    plan.workers = Workers::Local(2);
    limit(&mut plan.config, iops, bandwidth);
    plan.start().await
}

/// Keeps `depth` commands outstanding for ten seconds, and counts those that complete.
fn load(mut queue: Queue, depth: usize, command: Command) -> JoinHandle<u64> {
    let end = Instant::now() + Duration::from_secs(10);
    spawn_local(async move {
        let mut count = 0;
        (0..depth).for_each(|_| _ = queue.send(command.clone()));
        while let Ok(answer) = timeout_at(end, queue.next()).await {
            assert_eq!(answer.unwrap().status, 0);
            count += 1;
            assert!(count < 100_000, "nothing limits it");
            queue.send(command.clone());
        }
        count
    })
}

async fn total(loads: Vec<JoinHandle<u64>>) -> u64 {
    let mut sum = 0;
    for load in loads {
        sum += load.await.unwrap();
    }
    sum
}

#[track_caller]
fn assert_near(found: u64, wanted: u64) {
    assert!(found.abs_diff(wanted) * 20 <= wanted, "{found} is not within 5% of {wanted}");
}

#[test]
fn a_limit_holds_across_queues_ports_and_workers() {
    for limit in BOTH {
        for (iops, bandwidth, queues) in [(200, 0, 1), (200, MIB, 16), (0, 200 * 4096, 16)] {
            simulate(async {
                let rig = limited(limit, iops, bandwidth as u64).await;
                let admins = [rig.admin().await, rig.port(1).enabled(Connect::admin()).await];
                let mut loads = Vec::new();
                for index in 0..queues {
                    let port = index / 2 % 2;
                    let connect = Connect::io(admins[port].controller, index as u16 + 1);
                    loads.push(load(rig.port(port).connect(connect).await, 32, read(1, 0, 8)));
                }
                assert_near(total(loads).await, 2000);
            });
        }
    }
}

#[test]
fn a_disk_that_answers_in_line_is_limited_at_more_commands_than_the_timer_has_ticks() {
    for (limit, command) in BOTH.into_iter().zip([read(1, 0, 1), write(1, 0, 1, 1)]) {
        simulate(async {
            let mut plan = Plan::memory();
            let memory = Arc::new(Memory::new(1 << 20).unwrap());
            plan.subsystem().namespaces[0] = NamespaceConfig::new(memory);
            limit(&mut plan.config, 2500, 0);
            let rig = plan.start().await;
            let (_admin, io) = rig.host().await;
            assert_near(load(io, 1, command).await.unwrap(), 25_000);
        });
    }
}

#[test]
fn a_host_and_a_namespace_are_each_held_to_their_own_limit() {
    simulate(async {
        let mut rig = limited(limit_host, 100, 0).await;
        rig.change(|config| limit_namespace(config, 300, 0)).await;
        let ((_first, limited), (_second, other)) =
            (rig.host().await, rig.port(0).host(OTHER_HOST).await);
        let [limited, other] = [limited, other].map(|io| load(io, 128, read(1, 0, 1)));
        assert_near(limited.await.unwrap(), 1000);
        assert_near(other.await.unwrap(), 2000);
    });
}

#[test]
fn each_command_counts_what_it_reads_or_writes() {
    let fused = vec![compare(1, 0, 4, 0).or(0, 1 << 8), write(1, 0, 4, 0).or(0, 2 << 8)];
    // With 1 IOPS, and then with 8 blocks a second: how long the next command waits.
    for (commands, waits) in [
        (vec![write(1, 0, 8, 0)], [1, 1]),
        (vec![compare(1, 0, 16, 0)], [1, 2]),
        (vec![on_blocks(0x0c, 1, 0, 80)], [1, 10]),
        (vec![copy(&[(0, 8), (16, 16)], 100)], [1, 3]),
        (fused, [2, 1]),
        (vec![on_blocks(0x08, 1, 0, 80)], [1, 0]),
        (vec![discard(&[(0, 80)])], [1, 0]),
        (vec![flush(1)], [1, 0]),
        (vec![flush(ALL)], [1, 0]),
        (vec![command(0x0e).nsid(1).dword(10, 63).dword(11, 1).length(256)], [0, 0]),
    ] {
        for ((iops, bandwidth), wait) in [(1, 0), (0, 4096)].into_iter().zip(waits) {
            simulate(async {
                let rig = limited(limit_namespace, iops, bandwidth).await;
                let ((_admin, mut io), start) = (rig.host().await, Instant::now());
                commands.iter().for_each(|command| _ = io.send(command.clone()));
                io.drain().await;
                io.ok(read(1, 0, 1)).await;
                let (waited, opcode) = (start.elapsed().as_secs_f64(), commands[0].entry[0]);
                assert_eq!(waited.round(), f64::from(wait), "{opcode:02x}h with {iops} IOPS");
            });
        }
    }
}

#[test]
fn a_throttled_queue_is_served_in_order_holds_no_buffer_and_delays_nobody_else() {
    for (limit, others_disk) in BOTH.into_iter().zip([1, 2]) {
        simulate(async {
            let rig = limited(limit, 1, 0).await;
            let ((mut admin, mut io), (_other, mut other)) =
                (rig.host().await, rig.port(0).host(OTHER_HOST).await);
            let ids = Vec::from_iter((0..100).map(|lba| io.send(write(1, lba, 64, 1))));
            for id in ids {
                assert_eq!(io.next().await.map(|it| (it.id, it.status)), Some((id, 0)));
                let start = Instant::now();
                admin.ok(keep_alive()).await;
                assert_eq!(rig.target.monitor().snapshot().buffers.in_use, 0);
                other.ok(read(others_disk, 0, 8)).await;
                if others_disk == 2 {
                    io.ok(read(2, 0, 8)).await;
                }
                assert_eq!(start.elapsed(), Duration::ZERO);
            }
            let disk = rig.target.monitor().snapshot().subsystems[0].namespaces[0].activity();
            assert_near(disk.of(Operation::Write).throttled.as_secs(), (0..100).sum());
            assert_eq!(disk.of(Operation::Read).throttled, Duration::ZERO);
        });
    }
}

#[test]
fn a_shallow_queue_takes_turns_with_a_deep_one() {
    simulate(async {
        let rig = limited(limit_namespace, 100, 0).await;
        let ((_first, deep), (_second, shallow)) =
            (rig.host().await, rig.port(0).host(OTHER_HOST).await);
        let _deep = load(deep, 128, read(1, 0, 1));
        assert_near(load(shallow, 1, read(1, 0, 1)).await.unwrap(), 500);
    });
}

#[test]
fn a_pause_earns_only_a_small_burst() {
    simulate(async {
        let rig = limited(limit_host, 100, 0).await;
        let (_admin, mut io) = rig.host().await;
        pause(60_000).await;
        (0..100).for_each(|_| _ = io.send(read(1, 0, 1)));
        pause(1).await;
        assert_eq!(rig.disks[0].calls().len(), 3);
    });
}

#[test]
fn waiting_commands_notice_a_limit_that_is_set_raised_or_lifted() {
    for limit in BOTH {
        simulate(async {
            let mut rig = Rig::start().await;
            let (_admin, mut io) = rig.host().await;
            io.ok(read(1, 0, 1)).await;
            rig.disks[0].calls();
            rig.change(|config| limit(config, 0, 1)).await;
            (0..128).for_each(|_| _ = io.send(read(1, 0, 1)));
            pause(10_000).await;
            // The same limit again forgives nothing.
            rig.change(|_| {}).await;
            pause(10_000).await;
            assert_eq!(rig.disks[0].calls().len(), 1);

            rig.change(|config| limit(config, 0, 10 * 512)).await;
            pause(5000).await;
            assert_near(rig.disks[0].calls().len() as u64, 50);

            rig.change(|config| limit(config, 0, 1)).await;
            pause(1000).await;
            rig.change(|config| limit(config, 0, 0)).await;
            let start = Instant::now();
            io.drain().await;
            assert_eq!(start.elapsed(), Duration::ZERO);
        });
    }
}

#[test]
fn a_throttled_command_that_is_aborted_or_loses_its_controller_never_runs_and_costs_nothing() {
    for limit in BOTH {
        simulate(async {
            let rig = limited(limit, 0, 512).await;
            let ((mut admin, mut io), start) = (rig.host().await, Instant::now());
            io.ok(write(1, 0, 10, 1)).await;
            let ids = [1, 2, 3].map(|byte| io.send(write(1, 0, 2048, byte)));
            assert!(io.is_quiet().await);
            for id in [ids[1], ids[0]] {
                assert_eq!(admin.outcome(abort(1, id)).await, (0, 0));
                assert_eq!(io.wait(id).await.status, 0x0007);
            }
            drop(admin);
            io.closes().await;

            let (_admin, mut io) = rig.host().await;
            io.ok(read(1, 0, 1)).await;
            assert_eq!(start.elapsed().as_secs_f64().round(), 10.0);
            assert_eq!(rig.disks[0].calls(), ["write 0..10", "read 0..1"]);
        });
    }
}

#[test]
fn the_removal_of_a_namespace_does_not_wait_for_its_throttled_commands() {
    simulate(async {
        let mut rig = limited(limit_namespace, 0, 1).await;
        let ((_admin, mut io), start) = (rig.host().await, Instant::now());
        io.ok(write(1, 0, 8, 1)).await;
        let ids = [(); 3].map(|()| io.send(write(1, 0, 8, 2)));
        assert!(io.is_quiet().await);
        rig.change(|config| config.subsystems[0].namespaces.clear()).await;
        for id in ids {
            assert_eq!(io.wait(id).await.status, 0x400b);
        }
        assert!(start.elapsed() < Duration::from_secs(5));
        assert_eq!(rig.disks[0].calls(), ["write 0..8", "flush"]);
    });
}

#[test]
fn throttled_writes_in_tcp_capsules_keep_their_data_and_are_no_stall() {
    in_real_time(async {
        let mut plan = Plan::tcp().with_tiny_pool();
        plan.limits.stall_timeout = Duration::from_millis(100);
        limit_namespace(&mut plan.config, 0, 1);
        let mut rig = plan.start().await;
        let ((mut admin, mut io), (_other, mut other)) =
            (rig.host().await, rig.port(0).host(OTHER_HOST).await);
        (0..100).for_each(|index| _ = io.send(write(1, u64::from(index) * 16, 16, index)));
        for _ in 0..3 {
            (0..4).for_each(|_| _ = other.send(write(2, 0, 2048, 1)));
            other.drain().await;
            io.ok(write(2, 0, 16, 1)).await;
            admin.ok(keep_alive()).await;
            pause(400).await;
        }
        assert_eq!(rig.disks[0].calls(), ["write 0..16"]);
        rig.change(|config| limit_namespace(config, 0, 0)).await;
        io.drain().await;
        let data = io.ok(read(1, 0, 1600)).await.data;
        assert!((0..).zip(data.chunks(8192)).all(|(index, it)| it == [index; 8192]));
    });
}
