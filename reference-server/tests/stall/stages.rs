//! The ways in which a connection can stall.

use std::io::Read;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use nvme_proto::nvm::{BlockCommand, BlockCount, NvmCommand};
use nvme_proto::{ControllerId, Lba, Nsid, SubmissionEntry};
use nvmeof_fabrics::auth::SecureChannel;
use nvmeof_fabrics::auth::message::{Body, Message};
use nvmeof_fabrics::{Authentication, FabricsCommand, TransportType};
use nvmeof_host::{ConnectOptions, Controller};
use nvmeof_target::Address;
use nvmeof_tcp::Tcp;

use crate::peer::Peer;
use crate::{CAPSULE, KEYED_HOST, QUEUE_DEPTH, SUBSYSTEM, TLS_HOST, TLS_KEY, TRANSFER, nqn};

const HOST: &str = "nqn.2026-12.example:staller";
const QUEUES_PER_CONTROLLER: usize = 128;

/// Where a connection stops before it is let in.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Handshake {
    InAuthentication,
    /// With a valid key, so that the server has done its half of the handshake.
    AfterClientHello,
    InClientHello,
    InCapsule,
    InIcRequest,
    Silent,
}

impl Handshake {
    /// The slowest to set up come first.
    pub(crate) const ALL: [Self; 6] = [
        Self::InAuthentication,
        Self::AfterClientHello,
        Self::InClientHello,
        Self::InCapsule,
        Self::InIcRequest,
        Self::Silent,
    ];

    /// Opens `count` connections that stop here.
    pub(crate) fn stall(self, count: usize, address: SocketAddr, hello: &[u8]) -> Vec<Peer> {
        let mut peers: Vec<_> = (0..count).map(|_| Peer::open(address)).collect();
        if let Self::InAuthentication = self {
            peers.iter_mut().for_each(|peer| peer.connect(KEYED_HOST, ControllerId::DYNAMIC, 0));
        }
        peers.iter_mut().for_each(|peer| self.send_last(peer, hello));
        peers
    }

    fn send_last(self, peer: &mut Peer, client_hello: &[u8]) {
        let sent = match self {
            Self::InAuthentication => {
                assert_eq!((peer.connected() >> 16) as u16, Authentication::REQUIRED.bits());
                let secure_channel = SecureChannel::NONE;
                let body = Body::Negotiate { secure_channel, hashes: &[1], groups: &[1] };
                let negotiate = Message::new(1, body).emit();
                let length = negotiate.len() as u32;
                peer.capsule(FabricsCommand::AuthenticationSend { length }.emit(), &negotiate)
            }
            Self::AfterClientHello => client_hello.to_vec(),
            Self::InClientHello => client_hello[..client_hello.len() - 1].to_vec(),
            Self::InCapsule => {
                peer.initialize();
                let capsule = peer.capsule(write(CAPSULE), &[0; CAPSULE]);
                capsule[..capsule.len() - 1].to_vec()
            }
            Self::InIcRequest => peer.ic_request()[..100].to_vec(),
            Self::Silent => Vec::new(),
        };
        peer.send(&sent);
    }
}

/// The first record that our own host sends when it has a TLS key.
pub(crate) async fn record_client_hello() -> Vec<u8> {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
    let address = Address::new(TransportType::TCP, listener.local_addr().expect("it is bound"));
    let recorder = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().expect("the host connects");
        let mut record = vec![0; 5];
        stream.read_exact(&mut record).expect("a record's header");
        record.resize(5 + usize::from(u16::from_be_bytes([record[3], record[4]])), 0);
        stream.read_exact(&mut record[5..]).expect("a record");
        record
    });
    let mut options = ConnectOptions::new(nqn(TLS_HOST));
    options.tls_key = Some(TLS_KEY.parse().expect("a valid key"));
    _ = Controller::connect(Arc::new(Tcp::default()), address, &nqn(SUBSYSTEM), &options).await;
    recorder.join().expect("it was recorded")
}

/// Connects `count` I/O queues. Returns the admin queues that they need, and them.
pub(crate) fn io_queues(address: SocketAddr, count: usize) -> (Vec<Peer>, Vec<Peer>) {
    let (mut admins, mut queues) = (Vec::new(), Vec::new());
    while queues.len() < count {
        let mut admin = Peer::open(address);
        admin.connect(HOST, ControllerId::DYNAMIC, 0);
        let controller = ControllerId(admin.connected() as u16);
        admin.enable();
        admins.push(admin);
        for id in 1..=QUEUES_PER_CONTROLLER.min(count - queues.len()) {
            let mut queue = Peer::open(address);
            queue.connect(HOST, controller, id as u16);
            queues.push(queue);
        }
    }
    queues.iter_mut().for_each(|queue| _ = queue.connected());
    (admins, queues)
}

/// Fills the queue with reads, and takes none of their data.
pub(crate) fn never_read(queue: &mut Peer) {
    let read = NvmCommand::Read(blocks(TRANSFER)).emit();
    let commands: Vec<_> = (1..QUEUE_DEPTH).map(|_| queue.request(read, TRANSFER)).collect();
    queue.offer(&commands.concat());
}

/// Starts writes and withholds their data. Behind them it fills the queue with writes that bring
/// theirs, which the server has to keep somewhere.
pub(crate) fn never_send(queue: &mut Peer) {
    let command = |index| match index < QUEUE_DEPTH / 2 {
        true => queue.request(write(TRANSFER), TRANSFER),
        false => queue.capsule(compare(CAPSULE), &[0; CAPSULE]),
    };
    let commands: Vec<_> = (1..QUEUE_DEPTH).map(command).collect();
    queue.offer(&commands.concat());
}

/// Starts one write and withholds its data.
pub(crate) fn withhold_one(queue: &mut Peer) {
    let command = queue.request(write(TRANSFER), TRANSFER);
    queue.send(&command);
}

/// Runs a small read, so that the queue looks busy.
pub(crate) fn look_busy(queue: &mut Peer) {
    let command = queue.request(NvmCommand::Read(blocks(512)).emit(), 512);
    queue.offer(&command);
}

fn blocks(length: usize) -> BlockCommand {
    BlockCommand::new(Nsid(1), Lba(0), BlockCount::new(length as u32 / 512).expect("a valid count"))
}

fn write(length: usize) -> SubmissionEntry {
    NvmCommand::Write(blocks(length)).emit()
}

/// Unlike a write to memory, it cannot be run straight from the capsule.
fn compare(length: usize) -> SubmissionEntry {
    NvmCommand::Compare(blocks(length)).emit()
}
