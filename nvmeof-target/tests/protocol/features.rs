//! Get Features and Set Features.

use crate::harness::*;

#[test]
fn features_keep_what_is_set_and_their_defaults() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut other) = (rig.admin().await, rig.admin().await);
        for (id, nsid, default, value) in [
            (0x01, 0, 7, 0x0102_0303),
            (0x02, 0, 0, 0x20),
            (0x04, 0, 343, 350),
            (0x05, 1, 0, 70),
            (0x06, 0, 1, 0),
            (0x0a, 0, 0, 1),
            // SPDK sets the SMART bits whatever Identify says.
            (0x0b, 0, 0, 0x91f),
            (0x0f, 0, 0, 5000),
            (0x82, 1, 0, 0b1110),
            (0x83, 1, 0, 1),
        ] {
            let get = |select: u32| get_feature(id | select << 8).nsid(nsid);
            assert_eq!(admin.outcome(get(0)).await, (0, default), "{id:#x}");
            admin.ok(set_feature(id, value).nsid(nsid)).await;
            let capabilities = if nsid == 0 { 0b100 } else { 0b110 };
            for (select, expected) in (0..).zip([value.into(), default, default, capabilities]) {
                assert_eq!(admin.outcome(get(select)).await, (0, expected), "{id:#x} {select}");
            }
            // Persistence belongs to the namespace, and all else to the controller.
            let seen = if id == 0x83 { value.into() } else { default };
            assert_eq!(other.outcome(get(0)).await, (0, seen), "{id:#x}");
        }
    });
}

#[test]
fn bad_feature_commands_get_their_statuses() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        for (row, (bad, expected)) in (0..).zip([
            (set_feature(0x01 | 1 << 31, 0), 0x410d),
            (set_feature(0x01, 0).nsid(1), 0x410f),
            (set_feature(0x02, 1), 0x4002),
            (set_feature(0x04, 1 << 16), 0x4002),
            (set_feature(0x04, 2 << 20), 0x4002),
            (set_feature(0x05, 1 << 16).nsid(1), 0x4002),
            (set_feature(0x05, 0).nsid(3), 0x400b),
            (set_feature(0x07, 0xffff), 0x4002),
            (set_feature(0x19, 1), 0x412b),
            (set_feature(0x81, 1).length(16), 0x400c),
            (get_feature(0x01 | 4 << 8), 0x4002),
            (get_feature(0x05).nsid(ALL), 0x400b),
            (get_feature(0x81).length(8), 0x4002),
            (get_feature(0x81).dword(11, 1).length(8), 0x400f),
        ]) {
            assert_eq!(admin.status(bad).await, expected, "row {row}");
        }
    });
}

#[test]
fn a_feature_with_several_values_keeps_them_apart() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        admin.ok(set_feature(0x04, 1 << 20 | 0xf << 16 | 200)).await;
        assert_eq!(admin.ok(get_feature(0x04).dword(11, 1 << 20)).await.result, 200);
        assert_eq!(admin.ok(get_feature(0x04)).await.result, 343);

        admin.ok(set_feature(0x05, 9).nsid(ALL)).await;
        admin.ok(set_feature(0x05, 4).nsid(1)).await;
        assert_eq!(admin.ok(get_feature(0x05).nsid(1)).await.result, 4);
        assert_eq!(admin.ok(get_feature(0x05).nsid(2)).await.result, 9);
    });
}

#[test]
fn the_host_identifier_is_that_of_connect() {
    simulate(async {
        let rig = Rig::start().await;
        let get = get_feature(0x81).dword(11, 1).length(16);
        assert_eq!(rig.admin().await.ok(get).await.data, [0x11; 16]);
    });
}

#[test]
fn the_number_of_queues_is_fixed_once_there_is_one() {
    simulate(async {
        let rig = Rig::start().await;
        let mut admin = rig.admin().await;
        assert_eq!(admin.outcome(set_feature(0x07, 0x3_0003)).await, (0, 0x7f_007f));
        let _io = rig.port(0).connect(Connect::io(1, 128)).await;
        assert_eq!(admin.status(set_feature(0x07, 0)).await, 0x400c);
        assert_eq!(admin.outcome(get_feature(0x07)).await, (0, 0x7f_007f));
    });
}
