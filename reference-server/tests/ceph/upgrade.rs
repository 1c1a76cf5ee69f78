//! Beside a gateway of release 0.1.0, whose `reference-server` is named by `OLD_SERVER`.

use nvme_proto::Lba;
use rustix::process::Signal;

use crate::gateway::{Gateway, by_role};
use crate::lab;
use crate::load::{self, Load};
use crate::terms::{LARGE_BLOCKS, is_refused, serves, started, with};

async fn old(mut gateway: Gateway) -> Gateway {
    gateway.program = std::env::var_os("OLD_SERVER").expect("OLD_SERVER is not set").into();
    started(gateway).await
}

#[tokio::test]
#[ignore = "needs a cluster and an old server: interop/ceph/run"]
async fn old_and_new_gateways_hand_over_to_and_fence_each_other() {
    let image = lab::image("mixed", load::MEBIBYTES).await;
    let mut gateways = [old(with(0, &image, "")).await, started(with(1, &image, "")).await];
    for (round, gateway) in (0..6).zip(gateways.iter().cycle()) {
        gateway.disk(1).await.write(Lba(0), &[5 - round; 512]).await.unwrap();
    }
    let load = Load::start(&gateways).await;
    for _ in 0..2 {
        let owner = by_role(&gateways).await[0].address;
        let victim = gateways.iter_mut().find(|it| it.address == owner).unwrap();
        victim.stop(Signal::KILL).await;
        load.goes_on("the owner's death").await;
        victim.start().await;
        load.goes_on("its restart").await;
    }
    load.finish("mixed").await;
    assert!(!gateways[1].log().contains("is not served here"));
}

#[tokio::test]
#[ignore = "needs a cluster and an old server: interop/ceph/run"]
async fn an_old_gateway_counts_as_established_even_while_it_is_upgraded() {
    let image = lab::image("upgraded", 1).await;
    let mut established = old(with(0, &image, "")).await;
    serves(&established).await;
    let newcomer = started(with(1, &image, LARGE_BLOCKS)).await;
    is_refused(&newcomer, 1, r#""gateway-0" has block_size 512"#).await;
    serves(&established).await;
    established.stop(Signal::TERM).await;
    is_refused(&newcomer, 1, "has left for good").await;
    serves(&started(with(0, &image, "")).await).await;
}

#[tokio::test]
#[ignore = "needs a cluster and an old server: interop/ceph/run"]
async fn a_new_gateway_stands_back_while_an_old_one_disagrees() {
    let image = lab::image("intruded", 1).await;
    let established = started(with(0, &image, "")).await;
    serves(&established).await;
    let mut newcomer = old(with(1, &image, LARGE_BLOCKS)).await;
    is_refused(&established, 1, r#""gateway-1" has block_size 4096"#).await;
    newcomer.stop(Signal::TERM).await;
    serves(&established).await;
}
