//! A Connect in a host's name takes nothing from that host.

use nvmeof_target::{ControllerId, StaticController};
use tokio::time::Instant;

use crate::rig::*;

#[test]
fn impostors_use_up_no_controller_id_and_are_not_shown() {
    simulate(async {
        let rig = Rig::start_with(|config| {
            let subsystem = &mut config.subsystems[0];
            subsystem.controller_ids = ControllerId(1)..=ControllerId(2);
            subsystem.static_controllers.push(StaticController::new(ControllerId(2), nqn(HOST)));
        });
        let rig = rig.await;
        let connects = [0xffff, 2].map(|controller| Connect { controller, ..Connect::admin() });
        let mut impostors = Vec::new();
        for connect in connects.repeat(5) {
            impostors.push(rig.plain().apply(connect, ATR).await);
        }
        assert_eq!(rig.controllers(), [""; 0]);
        let dynamic = rig.plain().pass(connects[0], &Keys::right()).await;
        let fixed = rig.plain().pass(connects[1], &Keys::right()).await;
        assert_eq!((dynamic.controller, fixed.controller), (1, 2));

        // Even with the key, who comes second to an id does not get it.
        for late in &mut impostors[..2] {
            let mut host = Keys::right().start();
            late.step(&mut host).await;
            late.ok(send(host.next_message().unwrap())).await;
            assert_eq!(late.status(receive(4096)).await, 0x181);
            late.closes().await;
        }
        drop(impostors);
        pause(1).await;
        assert_eq!(rig.controllers().len(), 2);
    });
}

#[test]
fn hosts_that_connect_together_are_offered_different_ids() {
    simulate(async {
        let rig = Rig::start().await;
        let mut first = rig.plain().apply(Connect::admin(), ATR).await;
        let second = rig.plain().pass(Connect::admin(), &Keys::right()).await;
        first.authenticate(&Keys::right()).await.unwrap();
        assert_eq!((first.controller, second.controller), (1, 2));
    });
}

#[test]
fn an_impostor_takes_no_queue_id() {
    simulate(async {
        let rig = Rig::start().await;
        let (admin, mut first) = rig.plain().host_with(&Keys::right()).await;
        let connect = |queue| Connect::io(admin.controller, queue);
        let path = rig.plain();
        let impostors = [path.apply(connect(1), ATR).await, path.apply(connect(2), ATR).await];
        assert_eq!(rig.controllers(), ["1 dhchap (sha256, null, one-way)"]);
        let mut second = path.pass(connect(2), &Keys::right()).await;
        drop(impostors);
        pause(1).await;
        assert_eq!(rig.controllers(), ["2 dhchap (sha256, null, one-way)"]);
        first.works().await;
        second.works().await;
    });
}

#[test]
fn an_impostor_does_not_keep_a_dead_host_alive() {
    simulate(async {
        let rig = Rig::start().await;
        let connect = Connect { keep_alive: 4000, ..Connect::admin() };
        let mut admin = rig.plain().pass(connect, &Keys::right()).await;
        admin.ok(configure(ENABLE)).await;
        let mut impostor = rig.plain().apply(Connect::io(admin.controller, 1), ATR).await;
        let start = Instant::now();
        while !rig.controllers().is_empty() {
            assert_eq!(impostor.status(flush(1)).await, 0x4191);
            pause(1).await;
        }
        assert!((4..=6).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    });
}
