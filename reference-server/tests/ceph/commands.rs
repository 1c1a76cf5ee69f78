//! What hosts can do with images, snapshots and clones.

use nvme_proto::event::AsyncEvent;
use nvme_proto::log::AnaState;
use nvme_proto::nvm::{DatasetRange, PersistChange};
use nvme_proto::{Lba, Nsid, Status};

use crate::gateway::{open, pair};
use crate::lab;

const OBJECT_BLOCKS: u32 = 8192;

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn zeroes_discard_and_a_resize_show_through_both_gateways() {
    let gateways = pair(&[&lab::image("commands", 8).await]).await;
    let controllers = [gateways[0].connect(0).await, gateways[1].connect(0).await];
    let (first, second) = (open(&controllers[0], 1).await, open(&controllers[1], 1).await);
    assert_eq!(first.info().identifiers, second.info().identifiers);

    first.write(Lba(0), &[7; 5 * 512]).await.unwrap();
    first.write_fua(Lba(OBJECT_BLOCKS.into()), &[8; 512]).await.unwrap();
    second.write_zeroes(Lba(1), 1, false).await.unwrap();
    second.write_zeroes(Lba(3), 1, true).await.unwrap();
    second.flush().await.unwrap();
    assert_eq!(*first.read(Lba(0), 5).await.unwrap(), [7, 0, 7, 0, 7].map(|it| [it; 512]).concat());

    let used = async || lab::json("rbd du rbd/commands").await["images"][0]["used_size"].clone();
    assert_eq!(used().await, 8 << 20);
    first.deallocate(&[DatasetRange::new(Lba(OBJECT_BLOCKS.into()), OBJECT_BLOCKS)]).await.unwrap();
    assert_eq!(used().await, 4 << 20);

    lab::tool("rbd resize rbd/commands --size 12 --no-progress").await;
    for controller in &controllers {
        while controller.next_event().await.unwrap() != AsyncEvent::NAMESPACE_CHANGED {}
        assert_eq!(controller.namespace_info(Nsid(1)).await.unwrap().blocks, 3 * 8192);
    }
    open(&controllers[1], 1).await.write(Lba(3 * 8192 - 1), &[9; 512]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_snapshot_is_read_only_everywhere_and_a_clone_is_another_disk() {
    std::fs::write(lab::directory().join("contents"), vec![5; 1 << 20]).unwrap();
    lab::tool("rbd import contents rbd/parent --data-pool data --no-progress").await;
    lab::tool("rbd snap create rbd/parent@then --no-progress").await;
    lab::tool("rbd snap protect rbd/parent@then").await;
    lab::tool("rbd clone rbd/parent@then rbd/child --data-pool data").await;
    let gateways = pair(&["rbd:rbd/parent", "rbd:rbd/parent@then", "rbd:rbd/child"]).await;
    let controller = gateways[0].connect(0).await;
    let disks =
        [open(&controller, 1).await, open(&controller, 2).await, open(&controller, 3).await];
    let [parent, snapshot, child] = &disks;
    let uuids = disks.each_ref().map(|disk| disk.info().identifiers.uuid.unwrap());
    assert!(uuids[0] != uuids[1] && uuids[1] != uuids[2] && uuids[0] != uuids[2]);

    parent.write(Lba(0), &[6; 512]).await.unwrap();
    child.write(Lba(1), &[7; 512]).await.unwrap();
    assert_eq!(*child.read(Lba(0), 2).await.unwrap(), [[5; 512], [7; 512]].concat());
    let refusal = snapshot.write(Lba(0), &[0; 512]).await.unwrap_err();
    assert_eq!(refusal.status().unwrap().code(), Status::NAMESPACE_WRITE_PROTECTED);
    snapshot.register(1, PersistChange::Keep).await.unwrap_err();
    for gateway in &gateways {
        let snapshot = open(&gateway.connect(1).await, 2).await;
        assert_eq!(*snapshot.read(Lba(0), 2).await.unwrap(), [5; 1024]);
    }
    for gateway in &gateways {
        assert_eq!(gateway.states().await[1], AnaState::OPTIMIZED);
    }
}
