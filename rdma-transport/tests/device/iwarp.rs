//! iWARP, on which the peer learns a key to our memory. These need siw as the device.

use std::future::poll_fn;

use nvme_proto::{Opcode, Sgl};
use nvmeof_discovery::{AddressSubtype, RdmaProvider};
use nvmeof_rdma::Rdma;
use nvmeof_transport::target::{Event, Fabric, ListenOptions, Listener, Queue};
use nvmeof_transport::{Address, Buffer, Error, Pool, Worker, conformance};
use zerocopy::IntoBytes;

use crate::client::{Client, command};
use crate::ffi::Remote;
use crate::machine::{address, our_objects, run};
use crate::mpa_peer::MpaPeer;
use crate::raw_peer::request;
use crate::server::Server;

const LENGTH: usize = 8192;

/// One worker's port and pool.
struct Target {
    listener: Box<dyn Listener>,
    pool: Pool,
    worker: Worker,
}

/// A connection that has made one write, whose buffer the target still holds.
struct Writer {
    peer: MpaPeer,
    queue: Box<dyn Queue>,
    /// Where the target's RDMA READ told the peer to put the data.
    sink: Remote,
    data: Buffer,
}

impl Target {
    async fn writer(&mut self, byte: u8) -> Writer {
        let (address, private_data) = (self.listener.address(), request(8).emit());
        let accept = async {
            let incoming = self.listener.accept().await.unwrap();
            incoming.establish_on(&self.pool, &self.worker).await.unwrap()
        };
        let (mut peer, mut queue) = tokio::join!(MpaPeer::connect(address, &private_data), accept);
        let mut entry = command(Opcode::WRITE, 0);
        let length = LENGTH as u32;
        entry.set_sgl(Sgl::Keyed { address: 0, length, key: 1, invalidate: false }.emit());
        peer.send(entry.as_bytes()).await;
        let Ok(Event::Command { tag, .. }) = next_event(&mut *queue).await else { panic!() };
        let buffer = self.pool.quota().try_acquire(LENGTH).unwrap().into_buffer();
        assert!(queue.fetch(tag, buffer).is_none());
        poll_fn(|cx| queue.poll_flush(cx)).await.unwrap();
        let sink = peer.answer_read(&[byte; LENGTH]).await;
        let Ok(Event::Data { data, .. }) = next_event(&mut *queue).await else { panic!() };
        Writer { peer, queue, sink, data: data.unwrap() }
    }
}

impl Writer {
    /// Writes to our memory, and then sends a command. Returns whether the connection took both.
    async fn overwrite(&mut self, place: Remote) -> bool {
        self.peer.write(place, &[0xee; LENGTH]).await;
        self.peer.send(command(Opcode::FLUSH, 1).as_bytes()).await;
        next_event(&mut *self.queue).await.is_ok()
    }
}

async fn next_event(queue: &mut dyn Queue) -> Result<Event, Error> {
    poll_fn(|cx| queue.poll_event(cx)).await
}

#[test]
#[ignore = "needs an iWARP device"]
fn a_peer_that_writes_with_its_key_changes_no_data() {
    run(async {
        let listener = Rdma::default().listen(address(), &ListenOptions::default()).await.unwrap();
        let mut target = Target { listener, pool: Pool::new(1 << 20), worker: Worker::new() };
        let mut victim = target.writer(1).await;

        let mut peer = target.writer(2).await;
        assert!(peer.overwrite(peer.sink).await, "the key is good for its own staging ring");
        assert!(peer.data[..] == [2; LENGTH], "data has changed after it was checked");

        let in_pool = victim.data.as_ptr().addr() as u64;
        for (address, key) in [
            (in_pool, None),
            (victim.sink.address, None),
            (victim.sink.address, Some(victim.sink.key)),
        ] {
            let mut peer = target.writer(3).await;
            let was_taken =
                peer.overwrite(Remote { address, key: key.unwrap_or(peer.sink.key) }).await;
            assert!(victim.data[..] == [1; LENGTH], "another host's data has changed");
            assert!(!was_taken, "a write to {address:#x} was not refused");
        }
        assert!(victim.overwrite(victim.sink).await, "another host's connection has ended");
    });
}

/// A message that finds no receive ends its connection, so no host may use up another's.
#[test]
#[ignore = "needs an iWARP device"]
fn full_queues_share_no_receives_and_pass_more_than_the_staging_ring_holds() {
    run(async {
        let server = Server::start(&Rdma::default(), address()).await;
        let mut deep = Client::connect(server.address, 256).await;
        let mut large = Client::connect(server.address, 8).await;
        assert_eq!(our_objects(&["srq"]), [""; 0]);
        let (read, write) = (Opcode::READ, Opcode::WRITE);
        let small = [(write, 512), (read, 4096), (write, 4608)];
        let odd =
            [(write, 200_192), (read, 131_584), (read, 1), (write, 65_537), (read, 256 << 10)];
        tokio::join!(deep.load(&small, 1000), large.load(&odd, 60));
        server.all_buffers_come_back().await;
    });
}

#[test]
#[ignore = "needs an iWARP device"]
fn conformance() {
    run(conformance::run(&Rdma::default(), &Rdma::default(), address()));
}

#[test]
#[ignore = "needs an iWARP device"]
fn a_port_is_named_iwarp_and_keeps_off_a_tcp_port_that_is_in_use() {
    run(async {
        let (rdma, options) = (Rdma::default(), ListenOptions::default());
        let port = rdma.listen(address(), &options).await.unwrap();
        assert_eq!(port.subtype(), AddressSubtype::rdma(RdmaProvider::IWARP));

        let tcp = std::net::TcpListener::bind(address().socket()).unwrap();
        let taken = Address::new(address().transport(), tcp.local_addr().unwrap());
        let error = rdma.listen(taken, &options).await.err().unwrap();
        assert!(error.to_string().contains("this TCP port is in use"), "{error}");
        drop(tcp);
        let error = Client::try_connect(&rdma, taken, 8).await.err().unwrap();
        assert!(error.to_string().contains("no NVMe/RDMA target listens"), "{error}");
    });
}
