//! Hosts, links, devices and memory that go away.

use std::time::Duration;

use nvme_proto::Opcode;
use nvmeof_rdma::Rdma;
use nvmeof_transport::target::{Fabric, ListenOptions};
use nvmeof_transport::{Address, Error};

use crate::client::Client;
use crate::machine::{Spare, address, at, run, shell};
use crate::server::Server;

async fn start_transfers(host: &mut Client) {
    for id in 0..8 {
        host.submit([Opcode::WRITE, Opcode::READ][usize::from(id % 2)], id, 128 << 10);
    }
    host.flush().await;
}

async fn why_down(address: Address) -> String {
    match Rdma::default().listen(address, &ListenOptions::default()).await.map(drop) {
        Err(Error::Down(message)) => message,
        other => panic!("{other:?}"),
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_host_that_vanishes_mid_transfer_leaks_nothing() {
    run(async {
        let server = Server::start(&Rdma::default(), address()).await;
        let mut bystander = Client::connect(server.address, 8).await;
        for answered in 0..4 {
            let mut host = Client::connect(server.address, 8).await;
            start_transfers(&mut host).await;
            for _ in 0..answered {
                host.success().await;
            }
            drop(host);
            let error = server.next_ending().await;
            let is_unanswered = error.to_string().contains("stopped acknowledging");
            assert!(matches!(error, Error::Closed) || is_unanswered, "{error:?}");
            server.all_buffers_come_back().await;
            bystander.check().await;
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_link_that_drops_ends_only_its_connections() {
    run(async {
        let (spare, rdma) = (Spare::new(), Rdma::default());
        let mut server = Server::start(&rdma, at(Spare::IPV4, 0)).await;
        let other = Server::start(&rdma, address()).await;
        let mut bystander = Client::connect(other.address, 8).await;
        // A port outlives a drop. This comes first, because software RoCE makes no more
        // connections on a device that has tried to send while its link was down.
        shell("ip link set spare0 down; sleep 0.2; ip link set spare0 up");
        let mut host = loop {
            match Client::try_connect(&rdma, server.address, 8).await {
                Ok(host) => break host,
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        };
        host.check().await;

        // The target cannot act on these before the link is down, as it shares our thread.
        start_transfers(&mut host).await;
        shell("sleep 0.2; ip link set spare0 down");
        server.next_ending().await;
        server.all_buffers_come_back().await;
        drop(host);
        bystander.check().await;
        spare.remove_device().await;
        assert!(matches!((&mut server.port).await.unwrap(), Error::Down(_)));
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_port_is_down_without_its_device_and_comes_back_with_it() {
    run(async {
        let port = at(Spare::IPV4, 4420);
        assert!(why_down(port).await.contains("ip address add"));
        assert!(why_down(at("127.0.0.1", 4420)).await.contains("no RDMA device has this address"));
        let (spare, rdma) = (Spare::without_device(), Rdma::default());
        let other = Server::start(&rdma, address()).await;
        let mut bystander = Client::connect(other.address, 8).await;
        for _ in 0..2 {
            assert!(why_down(port).await.contains("no RDMA device has this address"));
            let error = Client::try_connect(&rdma, port, 8).await.err().unwrap();
            assert!(error.to_string().contains("no RDMA device reaches"), "{error}");

            spare.add_device();
            let mut server = Server::start(&rdma, port).await;
            let mut host = Client::connect(port, 8).await;
            host.check().await;
            start_transfers(&mut host).await;
            tokio::join!(spare.remove_device(), async move { host.ending().await });
            let error = (&mut server.port).await.unwrap();
            assert!(matches!(&error, Error::Down(why) if why.contains("removed")), "{error:?}");
            server.next_ending().await;
            server.all_buffers_come_back().await;
            bystander.check().await;
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_wildcard_port_serves_every_device_and_lets_one_go() {
    run(async {
        let spare = Spare::new();
        let server = Server::start(&Rdma::default(), at("0.0.0.0", 0)).await;
        let port = server.address.socket().port();
        let mut stays = Client::connect(at(&address().socket().ip().to_string(), port), 8).await;
        for _ in 0..2 {
            Client::connect(at(Spare::IPV4, port), 8).await.check().await;
            server.next_ending().await;
            spare.remove_device().await;
            stays.check().await;
            spare.add_device();
        }
        spare.remove_device().await;
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn ipv6_works_alone_and_as_a_wildcard_beside_ipv4() {
    run(async {
        let (spare, rdma) = (Spare::new(), Rdma::default());
        let _ipv4 = Server::start(&rdma, at("0.0.0.0", 4420)).await;
        for (listen, port) in [(Spare::IPV6, 4421), ("::", 4420)] {
            let server = Server::start(&rdma, at(listen, port)).await;
            assert_eq!(server.address, at(listen, port));
            Client::connect(at(Spare::IPV6, port), 8).await.check().await;
            assert!(matches!(server.next_ending().await, Error::Closed));
        }
        spare.remove_device().await;
    });
}

/// The kernel lets a device be used only with the credentials that opened it, so each limit
/// gets a process.
#[test]
#[ignore = "needs an RDMA device"]
fn pools_fit_a_low_memlock_limit_and_too_low_a_one_is_named() {
    run(async {
        let rdma = Rdma::default();
        let port = rdma.listen(address(), &ListenOptions::default()).await;
        match std::env::var("NVMEOF_TEST_MEMLOCK").as_deref() {
            Ok("65536") => {
                let error = port.err().unwrap();
                assert!(matches!(&error, Error::Unsupported(why) if why.contains("of 64 KiB")));
                let error = Client::try_connect(&rdma, address(), 8).await.err().unwrap();
                assert!(error.to_string().contains("ulimit -l"), "{error}");
            }
            // The usual default. The host, in this process too, gets by on what the target leaves.
            Ok(_) => {
                let port = port.unwrap();
                assert!((3 << 20..6 << 20).contains(&port.max_pool_size().unwrap()));
                Client::connect(Server::on(port).address, 4).await.check().await;
            }
            Err(_) => {
                assert_eq!(port.unwrap().max_pool_size(), None);
                for hard in [64 << 10, 8 << 20] {
                    let report = shell(&format!(
                        "NVMEOF_TEST_MEMLOCK={hard} prlimit --memlock=4096:{hard} setpriv \
                         --bounding-set=-ipc_lock {:?} --ignored --nocapture low_memlock_limit",
                        std::env::current_exe().unwrap()
                    ));
                    assert!(report.contains("1 passed"), "{report}");
                }
            }
        }
    });
}
