//! Tests that need an RDMA device. `interop/scenarios/rdma-transport.sh` runs them.

use nvmeof_rdma::Rdma;
use nvmeof_transport::conformance;

#[tokio::test]
#[ignore = "needs an RDMA device"]
async fn conformance() {
    let address = format!("rdma://{}:0", std::env::var("NVMEOF_TEST_RDMA_ADDRESS").unwrap());
    conformance::run(&Rdma::default(), &Rdma::default(), address.parse().unwrap()).await;
}
