//! The target's side: a port, and the handshake that makes a connection a queue.

mod commands;
mod in_capsule;
mod queue;
mod sgl;

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::AsFd;

use nvmeof_discovery::AddressSubtype;
use nvmeof_fabrics::TransportType;
use nvmeof_fabrics::tcp::{Header, IcRequest, Side};
use nvmeof_transport::target::{Incoming, ListenOptions, Listener, Queue, QueueInfo, TlsPolicy};
use nvmeof_transport::{Address, Error, Parcel, Payload, Pool, Worker, async_trait};
use tokio::net::TcpListener;

pub(crate) use self::queue::HandedOver;
use self::queue::TargetQueue;
use crate::channel::Channel;
use crate::connection::Connection;
use crate::memory::{Memory, Peer, Shared, SharedByThread};
use crate::pipe::Pipe;
use crate::send::SelfContained;
use crate::socket::{self, Kernel, Socket};
use crate::{CAPSULE_DATA_SIZE, tls};

/// Lets the largest write come in one PDU.
const MAX_H2C_DATA: u32 = Pool::MAX_BUFFER as u32;
/// The kernel sends the start of a long batch while it copies the rest, so the host waits no longer
/// for it, and each call ends in a short segment that costs as much as a full one.
const BATCH_SIZE: usize = 1 << 20;
/// What the kernel holds for a host that has not shown that it reads. By default that is 4 MiB.
const UNSENT_UNTIL_ACTIVE: u32 = 64 << 10;

pub(crate) struct Port {
    listener: TcpListener,
    address: Address,
    options: ListenOptions,
    shared: SharedByThread,
}

impl Port {
    pub(crate) fn open(
        address: SocketAddr,
        options: &ListenOptions,
        shared: SharedByThread,
    ) -> Result<Self, Error> {
        let listener = socket::listen(address, options.tos).map_err(explain_listen_error)?;
        Self::new(listener, options, shared)
    }

    pub(crate) fn new(
        listener: TcpListener,
        options: &ListenOptions,
        shared: SharedByThread,
    ) -> Result<Self, Error> {
        let address = tcp_address(listener.local_addr()?);
        Ok(Self { listener, address, options: options.clone(), shared })
    }
}

fn explain_listen_error(error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::EADDRNOTAVAIL | libc::ENODEV) => {
            Error::Down("no network interface has this address".into())
        }
        Some(libc::EAFNOSUPPORT) => {
            Error::Unsupported("IPv6 is turned off; turn it on or listen on IPv4".into())
        }
        _ => Error::Io(error),
    }
}

fn tcp_address(socket: SocketAddr) -> Address {
    Address::new(TransportType::TCP, socket)
}

#[async_trait]
impl Listener for Port {
    fn address(&self) -> Address {
        self.address
    }

    fn subtype(&self) -> AddressSubtype {
        AddressSubtype::TCP
    }

    fn hand_over(&self) -> io::Result<Option<Parcel>> {
        Ok(Some(Parcel::default().with_descriptor(self.listener.as_fd().try_clone_to_owned()?)))
    }

    async fn accept(&mut self) -> Result<Box<dyn Incoming>, Error> {
        loop {
            match self.listener.accept().await {
                Ok((stream, peer)) => {
                    let (local, peer) = (tcp_address(stream.local_addr()?), tcp_address(peer));
                    let stream = Stream::Kernel(stream.into_std()?);
                    let (options, shared) = (self.options.clone(), self.shared.clone());
                    return Ok(Box::new(Accepted { stream, local, peer, options, shared }));
                }
                // One host gave up, which is no reason to keep the others waiting.
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => return Err(Error::Io(error)),
            }
        }
    }
}

/// A connection that belongs to no runtime yet.
pub(crate) struct Accepted {
    pub(crate) stream: Stream,
    pub(crate) local: Address,
    pub(crate) peer: Address,
    pub(crate) options: ListenOptions,
    pub(crate) shared: SharedByThread,
}

pub(crate) enum Stream {
    Kernel(std::net::TcpStream),
    Pipe(Pipe),
}

#[async_trait(?Send)]
impl Incoming for Accepted {
    fn peer(&self) -> Address {
        self.peer
    }

    async fn establish(self: Box<Self>, _: &Pool) -> Result<Box<dyn Queue>, Error> {
        // A caller that knows of no worker may never say that the host has authenticated.
        let memory = Memory { shared: self.shared.get(), peer: Peer::Authenticated };
        self.handshake(memory).await
    }

    async fn establish_on(
        self: Box<Self>,
        _: &Pool,
        worker: &Worker,
    ) -> Result<Box<dyn Queue>, Error> {
        self.handshake(Memory { shared: Shared::of(worker), peer: Peer::Unauthenticated }).await
    }
}

impl Accepted {
    async fn handshake(self, memory: Memory) -> Result<Box<dyn Queue>, Error> {
        let ListenOptions { max_depth, tls: source, .. } = self.options;
        let mut socket = match self.stream {
            Stream::Kernel(stream) => Socket::Kernel(Kernel::adopt(stream)?),
            Stream::Pipe(pipe) => Socket::Pipe(pipe),
        };
        socket.limit_unsent(UNSENT_UNTIL_ACTIVE)?;
        let mut info = QueueInfo::new(self.local, max_depth);
        (info.capsule_data_size, info.batch_size) = (CAPSULE_DATA_SIZE, BATCH_SIZE);

        let uses_tls = socket.peek().await? == tls::HANDSHAKE;
        let policy = source.as_ref().map_or(TlsPolicy::Off, |source| source.policy());
        if let Err(refusal) = policy.check(uses_tls) {
            tls::refuse(&mut socket, tls::HANDSHAKE_FAILURE).await;
            return Err(refusal);
        }
        let records = match source.filter(|_| uses_tls) {
            Some(source) => {
                let (records, identity) = Box::pin(tls::accept(&mut socket, &*source)).await?;
                info.tls = Some(identity);
                Some(records)
            }
            None => None,
        };

        let channel = Channel::new(socket, memory, records);
        let mut connection = Connection::new(Side::Controller, channel);
        match initialize(&mut connection).await {
            Ok(request) => Ok(Box::new(TargetQueue::new(connection, request, info))),
            Err(error) => {
                poll_fn(|cx| connection.poll_close(cx, &SelfContained)).await;
                Err(error)
            }
        }
    }
}

/// Answers the host's ICReq, and returns that.
async fn initialize(connection: &mut Connection<Payload>) -> Result<IcRequest, Error> {
    let frame = poll_fn(|cx| connection.poll_frame(cx)).await?;
    let Header::IcRequest(request) = frame.header else {
        return Err(connection.terminate_out_of_sequence());
    };
    let response = request.respond(MAX_H2C_DATA);
    connection.codec.establish(&request, &response).map_err(|rule| connection.terminate(rule))?;
    connection.input.consume(frame.pdu_len());
    connection.codec.encode_ic_response(connection.output.headers(), &response);
    poll_fn(|cx| connection.poll_flush(cx, &SelfContained)).await.map(|()| request)
}
