//! Gateways and OSDs that die, freeze and come back.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use nvme_proto::log::AnaState;
use nvme_proto::{Lba, Status};
use nvmeof_host::{Controller, Error};
use nvmeof_tcp::Tcp;
use rustix::process::{Signal, kill_process};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::gateway::{Gateway, by_role, host, open, owner, pair};
use crate::lab;
use crate::load::{self, Load};

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn verified_io_survives_a_killed_gateway_and_killed_osds() {
    let mut gateways = pair(&[&lab::image("killed", load::MEBIBYTES).await]).await;
    let osds = lab::expendable_osds(usize::MAX).await;
    let load = Load::start(&gateways).await;
    for (signal, code, what) in
        [(Signal::KILL, None, "the owner's death"), (Signal::TERM, Some(0), "the owner's exit")]
    {
        let victim = &mut gateways[owner(&gateways).await];
        assert_eq!(victim.stop(signal).await, code);
        load.goes_on(what).await;
        victim.start().await;
        load.goes_on("its restart").await;
    }
    lab::kill(&osds);
    load.goes_on("the OSDs' death").await;
    lab::wait_until_down(osds.len()).await;
    load.finish("killed").await;
    lab::revive(&osds).await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn verified_io_survives_a_rack_that_goes_with_its_gateway_and_returns() {
    let mut gateways = pair(&[&lab::image("rack", load::MEBIBYTES).await]).await;
    let osds = lab::expendable_osds(1).await;
    let load = Load::start(&gateways).await;
    let victim = &mut gateways[owner(&gateways).await];
    lab::kill(&osds);
    victim.stop(Signal::KILL).await;
    load.goes_on("the rack's death").await;
    lab::wait_until_down(osds.len()).await;
    lab::revive(&osds).await;
    victim.start().await;
    load.goes_on("its return").await;
    load.finish("rack").await;
}

/// Whether the Ceph client of `gateway` holds a write of image data that no OSD has completed.
async fn has_pending_write(gateway: &Gateway) -> bool {
    let prefix = format!("client.{}.", gateway.pid().as_raw_nonzero());
    let names = std::fs::read_dir(lab::directory()).unwrap().map(|it| it.unwrap().file_name());
    let socket =
        names.filter_map(|name| name.into_string().ok()).find(|it| it.starts_with(&prefix));
    let asked = format!("ceph --admin-daemon {} objecter_requests", socket.unwrap());
    lab::json(&asked).await["ops"].as_array().unwrap().iter().any(|request| {
        request["object_id"].as_str().unwrap().starts_with("rbd_data.")
            && request["osd_ops"].to_string().contains("write 0~4096")
    })
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_frozen_gateway_overwrites_nothing_and_rejoins() {
    let gateways = pair(&[&lab::image("frozen", 8).await]).await;
    let [frozen, successor] = by_role(&gateways).await;
    let (old_path, new_path) = (frozen.disk(0).await, successor.disk(0).await);
    // Now the object exists, so the next write has nothing to wait for inside librbd.
    old_path.write(Lba(0), &[1; 4096]).await.unwrap();

    // While the cluster is paused a client keeps its requests, and it sends them afterwards. The
    // write has to come after the gateway has heard of that, and before its lease has run out.
    let pending = loop {
        let (disk, is_paused) = (old_path.clone(), Arc::new(AtomicBool::new(false)));
        let must_stop = Arc::clone(&is_paused);
        let writer = tokio::spawn(async move {
            while !must_stop.load(SeqCst) {
                disk.write(Lba(0), &[2; 4096]).await?;
            }
            Ok(())
        });
        lab::tool("ceph osd pause").await;
        sleep(Duration::from_secs(2)).await;
        is_paused.store(true, SeqCst);
        if has_pending_write(frozen).await {
            break writer;
        }
        lab::tool("ceph osd unpause").await;
        _ = writer.await;
        lab::until(async || old_path.write(Lba(0), &[1; 4096]).await.is_ok()).await;
    };
    frozen.signal(Signal::STOP);
    lab::tool("ceph osd unpause").await;

    // On a slow machine the pause has cut the successor off as well, for a moment.
    lab::until(async || new_path.write(Lba(0), &[3; 4096]).await.is_ok()).await;
    let listed = String::from_utf8(lab::tool("ceph osd blocklist ls").await).unwrap();
    let next_month = String::from_utf8(lab::tool("date -d +30days +%F").await).unwrap();
    let is_lasting = |line: &str| line.split_once(' ').is_some_and(|(_, end)| *end > *next_month);
    assert!(
        listed.lines().any(is_lasting)
            && !listed.lines().any(|it| it.contains('/') && !is_lasting(it)),
        "{listed}"
    );
    // An object that the frozen gateway's object map still has as a hole.
    new_path.write(Lba(8192), &[4; 512]).await.unwrap();
    let disk = old_path.clone();
    let queued_read = tokio::spawn(async move { disk.read(Lba(8192), 1).await });
    tokio::task::yield_now().await;
    frozen.signal(Signal::CONT);

    assert!(matches!(pending.await.unwrap(), Err(Error::Status(it)) if it.is_path_error()));
    match queued_read.await.unwrap() {
        Ok(data) => assert_eq!(*data, [4; 512]),
        Err(error) => assert!(error.status().unwrap().is_path_error(), "{error}"),
    }
    lab::until(async || frozen.log().contains("joined rbd/frozen again")).await;
    assert_eq!(*old_path.read(Lba(0), 8).await.unwrap(), [3; 4096]);
    assert_eq!(lab::tool("rbd export rbd/frozen -").await[..4096], [3; 4096]);
    assert!(successor.log().contains("fencing"));
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_standby_that_wakes_up_drops_the_write_that_its_host_has_given_up_on() {
    // Short, since a gateway that has paused for 10 s counts itself as cut off anyway.
    const KEEP_ALIVE: Duration = Duration::from_secs(2);
    let gateways = pair(&[&lab::image("asleep", 8).await]).await;
    let [owner, standby] = by_role(&gateways).await;
    let (address, subsystem, pid) = (standby.address, standby.subsystem.clone(), standby.pid());
    let ((sent, was_sent), (done, is_done)) = (oneshot::channel(), mpsc::channel::<()>());
    // This path then stands still, like one that is cut, so the standby never sees it close.
    let old_path = async move {
        let mut options = host(0);
        options.keep_alive = KEEP_ALIVE;
        let connected =
            Controller::connect(Arc::new(Tcp::default()), address, &subsystem, &options);
        let disk = open(&connected.await.unwrap(), 1).await;
        kill_process(pid, Signal::STOP).unwrap();
        timeout(Duration::from_secs(1), disk.write(Lba(0), &[1; 512])).await.unwrap_err();
        sent.send(()).unwrap();
        _ = is_done.recv();
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::spawn(move || runtime.block_on(old_path));
    was_sent.await.unwrap();

    sleep(2 * KEEP_ALIVE).await;
    let new_path = owner.disk(0).await;
    new_path.write(Lba(0), &[2; 512]).await.unwrap();
    new_path.flush().await.unwrap();
    standby.signal(Signal::CONT);
    standby.states().await;
    // Long enough for a take-over, which takes a few round trips.
    sleep(Duration::from_secs(4)).await;
    assert_eq!(lab::tool("rbd export rbd/asleep -").await[..512], [2; 512]);
    assert_eq!(owner.states().await, [AnaState::OPTIMIZED]);
    drop(done);
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_gateway_without_its_cluster_sends_hosts_away_and_serves_its_other_disks() {
    let mut gateway = Gateway::new(0, &["memory:1MiB", &lab::image("lost", 8).await]);
    gateway.start().await;
    let controller = gateway.connect(0).await;
    let (memory, image) = (open(&controller, 1).await, open(&controller, 2).await);
    image.write(Lba(0), &[1; 512]).await.unwrap();

    lab::tool("ceph osd pause").await;
    let mut outcome = Ok(());
    // The first may still get through, if the news has not reached the gateway yet.
    while outcome.is_ok() {
        outcome = image.write_fua(Lba(1), &[2; 512]).await;
    }
    let (states, refused) = (gateway.states().await, image.read(Lba(0), 1).await);
    let other_disk = memory.write(Lba(0), &[3; 512]).await;
    lab::tool("ceph osd unpause").await;

    let status = outcome.unwrap_err().status().unwrap();
    assert!(status.is_path_error() && !status.do_not_retry(), "{status}");
    assert_eq!(states, [AnaState::OPTIMIZED, AnaState::INACCESSIBLE]);
    assert_eq!(refused.unwrap_err().status(), Some(Status::ANA_INACCESSIBLE));
    other_disk.unwrap();
    lab::until(async || gateway.states().await == [AnaState::OPTIMIZED; 2]).await;
    assert_eq!(*image.read(Lba(0), 1).await.unwrap(), [1; 512]);
}
