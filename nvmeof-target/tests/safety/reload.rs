//! What hosts see of a new configuration.

use std::time::Duration;

use nvme_proto::admin::GetLogPage;
use nvme_proto::event::AsyncEvent;
use nvme_proto::log::{AnaLog, ChangedNamespaces, LogId};
use nvme_proto::{Lba, Status};
use nvmeof_backends::Engine;
use nvmeof_host::Controller;
use nvmeof_target::{AnaGroup, AnaState, Config, Hosts, NamespaceConfig, Nsid};
use tokio::time::timeout;

use crate::commands::*;
use crate::model::Model;
use crate::rig::*;

const NO_NAMESPACE: Status = lasting(Status::INVALID_NAMESPACE);
const OPTIMIZED: AnaState = AnaState::OPTIMIZED;

/// What the logs say, for each notice that came.
#[derive(Debug, Default, PartialEq)]
struct News {
    changed: Option<Vec<u32>>,
    paths: Option<Vec<(u32, AnaState, Vec<u32>)>>,
}

async fn news(controller: &Controller) -> News {
    let mut news = News::default();
    while let Ok(event) = timeout(Duration::from_millis(50), controller.next_event()).await {
        if *event.as_ref().unwrap() == AsyncEvent::NAMESPACE_CHANGED {
            let log = controller.log::<ChangedNamespaces>(LogId::CHANGED_NAMESPACES, Nsid::NONE);
            news.changed = log.await.unwrap().namespaces().map(|it| it.map(|id| id.0).collect());
        } else {
            assert_eq!(event.unwrap(), AsyncEvent::ANA_CHANGED);
            let log = controller.read_log(GetLogPage::new(LogId::ANA, Nsid::NONE, 16 << 10)).await;
            let log = log.unwrap();
            let groups = AnaLog::parse(&log).unwrap().groups();
            let groups =
                groups.map(|it| (it.id(), it.state(), it.namespaces().map(|id| id.0).collect()));
            news.paths = Some(groups.collect());
        }
    }
    news
}

/// Lets other tasks run once, where `yield_now` would let them run until they are idle.
async fn next_turn() {
    tokio::task::spawn_local(async {}).await.unwrap();
}

fn only(host: usize) -> Hosts {
    Hosts::Only([host_nqn(host)].into())
}

#[test]
fn a_namespace_that_comes_and_goes_is_announced_to_those_who_see_it() {
    simulate(async {
        let mut rig = Rig::new(memory()).await;
        let (mut sees, mut blind) = (rig.host(0, 0).await, rig.host(1, 0).await);
        let mut added = NamespaceConfig::new(memory());
        (added.ana_group, added.hosts) = (AnaGroup::new(2).unwrap(), only(0));
        let both = vec![(1, OPTIMIZED, vec![1]), (2, OPTIMIZED, vec![2])];
        let came = News { changed: Some(vec![2]), paths: Some(both.clone()) };
        let went = News { changed: Some(vec![2]), paths: Some(both[..1].to_vec()) };

        rig.change_namespaces(|it| it.push(added)).await;
        assert_eq!(news(&sees.controller).await, came);
        assert_eq!(news(&blind.controller).await, News::default());
        assert_eq!(blind.controller.namespaces().await.unwrap(), [NSID]);
        assert_eq!(run(&mut sees.raw, on(2, read(0, 1))).await, OK);
        assert_eq!(run(&mut blind.raw, on(2, read(0, 1))).await, NO_NAMESPACE);

        rig.change(|_| {}).await;
        assert_eq!(news(&sees.controller).await, News::default());

        rig.change_namespaces(|it| it[1].hosts = only(1)).await;
        assert_eq!(news(&sees.controller).await, went);
        assert_eq!(news(&blind.controller).await, came);
        assert_eq!(run(&mut sees.raw, on(2, read(0, 1))).await, NO_NAMESPACE);

        rig.change_namespaces(|it| it.truncate(1)).await;
        assert_eq!(news(&blind.controller).await, went);
        assert_eq!(run(&mut blind.raw, on(2, read(0, 1))).await, NO_NAMESPACE);
    });
}

#[test]
fn an_ana_state_shows_on_its_own_port_with_a_status_that_allows_failover() {
    simulate(async {
        let mut rig = Rig::new(memory()).await;
        let (mut here, mut there) = (rig.host(0, 0).await, rig.host(0, 1).await);
        for (state, status) in [
            (AnaState::NON_OPTIMIZED, OK),
            (AnaState::CHANGE, Status(0x303)),
            (AnaState::INACCESSIBLE, Status(0x302)),
            (OPTIMIZED, OK),
            (AnaState::PERSISTENT_LOSS, Status(0x301)),
        ] {
            rig.change(|it| _ = it.ports[0].ana.insert(AnaGroup::FIRST, state)).await;
            let paths = Some(vec![(1, state, vec![1])]);
            assert_eq!(news(&here.controller).await, News { changed: None, paths });
            assert_eq!(run_all(&mut here.raw, reading()).await, [status; 3]);
            assert_eq!(run_all(&mut here.raw, writing()).await, [status; 4]);
            assert_eq!(news(&there.controller).await, News::default());
            assert_eq!(run(&mut there.raw, read(0, 1)).await, OK);
        }
    });
}

#[test]
fn read_only_stops_every_change_even_one_that_was_waiting() {
    simulate(async {
        let mut rig = Rig::new(memory()).await;
        let mut host = rig.host(0, 0).await;
        let protected = lasting(Status::NAMESPACE_WRITE_PROTECTED);
        rig.fabric.hold(address(0));
        let waiting = send(&mut host.raw, [write(0, 1, 1)]).await;
        settle().await;
        rig.change_namespaces(|it| it[0].read_only = true).await;
        rig.fabric.release(address(0));
        assert_eq!(reap(&mut host.raw, waiting).await, [protected]);
        assert_eq!(news(&host.controller).await, News { changed: Some(vec![1]), paths: None });
        assert!(host.controller.namespace_info(NSID).await.unwrap().read_only);
        assert_eq!(run_all(&mut host.raw, writing()).await, [protected; 4]);
        let fused = pair(compare(0, 1, 0), write(0, 1, 1));
        assert_eq!(run_all(&mut host.raw, fused).await, [protected; 2]);
        assert_eq!(run_all(&mut host.raw, reading()).await, [OK; 3]);
        assert_eq!(run(&mut host.raw, flush()).await, OK);
    });
}

#[test]
fn a_file_that_grew_is_announced_and_usable() {
    on_threads(async {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("disk");
        let mut rig = Rig::new(file(&path, Engine::Auto)).await;
        let (mut host, end) = (rig.host(0, 0).await, DISK_SIZE / 512);
        std::fs::File::options().write(true).open(&path).unwrap().set_len(2 * DISK_SIZE).unwrap();
        assert_eq!(run(&mut host.raw, write(end, 1, 1)).await, lasting(Status::LBA_OUT_OF_RANGE));
        rig.change(|_| {}).await;
        assert_eq!(host.controller.next_event().await.unwrap(), AsyncEvent::NAMESPACE_CHANGED);
        assert_eq!(host.controller.namespace_info(NSID).await.unwrap().blocks, 2 * end);
        assert_eq!(run_all(&mut host.raw, [write(end, 1, 1), compare(0, 1, 0)]).await, [OK; 2]);
    });
}

#[test]
fn a_write_that_waited_does_not_pass_the_end_of_a_disk_that_shrank() {
    simulate(async {
        let model = Model::new();
        let mut rig = Rig::new(model.backend()).await;
        let mut host = rig.host(0, 0).await;
        model.stall(1);
        let writes = send(&mut host.raw, [write(7, 1, 1), write(7, 2, 2)]).await;
        settle().await;
        model.state().size = 8 * 512;
        rig.change(|_| {}).await;
        model.release();
        assert_eq!(reap(&mut host.raw, writes).await, [OK, lasting(Status::LBA_OUT_OF_RANGE)]);
    });
}

#[test]
fn a_removal_waits_for_the_backend_but_not_for_a_host_and_pauses_nothing_else() {
    simulate(async {
        let model = Model::new();
        let mut rig = Rig::new(memory()).await;
        rig.change_namespaces(|it| it.push(NamespaceConfig::new(model.backend()))).await;
        let (mut busy, mut stalls) = (rig.host(0, 0).await, rig.host(1, 1).await);
        model.stall(1);
        rig.fabric.hold(address(1));
        let stored = send(&mut busy.raw, [on(2, write(0, 1, 1))]).await;
        let unfetched = send(&mut stalls.raw, [on(2, write(1, 1, 2))]).await;
        settle().await;

        rig.config.subsystems[0].namespaces.pop();
        let mut removal = std::pin::pin!(rig.target.apply(rig.config.clone()));
        assert!(timeout(Duration::from_secs(3), &mut removal).await.is_err());
        let began = tokio::time::Instant::now();
        busy.disk.write(Lba(0), &filled(5, 1)).await.unwrap();
        assert_eq!(run(&mut rig.host(2, 0).await.raw, compare(0, 1, 5)).await, OK);
        model.release();
        removal.await.unwrap();
        assert_eq!((began.elapsed(), model.durable_value(0)), (Duration::ZERO, 1));
        assert_eq!(reap(&mut busy.raw, stored).await, [OK]);

        // Nor does the stalled write reach another disk that takes the id.
        rig.target.apply(rig.config.clone()).await.unwrap();
        let mut config = rig.config.clone();
        config.subsystems[0].namespaces.push(NamespaceConfig::new(memory()));
        rig.target.apply(config).await.unwrap();
        rig.fabric.release(address(1));
        assert_eq!(reap(&mut stalls.raw, unfetched).await, [NO_NAMESPACE]);
    });
}

#[test]
fn a_host_that_lost_access_is_disconnected_and_told_whether_to_come_back() {
    type Edit = fn(&mut Config);
    let cases: [(Edit, Status); 3] = [
        (|it| it.subsystems[0].hosts = only(1), lasting(Status::CONNECT_INVALID_HOST)),
        (|it| it.ports[0].retired = true, lasting(Status::CONNECT_INVALID_PARAMETERS)),
        (|it| it.ports[0].subsystems = Some([].into()), Status::CONNECT_INVALID_PARAMETERS),
    ];
    for (edit, status) in cases {
        simulate(async {
            let mut rig = Rig::new(memory()).await;
            let (loses, mut keeps) = (rig.host(0, 0).await, rig.host(1, 1).await);
            rig.change(edit).await;
            assert!(matches!(loses.controller.closed().await, nvmeof_host::Error::Transport(_)));
            assert_eq!(refusal(rig.connect(0, 0).await), status);
            assert_eq!(run(&mut keeps.raw, read(0, 1)).await, OK);
        });
    }
}

/// "Invalid namespace" would fail the I/O, where a lost connection makes it try another server.
#[test]
fn a_host_that_loses_its_path_and_its_disk_together_loses_the_path_first() {
    // The read comes ever later, so that some fall within the reload.
    for turns in 0..16 {
        simulate(async {
            let mut rig = Rig::new(memory()).await;
            let mut host = rig.host(0, 0).await;
            let retire = rig.change(|it| {
                it.ports[0].retired = true;
                it.subsystems[0].namespaces.clear();
            });
            let reader = async move {
                for _ in 0..turns {
                    next_turn().await;
                }
                let (entry, data) = read(0, 1);
                host.raw.submit(entry, data).unwrap();
                if let Ok(response) = host.raw.reap().await {
                    assert_eq!(response.completion.status(), OK);
                }
            };
            tokio::join!(retire, tokio::task::spawn_local(reader)).1.unwrap();
        });
    }
}

#[test]
fn a_host_that_connects_while_a_disk_is_being_swapped_writes_nothing_to_the_new_one() {
    simulate(async {
        let (rig, next) = (Rig::new(memory()).await, Model::new());
        let mut config = rig.config.clone();
        config.subsystems[0].namespaces[0].backend = next.backend();
        next.stall_opens();
        let (applied, host) = tokio::join!(rig.target.apply(config), async {
            settle().await;
            let host = rig.host(0, 0).await;
            next.release();
            host
        });
        applied.unwrap();
        assert!(host.disk.write(Lba(0), &filled(1, 1)).await.is_err());
        assert_eq!(run(&mut rig.host(0, 0).await.raw, write(0, 1, 2)).await, OK);
        assert_eq!(next.state().begun, [2]);
    });
}

#[test]
fn a_subsystem_with_1024_namespaces_works() {
    simulate(async {
        let mut rig = Rig::new(memory()).await;
        let mut host = rig.host(0, 0).await;
        let models: Vec<_> = (2..=1024).map(|_| Model::new()).collect();
        let added = models.iter().map(|model| NamespaceConfig::new(model.backend()));
        rig.change_namespaces(|it| it.extend(added)).await;
        let paths = Some(vec![(1, OPTIMIZED, (1..=1024).collect())]);
        assert_eq!(
            news(&host.controller).await,
            News { changed: Some((2..=1024).collect()), paths }
        );
        assert_eq!(host.controller.namespaces().await.unwrap().len(), 1024);
        for (nsid, model) in (2..).zip(&models) {
            assert_eq!(run(&mut host.raw, on(nsid, write(0, 1, nsid.into()))).await, OK);
            assert_eq!(model.state().begun, [u64::from(nsid)]);
        }
    });
}
