//! The real target and host on this fabric, for what no Linux host can send.

use std::sync::Arc;

use nvme_proto::{Lba, Nsid, Status};
use nvmeof_backends::Memory;
use nvmeof_host::{ConnectOptions, Controller, Error};
use nvmeof_rdma::Rdma;
use nvmeof_target::{Config, Hosts, NamespaceConfig, Options, PortConfig, SubsystemConfig, Target};
use tokio::task::JoinSet;

use crate::machine::{address, run};

const HOSTS: u8 = 4;
const INCREMENTS: u8 = 10;

/// One block travels in the capsule, and sixteen by RDMA READ.
#[test]
#[ignore = "needs an RDMA device"]
fn hosts_that_count_by_compare_and_write_lose_no_update() {
    run(async {
        let rdma = Arc::new(Rdma::default());
        let subsystem = SubsystemConfig::new("counter".parse().unwrap(), Hosts::Any)
            .with_namespace(NamespaceConfig::new(Arc::new(Memory::new(1 << 20).unwrap())));
        let config = Config::default()
            .with_port(PortConfig::new(rdma.clone(), address()))
            .with_subsystem(subsystem.clone());
        let target = Target::start(Options::default(), config).await.unwrap();

        let mut hosts = Vec::new();
        for host in 0..HOSTS {
            let mut options = ConnectOptions::new(format!("host-{host}").parse().unwrap());
            options.keep_alive *= 10;
            let port = target.ports()[0].address;
            let controller =
                Controller::connect(rdma.clone(), port, &subsystem.nqn, &options).await.unwrap();
            let disk = controller.open_queue(8).await.unwrap().namespace(Nsid(1)).await.unwrap();
            hosts.push((controller, disk));
        }
        for (lba, length) in [(Lba(0), 512), (Lba(16), 8192)] {
            let mut counting = JoinSet::new();
            for disk in hosts.iter().map(|(_, disk)| disk.clone()) {
                counting.spawn(async move {
                    // Guessing each value in turn needs no read, and makes the hosts collide.
                    let (mut guess, mut made) = (0, 0);
                    while made < INCREMENTS {
                        let (old, new) = (vec![guess; length], vec![guess + 1; length]);
                        match disk.compare_and_write(lba, &old, &new).await {
                            Ok(()) => made += 1,
                            Err(Error::Status(it)) if it.code() == Status::COMPARE_FAILURE => {}
                            Err(error) => panic!("{error}"),
                        }
                        guess += 1;
                    }
                });
            }
            counting.join_all().await;
            let counter = hosts[0].1.read(lba, length as u32 / 512).await.unwrap();
            assert_eq!(counter[..], vec![HOSTS * INCREMENTS; length]);
        }
        for (controller, _) in hosts {
            controller.shutdown().await.unwrap();
        }
        target.shutdown().await.unwrap();
    });
}
