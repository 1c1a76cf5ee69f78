//! Gateways that do not agree on how to export an image.

use nvme_proto::event::AsyncEvent;
use nvme_proto::log::AnaState;
use nvme_proto::{Lba, Nsid, Status};
use rustix::process::Signal;

use crate::gateway::Gateway;
use crate::lab;

pub(crate) const LARGE_BLOCKS: &str = "block_size = 4096\n";

/// A gateway with one more line for its namespace.
pub(crate) fn with(number: u16, backend: &str, line: &str) -> Gateway {
    let mut gateway = Gateway::new(number, &[backend]);
    gateway.settings += line;
    gateway
}

pub(crate) async fn started(mut gateway: Gateway) -> Gateway {
    gateway.start().await;
    gateway
}

/// Checks that the gateway names `cause`, and runs no command on this namespace.
pub(crate) async fn is_refused(gateway: &Gateway, nsid: u32, cause: &str) {
    gateway.logs(cause).await;
    assert_eq!(gateway.zero_a_block(nsid).await, Status::ANA_INACCESSIBLE);
    assert_eq!(gateway.states().await, [AnaState::INACCESSIBLE]);
    gateway.connect(0).await.namespace_info(Nsid(nsid)).await.unwrap_err();
}

pub(crate) async fn serves(gateway: &Gateway) {
    lab::until(async || gateway.zero_a_block(1).await == Status::SUCCESS).await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn a_gateway_that_disagrees_serves_nothing_even_once_the_other_has_died() {
    let (image, other) = (lab::image("agreed", 1).await, lab::image("mistaken", 1).await);
    let mut established = started(Gateway::new(0, &[&image])).await;
    let disk = established.disk(0).await;
    disk.write(Lba(0), &[1; 512]).await.unwrap();
    let changed = |from: &str, to: &str| {
        let mut gateway = Gateway::new(1, &[&image]);
        gateway.settings = gateway.settings.replace(from, to);
        gateway.subsystem = gateway.subsystem.to_string().replace(from, to).parse().unwrap();
        gateway
    };
    for (gateway, nsid, cause) in [
        (with(1, &image, LARGE_BLOCKS), 1, r#""gateway-0" has block_size 512 instead of 4096"#),
        (with(1, &image, "uuid = '00000000-0000-4000-8000-000000000001'"), 1, " and uuid "),
        (with(1, &image, "nguid = 'none'"), 1, "instead of none"),
        (with(1, &image, "nsid = 2"), 2, "has nsid 1 instead of 2"),
        (changed("example:", "example:other-"), 1, "has subsystem nqn."),
        (changed(&image, &other), 1, "has image rbd:"),
    ] {
        let mut gateway = started(gateway).await;
        is_refused(&gateway, nsid, cause).await;
        assert_eq!(established.states().await, [AnaState::OPTIMIZED]);
        assert_eq!(*disk.read(Lba(0), 1).await.unwrap(), [1; 512]);
        assert_eq!(gateway.log().matches("is not served here").count(), 1);
        gateway.stop(Signal::TERM).await;
    }

    established.stop(Signal::KILL).await;
    let late = started(with(1, &image, LARGE_BLOCKS)).await;
    is_refused(&late, 1, "has left for good").await;
    // The log has the command for each of the two registers in turn.
    for count in 1..=2 {
        lab::until(async || late.log().matches("run `").count() == count).await;
        lab::tool(late.log().rsplit('`').nth(1).unwrap()).await;
    }
    serves(&late).await;
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn of_two_gateways_that_start_together_and_disagree_one_serves() {
    for round in 0..3 {
        let image = lab::image(&format!("race-{round}"), 1).await;
        let (first, second) = (with(0, &image, ""), with(1, &image, LARGE_BLOCKS));
        let (first, second) = tokio::join!(started(first), started(second));
        let statuses = <[_; 2]>::from(tokio::join!(first.zero_a_block(1), second.zero_a_block(1)));
        let has = |status| statuses.contains(&status);
        assert!(has(Status::SUCCESS) && has(Status::ANA_INACCESSIBLE), "{statuses:?}");
    }
}

#[tokio::test]
#[ignore = "needs a cluster: interop/ceph/run"]
async fn the_block_size_changes_once_every_gateway_has_the_new_one() {
    let image = lab::image("reformatted", 1).await;
    lab::tool("rbd snap create rbd/reformatted@then --no-progress").await;
    for backend in [image.clone(), format!("{image}@then")] {
        let mut old = [started(with(0, &backend, "")).await, started(with(1, &backend, "")).await];
        for gateway in &old {
            gateway.disk(0).await.read(Lba(0), 1).await.unwrap();
        }
        old[0].stop(Signal::TERM).await;
        let first = started(with(0, &backend, LARGE_BLOCKS)).await;
        first.logs(r#""gateway-1" has block_size 512 instead of 4096"#).await;
        assert_eq!(first.states().await, [AnaState::INACCESSIBLE]);
        let waiting = first.connect(1).await;
        old[1].stop(Signal::TERM).await;
        let second = started(with(1, &backend, LARGE_BLOCKS)).await;
        while waiting.next_event().await.unwrap() != AsyncEvent::NAMESPACE_CHANGED {}
        for gateway in [&first, &second] {
            lab::until(async || {
                gateway.states().await == [AnaState::OPTIMIZED]
                    || gateway.states().await == [AnaState::NON_OPTIMIZED]
            })
            .await;
            assert_eq!(gateway.disk(0).await.read(Lba(0), 1).await.unwrap().len(), 4096);
        }
    }
}
