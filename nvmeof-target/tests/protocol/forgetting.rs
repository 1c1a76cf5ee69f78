//! The stored reservations of a disk that is deleted.

use std::sync::Arc;

use nvmeof_target::{Error, NamespaceConfig, Nsid, StateDir};

use crate::harness::*;

/// How many registrants Reservation Report shows.
async fn registrants(io: &mut Queue) -> u64 {
    let report = command(0x0e).nsid(1).dword(10, 63).dword(11, 1).length(256);
    number(&io.ok(report).await.data, 5, 2)
}

#[test]
fn reservations_outlast_a_removal_until_they_are_forgotten() {
    in_real_time(async {
        let (directory, mut plan) = (tempfile::tempdir().unwrap(), Plan::memory());
        let mut volume = NamespaceConfig::new(Arc::new(Disk::named(1)));
        volume.nsid = Some(Nsid(1));
        plan.subsystem().namespaces = vec![volume.clone()];
        plan.state_dir = Some(StateDir::open(directory.path().join("state")).unwrap());
        let mut rig = plan.start().await;
        let uuid = rig.target.monitor().snapshot().subsystems[0].namespaces[0].uuid;
        let (_admin, mut io) = rig.host().await;
        // Reservation Register, to persist through a loss of power.
        io.ok(command(0x0d).nsid(1).dword(10, 3 << 30).data(vec![7; 16])).await;
        assert!(matches!(rig.target.forget_reservations(uuid).await, Err(Error::Invalid(_))));

        for (forgets, left) in [(false, 1), (true, 0)] {
            rig.change(|config| config.subsystems[0].namespaces.clear()).await;
            if forgets {
                rig.target.forget_reservations(uuid).await.unwrap();
            }
            rig.change(|config| config.subsystems[0].namespaces.push(volume.clone())).await;
            assert_eq!(registrants(&mut io).await, left);
        }
    });
}
