//! Gateways that hand over to a new process.

use std::time::Duration;

use nvme_proto::Lba;
use nvme_proto::nvm::{PersistChange, ReservationType};
use tokio::time::sleep;

use crate::agreement::is_conflict;
use crate::gateway::{Gateway, by_role, owner, pair};
use crate::lab;
use crate::load::{self, Load};

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_gateway_keeps_its_image_and_its_hosts_and_nobody_is_fenced() {
    let mut gateways = pair(&[&lab::image("handed", load::MEBIBYTES).await]).await;
    let [active, standby] = by_role(&gateways).await;
    let disks = [active.disk(1).await, standby.disk(2).await];
    let (first_owner, load) = (owner(&gateways).await, Load::start(&gateways).await);
    let blocked = async || lab::tool("ceph osd blocklist ls").await;
    let before = blocked().await;
    for index in [0, 1, 0, 1] {
        gateways[index].upgrade().await;
        load.goes_on("an upgrade").await;
        assert_eq!(owner(&gateways).await, first_owner);
    }
    load.finish("handed").await;
    for disk in disks {
        disk.read(Lba(0), 1).await.expect("its connection has stayed up");
    }
    assert_eq!(blocked().await, before);
    for log in gateways.each_ref().map(|it| it.log()) {
        assert!(!log.contains("fenc") && !log.contains("ERROR"), "{log}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn an_idle_image_stays_with_its_gateway_whichever_is_upgraded() {
    let mut gateways = pair(&[&lab::image("idle", 1).await]).await;
    by_role(&gateways).await;
    // With one of the two, the image belongs to the other's share.
    for keeper in [0, 1] {
        gateways[keeper].disk(1).await.flush().await.unwrap();
        for upgraded in [0, 1] {
            gateways[upgraded].upgrade().await;
            // Long enough for a take-over, which takes a few round trips.
            sleep(Duration::from_secs(2)).await;
            assert_eq!(owner(&gateways).await, keeper, "after gateway {upgraded} was upgraded");
        }
    }
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn an_image_that_only_the_new_program_can_open_keeps_its_reservation() {
    let image = lab::image("late", 1).await;
    let [mut peer, mut gateway] = [0, 1].map(|number| Gateway::new(number, &[&image]));
    peer.start().await;
    let holder = peer.disk(1).await;
    holder.register(11, PersistChange::Enable).await.unwrap();
    holder.acquire(11, ReservationType::WriteExclusive).await.unwrap();

    let (right, wrong) = ("user = 'gateway'", "user = 'nobody'");
    gateway.settings = gateway.settings.replace(right, wrong);
    gateway.start().await;
    gateway.logs("is down: cannot open").await;
    gateway.edit(wrong, right);
    gateway.upgrade().await;
    assert!(is_conflict(gateway.disk(2).await.write(Lba(0), &[2; 512]).await));
    holder.write(Lba(0), &[1; 512]).await.unwrap();
}
