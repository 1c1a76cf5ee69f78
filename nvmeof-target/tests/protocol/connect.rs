//! Connect: who gets a controller, and what the others are told.

use nvmeof_target::{ControllerId, StaticController};
use nvmeof_transport::memory::MemoryFabric;

use crate::harness::*;

#[test]
fn a_malformed_connect_is_refused_with_the_offset_of_its_fault() {
    simulate(async {
        let rig = Rig::start().await;
        let (good, long) = (Connect::admin(), "n".repeat(224));
        let mut queue = rig.port(0).open(0).await.unwrap();
        for (bad, expected) in [
            (good.command().or(10, 1), (0x4180, 0)),
            (good.command().length(1020), (0x400f, 0)),
            (good.command().length(0), (0x400f, 0)),
            (good.command().length(2048), (0x400f, 0)),
            (Connect { queue: 129, ..good }.command(), (0x4182, 42)),
            (Connect { size: 1, ..good }.command(), (0x4182, 44)),
            (Connect { size: 257, ..good }.command(), (0x4182, 44)),
            (good.command().dword(11, 0xffff), (0x4182, 44)),
            (Connect { controller: 7, ..good }.command(), (0x4182, 0x1_0010)),
            (Connect { controller: 0xfffe, ..good }.command(), (0x4182, 0x1_0010)),
            (Connect { subsystem: "", ..good }.command(), (0x4182, 0x1_0100)),
            (Connect { host: &long, ..good }.command(), (0x4182, 0x1_0200)),
            (Connect { host: "a\nb", ..good }.command(), (0x4182, 0x1_0200)),
            (Connect { queue: 1, subsystem: DISCOVERY, ..good }.command(), (0x4182, 42)),
        ] {
            assert_eq!(queue.outcome(bad).await, expected);
        }
        assert_eq!(queue.outcome(good.command()).await, (0, 1));
    });
}

#[test]
fn only_a_refusal_that_someone_decided_on_has_do_not_retry() {
    simulate(async {
        let mut plan = Plan::memory();
        plan.subsystem().hosts = only(HOST);
        plan.config.ports[1].subsystems = Some([].into());
        let mut rig = plan.start().await;
        let good = Connect::admin();
        let unknown = Connect { subsystem: "nqn.2026-12.example:later", ..good };
        assert_eq!(rig.port(0).attempt(unknown).await, (0x182, 0x1_0100));
        assert_eq!(rig.port(1).attempt(good).await, (0x182, 0x1_0100));
        assert_eq!(rig.port(0).attempt(Connect { host: OTHER_HOST, ..good }).await, (0x4184, 0));
        rig.change(|config| config.ports[0].retired = true).await;
        assert_eq!(rig.port(0).attempt(good).await, (0x4182, 0x1_0100));
    });
}

#[test]
fn commands_before_connect_and_before_enable_are_out_of_sequence() {
    simulate(async {
        let rig = Rig::start().await;
        let mut queue = rig.port(0).open(0).await.unwrap();
        for early in [identify(1, 0), keep_alive(), get_property(0), disconnect(), read(1, 0, 1)] {
            assert_eq!(queue.status(early).await, 0x400c);
        }
        queue.ok(Connect::admin().command()).await;
        for early in [identify(1, 0), log(2, 512), event_request(), Connect::admin().command()] {
            assert_eq!(queue.status(early).await, 0x400c);
        }
        assert_eq!(rig.port(0).attempt(Connect::io(1, 1)).await, (0x00c, 0));
        queue.ok(configure(ENABLE)).await;
        assert_eq!(rig.port(0).attempt(Connect::io(1, 1)).await, (0, 1));
    });
}

#[test]
fn of_two_connects_at_once_one_succeeds() {
    for seed in 0..16 {
        simulate(async {
            let rig = Plan::on(&MemoryFabric::with_seed(seed)).start().await;
            let _first = rig.admin().await;
            for connect in [Connect::admin(), Connect::io(1, 1)] {
                let mut queue = rig.port(0).open(connect.queue).await.unwrap();
                let [a, b] = [(); 2].map(|()| queue.send(connect.command()));
                let mut statuses = [queue.wait(a).await.status, queue.wait(b).await.status];
                statuses.sort();
                assert_eq!(statuses, [0, 0x400c]);
            }
            assert_eq!(rig.admin().await.controller, 3);
        });
    }
}

#[test]
fn connect_must_agree_with_the_transports_handshake() {
    simulate(async {
        let rig = Plan::on(&MemoryFabric::with_seed(1)).start().await;
        let mut queue = rig.port(0).open(1).await.unwrap();
        assert_eq!(queue.outcome(Connect::admin().command()).await, (0x4182, 42));
    });
}

#[test]
fn an_io_queue_cannot_join_the_controller_of_another_host_or_port() {
    simulate(async {
        let rig = Rig::start().await;
        let admin = rig.admin().await;
        let own = Connect::io(admin.controller, 1);
        for (port, stranger) in [
            (0, Connect { host: OTHER_HOST, ..own }),
            (0, Connect { host_id: 0x22, ..own }),
            (0, Connect { controller: 2, ..own }),
            (0, Connect { controller: 0xffff, ..own }),
            (1, own),
        ] {
            assert_eq!(rig.port(port).attempt(stranger).await, (0x182, 0x1_0010));
        }
        assert_eq!(rig.port(0).attempt(own).await, (0, 1));
    });
}

#[test]
fn nqns_are_checked_loosely() {
    simulate(async {
        let mut plan = Plan::memory();
        plan.subsystem().nqn = nqn("blktests-subsystem-1");
        let rig = plan.start().await;
        for host in ["nqn.2014-08.local:nvme:esxi-1", "hostnqn", &"n".repeat(223)] {
            let connect = Connect { host, subsystem: "blktests-subsystem-1", ..Connect::admin() };
            assert_eq!(rig.port(0).attempt(connect).await.0, 0);
        }
    });
}

#[test]
fn controller_ids_stay_in_their_range_and_run_out_without_do_not_retry() {
    simulate(async {
        let mut plan = Plan::memory();
        plan.subsystem().controller_ids = ControllerId(1000)..=ControllerId(1002);
        let rig = plan.start().await;
        assert_eq!(rig.admin().await.controller, 1000);
        pause(1).await;
        // The id that has just been freed is the last to be used again.
        let held = [rig.admin().await, rig.admin().await, rig.admin().await];
        assert_eq!(held.each_ref().map(|admin| admin.controller), [1001, 1002, 1000]);
        assert_eq!(rig.port(0).attempt(Connect::admin()).await, (0x181, 0));
        drop(held);
        pause(1).await;
        assert_eq!(rig.admin().await.controller, 1001);
    });
}

#[test]
fn a_static_controller_is_kept_for_its_host_and_port() {
    simulate(async {
        let mut plan = Plan::memory();
        let mut tied = StaticController::new(ControllerId(2), nqn(HOST));
        tied.port = Some(plan.config.ports[1].address);
        plan.subsystem().static_controllers =
            vec![StaticController::new(ControllerId(1), nqn(HOST)), tied];
        let rig = plan.start().await;
        let asking = |controller| Connect { controller, ..Connect::admin() };

        let stranger = Connect { host: OTHER_HOST, ..asking(1) };
        assert_eq!(rig.port(0).attempt(stranger).await, (0x4182, 0x1_0010));
        assert_eq!(rig.port(0).attempt(asking(2)).await, (0x4182, 0x1_0010));
        let mut dynamic = rig.admin().await;
        assert_eq!((dynamic.controller, dynamic.ok(identify(1, 0)).await.data[1802]), (3, 0));

        let mut first = rig.port(0).enabled(asking(1)).await;
        assert_eq!((first.controller, first.ok(identify(1, 0)).await.data[1802]), (1, 1));
        assert_eq!(rig.port(1).attempt(asking(1)).await, (0x181, 0));
        assert_eq!(rig.port(1).attempt(asking(0xfffe)).await, (0, 2));
        rig.port(0).connect(Connect::io(1, 1)).await.ok(read(1, 0, 1)).await;
    });
}
