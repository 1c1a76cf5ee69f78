//! Listening, connecting and being rejected.

use nvme_proto::{Opcode, QueueId};
use nvmeof_discovery::{AddressSubtype, RdmaProvider};
use nvmeof_fabrics::rdma::Reject;
use nvmeof_rdma::Rdma;
use nvmeof_transport::Error;
use nvmeof_transport::target::{Fabric, ListenOptions};
use zerocopy::IntoBytes;

use crate::client::{Client, command};
use crate::machine::{address, eventually, our_objects, run};
use crate::raw_peer::{RawPeer, request};
use crate::server::Server;

/// The other codes cannot occur: RoCE pads private data, and we take any QID, ORD and CNTLID.
#[test]
#[ignore = "needs an RDMA device"]
fn bad_requests_get_their_reject_code() {
    run(async {
        let server = Server::start(&Rdma::default(), address()).await;
        let mut new_format = request(32).emit();
        new_format[0] = 1;
        let mut no_receives = request(32);
        no_receives.receive_queue_size = 0;
        let mut largest = request(32);
        largest.send_queue_size = 65536;
        for (data, reads, code) in [
            (&new_format[..], 4, Reject::INVALID_RECORD_FORMAT),
            (&[], 4, Reject::INVALID_SEND_QUEUE_SIZE),
            (&request(1).emit(), 4, Reject::INVALID_SEND_QUEUE_SIZE),
            (&request(257).emit(), 4, Reject::INVALID_SEND_QUEUE_SIZE),
            (&largest.emit(), 4, Reject::INVALID_SEND_QUEUE_SIZE),
            (&no_receives.emit(), 4, Reject::INVALID_RECEIVE_QUEUE_SIZE),
            (&request(32).emit(), 0, Reject::INVALID_IRD),
        ] {
            let outcome = RawPeer::try_host(server.address, data, (reads, 0), false).await;
            assert_eq!(outcome.err(), Some(code));
        }
        let error = Client::try_connect(&Rdma::default(), server.address, 257).await.err().unwrap();
        assert!(error.to_string().ends_with("invalid host send queue size"), "{error}");
        Client::connect(server.address, 256).await.check().await;
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_dropped_request_is_rejected_for_lack_of_resources() {
    run(async {
        let options = ListenOptions::default();
        let mut port = Rdma::default().listen(address(), &options).await.unwrap();
        assert_eq!(port.subtype(), AddressSubtype::rdma(RdmaProvider::ROCE_V2));
        let (address, data) = (port.address(), request(32).emit());
        let refuse = async { drop(port.accept().await.unwrap()) };
        let (outcome, ()) = tokio::join!(RawPeer::try_host(address, &data, (4, 0), false), refuse);
        assert_eq!(outcome.err(), Some(Reject::NO_RESOURCES));

        let taken = Rdma::default().listen(address, &options).await.err().unwrap();
        assert!(
            matches!(&taken, Error::Io(error) if error.kind() == std::io::ErrorKind::AddrInUse)
        );
        drop(port);
        let error = Client::try_connect(&Rdma::default(), address, 32).await.err().unwrap();
        assert!(error.to_string().contains("no NVMe/RDMA target listens"), "{error}");
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn unusual_requests_are_accepted() {
    run(async {
        let mut options = ListenOptions::default();
        options.max_depth = 8;
        let server = Server::on(Rdma::default().listen(address(), &options).await.unwrap());
        let mut admin = request(32);
        admin.queue_id = QueueId::ADMIN;
        let long = [&request(8).emit()[..], &[0xff; 20]].concat();
        // The first offers to issue READs, which no host needs to.
        for (data, reads, depth) in [(&admin.emit()[..], (4, 1), 32), (&long, (1, 0), 8)] {
            let (mut host, accept) =
                RawPeer::try_host(server.address, data, reads, false).await.unwrap();
            assert_eq!(accept.receive_queue_size, depth);
            host.send(command(Opcode::FLUSH, 7).as_bytes());
            assert_eq!(host.response().await.command_id().0, 7);
        }
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_accepted_queue_pair_has_the_tos_and_allows_no_remote_access() {
    run(async {
        let (mut listener, address) = RawPeer::listen();
        let (_host, target) =
            tokio::join!(Client::connect(address, 8), RawPeer::target(&mut listener, Some(104)));
        let attributes = target.queue_pair.attributes();
        assert_eq!((attributes.traffic_class, attributes.qp_access_flags), (104, 0));
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_port_whose_hosts_have_left_holds_nothing() {
    run(async {
        let server = Server::start(&Rdma::default().with_shared_receives(1024), address()).await;
        let mut first = Client::connect(server.address, 256).await;
        let mut others = Vec::new();
        // More than one completion queue has room for.
        for _ in 0..14 {
            others.push(RawPeer::host(server.address, 256).await);
        }
        let mut last = Client::connect(server.address, 256).await;
        first.check().await;
        last.check().await;
        assert_eq!(our_objects(&["srq"]).len(), 1);
        assert_eq!(our_objects(&["cq"]).len(), 16 + 2);
        drop((first, others, last));
        for _ in 0..16 {
            assert!(matches!(server.next_ending().await, Error::Closed));
        }
        eventually(|| our_objects(&["qp", "cq", "srq", "mr"]).is_empty().then_some(())).await;
        assert_eq!(our_objects(&["cm_id"]).len(), 1);
    });
}
