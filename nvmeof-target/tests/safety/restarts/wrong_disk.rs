//! A command that was meant for one disk never reaches another.

use std::sync::Arc;

use nvmeof_backends::Identity;
use nvmeof_target::{Hosts, SubsystemConfig, Uuid};

use super::*;
use crate::commands::*;
use crate::rig::{memory, settle, simulate};

const GONE: Status = lasting(Status::INVALID_NAMESPACE);

fn disks() -> [Model; 3] {
    ["a", "b", "c"].map(Model::named)
}

/// A server whose host has used it, and has then gone without a word.
async fn with_absent_host(namespaces: impl IntoIterator<Item = NamespaceConfig>) -> Server {
    let server = Server::new(namespaces).await;
    drop(server.connect(0, 0).await);
    settle().await;
    server
}

#[test]
fn a_disk_keeps_its_id_when_others_go_come_and_move() {
    simulate(async {
        let [a, b, c] = disks();
        let server = with_absent_host([&a, &b].map(unnumbered)).await;
        let server = server.restart([&c, &b].map(unnumbered)).await;
        let queue = &mut server.connect(0, 0).await.queue;
        let writes = [1, 2, 3].map(|nsid| on(nsid, write(0, 1, nsid.into())));
        assert_eq!(run_all(queue, writes).await, [GONE, OK, OK]);
        let server = server.restart([&c, &b, &a].map(unnumbered)).await;
        assert_eq!(run(&mut server.connect(0, 0).await.queue, write(0, 1, 1)).await, OK);
        assert_eq!([a, b, c].map(|it| it.state().begun.clone()), [[1], [2], [3]]);
    });
}

#[test]
fn a_freed_id_waits_for_every_path_of_its_host() {
    simulate(async {
        let mut server = with_absent_host([unnumbered(&Model::named("first"))]).await;
        let replace = async |server: &mut Server, name| {
            server.rig.change_namespaces(Vec::clear).await;
            let other_path = server.connect(0, 1).await;
            assert_eq!(other_path.controller.namespaces().await.unwrap(), []);
            server.rig.change_namespaces(|it| it.push(unnumbered(&Model::named(name)))).await;
            other_path.controller.shutdown().await.unwrap();
            server.ids()
        };
        assert_eq!(replace(&mut server, "second").await, [2]);
        // The absent path has never known id 2.
        assert_eq!(replace(&mut server, "third").await, [2]);
        server.connect(0, 0).await.controller.namespaces().await.unwrap();
        settle().await;
        assert_eq!(replace(&mut server, "fourth").await, [3]);
        server.connect(0, 0).await.controller.shutdown().await.unwrap();
        assert_eq!(replace(&mut server, "fifth").await, [1]);
    });
}

#[test]
fn a_tool_on_an_absent_host_does_not_speak_for_its_driver() {
    simulate(async {
        let [a, b, _] = disks();
        let mut server = with_absent_host([unnumbered(&a)]).await;
        server.rig.change_namespaces(Vec::clear).await;
        let tool = server.rig.connect(0, 0).await.unwrap();
        tool.namespaces().await.unwrap();
        tool.shutdown().await.unwrap();
        server.rig.change_namespaces(|it| it.push(unnumbered(&b))).await;
        assert_eq!(server.ids(), [2]);
    });
}

#[test]
fn each_change_under_a_held_id_is_down_until_it_is_accepted_or_undone() {
    type Change = fn(&mut NamespaceConfig, &Model);
    let changes: [(&str, Change); 5] = [
        ("other storage", |_, disk| disk.state().identity = Some(Identity::Global("b".into()))),
        ("other storage", |_, disk| disk.state().serial_number = Some("2".into())),
        ("other storage", |it, _| it.backend = memory()),
        ("shrunk from 4194304 to 4096", |_, disk| disk.state().size = 4096),
        ("block size has changed from 512 to 4096", |it, _| it.block_size = Some(4096)),
    ];
    let configure = |disk: &Model| {
        let mut namespace = numbered(1, disk);
        namespace.uuid = Some(Uuid::max());
        namespace
    };
    for (cause, change) in changes {
        simulate(async {
            let old = Model::named("a");
            old.state().serial_number = Some("1".into());
            let new = old.reopened(false);
            let mut changed = configure(&new);
            change(&mut changed, &new);
            let mut server = with_absent_host([configure(&old)]).await;
            for _ in 0..2 {
                server = server.restart([changed.clone()]).await;
                let outage = server.outage().unwrap();
                assert!(outage.contains(cause) && outage.contains("namespace accept"), "{outage}");
                let mut host = server.connect(0, 0).await;
                assert_eq!(run_all(&mut host.queue, writing()).await, [DOWN; 4]);
                assert_eq!(run_all(&mut host.queue, reading()).await, [DOWN; 3]);
                assert_eq!(host.controller.namespaces().await.unwrap(), []);
            }
            assert!(new.state().begun.is_empty());

            let undone = server.restart([configure(&old)]).await;
            assert_eq!(run(&mut undone.connect(0, 0).await.queue, write(0, 1, 1)).await, OK);
            let server = undone.restart([changed.clone()]).await;
            let mut host = server.connect(0, 0).await;
            assert_eq!([server.accept(1).await, server.accept(1).await], [true, false]);
            assert_eq!(host.controller.namespaces().await.unwrap(), [Nsid(1)]);
            assert_eq!(run(&mut host.queue, write_zeroes(0, 1)).await, OK);
            assert_eq!(server.restart([changed]).await.outage(), None);
        });
    }
}

#[test]
fn an_id_that_is_removed_and_set_again_is_judged_without_a_state_directory_too() {
    simulate(async {
        let [a, b, _] = disks();
        let mut rig = Rig::new(a.backend()).await;
        drop(rig.host(0, 0).await);
        settle().await;
        rig.change_namespaces(Vec::clear).await;
        rig.change_namespaces(|it| it.push(numbered(1, &b))).await;
        let host = rig.connect(0, 0).await.unwrap();
        let mut queue = host.open_raw_queue(8, None).await.unwrap();
        assert_eq!(run(&mut queue, write(0, 1, 1)).await, DOWN);
    });
}

#[test]
fn a_host_that_comes_and_goes_while_the_new_disk_is_being_opened_still_counts() {
    simulate(async {
        let [a, b, _] = disks();
        let server = Server::new([numbered(1, &a)]).await;
        let mut config = server.rig.config.clone();
        config.subsystems[0].namespaces[0] = numbered(1, &b);
        b.stall_opens();
        let (applied, ()) = tokio::join!(server.rig.target.apply(config), async {
            settle().await;
            drop(server.connect(0, 0).await);
            b.release();
        });
        applied.unwrap();
        assert_eq!(run(&mut server.connect(0, 0).await.queue, write(0, 1, 1)).await, DOWN);
    });
}

#[test]
fn ordinary_use_needs_no_extra_step() {
    simulate(async {
        let [a, b, c] = disks();
        // No host has seen the first disk, and the second's has said goodbye.
        let server = Server::new([numbered(1, &a)]).await.restart([numbered(1, &b)]).await;
        server.connect(0, 0).await.controller.shutdown().await.unwrap();
        let mut server = server.restart([numbered(1, &c)]).await;
        assert_eq!(server.outage(), None);

        // A connected host has seen the third go.
        let host = server.connect(0, 0).await;
        server.rig.change_namespaces(Vec::clear).await;
        host.controller.namespaces().await.unwrap();
        server.rig.change_namespaces(|it| it.push(numbered(1, &a))).await;
        assert_eq!(server.outage(), None);

        for _ in 0..3 {
            server = server.restart([NamespaceConfig::new(memory())]).await;
            drop(server.connect(0, 0).await);
            assert_eq!((server.ids(), server.outage()), (vec![2], None));
        }
    });
}

#[test]
fn memory_that_holds_data_is_not_moved_under_a_held_id() {
    simulate(async {
        let mut server = with_absent_host([memory(), memory()].map(NamespaceConfig::new)).await;
        server.rig.config.subsystems[0].namespaces.remove(0);
        server.rig.change_namespaces(|it| it[0].nsid = Some(Nsid(1))).await;
        assert!(server.outage().unwrap().contains("other storage"));
    });
}

#[test]
fn a_device_with_no_id_is_doubted_once_another_can_have_taken_its_slot() {
    simulate(async {
        let attached = |attachment: &str| {
            let (disk, slot) = (Model::new(), "slot".into());
            disk.state().identity =
                Some(Identity::Attached { slot, attachment: attachment.into() });
            [unnumbered(&disk)]
        };
        let server = with_absent_host(attached("first")).await;
        let uuid = server.namespaces()[0].uuid;
        let server = server.restart(attached("first")).await;
        assert_eq!(server.outage(), None);
        let server = server.restart(attached("second")).await;
        assert!(server.outage().unwrap().contains("has no id"));
        assert!(server.accept(1).await);
        assert_eq!((server.ids(), server.namespaces()[0].uuid), (vec![1], uuid));
    });
}

#[test]
fn a_disk_whose_path_now_leads_into_another_subsystem_is_not_shown_there() {
    simulate(async {
        let [a, ..] = disks();
        let mut server = with_absent_host([unnumbered(&a)]).await;
        for _ in 0..2 {
            let state = server.end(End::Restart, &mut []).await;
            let mut options = nvmeof_target::Options::default();
            options.workers = nvmeof_target::Workers::Local(1);
            options.state_dir = Some(nvmeof_target::StateDir::open(state.path()).unwrap());
            let (fabric, name) = (MemoryFabric::new(), "nqn.2026-12.example:other");
            let other = SubsystemConfig::new(name.parse().unwrap(), Hosts::Any);
            let port =
                nvmeof_target::PortConfig::new(Arc::new(fabric.clone()), crate::rig::address(0));
            let config = nvmeof_target::Config::default().with_port(port);
            let config = config.with_subsystem(other.with_namespace(unnumbered(&a)));
            let target = nvmeof_target::Target::start(options, config.clone()).await.unwrap();
            server = Server { rig: Rig { fabric, target, config }, state };
            assert!(server.outage().unwrap().contains("in use in nqn.2026-12.example:disks"));
        }
    });
}

#[test]
fn the_hosts_of_a_release_that_kept_no_history_count_as_absent() {
    simulate(async {
        let ([a, b, _], state) = (disks(), tempfile::tempdir().unwrap());
        fs::write(state.path().join("server"), include_str!("../state/server")).unwrap();
        let server = Server::start(state, [&a, &b].map(unnumbered)).await;
        assert_eq!((server.ids(), server.outage()), (vec![1, 2], None));
        assert!(server.restart([numbered(1, &b)]).await.outage().unwrap().contains("earlier host"));
    });
}

#[test]
fn made_up_names_do_not_grow_the_history_or_push_a_holder_out() {
    simulate(async {
        let [a, b, _] = disks();
        let mut rig = Rig::new(a.backend()).await;
        drop(rig.host(0, 0).await);
        rig.change_namespaces(Vec::clear).await;
        for host in 1..1100 {
            drop(rig.connect(host, 0).await.unwrap());
            settle().await;
        }
        rig.change_namespaces(|it| it.push(numbered(1, &b))).await;
        let down = rig.target.monitor().snapshot().subsystems.remove(0).namespaces.remove(0).down;
        assert!(down.unwrap().message.contains("an earlier host"));
    });
}

#[test]
fn a_refused_configuration_writes_no_state() {
    simulate(async {
        let server = Server::new([NamespaceConfig::new(memory())]).await;
        let host = server.rig.host(0, 0).await;
        host.disk.register(1, nvme_proto::nvm::PersistChange::Enable).await.unwrap();
        settle().await;
        let files = || {
            let files = fs::read_dir(server.state.path()).unwrap().map(|it| it.unwrap().path());
            std::collections::BTreeSet::from_iter(files.map(|it| (fs::read(&it).unwrap(), it)))
        };
        let (before, mut config) = (files(), server.rig.config.clone());
        config.subsystems[0].namespaces[0].uuid = Some(server.namespaces()[0].uuid);
        config.subsystems[0].namespaces.push(unnumbered(&Model::named("a")));
        config.ports[1].address = "tcp://127.0.0.1:1".parse().unwrap();
        server.rig.target.apply(config).await.unwrap_err();
        settle().await;
        assert_eq!(files(), before);
    });
}

#[test]
fn nothing_that_cannot_be_recorded_is_done() {
    simulate(async {
        let [a, b, _] = disks();
        let mut server = with_absent_host([numbered(1, &a)]).await;
        let obstacle = server.state.path().join("namespaces.new");
        fs::create_dir(&obstacle).unwrap();
        let mut config = server.rig.config.clone();
        config.subsystems[0].namespaces[0] = numbered(2, &b);
        let error = server.rig.target.apply(config).await.unwrap_err().to_string();
        assert!(error.contains("cannot keep state"), "{error}");
        assert!(server.rig.connect(1, 0).await.is_err());
        // A host that is in the file already needs no write.
        assert_eq!(run(&mut server.connect(0, 0).await.queue, write(0, 1, 1)).await, OK);

        fs::remove_dir(obstacle).unwrap();
        settle().await;
        server.rig.change_namespaces(|it| it[0] = numbered(1, &b)).await;
        assert!(server.outage().is_some());
    });
}
