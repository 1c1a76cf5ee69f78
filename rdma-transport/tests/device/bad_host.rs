//! Hosts that break the rules. Each ends at most its own connection.

use nvme_proto::{Opcode, Sgl, Status};
use nvmeof_rdma::Rdma;
use nvmeof_transport::{Buffer, Error};
use zerocopy::IntoBytes;

use crate::client::{Client, command};
use crate::ffi::{Access, Remote};
use crate::machine::{address, run};
use crate::raw_peer::{RawPeer, request};
use crate::server::{IGNORED, STALL, Server};

fn both_kinds() -> [Rdma; 2] {
    [Rdma::default(), Rdma::default().with_shared_receive_queue(false)]
}

async fn assert_ended_for(server: &Server, rule: &str) {
    let error = server.next_ending().await;
    assert!(matches!(error, Error::Protocol(_)) && error.to_string().contains(rule), "{error:?}");
    server.all_buffers_come_back().await;
}

fn stage_in_capsule(host: &mut RawPeer, opcode: Opcode, claimed: u32, sent: usize) {
    let mut entry = command(opcode, 0);
    entry.set_sgl(Sgl::InCapsule { offset: 0, length: claimed }.emit());
    host.queue_pair.send_with(entry.as_bytes(), Buffer::zeroed(sent), 0).unwrap();
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_bad_key_or_length_ends_only_that_connection() {
    run(async {
        let server = Server::start(&Rdma::default(), address()).await;
        let mut bystander = Client::connect(server.address, 8).await;
        for (opcode, access) in [(Opcode::WRITE, Access::Read), (Opcode::READ, Access::Write)] {
            for (key_damage, length) in [(0x55, 8192), (0, 8192 + 512)] {
                let mut host = RawPeer::host(server.address, 8).await;
                let good = host.queue_pair.map(0, Buffer::zeroed(8192), access).unwrap();
                host.send_keyed(
                    opcode,
                    Remote { key: good.key ^ key_damage, ..good },
                    length,
                    false,
                );
                assert_ended_for(&server, "key, address or length").await;
                host.is_disconnected().await;
                bystander.check().await;
            }
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn short_data_in_a_capsule_fails_only_that_command() {
    run(async {
        let server = Server::start(&Rdma::default(), address()).await;
        let mut host = RawPeer::host(server.address, 8).await;
        for (claimed, sent, status) in [
            (5120, 4096, Status::DATA_SGL_LENGTH_INVALID),
            (4096, 512, Status::DATA_SGL_LENGTH_INVALID),
            (256, 256, Status::SUCCESS),
        ] {
            stage_in_capsule(&mut host, Opcode::WRITE, claimed, sent);
            host.queue_pair.post().unwrap();
            assert_eq!(host.response().await.status().code(), status);
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_capsule_of_the_wrong_size_ends_the_connection() {
    run(async {
        for fabric in both_kinds() {
            let server = Server::start(&fabric, address()).await;
            let mut bystander = Client::connect(server.address, 8).await;
            let mut host = RawPeer::host(server.address, 8).await;
            host.send(&[0; 63]);
            assert_ended_for(&server, "only 63 bytes").await;

            let mut host = RawPeer::host(server.address, 8).await;
            stage_in_capsule(&mut host, Opcode::WRITE, 8192, 8192);
            host.queue_pair.post().unwrap();
            // Devices differ in how they report this.
            server.next_ending().await;
            host.is_disconnected().await;
            bystander.check().await;
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_host_that_exceeds_its_depth_is_ended() {
    run(async {
        for fabric in both_kinds() {
            let server = Server::start(&fabric, address()).await;
            let mut host = RawPeer::host(server.address, 4).await;
            (0..3).for_each(|id| host.send(command(IGNORED, id).as_bytes()));
            host.send(command(Opcode::FLUSH, 3).as_bytes());
            assert_eq!(host.response().await.status(), Status::SUCCESS);
            (3..5).for_each(|id| host.send(command(IGNORED, id).as_bytes()));
            assert_ended_for(&server, "more commands than its queue of 4").await;
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn waiting_writes_use_up_no_shared_receives() {
    run(async {
        let fabric = Rdma::default().with_shared_receives(1024);
        let server = Server::start(&fabric, address()).await;
        let mut hoarders = Vec::new();
        // Either half sends more than the 1024 receives: to a target that takes the commands but
        // not their data, and to one that does not even poll the queue.
        for first in [IGNORED, STALL].repeat(5) {
            let mut host = RawPeer::host(server.address, 256).await;
            host.send(command(first, 0).as_bytes());
            (0..220).for_each(|_| stage_in_capsule(&mut host, IGNORED, 16, 16));
            host.queue_pair.post().unwrap();
            hoarders.push(host);
        }
        crate::machine::eventually(|| (fabric.statistics().commands == 2210).then_some(())).await;
        Client::connect(server.address, 8).await.check().await;
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_receive_that_a_dying_host_took_comes_back() {
    run(async {
        let fabric = Rdma::default().with_shared_receives(1024);
        let server = Server::start(&fabric, address()).await;
        let mut bystander = Client::connect(server.address, 64).await;
        for _ in 0..3 {
            let mut host = RawPeer::host(server.address, 8).await;
            let entry = command(Opcode::WRITE, 0);
            host.queue_pair.send_with(entry.as_bytes(), Buffer::zeroed(4096), 0).unwrap();
            host.queue_pair.spoil_last();
            host.queue_pair.post().unwrap();
            assert!(host.receive().await.is_err());
            drop(host);
            server.next_ending().await;
        }
        while fabric.statistics().recovered_receives == 0 {
            bystander.load(&[(Opcode::WRITE, 512)], 1024).await;
        }
        assert_eq!(fabric.statistics().recovered_receives, 3);
        bystander.load(&[(Opcode::WRITE, 512)], 1100).await;
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_key_is_invalidated_only_when_the_host_asks_and_the_setting_allows() {
    run(async {
        for is_enabled in [true, false] {
            let fabric = Rdma::default().with_send_with_invalidate(is_enabled);
            let server = Server::start(&fabric, address()).await;
            let (mut host, _) =
                RawPeer::try_host(server.address, &request(8).emit(), (4, 0), true).await.unwrap();
            let window = host.queue_pair.map(0, Buffer::zeroed(512), Access::Write).unwrap();
            for asks in [false, true] {
                host.send_keyed(Opcode::READ, window, 512, asks);
                let expected = (asks && is_enabled).then_some(window.key);
                assert_eq!(host.receive().await.unwrap().invalidated(), expected);
            }
        }
    });
}
