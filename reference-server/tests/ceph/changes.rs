//! Images and snapshots that change while they are served.

use std::time::Duration;

use nvme_proto::log::AnaState;
use nvme_proto::{Lba, Status};
use nvmeof_backends::{Backend, Rbd, RbdOptions};
use nvmeof_host::{Error, Namespace};
use rustix::process::Signal;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::gateway::{Gateway, by_role, pair};
use crate::lab;

/// The last block of an image of 8 MiB.
const LAST: Lba = Lba(16383);

fn is_final<T>(outcome: Result<T, Error>, code: Status) -> bool {
    matches!(outcome, Err(Error::Status(status)) if status.code() == code && status.do_not_retry())
}

/// Reads a block until that fails for good. Every read before must find it full of `byte`.
async fn read_until_failure(disk: Namespace, lba: Lba, byte: u8) {
    let reading = async {
        loop {
            match disk.read(lba, 1).await {
                Ok(data) => assert_eq!(*data, [byte; 512]),
                Err(error) if error.status().unwrap().is_path_error() => {}
                outcome => return assert!(is_final(outcome, Status::UNRECOVERED_READ_ERROR)),
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(120), reading).await.expect("no read failed");
}

/// Checks that the gateway fails all I/O, and has named `cause` once.
async fn has_failed(gateway: &Gateway, disk: &Namespace, cause: &str) {
    gateway.logs("has failed, since").await;
    assert!(is_final(disk.read(Lba(0), 1).await, Status::UNRECOVERED_READ_ERROR));
    assert!(disk.write(Lba(0), &[9; 512]).await.unwrap_err().status().unwrap().do_not_retry());
    assert_eq!(gateway.log().matches("has failed, since").count(), 1);
    assert_eq!(gateway.log().matches(cause).count(), 1);
}

async fn serve(backend: &str) -> (Gateway, Namespace) {
    let mut gateway = Gateway::new(0, &[backend]);
    gateway.start().await;
    let disk = gateway.disk(0).await;
    (gateway, disk)
}

async fn import(name: &str) {
    std::fs::write(lab::directory().join("contents"), vec![5; 1 << 20]).unwrap();
    lab::tool(&format!("rbd import contents rbd/{name} --no-progress")).await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_removed_snapshot_fails_for_good_and_never_reads_as_anything_else() {
    import("backup").await;
    lab::tool("rbd snap create rbd/backup@monday --no-progress").await;
    lab::tool("rbd bench rbd/backup --io-type write --io-size 4K --io-total 4K").await;
    let (gateway, disk) = serve("rbd:rbd/backup@monday").await;
    let mut readers = JoinSet::new();
    for _ in 0..4 {
        readers.spawn(read_until_failure(disk.clone(), Lba(0), 5));
    }
    lab::tool("rbd snap rename rbd/backup@monday rbd/backup@old").await;
    assert_eq!(*disk.read(Lba(0), 1).await.unwrap(), [5; 512]);
    lab::tool("rbd snap rm rbd/backup@old --no-progress").await;
    readers.join_all().await;
    lab::tool("rbd snap create rbd/backup@monday --no-progress").await;
    sleep(Duration::from_secs(3)).await;
    has_failed(&gateway, &disk, "the snapshot was removed").await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_snapshot_of_a_clone_outlasts_the_parent() {
    import("template").await;
    lab::tool("rbd snap create rbd/template@base --no-progress").await;
    lab::tool("rbd clone rbd/template@base rbd/flat --rbd-default-clone-format 2").await;
    lab::tool("rbd snap create rbd/flat@then --no-progress").await;
    let (_gateway, disk) = serve("rbd:rbd/flat@then").await;
    lab::tool("rbd flatten rbd/flat --no-progress").await;
    lab::tool("rbd snap rm rbd/template@base --no-progress").await;
    lab::tool("rbd rm rbd/template --no-progress").await;
    lab::until(async || disk.read(Lba(0), 1).await.is_ok()).await;
    assert_eq!(*disk.read(Lba(0), 1).await.unwrap(), [5; 512]);
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn an_image_that_shrinks_fails_even_on_a_gateway_that_was_away_until_it_had_grown() {
    let gateways = pair(&[&lab::image("shrunk", 8).await]).await;
    let [owner, standby] = by_role(&gateways).await;
    let (disk, other_path) = (owner.disk(0).await, standby.disk(0).await);
    disk.write(LAST, &[1; 512]).await.unwrap();
    standby.signal(Signal::STOP);
    let reader = tokio::spawn(read_until_failure(disk.clone(), LAST, 1));
    lab::tool("rbd resize rbd/shrunk --size 4 --allow-shrink --no-progress").await;
    lab::tool("rbd resize rbd/shrunk --size 8 --no-progress").await;
    reader.await.unwrap();
    has_failed(owner, &disk, "it shrank from 8388608 to 4194304 bytes").await;
    assert!(is_final(disk.flush().await, Status::WRITE_FAULT));
    standby.signal(Signal::CONT);
    read_until_failure(other_path.clone(), LAST, 1).await;
    has_failed(standby, &other_path, "another gateway saw it shrink").await;

    let (_gateway, anew) = serve("rbd:rbd/shrunk").await;
    assert_eq!(*anew.read(LAST, 1).await.unwrap(), [0; 512]);
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn other_clients_can_take_snapshots_but_cannot_change_a_served_image() {
    import("guarded").await;
    lab::tool("rbd snap create rbd/guarded@before --no-progress").await;
    let gateways = pair(&["rbd:rbd/guarded"]).await;
    let [owner, standby] = by_role(&gateways).await;
    owner.disk(0).await.write(Lba(0), &[6; 512]).await.unwrap();
    // This owner has only ever read.
    let disk = standby.disk(0).await;
    assert_eq!(*disk.read(Lba(0), 1).await.unwrap(), [6; 512]);
    for line in [
        "rbd snap rollback rbd/guarded@before",
        "rbd trash mv rbd/guarded",
        "rbd bench rbd/guarded --io-type write --io-size 4K --io-total 4K --rbd-cache=false",
    ] {
        assert!(!lab::run(line).await.status.success(), "{line}");
    }
    lab::tool("rbd snap create rbd/guarded@after --no-progress").await;
    lab::tool("rbd snap purge rbd/guarded --no-progress").await;
    assert!(!lab::run("rbd rm rbd/guarded").await.status.success());
    assert_eq!(*disk.read(Lba(0), 1).await.unwrap(), [6; 512]);

    lab::tool("rbd feature disable rbd/guarded fast-diff object-map exclusive-lock").await;
    standby.logs("run `rbd feature enable rbd/guarded exclusive-lock`").await;
    assert_eq!(standby.states().await, [AnaState::INACCESSIBLE]);
    lab::tool("rbd feature enable rbd/guarded exclusive-lock").await;
    lab::until(async || disk.write(Lba(0), &[7; 512]).await.is_ok()).await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn an_idle_standby_guards_the_image_of_an_owner_that_has_died() {
    let image = lab::image("orphan", 1).await;
    lab::tool("rbd snap create rbd/orphan@before --no-progress").await;
    let gateways = pair(&[&image]).await;
    let [owner, standby] = by_role(&gateways).await;
    owner.signal(Signal::KILL);
    lab::until(async || standby.states().await == [AnaState::OPTIMIZED]).await;
    assert!(!lab::run("rbd snap rollback rbd/orphan@before").await.status.success());
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn an_image_that_another_client_is_writing_is_left_to_it() {
    let image = lab::image("busy", 1).await;
    let writer = lab::start("rbd bench rbd/busy --io-type write --io-threads 1 --io-total 1T");
    lab::until(async || !lab::tool("rbd lock ls rbd/busy").await.is_empty()).await;
    let (gateway, disk) = serve(&image).await;
    gateway.logs("is using it; stop that client").await;
    assert_eq!(gateway.states().await, [AnaState::INACCESSIBLE]);
    assert_eq!(disk.read(Lba(0), 1).await.unwrap_err().status(), Some(Status::ANA_INACCESSIBLE));
    drop(writer);
    lab::until(async || disk.write(Lba(0), &[1; 512]).await.is_ok()).await;
    // Taking a dead client's lock has blocklisted it for an hour, which another test would notice.
    lab::tool("ceph osd blocklist clear").await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn an_image_may_be_renamed_but_not_replaced() {
    let (gateway, disk) = serve(&lab::image("renamed", 1).await).await;
    disk.write(Lba(0), &[1; 512]).await.unwrap();
    lab::tool("rbd mv rbd/renamed rbd/renamed-old").await;
    sleep(Duration::from_secs(3)).await;
    assert_eq!(*disk.read(Lba(0), 1).await.unwrap(), [1; 512]);
    lab::image("renamed", 1).await;
    read_until_failure(disk.clone(), Lba(0), 1).await;
    has_failed(&gateway, &disk, "another image has taken its name").await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn an_image_that_goes_while_its_gateway_is_away_fails() {
    let mut served = Vec::new();
    for name in ["trashed", "removed"] {
        let (gateway, disk) = serve(&lab::image(name, 1).await).await;
        disk.write(Lba(0), &[1; 512]).await.unwrap();
        gateway.signal(Signal::STOP);
        served.push((gateway, disk));
    }
    for name in ["trashed", "removed"] {
        let status = format!("rbd status rbd/{name}");
        lab::until(async || lab::json(&status).await["watchers"][0].is_null()).await;
    }
    lab::tool("rbd trash mv rbd/trashed").await;
    lab::tool("rbd rm rbd/removed --no-progress").await;
    for ((gateway, disk), cause) in served.iter().zip(["moved to the trash", "was removed"]) {
        gateway.signal(Signal::CONT);
        // Nothing is full of this, so no read may succeed.
        read_until_failure(disk.clone(), Lba(0), 0xff).await;
        has_failed(gateway, disk, cause).await;
    }
    lab::tool("ceph osd blocklist clear").await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn an_image_whose_data_pool_is_removed_does_not_read_as_zeros() {
    lab::tool("ceph osd pool create doomed 1 1 replicated racks").await;
    lab::tool("rbd create rbd/hollow --size 1 --data-pool doomed").await;
    let (gateway, disk) = serve("rbd:rbd/hollow").await;
    disk.write(Lba(0), &[1; 512]).await.unwrap();
    let reader = tokio::spawn(read_until_failure(disk.clone(), Lba(0), 1));
    lab::tool("ceph osd pool rm doomed doomed --yes-i-really-really-mean-it").await;
    reader.await.unwrap();
    has_failed(&gateway, &disk, "its data pool was removed").await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn the_backend_has_no_cache_and_names_its_failure() {
    lab::image("reported", 2).await;
    let image = Rbd::open(&"rbd/reported".parse().unwrap(), &RbdOptions::new("test")).unwrap();
    assert_eq!((image.has_write_cache(), image.failure()), (false, None));
    lab::tool("rbd resize rbd/reported --size 1 --allow-shrink --no-progress").await;
    lab::until(async || image.failure().is_some_and(|cause| cause.contains("it shrank"))).await;
}
