//! The shared conformance suite, full queues, and what a command costs.

use std::time::Duration;

use nvme_proto::Opcode;
use nvmeof_rdma::Rdma;
use nvmeof_transport::target::{Fabric, ListenOptions};
use nvmeof_transport::{Worker, conformance};
use test_support::Counting;

use crate::client::Client;
use crate::machine::{address, our_objects, run};
use crate::server::Server;

#[global_allocator]
static HEAP: Counting = Counting::new();

#[test]
#[ignore = "needs an RDMA device"]
fn conformance_with_shared_receives_and_memory_windows() {
    let rdma = Rdma::default().with_memory_windows(true);
    run(conformance::run(&rdma, &rdma, address()));
}

#[test]
#[ignore = "needs an RDMA device"]
fn conformance_with_own_receives_and_a_region_for_each_command() {
    let rdma = Rdma::default().with_shared_receive_queue(false).with_memory_windows(false);
    run(conformance::run(&rdma, &rdma, address()));
}

#[test]
#[ignore = "needs an RDMA device"]
fn small_full_queues_take_large_writes_mixed_with_reads() {
    run(async {
        let (read, write) = (Opcode::READ, Opcode::WRITE);
        let mix =
            [(write, 128 << 10), (read, 128 << 10), (write, 4096), (read, 512), (write, 8192)];
        for fabric in [Rdma::default(), Rdma::default().with_shared_receive_queue(false)] {
            let server = Server::start(&fabric, address()).await;
            let mut smallest = Client::connect(server.address, 2).await;
            let mut small = Client::connect(server.address, 8).await;
            tokio::join!(smallest.load(&mix, 150), small.load(&mix, 150));
            server.all_buffers_come_back().await;
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn queues_pin_their_pool_once_with_or_without_a_worker() {
    for worker in [Some(Worker::new()), None] {
        run(async {
            let listener = Rdma::default().listen(address(), &ListenOptions::default()).await;
            let server = Server::with_worker(listener.unwrap(), worker);
            let (mut hosts, mut domains) = (Vec::new(), Vec::new());
            for _ in 0..3 {
                let mut host = Client::connect(server.address, 8).await;
                host.load(&[(Opcode::WRITE, 8192), (Opcode::READ, 4096)], 20).await;
                hosts.push(host);
                domains.push(our_objects(&["pd"]).len());
            }
            // A further host adds its own domain, and none on the target.
            assert_eq!(domains[1..], [domains[0] + 1, domains[0] + 2]);
            server.all_buffers_come_back().await;
        });
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn commands_cost_few_doorbells_and_signals_and_no_allocation() {
    run(async {
        let rdma = Rdma::default().with_memory_windows(true);
        let server = Server::start(&rdma, address()).await;
        let mut host = Client::try_connect(&rdma, server.address, 32).await.unwrap();

        for _ in 0..64 {
            host.load(&[(Opcode::READ, 4096)], 1).await;
        }
        let reads = rdma.statistics();
        assert_eq!((reads.commands, reads.send_requests), (64, 128));
        assert_eq!((reads.send_doorbells, reads.signalled_sends), (64, 64));

        host.load(&[(Opcode::WRITE, 4096)], 320).await;
        let writes = rdma.statistics();
        assert_eq!(writes.send_requests - reads.send_requests, 320);
        assert!(writes.signalled_sends - reads.signalled_sends <= 320 / 16);

        let mix = [(Opcode::READ, 4096), (Opcode::WRITE, 4096), (Opcode::WRITE, 8192)];
        host.load(&mix, 500).await;
        let before = HEAP.thread_allocations();
        host.load(&mix, 1000).await;
        // A list may still grow to a length that it has not had before.
        let allocations = HEAP.thread_allocations() - before;
        assert!(allocations < 20, "{allocations} allocations for 1000 commands");
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_idle_worker_stays_asleep() {
    run(async {
        let rdma = Rdma::default();
        let server = Server::start(&rdma, address()).await;
        let mut host = Client::connect(server.address, 8).await;
        host.check().await;
        server.all_buffers_come_back().await;
        tokio::time::sleep(Duration::from_millis(100)).await;

        let runtime = tokio::runtime::Handle::current().metrics();
        let (statistics, parks) = (rdma.statistics(), runtime.worker_park_count(0));
        let idle = tokio::time::timeout(Duration::from_millis(200), host.response()).await;
        assert!(idle.is_err() && statistics.sleeps > 0);
        assert_eq!(rdma.statistics(), statistics);
        assert!(runtime.worker_park_count(0) - parks < 10);
        host.check().await;
    });
}
