//! Asynchronous events.

use crate::harness::*;

const NAMESPACE_CHANGED: u64 = 0x04_0002;

/// Changes what Identify says of a namespace.
async fn touch(rig: &mut Rig, nsid: usize) {
    rig.change(|config| config.subsystems[0].namespaces[nsid - 1].read_only ^= true).await;
}

async fn listening(rig: &Rig) -> Queue {
    let mut admin = rig.admin().await;
    admin.ok(set_feature(0x0b, 0x100)).await;
    admin
}

#[test]
fn a_fifth_request_is_refused() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        let ids = [(); 4].map(|()| admin.send(event_request()));
        assert_eq!(admin.status(event_request()).await, 0x4105);
        assert_eq!(admin.outcome(abort(0, ids[2])).await, (0, 0));
        assert_eq!(admin.wait(ids[2]).await.status, 0x007);
        admin.send(event_request());
        assert!(admin.is_quiet().await);
    });
}

#[test]
fn an_event_is_reported_only_if_enabled_and_waits_for_a_request() {
    simulate(async {
        let mut rig = Rig::start().await;
        let (mut deaf, mut late) = (rig.admin().await, listening(&rig).await);
        deaf.send(event_request());
        touch(&mut rig, 1).await;
        assert!(deaf.is_quiet().await);
        assert_eq!(late.outcome(event_request()).await, (0, NAMESPACE_CHANGED));
    });
}

#[test]
fn an_event_is_masked_until_its_log_is_read_without_rae() {
    simulate(async {
        let mut rig = Rig::start().await;
        let mut admin = listening(&rig).await;
        let [first, second] = [(); 2].map(|()| admin.send(event_request()));
        touch(&mut rig, 2).await;
        assert_eq!(admin.wait(first).await.result, NAMESPACE_CHANGED);

        assert_eq!(admin.ok(peek_log(4, 8)).await.data, [2, 0, 0, 0, 0, 0, 0, 0]);
        touch(&mut rig, 1).await;
        assert!(admin.is_quiet().await);
        assert_eq!(admin.ok(log(4, 8)).await.data, [1, 0, 0, 0, 2, 0, 0, 0]);
        assert_eq!(admin.ok(log(4, 8)).await.data, [0; 8]);
        assert!(admin.is_quiet().await);
        touch(&mut rig, 1).await;
        assert_eq!(admin.wait(second).await.result, NAMESPACE_CHANGED);
    });
}

#[test]
fn a_read_of_a_log_that_fails_clears_nothing() {
    simulate(async {
        let mut rig = Rig::start().await;
        let mut admin = listening(&rig).await;
        touch(&mut rig, 2).await;
        assert_eq!(admin.status(log(4, 4).qword(12, 8192)).await, 0x4002);
        assert_eq!(admin.ok(peek_log(4, 4)).await.data, [2, 0, 0, 0]);
        assert_eq!(admin.outcome(event_request()).await, (0, NAMESPACE_CHANGED));
    });
}

#[test]
fn a_reset_ends_requests_before_it_completes() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = listening(&rig).await;
        for _ in 0..2 {
            let requests = [(); 4].map(|()| admin.send(event_request()));
            assert!(admin.is_quiet().await);
            let reset = admin.send(configure(0));
            for _ in requests {
                assert_eq!(admin.next().await.unwrap().status, 0x008);
            }
            assert_eq!(admin.next().await.unwrap().id, reset);
            admin.ok(configure(ENABLE)).await;
        }
    });
}

/// SPDK's host forgets its requests before it shuts a controller down, and uses their ids again.
#[test]
fn a_shutdown_completes_no_request() {
    simulate(async {
        let mut rig = Rig::start().await;
        let mut admin = listening(&rig).await;
        admin.send(event_request());
        admin.ok(configure(SHUT_DOWN)).await;
        touch(&mut rig, 1).await;
        assert!(admin.is_quiet().await);
    });
}

#[test]
fn requests_are_dropped_when_their_subsystem_is_removed_or_the_target_stops() {
    simulate(async {
        let mut rig = Rig::start().await;
        let mut admin = listening(&rig).await;
        let mut discovery =
            rig.port(0).enabled(Connect { subsystem: DISCOVERY, ..Connect::admin() }).await;
        for _ in 0..4 {
            admin.send(event_request());
            discovery.send(event_request());
        }
        assert!(admin.is_quiet().await);
        rig.change(|config| config.subsystems.clear()).await;
        admin.closes().await;
        assert!(discovery.is_quiet().await);
        rig.target.shutdown().await.unwrap();
        discovery.closes().await;
    });
}
