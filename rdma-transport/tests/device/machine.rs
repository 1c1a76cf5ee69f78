//! The machine that the tests run on.

use std::net::{IpAddr, SocketAddr};
use std::process::Command;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use nvmeof_fabrics::TransportType;
use nvmeof_transport::Address;
use tokio::task::LocalSet;

/// Runs one test at a time, and checks that it leaves no RDMA object behind.
pub(crate) fn run(test: impl Future<Output = ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let limited = async { tokio::time::timeout(Duration::from_secs(60), test).await };
    LocalSet::new().block_on(&runtime, limited).expect("the test ends within a minute");
    drop(runtime);
    // The device's thread may still be destroying some.
    let left = || our_objects(&["cm_id", "qp", "cq", "srq", "mr", "pd"]);
    let deadline = Instant::now() + Duration::from_secs(20);
    while !left().is_empty() {
        assert!(Instant::now() < deadline, "left behind: {:#?}", left());
    }
}

/// The lines of `rdma resource` about objects of some kinds that are not the kernel's.
pub(crate) fn our_objects(kinds: &[&str]) -> Vec<String> {
    let all = shell(&format!("for kind in {}; do rdma resource show $kind; done", kinds.join(" ")));
    all.lines().filter(|line| line.contains(" pid ")).map(str::to_owned).collect()
}

pub(crate) fn shell(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn at(ip: &str, port: u16) -> Address {
    Address::new(TransportType::RDMA, SocketAddr::new(ip.parse::<IpAddr>().unwrap(), port))
}

/// Any port of the device under test.
pub(crate) fn address() -> Address {
    at(&std::env::var("NVMEOF_TEST_RDMA_ADDRESS").expect("NVMEOF_TEST_RDMA_ADDRESS"), 0)
}

/// Waits, while other tasks run, until `condition` gives a value.
pub(crate) async fn eventually<T>(mut condition: impl FnMut() -> Option<T>) -> T {
    loop {
        match condition() {
            Some(value) => return value,
            None => tokio::time::sleep(Duration::from_millis(5)).await,
        }
    }
}

/// A network interface that leads nowhere, for a software RoCE device that a test may break.
pub(crate) struct Spare;

impl Spare {
    pub(crate) const IPV4: &str = "198.51.100.1";
    pub(crate) const IPV6: &str = "2001:db8::1";

    pub(crate) fn without_device() -> Self {
        shell(&format!(
            "ip link add spare0 type veth peer name spare1
             ip address add {}/24 dev spare0; ip address add {}/64 dev spare0 nodad
             ip link set spare0 up; ip link set spare1 up",
            Self::IPV4,
            Self::IPV6
        ));
        Self
    }

    pub(crate) fn new() -> Self {
        let spare = Self::without_device();
        spare.add_device();
        spare
    }

    pub(crate) fn add_device(&self) {
        shell("rdma link add rxe_spare type rxe netdev spare0");
    }

    /// Ends when the kernel has finished, which it cannot while we have the device open.
    pub(crate) async fn remove_device(&self) {
        tokio::task::spawn_blocking(|| shell("rdma link delete rxe_spare")).await.unwrap();
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        // After a failure the device may still be open, and this would hang.
        if !std::thread::panicking() {
            shell("ip link delete spare0");
        }
    }
}
