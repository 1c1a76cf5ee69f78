//! What the monitor reports equals what hosts did.

use std::time::Duration;

use nvme_proto::{Lba, Status};
use nvmeof_target::status::{Activity, Fault, Operation, Snapshot};
use nvmeof_target::{NamespaceConfig, Nsid};
use nvmeof_transport::memory::MemoryFabric;

use crate::commands::{
    BLOCK, compare, discard, flush, fua, on, read, reap, run, run_all, send, write,
};
use crate::rig::{DISK_SIZE, Rig, address, host_nqn, memory, settle, simulate, subsystem_nqn};

fn counts(activity: &Activity) -> Vec<(u64, u64, u64)> {
    activity.iter().map(|(_, it)| (it.commands, it.bytes / BLOCK as u64, it.errors)).collect()
}

fn faults(snapshot: &Snapshot) -> Vec<(Fault, u64)> {
    snapshot.faults.iter().copied().filter(|&(_, count)| count > 0).collect()
}

#[test]
fn each_host_is_counted_by_operation_through_reconnects_and_reloads() {
    simulate(async {
        let mut rig = Rig::new(memory()).await;
        let (mut first, mut second) = (rig.host(0, 0).await, rig.host(1, 1).await);
        let mixed = [write(0, 8, 1), read(0, 2), fua(write(8, 512, 2)), read(8, 1), flush()];
        assert_eq!(run_all(&mut first.raw, mixed).await, [Status::SUCCESS; 5]);
        let failing = [read(DISK_SIZE, 1), compare(0, 1, 9), on(7, read(0, 1))];
        assert!(run_all(&mut second.raw, failing).await.iter().all(|it| !it.is_success()));
        run(&mut second.raw, discard(&[100])).await;

        drop(first);
        rig.change_namespaces(|all| all[0].read_only = true).await;
        rig.host(0, 1).await.disk.read(Lba(0), 4).await.unwrap();

        let snapshot = rig.target.monitor().snapshot();
        let [namespace] = &snapshot.subsystems[0].namespaces[..] else { panic!("{snapshot:?}") };
        let hosts: Vec<_> =
            namespace.hosts.iter().map(|it| (it.host.clone(), counts(&it.activity))).collect();
        let expected = [
            (Some(host_nqn(0)), vec![(3, 7, 0), (2, 520, 0), (1, 0, 0), (0, 0, 0)]),
            (Some(host_nqn(1)), vec![(0, 0, 1), (0, 0, 0), (0, 0, 0), (1, 0, 1)]),
        ];
        assert_eq!(hosts, expected);
        assert_eq!(counts(&namespace.activity())[0], (3, 7, 1));
        assert_eq!(faults(&snapshot), [(Fault::Miscompare, 1), (Fault::InvalidIo, 2)]);
        assert_eq!(snapshot.connections_accepted, 9);
    });
}

#[test]
fn latency_includes_the_wait_for_data_and_buffers() {
    simulate(async {
        let rig = Rig::new(memory()).await;
        let mut host = rig.host(0, 0).await;
        let delay = Duration::from_millis(100);
        rig.fabric.hold(address(0));
        let ids = send(&mut host.raw, [0, 1, 2].map(|at| write(at * 2048, 2048, 1))).await;
        tokio::time::sleep(delay).await;
        rig.fabric.release(address(0));
        reap(&mut host.raw, ids).await;

        let snapshot = rig.target.monitor().snapshot();
        let latency = snapshot.subsystems[0].namespaces[0].activity().of(Operation::Write).latency;
        let used: Vec<_> = latency.buckets().filter(|&(_, count)| count > 0).collect();
        assert_eq!(used, [(Some(Duration::from_micros(1 << 17)), 3)]);
        assert!((3 * delay..4 * delay).contains(&latency.total()), "{latency:?}");
        assert_eq!(snapshot.buffers.waits, 2);
        assert!((2 * delay..3 * delay).contains(&snapshot.buffers.waited), "{snapshot:?}");
    });
}

#[test]
fn hosts_beyond_the_limit_share_one_row_until_a_namespace_makes_room() {
    simulate(async {
        let namespaces = (0..128).map(|_| NamespaceConfig::new(memory()));
        let mut rig = Rig::start(MemoryFabric::new(), namespaces, None).await.unwrap();
        for number in 0..34 {
            let mut host = rig.host(number, 0).await;
            for nsid in 1..=128 {
                run(&mut host.raw, on(nsid, read(0, 1))).await;
            }
        }
        let rows = |rig: &Rig| rig.target.monitor().snapshot().subsystems[0].namespaces[0].clone();
        let full = rows(&rig);
        assert_eq!((full.nsid, full.hosts.len(), &full.hosts[0].host), (Nsid(1), 33, &None));
        assert_eq!(counts(&full.hosts[0].activity)[0], (2, 2, 0));

        rig.change_namespaces(|all| all.truncate(1)).await;
        rig.host(40, 0).await.disk.read(Lba(0), 1).await.unwrap();
        assert!(rows(&rig).hosts.iter().any(|row| row.host == Some(host_nqn(40))));
    });
}

#[test]
fn one_host_can_be_disconnected() {
    simulate(async {
        let rig = Rig::new(memory()).await;
        let hosts = [rig.host(0, 0).await, rig.host(0, 1).await, rig.host(1, 0).await];
        let monitor = rig.target.monitor();
        let connected = || {
            let controllers = monitor.snapshot().subsystems.remove(0).controllers;
            controllers.into_iter().map(|it| (it.host, it.io_queues)).collect::<Vec<_>>()
        };
        assert_eq!(connected(), [0, 0, 1].map(|number| (host_nqn(number), 2)));

        assert_eq!(rig.target.disconnect(&host_nqn(0), Some(&host_nqn(0))), 0);
        assert_eq!(rig.target.disconnect(&host_nqn(0), Some(&subsystem_nqn())), 2);
        settle().await;
        assert_eq!(connected(), [(host_nqn(1), 2)]);
        assert!(hosts[1].disk.read(Lba(0), 1).await.is_err());
        hosts[2].disk.read(Lba(0), 1).await.unwrap();

        rig.stop().await;
        assert!(monitor.snapshot().subsystems.is_empty());
    });
}
