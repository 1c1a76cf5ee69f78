//! Each of our queues, connected to a scripted peer.

use std::future::poll_fn;
use std::task::{Context, Poll};

use nvme_proto::{CommandId, CompletionEntry, Opcode, QueueId, Status, SubmissionEntry};
use nvmeof_tcp::{Alignment, Tcp};
use nvmeof_transport::host::{self, Connector, QueueOptions, Response};
use nvmeof_transport::target::{self, Event, Fabric, Incoming, ListenOptions, Tag};
use nvmeof_transport::{Address, Buffer, Error, Payload, Pool, Worker};
use tokio::net::{TcpListener, TcpStream};

use crate::peer::{Format, Peer, soon};

pub(crate) const DEPTH: u16 = 32;
pub(crate) const MIB: usize = 1 << 20;

thread_local! {
    /// Each test has a thread, and so a worker, of its own.
    static WORKER: Worker = Worker::new();
}

/// Lets the runtime see what the peer has just sent, and polls once.
pub(crate) async fn poll_once<T>(mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
    tokio::task::yield_now().await;
    poll_fn(|cx| Poll::Ready(poll(cx))).await
}

pub(crate) async fn accept(max_depth: u16) -> (Box<dyn Incoming>, Peer) {
    let mut options = ListenOptions::default();
    options.max_depth = max_depth;
    let address = "tcp://127.0.0.1:0".parse().unwrap();
    let mut listener = Tcp::default().listen(address, &options).await.unwrap();
    let peer = Peer::new(TcpStream::connect(listener.address().socket()).await.unwrap());
    (listener.accept().await.unwrap(), peer)
}

pub(crate) struct Target(pub(crate) Box<dyn target::Queue>);

impl Target {
    pub(crate) async fn new(format: Format) -> (Self, Peer) {
        Self::with_depth(format, DEPTH).await
    }

    pub(crate) async fn with_depth(format: Format, max_depth: u16) -> (Self, Peer) {
        let (mut target, peer) = Self::unauthenticated(format, max_depth).await;
        target.0.authenticated();
        (target, peer)
    }

    pub(crate) async fn unauthenticated(format: Format, max_depth: u16) -> (Self, Peer) {
        let (incoming, mut peer) = accept(max_depth).await;
        peer.send(&format.ic_request()).await;
        let worker = WORKER.with(Worker::clone);
        let queue = soon(incoming.establish_on(&Pool::new(MIB), &worker)).await.unwrap();
        peer.expect(&Format { alignment: 4, ..format }.ic_response(MIB as u32)).await;
        (Self(queue), peer)
    }

    pub(crate) async fn event(&mut self) -> Result<Event, Error> {
        soon(poll_fn(|cx| self.0.poll_event(cx))).await
    }

    pub(crate) async fn command(&mut self) -> (Tag, Result<u32, Status>) {
        match self.event().await.unwrap() {
            Event::Command { tag, length, .. } => (tag, length),
            other => panic!("{other:?}"),
        }
    }

    pub(crate) async fn data(&mut self) -> (Tag, Result<Vec<u8>, Status>) {
        match self.event().await.unwrap() {
            Event::Data { tag, data, .. } => (tag, data.map(|data| data.to_vec())),
            other => panic!("{other:?}"),
        }
    }

    /// Takes a write and sends the R2T for it.
    pub(crate) async fn solicit(&mut self) -> Tag {
        let (tag, length) = self.command().await;
        assert!(self.0.fetch(tag, Buffer::zeroed(length.unwrap() as usize)).is_none());
        self.flush().await;
        tag
    }

    pub(crate) fn succeed(&mut self, tag: Tag, id: u16, data: Option<Payload>) {
        self.0.complete(tag, CompletionEntry::new(CommandId(id), Status::SUCCESS), data);
    }

    pub(crate) async fn flush(&mut self) {
        soon(poll_fn(|cx| self.0.poll_flush(cx))).await.unwrap();
    }

    pub(crate) async fn close(mut self) {
        soon(poll_fn(|cx| self.0.poll_close(cx))).await;
    }
}

pub(crate) fn payload(bytes: &[u8]) -> Option<Payload> {
    Some(Buffer::copy_of(bytes).into())
}

pub(crate) struct Host(pub(crate) Box<dyn host::Queue>);

impl Host {
    /// An I/O queue that puts up to 4096 bytes in a capsule and in an H2CData.
    pub(crate) async fn new(format: Format) -> (Self, Peer) {
        Self::with_id(QueueId(1), format, format).await
    }

    pub(crate) async fn with_id(id: QueueId, asked: Format, granted: Format) -> (Self, Peer) {
        let (queue, peer) = Self::connect(id, asked, async |mut peer| {
            peer.send(&granted.ic_response(4096)).await;
            peer
        })
        .await;
        (queue.unwrap(), peer)
    }

    /// Runs `script` once the ICReq has come.
    pub(crate) async fn connect<T>(
        id: QueueId,
        asked: Format,
        script: impl AsyncFnOnce(Peer) -> T,
    ) -> (Result<Self, Error>, T) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address: Address = format!("tcp://{}", listener.local_addr().unwrap()).parse().unwrap();
        let tcp = Tcp::default()
            .with_header_digest(asked.digests & 1 != 0)
            .with_data_digest(asked.digests & 2 != 0)
            .with_data_alignment(Alignment::new(asked.alignment).unwrap());
        let mut options = QueueOptions::new(id, DEPTH);
        options.capsule_data_size = 4096;
        let (queue, result) = tokio::join!(soon(tcp.connect(address, &options)), async {
            let mut peer = Peer::new(listener.accept().await.unwrap().0);
            peer.expect(&asked.ic_request()).await;
            script(peer).await
        });
        (queue.map(Self), result)
    }

    pub(crate) async fn submit(&mut self, opcode: u8, id: u16, data: &[u8]) {
        self.0.submit(entry(opcode, id), Buffer::copy_of(data));
        self.flush().await;
    }

    pub(crate) async fn flush(&mut self) {
        soon(poll_fn(|cx| self.0.poll_flush(cx))).await.unwrap();
    }

    /// Waits for a response, and meanwhile sends what the target asks for.
    pub(crate) async fn response(&mut self) -> Result<Response, Error> {
        soon(poll_fn(|cx| {
            let response = self.0.poll_response(cx);
            if response.is_pending() {
                let _ = self.0.poll_flush(cx)?;
            }
            response
        }))
        .await
    }
}

pub(crate) fn entry(opcode: u8, id: u16) -> SubmissionEntry {
    let mut entry = SubmissionEntry::new(Opcode(opcode));
    entry.set_command_id(CommandId(id));
    entry
}
