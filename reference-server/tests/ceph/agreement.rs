//! What holds across gateways.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use nvme_proto::event::AsyncEvent;
use nvme_proto::log::AnaState;
use nvme_proto::nvm::{PersistChange, ReservationType};
use nvme_proto::{Lba, Status};
use nvmeof_host::{Error, Namespace};
use rustix::process::Signal;
use tokio::task::JoinSet;

use crate::gateway::{Gateway, open, pair};
use crate::lab;

fn count_in(block: &[u8]) -> u64 {
    u64::from_le_bytes(*block.first_chunk().unwrap())
}

/// Adds one to the counter again and again, until each gateway has done that a hundred times.
async fn count_up(disk: Namespace, gateway: usize, updates: Arc<[AtomicU64; 2]>) {
    while updates.iter().any(|count| count.load(SeqCst) < 100) {
        let found = disk.read(Lba(0), 1).await.unwrap();
        let next = (count_in(&found) + 1).to_le_bytes().repeat(64);
        match disk.compare_and_write(Lba(0), &found, &next).await {
            Ok(()) => _ = updates[gateway].fetch_add(1, SeqCst),
            Err(error) => assert_eq!(error.status().unwrap().code(), Status::COMPARE_FAILURE),
        }
    }
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_counter_that_is_driven_through_both_gateways_loses_no_update() {
    let gateways = pair(&[&lab::image("counter", 8).await]).await;
    let (mut jobs, updates) = (JoinSet::new(), Arc::<[AtomicU64; 2]>::default());
    for (host, gateway) in (0..).zip([0, 1, 0, 1]) {
        jobs.spawn(count_up(gateways[gateway].disk(host).await, gateway, Arc::clone(&updates)));
    }
    jobs.join_all().await;
    println!("updates by gateway: {updates:?}");
    let sum: u64 = updates.iter().map(|count| count.load(SeqCst)).sum();
    assert_eq!(count_in(&lab::tool("rbd export rbd/counter -").await), sum);
}

pub(crate) fn is_conflict<T>(outcome: Result<T, Error>) -> bool {
    matches!(outcome, Err(Error::Status(status)) if status.code() == Status::RESERVATION_CONFLICT)
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_reservation_is_enforced_by_the_other_gateway_and_outlasts_both() {
    let mut gateways = pair(&[&lab::image("reserved", 8).await]).await;
    let (holder, rival) = (gateways[0].disk(1).await, gateways[1].disk(2).await);
    rival.write(Lba(0), &[1; 512]).await.unwrap();
    holder.register(11, PersistChange::Enable).await.unwrap();
    holder.acquire(11, ReservationType::WriteExclusive).await.unwrap();
    assert!(is_conflict(rival.write(Lba(0), &[2; 512]).await));
    assert_eq!(*rival.read(Lba(0), 1).await.unwrap(), [1; 512]);

    for gateway in &mut gateways {
        gateway.stop(Signal::KILL).await;
    }
    for gateway in &mut gateways {
        gateway.start().await;
    }
    // Each host now comes through the gateway that the other had.
    let (controller, rival) = (gateways[1].connect(1).await, gateways[0].disk(2).await);
    let holder = open(&controller, 1).await;
    assert!(is_conflict(rival.write(Lba(0), &[2; 512]).await));
    holder.write(Lba(0), &[3; 512]).await.unwrap();

    rival.register(22, PersistChange::Keep).await.unwrap();
    rival.preempt_and_abort(22, 11, ReservationType::ExclusiveAccess).await.unwrap();
    while controller.next_event().await.unwrap() != AsyncEvent::RESERVATION_LOG_AVAILABLE {}
    assert!(is_conflict(holder.read(Lba(0), 1).await));
    rival.release(22, ReservationType::ExclusiveAccess).await.unwrap();
    holder.write(Lba(0), &[4; 512]).await.unwrap();
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn images_spread_and_one_that_is_left_gets_a_new_owner() {
    // Ceph chooses the ids that decide it, so images are added while all fall to one gateway.
    let mut backends = Vec::new();
    let (mut gateways, owned) = loop {
        for _ in 0..4 {
            backends.push(lab::image(&format!("spread-{}", backends.len()), 1).await);
        }
        let gateways = pair(&backends.iter().map(String::as_str).collect::<Vec<_>>()).await;
        let mut owned = [0; 2];
        // The second gateway takes its share right after its start.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        lab::until(async || {
            let states = [gateways[0].states().await, gateways[1].states().await];
            owned = states.map(|all| all.iter().filter(|it| **it == AnaState::OPTIMIZED).count());
            owned[0] + owned[1] == backends.len()
        })
        .await;
        if !owned.contains(&0) || backends.len() == 24 {
            break (gateways, owned);
        }
    };
    assert!(!owned.contains(&0), "{owned:?}");
    assert_eq!(gateways[0].stop(Signal::TERM).await, Some(0));
    let all = vec![AnaState::OPTIMIZED; backends.len()];
    lab::until(async || gateways[1].states().await == all).await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn both_gateways_are_told_of_overlapping_controller_ids() {
    let image = lab::image("overlap", 1).await;
    let mut gateways = [0, 1].map(|number| Gateway::new(number, &[&image]));
    gateways[1].settings = gateways[1].settings.replace("[1001,", "[1000,");
    for gateway in &mut gateways {
        gateway.start().await;
    }
    let told = [r#"1..=1000 overlaps 1000..=2000 of the server "gateway-1""#, r#""gateway-0", so"#];
    lab::until(async || gateways.iter().zip(told).all(|(it, line)| it.log().contains(line))).await;
}
