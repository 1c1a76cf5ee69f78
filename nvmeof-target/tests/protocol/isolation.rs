//! One disk that stalls, dies or is missing hurts no other, and holds up no change.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_target::status::{Outage, OutageKind};
use nvmeof_target::{Error, Hosts, NamespaceConfig, Nsid, Workers};
use tokio::task::spawn_local;
use tokio::time::{Instant, timeout};

use crate::harness::*;

const INACCESSIBLE: u16 = 0x0302;
const MINUTE: Duration = Duration::from_secs(60);

fn served(disk: &Disk, name: &str) -> NamespaceConfig {
    let mut namespace = NamespaceConfig::new(Arc::new(disk.clone()));
    namespace.name = Some(name.to_owned());
    namespace
}

fn missing(name: &str) -> NamespaceConfig {
    let mut namespace = NamespaceConfig::down(Outage::new(OutageKind::Missing, "no such file"));
    namespace.name = Some(name.to_owned());
    namespace
}

/// Each namespace's id, and why it is down.
fn states(rig: &Rig) -> Vec<(u32, Option<OutageKind>)> {
    let namespaces = rig.target.monitor().snapshot().subsystems.remove(0).namespaces;
    namespaces.into_iter().map(|it| (it.nsid.0, it.down.map(|it| it.kind))).collect()
}

/// Each ANA group's id, state and first namespace, where each has one namespace.
async fn ana_groups(admin: &mut Queue) -> Vec<(u64, u8, u64)> {
    let page = admin.ok(log(0x0c, 4096)).await.data;
    let groups = page[16..].chunks(36).take(number(&page, 8, 2) as usize);
    groups.map(|it| (number(it, 0, 4), it[16], number(it, 32, 4))).collect()
}

async fn with_named_disks(disks: &[Disk; 2]) -> Rig {
    let mut plan = Plan::memory();
    plan.subsystem().namespaces = vec![served(&disks[0], "a"), served(&disks[1], "b")];
    plan.start().await
}

#[test]
fn only_the_call_that_removes_a_stalled_disk_waits_for_it() {
    simulate(async {
        let mut rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        rig.disks[0].stall(true);
        io.send(write(1, 0, 8, 1));
        assert!(io.is_quiet().await);
        rig.config.subsystems[0].namespaces.remove(0);
        let removal = spawn_local(rig.target.submit(rig.config.clone()).await.unwrap().wait());

        let start = Instant::now();
        rig.change(|config| config.subsystems[0].hosts = only(OTHER_HOST)).await;
        assert_eq!(start.elapsed(), Duration::ZERO);
        admin.closes().await;
        pause(60_000).await;
        let removing = rig.target.monitor().snapshot().removing;
        assert_eq!(Vec::from_iter(removing.iter().map(|it| it.1.nsid)), [Nsid(1)]);
        assert!(!removal.is_finished());

        rig.disks[0].stall(false);
        removal.await.unwrap().unwrap();
        assert_eq!(rig.disks[0].calls(), ["write 0..8", "flush"]);
        assert!(rig.target.monitor().snapshot().removing.is_empty());
    });
}

#[test]
fn a_disk_that_is_added_again_keeps_its_stalled_write_ahead_of_new_ones() {
    simulate(async {
        let mut rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        rig.disks[0].stall(true);
        io.send(write(1, 0, 8, 1));
        assert!(io.is_quiet().await);
        let first = rig.config.subsystems[0].namespaces.remove(0);
        drop(rig.target.submit(rig.config.clone()).await.unwrap());
        rig.disks[0].open_while_stalled();
        rig.change(|config| config.subsystems[0].namespaces.push(first)).await;
        io.send(write(1, 0, 8, 2));
        assert!(io.is_quiet().await);
        assert_eq!(rig.disks[0].calls(), ["write 0..8"]);
        rig.disks[0].stall(false);
        io.drain().await;
        assert_eq!(io.ok(read(1, 0, 8)).await.data, [2; 4096]);
    });
}

#[test]
fn shutdown_closes_the_ports_and_flushes_the_healthy_disk_beside_a_stalled_one() {
    simulate(async {
        let rig = Rig::start().await;
        let (port, (mut admin, mut io)) = (rig.port(0), rig.host().await);
        io.ok(write(2, 0, 8, 1)).await;
        rig.disks[0].stall(true);
        io.send(write(1, 0, 8, 1));
        assert!(io.is_quiet().await);
        let shutdown = spawn_local(rig.target.shutdown());
        admin.closes().await;
        pause(1).await;
        assert!(port.open(0).await.is_err());
        assert_eq!(rig.disks[1].calls(), ["write 0..8", "flush"]);
        assert!(!shutdown.is_finished());
        rig.disks[0].stall(false);
        shutdown.await.unwrap().unwrap();
    });
}

#[test]
fn a_disk_that_hangs_in_open_holds_up_nothing_and_comes_up_by_itself() {
    simulate(async {
        let (mut rig, slow) = (Rig::start().await, Disk::default());
        let (mut admin, _io) = rig.host().await;
        slow.stall(true);
        rig.config.subsystems[0].namespaces.push(served(&slow, "slow"));
        rig.config.subsystems[0].hosts = only(OTHER_HOST);
        let start = Instant::now();
        let addition = spawn_local(rig.target.submit(rig.config.clone()).await.unwrap().wait());
        admin.closes().await;
        rig.change(|config| config.subsystems[0].hosts = Hosts::Any).await;
        assert!(start.elapsed() < Duration::from_secs(1));
        assert_eq!(states(&rig), [(1, None), (2, None), (3, Some(OutageKind::Stalled))]);
        assert!(!addition.is_finished());

        slow.stall(false);
        addition.await.unwrap().unwrap();
        rig.host().await.1.ok(read(3, 0, 8)).await;
    });
}

#[test]
fn a_disk_that_never_opens_does_not_keep_the_target_from_stopping() {
    simulate(async {
        let (mut rig, hung) = (Rig::start().await, Disk::default());
        hung.stall(true);
        rig.config.subsystems[0].namespaces.push(served(&hung, "hung"));
        drop(rig.target.submit(rig.config.clone()).await.unwrap());
        timeout(MINUTE, rig.target.shutdown()).await.unwrap().unwrap();
    });
}

#[test]
fn a_disk_that_fails_late_is_an_error_and_is_tried_again() {
    simulate(async {
        let (mut rig, late) = (Rig::start().await, Disk::default());
        late.slow_down(Duration::from_secs(3));
        late.fail(Some(ErrorKind::ResourceBusy));
        rig.config.subsystems[0].namespaces.push(served(&late, "late"));
        let error = rig.target.apply(rig.config.clone()).await.unwrap_err();
        assert!(matches!(error, Error::Open { nsid: Nsid(3), .. }), "{error}");
        pause(500).await;
        assert_eq!(states(&rig)[2], (3, Some(OutageKind::InUse)));
        late.fail(None);
        pause(10_000).await;
        assert_eq!(states(&rig)[2], (3, None));
    });
}

#[test]
fn disks_open_side_by_side_and_once_on_each_worker() {
    simulate(async {
        let mut plan = (0..8).fold(Plan::memory(), |plan, _| plan.with_disk());
        plan.workers = Workers::Local(8);
        plan.disks.iter().for_each(|disk| disk.slow_down(Duration::from_millis(100)));
        let start = Instant::now();
        let rig = plan.start().await;
        assert!(start.elapsed() < Duration::from_millis(200));
        rig.target.shutdown().await.unwrap();
        assert!(rig.disks.iter().all(|disk| disk.opens() == 8 && disk.calls() == ["flush"]));
    });
}

#[test]
fn a_backend_that_does_not_answer_is_shown_as_stalled() {
    simulate(async {
        let rig = Rig::start().await;
        let (_admin, mut io) = rig.host().await;
        rig.disks[0].stall(true);
        io.send(flush(1));
        assert!(io.is_quiet().await);
        pause(6000).await;
        assert_eq!(states(&rig), [(1, Some(OutageKind::Stalled)), (2, None)]);
        drop(io);
        pause(60_000).await;
        assert_eq!(states(&rig), [(1, Some(OutageKind::Stalled)), (2, None)]);
        rig.disks[0].stall(false);
        pause(2000).await;
        assert_eq!(states(&rig), [(1, None), (2, None)]);
    });
}

#[test]
fn a_pulled_drive_is_inaccessible_until_it_is_back() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        rig.disks[0].pull(true);
        assert_eq!(io.status(read(1, 0, 8)).await, 0x0300);
        pause(1).await;
        assert_eq!(states(&rig), [(1, Some(OutageKind::Missing)), (2, None)]);
        assert_eq!(io.status(read(1, 0, 8)).await, INACCESSIBLE);
        assert_eq!(ana_groups(&mut admin).await, [(1, 1, 2), (129, 3, 1)]);
        io.ok(read(2, 0, 8)).await;
        rig.disks[0].pull(false);
        pause(2000).await;
        io.ok(read(1, 0, 8)).await;
    });
}

#[test]
fn hosts_keep_a_missing_disk_under_its_id_and_are_told_when_it_is_back() {
    simulate(async {
        let disks = [Disk::named(1), Disk::named(2)];
        let mut rig = with_named_disks(&disks).await;
        let (mut admin, mut io) = rig.host().await;
        let describe = async |admin: &mut Queue| {
            let (ids, list) = (admin.ok(identify(3, 1)).await, admin.ok(identify(2, 0)).await);
            let namespace = admin.ok(identify(0, 1)).await.data;
            (ids.data, list.data, namespace[..16].to_vec(), namespace[104..132].to_vec())
        };
        let before = describe(&mut admin).await;
        rig.change(|config| {
            config.subsystems[0].namespaces[0] = missing("a");
            config.subsystems[0].namespaces.reverse();
        })
        .await;
        assert_eq!(states(&rig), [(1, Some(OutageKind::Missing)), (2, None)]);
        assert_eq!(describe(&mut admin).await, before);
        assert_eq!(io.status(write(1, 0, 8, 1)).await, INACCESSIBLE);

        admin.ok(set_feature(0x0b, 1 << 11)).await;
        let request = admin.send(event_request());
        rig.change(|config| config.subsystems[0].namespaces[1] = served(&disks[0], "a")).await;
        assert_eq!(admin.wait(request).await.result, 0x0c_0302);
        assert_eq!(describe(&mut admin).await, before);
        io.ok(write(1, 0, 8, 1)).await;
    });
}

#[test]
fn another_disk_in_the_place_of_a_missing_one_gets_none_of_its_writes() {
    simulate(async {
        let (disks, other) = ([Disk::named(1), Disk::named(2)], Disk::named(3));
        let mut rig = with_named_disks(&disks).await;
        let (_admin, mut io) = rig.host().await;
        rig.change(|config| config.subsystems[0].namespaces[0] = missing("a")).await;
        let mut namespace = served(&other, "a");
        namespace.nsid = Some(Nsid(1));
        rig.change(|config| config.subsystems[0].namespaces[0] = namespace).await;
        assert_eq!(states(&rig), [(1, Some(OutageKind::Changed)), (2, None)]);
        assert_ne!(io.status(write(1, 0, 8, 1)).await, 0);
        assert!(other.calls().is_empty());
    });
}

#[test]
fn another_disk_under_the_name_of_a_missing_one_is_not_shown_until_it_is_accepted() {
    simulate(async {
        let (disks, other) = ([Disk::named(1), Disk::named(2)], Disk::named(3));
        let mut rig = with_named_disks(&disks).await;
        rig.change(|config| config.subsystems[0].namespaces[0] = missing("a")).await;
        rig.change(|config| config.subsystems[0].namespaces[0] = served(&other, "a")).await;
        rig.change(|_| ()).await;
        assert_eq!(states(&rig), [(1, Some(OutageKind::Changed)), (2, None)]);
        assert!(rig.target.accept(&nqn(SUBSYSTEM), Nsid(1)).await.unwrap());
        assert_eq!(states(&rig), [(1, None), (2, None)]);
    });
}

#[test]
fn a_disk_that_has_never_been_there_is_unseen_and_keeps_its_id() {
    simulate(async {
        let (mut plan, disks) = (Plan::memory(), [Disk::named(1), Disk::named(2)]);
        plan.subsystem().namespaces = vec![missing("a"), served(&disks[1], "b")];
        let mut rig = plan.start().await;
        assert_eq!(number(&rig.admin().await.ok(identify(2, 0)).await.data, 0, 8), 2);
        rig.change(|_| ()).await;
        assert_eq!(states(&rig), [(1, Some(OutageKind::Missing)), (2, None)]);
        rig.change(|config| config.subsystems[0].namespaces[0] = served(&disks[0], "a")).await;
        assert_eq!(states(&rig), [(1, None), (2, None)]);
    });
}
