//! Properties, enable, reset, shutdown and keep-alive.

use std::io::ErrorKind;

use tokio::time::Instant;

use crate::harness::*;

#[test]
fn properties_have_their_values_and_sizes() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.port(0).connect(Connect::admin()).await;
        for (offset, value) in
            [(0, 0x0800_0820_0f01_00ff), (0x08, 0x2_0000), (0x14, 0), (0x1c, 0), (0x68, 15)]
        {
            assert_eq!(admin.outcome(get_property(offset)).await, (0, value), "{offset:#x}");
        }
        for bad in [
            get_property(0).dword(10, 0),
            get_property(8).dword(10, 1),
            get_property(8).dword(10, 2),
            get_property(0x15),
            get_property(0x20),
            configure(1).dword(11, 0x1c),
            configure(1).dword(10, 1),
        ] {
            assert_eq!(admin.status(bad).await, 0x4002);
        }
        // As Linux enables it: with all command sets.
        admin.ok(configure(ENABLE | 6 << 4)).await;
        assert_eq!(admin.ok(get_property(0x14)).await.result, 0x0046_0061);
        assert_eq!(admin.ok(controller_status()).await.result, 1);
    });
}

#[test]
fn a_bad_configuration_is_fatal_until_a_reset() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.port(0).connect(Connect::admin()).await;
        for bad in [ENABLE | 1 << 4, ENABLE | 1 << 7, ENABLE | 1 << 11, 0x0047_0001, 0x0056_0001] {
            admin.ok(configure(bad)).await;
            assert_eq!(admin.ok(controller_status()).await.result, 2, "{bad:#x}");
            assert_eq!(admin.status(identify(1, 0)).await, 0x400c);
            admin.ok(configure(0)).await;
            assert_eq!(admin.ok(controller_status()).await.result, 0);
        }
        admin.ok(configure(ENABLE)).await;
        admin.ok(identify(1, 0)).await;
    });
}

#[test]
fn a_reset_closes_io_queues_and_restores_features() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        admin.ok(set_feature(0x06, 0)).await;
        admin.ok(set_feature(0x0b, 0x100)).await;
        admin.ok(configure(ENABLE - 1)).await;
        io.closes().await;
        assert_eq!(admin.ok(controller_status()).await.result, 0);
        assert_eq!(admin.status(identify(1, 0)).await, 0x400c);

        admin.ok(configure(ENABLE)).await;
        assert_eq!(admin.ok(get_feature(0x06)).await.result, 1);
        assert_eq!(admin.ok(get_feature(0x0b)).await.result, 0);
        rig.port(0).connect(Connect::io(1, 1)).await.ok(read(1, 0, 1)).await;
    });
}

#[test]
fn a_shutdown_completes_when_every_namespace_is_flushed() {
    for (value, status) in
        [(SHUT_DOWN, 0b1001), (ENABLE | 2 << 14, 0b1001), (SHUT_DOWN - 1, 0b1000)]
    {
        simulate(async {
            let rig = Rig::start().await;
            let (mut admin, mut io) = rig.host().await;
            rig.disks[1].stall(true);
            admin.send(configure(value));
            io.closes().await;
            assert_eq!(admin.ok(controller_status()).await.result & 0b1100, 0b0100);
            rig.disks[1].stall(false);
            admin.drain().await;
            assert_eq!(admin.ok(controller_status()).await.result, status);
            assert_eq!([rig.disks[0].calls(), rig.disks[1].calls()], [["flush"], ["flush"]]);
            assert_eq!(rig.port(0).attempt(Connect::io(1, 1)).await, (0x00c, 0));

            admin.ok(configure(0)).await;
            admin.ok(configure(ENABLE)).await;
            assert_eq!(admin.ok(controller_status()).await.result, 1);
        });
    }
}

#[test]
fn a_shutdown_whose_flush_fails_is_fatal_and_never_complete() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        rig.disks[0].fail(Some(ErrorKind::Other));
        admin.ok(configure(SHUT_DOWN)).await;
        assert_eq!(admin.ok(controller_status()).await.result, 0b0111);
        assert_eq!(rig.disks[1].calls(), ["flush"]);
    });
}

#[test]
fn keep_alive_is_fed_by_any_queue_and_its_expiry_closes_them_all() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.port(0).enabled(Connect { keep_alive: 4000, ..Connect::admin() }).await;
        let mut io = rig.port(0).connect(Connect::io(1, 1)).await;
        for _ in 0..5 {
            pause(3990).await;
            io.ok(read(1, 0, 1)).await;
        }
        for _ in 0..5 {
            pause(3990).await;
            admin.ok(keep_alive()).await;
        }
        let last = Instant::now();
        io.closes().await;
        admin.closes().await;
        assert!((4000..=5010).contains(&last.elapsed().as_millis()), "{:?}", last.elapsed());
    });
}

#[test]
fn kato_is_ignored_on_io_queues_and_zero_means_never() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        let mut io = rig.port(0).connect(Connect { keep_alive: 1000, ..Connect::io(1, 1) }).await;
        pause(3_600_000).await;
        io.ok(read(1, 0, 1)).await;
        assert_eq!(admin.ok(get_feature(0x0f)).await.result, 0);
    });
}

#[test]
fn the_keep_alive_feature_moves_the_timer() {
    simulate(async {
        let rig = Rig::start().await;
        let connect = Connect { keep_alive: 600_000, ..Connect::admin() };
        let mut admin = rig.port(0).enabled(connect).await;
        pause(10_000).await;
        admin.ok(set_feature(0x0f, 1500)).await;
        assert_eq!(admin.ok(get_feature(0x0f)).await.result, 2000);
        let last = Instant::now();
        admin.closes().await;
        assert!((2000..=2510).contains(&last.elapsed().as_millis()), "{:?}", last.elapsed());
    });
}
