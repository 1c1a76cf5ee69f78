//! Choosing paths, and what is sent again.

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::admin::{AdminCommand, CrossControllerReset};
use nvme_proto::event::AsyncEvent;
use nvme_proto::identify::{Cns, ControllerAttributes, WriteCache};
use nvme_proto::log::{AnaState, LogId};
use nvme_proto::{ControllerId, Lba, Nsid, Status};
use nvmeof_host::{Error, Multipath, MultipathOptions, PathState};
use nvmeof_transport::memory::MemoryFabric;
use tokio::time::{Instant, sleep, timeout};
use zerocopy::IntoBytes;

use crate::mock::{Answer, CONTROLLER, Mock, namespace, options, run, subsystem};

const SECOND: Duration = Duration::from_secs(1);

async fn two_targets() -> [Mock; 2] {
    let fabric = MemoryFabric::with_seed(2);
    [Mock::on(&fabric).await, Mock::on(&fabric).await]
}

async fn connect([a, b]: &[Mock; 2]) -> Result<Multipath, Error> {
    let (fabric, options) = (Arc::new(a.fabric.clone()), MultipathOptions::new(options()));
    Multipath::connect(fabric, &[a.address, b.address], &subsystem(), Nsid(1), &options).await
}

fn counts(mocks: &[Mock; 2]) -> [usize; 2] {
    mocks.each_ref().map(|mock| mock.io().len())
}

#[test]
fn the_optimized_path_is_preferred_as_notices_move_it() {
    run(async {
        let mocks = two_targets().await;
        mocks[0].state().ana = AnaState::NON_OPTIMIZED;
        let paths = connect(&mocks).await.unwrap();
        paths.namespace().flush().await.unwrap();
        assert_eq!(counts(&mocks), [0, 1]);

        mocks[1].state().ana = AnaState::INACCESSIBLE;
        mocks[1].notify(AsyncEvent::ANA_CHANGED);
        sleep(SECOND).await;
        paths.namespace().flush().await.unwrap();
        assert_eq!(counts(&mocks), [1, 1]);
    });
}

#[test]
fn a_path_status_moves_even_a_fused_command_unless_it_forbids_that() {
    run(async {
        let mocks = two_targets().await;
        let paths = connect(&mocks).await.unwrap();
        mocks[0].state().ana = AnaState::CHANGE;
        paths.namespace().compare_and_write(Lba(0), &[0; 512], &[1; 512]).await.unwrap();
        assert_eq!(counts(&mocks), [2, 2]);

        mocks[0].state().ana = AnaState::OPTIMIZED;
        for status in [Status::ANA_INACCESSIBLE.with_do_not_retry(), Status::WRITE_FAULT] {
            sleep(5 * SECOND).await;
            mocks[0].script(move |seen| seen.is_io().then_some(Answer::Fail(status)));
            assert_eq!(paths.namespace().flush().await.unwrap_err().status(), Some(status));
        }
        assert_eq!(counts(&mocks), [4, 2]);
    });
}

#[test]
fn after_a_lost_connection_reads_move_at_once_and_writes_after_the_fence() {
    run(async {
        let mocks = two_targets().await;
        let paths = connect(&mocks).await.unwrap();
        mocks[0].script(|seen| seen.is_io().then_some(Answer::HangUp));
        let start = Instant::now();
        assert_eq!(paths.namespace().read(Lba(5), 1).await.unwrap()[0], 5);
        assert!(start.elapsed() < SECOND);

        sleep(2 * SECOND).await;
        let start = Instant::now();
        let recover = async {
            sleep(SECOND).await;
            mocks[0].script(|_| None);
        };
        let (written, ()) = tokio::join!(paths.namespace().write(Lba(5), &[6; 512]), recover);
        written.unwrap();
        assert!(start.elapsed() >= 10 * SECOND);
        assert_eq!((counts(&mocks), &mocks[0].io()[2].data[..]), ([3, 1], &[6; 512][..]));
    });
}

/// The whole seconds that two writes take when the first path is lost under them.
async fn seconds_to_fail_over(mocks: &[Mock; 2]) -> u64 {
    let paths = connect(mocks).await.unwrap();
    let (disk, start) = (paths.namespace(), Instant::now());
    mocks[0].script(|seen| seen.is_io().then_some(Answer::HangUp));
    mocks[0].fabric.set_reachable(mocks[0].address, false);
    tokio::try_join!(disk.write(Lba(0), &[1; 512]), disk.write(Lba(1), &[1; 512])).unwrap();
    start.elapsed().as_secs()
}

#[test]
fn the_fence_allows_for_the_controllers_timer_and_quiesce_time() {
    for (is_traffic_based, kas, cqt, seconds) in
        [(false, 10, 0, 10), (true, 10, 0, 15), (false, 10, 7000, 17), (true, 40, 2000, 26)]
    {
        run(async {
            let mocks = two_targets().await;
            let mut identity = mocks[0].state().identity;
            if is_traffic_based {
                identity.ctratt.set(ControllerAttributes::TRAFFIC_BASED_KEEP_ALIVE);
            }
            (identity.kas, identity.cqt) = (kas.into(), cqt.into());
            mocks[0].state().identity = identity;
            assert_eq!(seconds_to_fail_over(&mocks).await, seconds);
        });
    }
}

#[test]
fn only_a_cross_controller_reset_that_succeeds_ends_the_fence_early() {
    let name = CrossControllerReset::new(ControllerId(CONTROLLER), 9, 0x1234_5678_9abc);
    let is_reset = move |command| command == AdminCommand::CrossControllerReset(name);
    // The reset's result, its status in the log after three seconds, and how long the writes take.
    for (result, status, seconds) in
        [(Some(1), 0, 0), (Some(0), 1, 3), (Some(0), 0, 10), (Some(0), 2, 10), (None, 1, 10)]
    {
        run(async {
            let (mocks, start) = (two_targets().await, Instant::now());
            mocks[0].state().identity.ciu = name.ciu;
            mocks[0].state().identity.cirn = name.cirn.into();
            mocks[1].state().identity.ccrl = 1;
            let refusal = Status::INVALID_FIELD.with_do_not_retry();
            mocks[1].script(move |seen| match seen.admin()? {
                it if is_reset(it) => Some(result.map_or(Answer::Fail(refusal), Answer::Result)),
                AdminCommand::GetLogPage(it) if it.log == LogId::CROSS_CONTROLLER_RESET => {
                    let status = if start.elapsed() < 3 * SECOND { 0 } else { status };
                    let other = [CONTROLLER as u8, 0, 8, 0, 0xff, 0xff, 1, 3];
                    let own = [CONTROLLER as u8, 0, 9, 0, 0xff, 0xff, status, 3];
                    let mut page = [[2, 0, 0, 0, 0, 0, 0, 0], other, own].concat();
                    page.resize(4096, 0);
                    Some(Answer::Data(page))
                }
                _ => None,
            });
            assert_eq!(seconds_to_fail_over(&mocks).await, seconds, "{result:?}, {status}");
            let sent = mocks[1].state().seen.clone();
            assert_eq!(sent.iter().filter(|it| it.admin().is_some_and(is_reset)).count(), 1);
        });
    }
}

#[test]
fn a_fused_command_with_an_unknown_outcome_is_not_replayed() {
    run(async {
        let mocks = two_targets().await;
        let paths = connect(&mocks).await.unwrap();
        mocks[0].script(|seen| seen.is_io().then_some(Answer::HangUp));
        let outcome = paths.namespace().compare_and_write(Lba(0), &[0; 512], &[1; 512]).await;
        assert!(matches!(outcome, Err(Error::OutcomeUnknown(_))), "{outcome:?}");
        assert_eq!(counts(&mocks)[1], 0);
    });
}

#[test]
fn another_disk_is_never_used() {
    run(async {
        let mocks = two_targets().await;
        mocks[0].state().uuid = [2; 16];
        assert!(matches!(connect(&mocks).await, Err(Error::DifferentDisk(_))));

        mocks[0].fabric.set_reachable(mocks[0].address, false);
        let paths = connect(&mocks).await.unwrap();
        mocks[0].fabric.set_reachable(mocks[0].address, true);
        sleep(5 * SECOND).await;
        paths.namespace().flush().await.unwrap();
        assert_eq!(counts(&mocks), [0, 1]);
        assert!(matches!(paths.paths()[0].1, PathState::Reconnecting(Error::DifferentDisk(_))));
    });
}

#[test]
fn a_command_waits_for_a_path_but_not_for_ever() {
    run(async {
        let mocks = two_targets().await;
        let (paths, fabric) = (connect(&mocks).await.unwrap(), &mocks[0].fabric);
        for mock in &mocks {
            fabric.set_reachable(mock.address, false);
            fabric.cut(mock.address);
        }
        let mend = async {
            sleep(90 * SECOND).await;
            fabric.set_reachable(mocks[1].address, true);
        };
        let flushes = async { [paths.namespace().flush().await, paths.namespace().flush().await] };
        assert!(matches!(tokio::join!(flushes, mend).0, [Err(Error::NoPath(_)), Ok(())]));

        // The log says optimized, and every command is refused.
        mocks[1].script(|seen| seen.is_io().then_some(Answer::Fail(Status::ANA_TRANSITION)));
        let error = paths.namespace().flush().await.unwrap_err();
        assert_eq!(error.status(), Some(Status::ANA_TRANSITION));
        assert!(counts(&mocks)[1] < 1500);
    });
}

#[test]
fn a_final_refusal_or_a_shutdown_ends_reconnecting() {
    run(async {
        let mocks = two_targets().await;
        let paths = connect(&mocks).await.unwrap();
        mocks[0].script(|_| Some(Answer::Fail(Status::CONNECT_INVALID_HOST.with_do_not_retry())));
        mocks[0].fabric.cut(mocks[0].address);
        sleep(5 * SECOND).await;
        assert!(matches!(paths.paths()[0].1, PathState::Retired(Error::Refused(_))));

        paths.shutdown().await.unwrap();
        let (start, seen) = (Instant::now(), mocks.each_ref().map(|mock| mock.state().seen.len()));
        assert!(paths.namespace().flush().await.is_err() && start.elapsed().is_zero());
        sleep(60 * SECOND).await;
        assert_eq!(seen, mocks.each_ref().map(|mock| mock.state().seen.len()));
    });
}

#[test]
fn dropping_it_closes_every_path() {
    run(async {
        let mocks = two_targets().await;
        drop(connect(&mocks).await.unwrap());
        sleep(SECOND).await;
        assert!(mocks.iter().all(|mock| mock.state().open_queues == 0));
    });
}

async fn two_targets_with_caches() -> [Mock; 2] {
    let mocks = two_targets().await;
    mocks.iter().for_each(|mock| mock.state().identity.vwc = WriteCache::PRESENT);
    mocks
}

/// Breaks the connections, and waits until they have been made again.
async fn cut(mocks: &[Mock]) {
    mocks.iter().for_each(|mock| mock.fabric.cut(mock.address));
    sleep(5 * SECOND).await;
}

#[test]
fn after_what_may_be_a_restart_flushes_fail_until_the_loss_is_accepted() {
    run(async {
        let mocks = two_targets_with_caches().await;
        let paths = connect(&mocks).await.unwrap();
        let disk = paths.namespace();
        disk.write(Lba(0), &[1; 512]).await.unwrap();
        cut(&mocks).await;
        assert_eq!(paths.reconnections(), 2);
        for _ in 0..2 {
            assert!(matches!(disk.flush().await, Err(Error::WritesLost)));
            disk.write(Lba(1), &[1; 512]).await.unwrap();
        }
        paths.accept_lost_writes();
        disk.flush().await.unwrap();
    });
}

#[test]
fn a_path_that_has_not_noticed_a_restart_vouches_for_nothing() {
    run(async {
        let mocks = two_targets_with_caches().await;
        let paths = connect(&mocks).await.unwrap();
        paths.namespace().write_zeroes(Lba(0), 1, false).await.unwrap();
        mocks[1].script(|_| Some(Answer::Never));
        mocks[0].fabric.cut(mocks[0].address);
        sleep(2 * SECOND).await;
        assert_eq!((paths.reconnections(), paths.controllers().len()), (1, 2));
        assert!(matches!(paths.namespace().flush().await, Err(Error::WritesLost)));
    });
}

#[test]
fn a_restart_fails_no_flush_if_nothing_was_only_in_a_cache() {
    run(async {
        for mocks in [two_targets_with_caches().await, two_targets().await] {
            let paths = connect(&mocks).await.unwrap();
            let disk = paths.namespace();
            disk.write(Lba(0), &[1; 512]).await.unwrap();
            if mocks[0].state().identity.vwc == WriteCache::PRESENT {
                disk.flush().await.unwrap();
            }
            disk.write_fua(Lba(0), &[1; 512]).await.unwrap();
            cut(&mocks).await;
            disk.flush().await.unwrap();
        }
    });
}

#[test]
fn losing_the_paths_one_at_a_time_fails_no_flush() {
    run(async {
        let mocks = two_targets_with_caches().await;
        let paths = connect(&mocks).await.unwrap();
        paths.namespace().write(Lba(0), &[1; 512]).await.unwrap();
        for index in [0, 1, 0] {
            cut(&mocks[index..=index]).await;
        }
        assert_eq!(paths.reconnections(), 3);
        paths.namespace().flush().await.unwrap();
    });
}

#[test]
fn the_size_follows_the_target() {
    run(async {
        let mocks = two_targets().await;
        let paths = connect(&mocks).await.unwrap();
        let (changed, mut grown) = (paths.changed(), namespace());
        grown.nsze.set(4096);
        mocks[0].script(move |seen| match seen.admin()? {
            AdminCommand::Identify(it) if it.cns == Cns::NAMESPACE => {
                Some(Answer::Data(grown.as_bytes().to_vec()))
            }
            _ => None,
        });
        mocks[0].notify(AsyncEvent::NAMESPACE_CHANGED);
        changed.await;
        assert_eq!((paths.namespace().info().blocks, paths.namespace().blocks()), (2048, 4096));
    });
}

#[test]
fn it_can_start_by_name_while_the_target_is_down() {
    run(async {
        let mock = Mock::new().await;
        mock.fabric.set_reachable(mock.address, false);
        let url = format!("loop://localhost:{}", mock.address.socket().port()).parse().unwrap();
        let (fabric, options) = (Arc::new(mock.fabric.clone()), MultipathOptions::new(options()));
        let connecting = Multipath::start(fabric, &[url], &subsystem(), Nsid(1), &options);
        assert!(timeout(30 * SECOND, connecting.ready()).await.is_err());
        assert!(matches!(connecting.paths()[0].1, PathState::Reconnecting(_)));

        mock.fabric.set_reachable(mock.address, true);
        let paths = connecting.ready().await.unwrap();
        assert_eq!(paths.namespace().read(Lba(5), 1).await.unwrap()[0], 5);
        assert_eq!((paths.paths()[0].0, paths.reconnections()), (mock.address, 0));
    });
}

#[test]
fn starting_fails_once_every_path_is_refused_for_good() {
    run(async {
        let mock = Mock::new().await;
        mock.script(|_| Some(Answer::Fail(Status::CONNECT_INVALID_HOST.with_do_not_retry())));
        let (fabric, options) = (Arc::new(mock.fabric.clone()), MultipathOptions::new(options()));
        let urls = [mock.address.into()];
        let connecting = Multipath::start(fabric, &urls, &subsystem(), Nsid(1), &options);
        assert!(connecting.ready().await.unwrap_err().is(Status::CONNECT_INVALID_HOST));
    });
}
