//! Cross-Controller Reset.

use crate::harness::*;

const COMPLETED: u64 = 0x1e_f4_02;

/// The command that stops the controller of `admin`.
pub(crate) async fn reset_of(admin: &mut Queue) -> Command {
    let data = admin.ok(identify(1, 0)).await.data;
    assert_ne!(data[135], 0);
    let name = u32::from(data[135]) << 16 | u32::from(admin.controller);
    command(0x38).dword(10, name).qword(12, number(&data, 136, 8))
}

/// The status of each reset in the log. Those that have completed are removed.
async fn statuses(admin: &mut Queue) -> Vec<u8> {
    let page = admin.ok(log(0x1e, 4096).or(10, 1 << 8)).await.data;
    page[8..].chunks(8).take(number(&page, 0, 2) as usize).map(|entry| entry[6]).collect()
}

/// The admin queue of a controller on the second port, which has asked for the event.
async fn source(rig: &Rig) -> Queue {
    let mut admin = rig.port(1).enabled(Connect::admin()).await;
    admin.ok(set_feature(0x0b, 1 << 20)).await;
    admin.send(event_request());
    admin
}

#[test]
fn it_succeeds_only_once_the_submitted_writes_have_ended() {
    for is_closed_already in [false, true] {
        simulate(async {
            let rig = Rig::start().await;
            let ((mut admin, mut io), mut source) = (rig.host().await, source(&rig).await);
            let reset = reset_of(&mut admin).await;
            rig.disks[0].stall(true);
            io.send(write(1, 0, 1, 7));
            io.send(write(1, 0, 2, 8));
            pause(10).await;
            let _admin = (!is_closed_already).then_some(admin);
            pause(10).await;

            assert_eq!(source.outcome(reset.clone()).await, (0, 0));
            pause(60_000).await;
            assert_eq!(source.status(reset.clone()).await, 0x413f);
            assert_eq!(statuses(&mut source).await, [0]);
            assert!(source.is_quiet().await);

            rig.disks[0].stall(false);
            assert_eq!(source.next().await.unwrap().result, COMPLETED);
            let page = source.ok(log(0x1e, 4096)).await.data;
            assert_eq!(page[8..16], [1, 0, reset.entry[42], 0, 0xff, 0xff, 1, 3]);
            assert_eq!(statuses(&mut source).await, [1]);
            assert_eq!(statuses(&mut source).await, [0; 0]);
            assert_eq!(source.outcome(reset).await, (0, 1));
            assert_eq!(rig.disks[0].calls(), ["write 0..1"]);
            pause(10).await;
            assert_eq!(rig.connections(), 1);
        });
    }
}

#[test]
fn a_host_resets_only_its_own_other_controllers_on_this_server() {
    simulate(async {
        let rig = Rig::start().await;
        let (mut admin, mut io) = rig.host().await;
        let reset = reset_of(&mut admin).await;
        assert_eq!(admin.status(reset.clone()).await, 0x4002);
        for stranger in [
            Connect { host: OTHER_HOST, host_id: 0x22, ..Connect::admin() },
            Connect { host_id: 0x33, ..Connect::admin() },
        ] {
            assert_eq!(rig.port(1).enabled(stranger).await.status(reset.clone()).await, 0x4002);
        }
        let discovery = Connect { subsystem: DISCOVERY, ..Connect::admin() };
        assert_eq!(rig.port(1).enabled(discovery).await.status(reset.clone()).await, 0x4001);

        // The id, the uniquifier, and the half of the number that names the server.
        let mut source = source(&rig).await;
        for byte in [41, 42, 55] {
            let mut other = reset.clone();
            other.entry[byte] ^= 1;
            assert_eq!(source.status(other).await, 0x4002);
        }
        io.ok(write(1, 0, 1, 7)).await;
    });
}

#[test]
fn the_name_of_an_earlier_instance_spares_the_present_one() {
    simulate(async {
        let rig = Rig::start().await;
        let ((mut admin, mut old), mut source) = (rig.host().await, source(&rig).await);
        let earlier = reset_of(&mut admin).await;
        rig.disks[0].stall(true);
        old.send(write(1, 0, 1, 7));
        pause(10).await;
        admin.ok(configure(0)).await;
        admin.ok(configure(ENABLE)).await;
        assert_ne!(reset_of(&mut admin).await.entry[42], earlier.entry[42]);
        let mut io = rig.port(0).connect(Connect::io(admin.controller, 1)).await;

        assert_eq!(source.outcome(earlier).await, (0, 0));
        assert!(source.is_quiet().await);
        rig.disks[0].stall(false);
        assert_eq!(source.next().await.unwrap().result, COMPLETED);
        io.ok(write(1, 0, 1, 8)).await;
    });
}

#[test]
fn no_more_are_in_progress_than_ccrl_says() {
    simulate(async {
        let rig = Rig::start().await;
        let mut source = source(&rig).await;
        let limit = source.ok(identify(1, 0)).await.data[1807];
        rig.disks[0].stall(true);
        for count in 0..=limit {
            let (mut admin, mut io) = rig.host().await;
            io.send(write(1, count.into(), 1, 7));
            pause(10).await;
            let status = source.status(reset_of(&mut admin).await).await;
            assert_eq!(status, if count < limit { 0 } else { 0x141 });
        }
    });
}
