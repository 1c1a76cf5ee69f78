//! The suite that every fabric must pass.

use nvmeof_tcp::{Alignment, PipeFabric, Tcp};
use nvmeof_transport::conformance;

const IPV4: &str = "tcp://127.0.0.1:0";
const IPV6: &str = "tcp://[::1]:0";

async fn conforms(tcp: Tcp, url: &str) {
    conformance::run(&tcp, &tcp, url.parse().expect("an address")).await;
}

fn with_digests() -> Tcp {
    Tcp::default().with_header_digest(true).with_data_digest(true)
}

#[tokio::test]
async fn over_ipv4() {
    conforms(Tcp::default(), IPV4).await;
}

#[tokio::test]
async fn over_ipv4_with_digests() {
    conforms(with_digests(), IPV4).await;
}

#[tokio::test]
async fn over_ipv6() {
    conforms(Tcp::default(), IPV6).await;
}

#[tokio::test]
async fn over_ipv6_with_digests_and_padding() {
    conforms(with_digests().with_data_alignment(Alignment::new(128).unwrap()), IPV6).await;
}

#[tokio::test(start_paused = true)]
async fn over_pipes() {
    for fabric in [Tcp::default(), with_digests()].map(PipeFabric::new) {
        conformance::run(&fabric, &fabric, IPV4.parse().expect("an address")).await;
    }
}
