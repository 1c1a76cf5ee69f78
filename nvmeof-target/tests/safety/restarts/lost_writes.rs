//! A Flush never succeeds for a host whose completed writes may be gone.

use std::io::ErrorKind;
use std::time::Duration;

use nvme_proto::log::{LogId, SmartLog};
use tokio::time::sleep;

use super::*;
use crate::commands::*;
use crate::rig::{host_nqn, settle, simulate};

const LOST: Status = lasting(Status::WRITE_FAULT);

/// A server on which host 0 has a write that is only in the disk's cache.
async fn with_unflushed_write(disk: &Model) -> (Server, Association) {
    let server = Server::new([unnumbered(disk)]).await;
    let mut host = server.connect(0, 0).await;
    assert_eq!(run(&mut host.queue, write(0, 1, 1)).await, OK);
    settle().await;
    assert_eq!(run(&mut host.queue, write(0, 1, 2)).await, OK);
    assert_eq!((disk.durable_value(0), disk.value(0)), (1, 2));
    (server, host)
}

async fn after(how: End, server: Server, disk: &mut Model) -> Server {
    let state = server.end(how, std::slice::from_mut(disk)).await;
    Server::start(state, [unnumbered(disk)]).await
}

async fn flush_of(server: &Server, host: usize) -> Status {
    run(&mut server.connect(host, 0).await.queue, flush()).await
}

async fn unsafe_shutdowns(server: &Server) -> u128 {
    let controller = server.rig.connect(9, 0).await.unwrap();
    controller.log::<SmartLog>(LogId::SMART, Nsid::BROADCAST).await.unwrap().unsafe_shutdowns.get()
}

#[test]
fn after_a_power_cut_the_writer_cannot_flush_and_everyone_else_can() {
    simulate(async {
        let mut disk = Model::named("a");
        let (mut server, _host) = with_unflushed_write(&disk).await;
        for how in [End::PowerCut, End::Restart, End::Crash, End::Reboot] {
            server = after(how, server, &mut disk).await;
            assert_eq!(server.namespaces()[0].lost_writes, [host_nqn(0)]);
            for port in 0..2 {
                let queue = &mut server.connect(0, port).await.queue;
                let durable =
                    [flush(), on(u32::MAX, flush()), fua(write(1, 1, 3)), fua(write_zeroes(1, 1))];
                assert_eq!(run_all(queue, durable).await, [LOST; 4], "{how:?}");
                assert_eq!(run(queue, compare(0, 1, 1)).await, OK);
            }
            assert_eq!(flush_of(&server, 1).await, OK);
            assert_eq!(unsafe_shutdowns(&server).await, 1);
            settle().await;
        }
        assert!(server.accept(1).await);
        assert_eq!(flush_of(&server, 0).await, OK);
    });
}

#[test]
fn each_kind_of_change_counts_as_a_write() {
    for index in 0..writing().len() {
        simulate(async {
            let mut disk = Model::holding(&[1, 0]);
            disk.state().identity = Model::named("a").state().identity.clone();
            let server = Server::new([unnumbered(&disk)]).await;
            let queue = &mut server.connect(0, 0).await.queue;
            let change = || writing().into_iter().nth(index).unwrap();
            assert_eq!(run(queue, change()).await, OK);
            assert_eq!(disk.durable_value(0), 0, "it had no mark yet");
            settle().await;
            assert_eq!(run(queue, change()).await, OK);
            assert_eq!(flush_of(&after(End::PowerCut, server, &mut disk).await, 0).await, LOST);
        });
    }
}

#[test]
fn a_host_starts_afresh_once_it_has_disconnected_all_its_paths() {
    simulate(async {
        let mut disk = Model::named("a");
        let (server, _host) = with_unflushed_write(&disk).await;
        let server = after(End::PowerCut, server, &mut disk).await;
        let (first, mut second) = (server.connect(0, 0).await, server.connect(0, 1).await);
        first.controller.shutdown().await.unwrap();
        assert_eq!(run(&mut second.queue, flush()).await, LOST);
        second.controller.shutdown().await.unwrap();
        assert_eq!(flush_of(&server, 0).await, OK);
        assert_eq!(flush_of(&after(End::Restart, server, &mut disk).await, 0).await, OK);
    });
}

#[test]
fn nothing_is_lost_to_a_crash_or_an_orderly_end() {
    for how in [End::Crash, End::Restart, End::Reboot] {
        simulate(async {
            let mut disk = Model::named("a");
            let (server, _host) = with_unflushed_write(&disk).await;
            let server = after(how, server, &mut disk).await;
            assert_eq!((flush_of(&server, 0).await, disk.durable_value(0)), (OK, 2), "{how:?}");
            assert_eq!(unsafe_shutdowns(&server).await, 0);
        });
    }
}

#[test]
fn a_mark_that_is_not_stored_yet_goes_at_an_orderly_end_too() {
    simulate(async {
        let mut disk = Model::named("a");
        let server = Server::new([unnumbered(&disk)]).await;
        let queue = &mut server.connect(0, 0).await.queue;
        settle().await;
        // After a failure the next try has to wait.
        let obstacle = server.state.path().join("write-intents.new");
        fs::create_dir(&obstacle).unwrap();
        for value in 1..3 {
            assert_eq!(run(queue, write(0, 1, value)).await, OK);
            settle().await;
        }
        fs::remove_dir(obstacle).unwrap();
        assert_eq!(flush_of(&after(End::Reboot, server, &mut disk).await, 0).await, OK);
    });
}

#[test]
fn a_mark_outlives_a_crash_but_not_a_pause_in_writing() {
    for (pause, expected) in [(1, (LOST, 1)), (11, (OK, 2))] {
        for has_crashed in [false, true] {
            simulate(async {
                let mut disk = Model::named("a");
                let (mut server, _host) = with_unflushed_write(&disk).await;
                if has_crashed {
                    server = after(End::Crash, server, &mut disk).await;
                }
                sleep(Duration::from_secs(pause)).await;
                let server = after(End::PowerCut, server, &mut disk).await;
                assert_eq!((flush_of(&server, 0).await, disk.value(0)), expected);
            });
        }
    }
}

#[test]
fn a_write_during_the_flush_that_would_clear_its_mark_keeps_it() {
    simulate(async {
        let mut disk = Model::named("a");
        let (server, mut host) = with_unflushed_write(&disk).await;
        disk.stall_flushes();
        sleep(Duration::from_secs(11)).await;
        assert_eq!(run(&mut host.queue, write(0, 1, 3)).await, OK);
        sleep(Duration::from_secs(11)).await;
        disk.release();
        settle().await;
        let server = after(End::PowerCut, server, &mut disk).await;
        assert_eq!((flush_of(&server, 0).await, disk.value(0)), (LOST, 2));
    });
}

#[test]
fn a_failed_sync_is_not_forgotten_by_a_restart() {
    for how in [End::Restart, End::Crash] {
        simulate(async {
            let mut disk = Model::named("a");
            let (server, _host) = with_unflushed_write(&disk).await;
            disk.state().flush_error = Some(ErrorKind::Other);
            assert_eq!(flush_of(&server, 1).await, LOST);
            settle().await;
            let server = after(how, server, &mut disk).await;
            assert_eq!([flush_of(&server, 0).await, flush_of(&server, 1).await], [LOST, OK]);
        });
    }
}

#[test]
fn every_write_is_durable_without_a_write_cache_or_a_place_for_marks() {
    for has_cache in [false, true] {
        simulate(async {
            let mut disk = Model::named("a");
            let mut namespace = unnumbered(&disk);
            namespace.write_cache = has_cache;
            let server = Server::new([namespace]).await;
            settle().await;
            if has_cache {
                fs::create_dir(server.state.path().join("write-intents.new")).unwrap();
            }
            let queue = &mut server.connect(0, 0).await.queue;
            for value in 1..4 {
                assert_eq!(run(queue, write(0, 1, value)).await, OK);
                assert_eq!(disk.durable_value(0), value);
                sleep(Duration::from_secs(3)).await;
            }
            assert_eq!(flush_of(&after(End::PowerCut, server, &mut disk).await, 0).await, OK);
        });
    }
}
