//! A host or target that sends whatever a test likes.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;

use nvme_proto::{CompletionEntry, Opcode, QueueId, Sgl, SubmissionEntry};
use nvmeof_fabrics::rdma::{Accept, Reject, Request};
use nvmeof_transport::{Address, Error};
use zerocopy::{FromBytes, IntoBytes};

use crate::client::command;
use crate::ffi::{
    CompletionQueue, Domain, Id, IdEvent, Library, QueuePair, Received, Receives, Rejection,
    Remote, Role, Shape,
};
use crate::machine::{self, eventually};

pub(crate) struct RawPeer {
    pub(crate) queue_pair: QueuePair,
    completions: CompletionQueue,
    inbox: VecDeque<Result<Received, Error>>,
}

pub(crate) fn request(depth: u16) -> Request {
    Request::new(QueueId(1), depth.into(), depth)
}

impl RawPeer {
    pub(crate) fn new(id: Id, role: Role, windows: bool) -> Self {
        let device = Arc::clone(id.device().unwrap());
        let domain = Domain::new(Arc::clone(&device), None, role).unwrap();
        let completions = CompletionQueue::new(&device, 511, 0).unwrap();
        let receives = Receives::Own { count: 8, size: 64 };
        let shape =
            Shape { sends: 300, message_size: 64, gathers: true, receives, mappings: 1, windows };
        let queue_pair = QueuePair::new(id, &domain, &completions.shared, shape).unwrap();
        Self { queue_pair, completions, inbox: VecDeque::new() }
    }

    /// Connects with this private data, and offers to answer and issue so many RDMA READs.
    pub(crate) async fn try_host(
        address: Address,
        private_data: &[u8],
        (answered, issued): (u8, u8),
        windows: bool,
    ) -> Result<(Self, Accept), Reject> {
        let mut id = Id::new(Library::get().unwrap()).unwrap();
        id.resolve_address(None, address.socket()).unwrap();
        assert!(matches!(poll_fn(|cx| id.poll_event(cx)).await, Ok(IdEvent::Resolved)));
        id.resolve_route().unwrap();
        assert!(matches!(poll_fn(|cx| id.poll_event(cx)).await, Ok(IdEvent::Resolved)));
        let mut host = Self::new(id, Role::Host, windows);
        host.queue_pair.connect(private_data, answered, issued).unwrap();
        match poll_fn(|cx| host.queue_pair.poll_event(cx)).await.unwrap() {
            IdEvent::Established(data) => Ok((host, Accept::parse(&data).unwrap())),
            IdEvent::Rejected(Rejection::ByTarget(reason)) => Err(reason),
            _ => panic!("the target neither accepts nor rejects"),
        }
    }

    pub(crate) async fn host(address: Address, depth: u16) -> Self {
        Self::try_host(address, &request(depth).emit(), (4, 0), false).await.unwrap().0
    }

    pub(crate) fn listen() -> (Id, Address) {
        let (id, address) = (Id::new(Library::get().unwrap()).unwrap(), machine::address());
        let mut id = id.bind(address.socket()).unwrap();
        id.listen().unwrap();
        let address = Address::new(address.transport(), id.local());
        (id, address)
    }

    pub(crate) async fn target(listener: &mut Id, tos: Option<u8>) -> Self {
        let Ok(IdEvent::Request(request)) = poll_fn(|cx| listener.poll_event(cx)).await else {
            panic!("a listener hears only requests");
        };
        let mut target = Self::new(request.unwrap().id, Role::Target, false);
        target.queue_pair.make_ready(1, tos).unwrap();
        target.queue_pair.accept(&Accept::new(8).emit(), 1).unwrap();
        target
    }

    pub(crate) fn send(&mut self, message: &[u8]) {
        self.queue_pair.send(message, None).unwrap();
        self.queue_pair.post().unwrap();
    }

    /// The next message, or the first error of a work request.
    pub(crate) async fn receive(&mut self) -> Result<Received, Error> {
        self.queue_pair.post_receives().unwrap();
        eventually(|| {
            let drained = self.completions.drain(|completion| {
                self.inbox.extend(self.queue_pair.complete(completion, |_, _| {}).transpose());
            });
            drained.unwrap();
            self.inbox.pop_front()
        })
        .await
    }

    pub(crate) async fn response(&mut self) -> CompletionEntry {
        CompletionEntry::read_from_bytes(&self.receive().await.unwrap()).unwrap()
    }

    /// Takes a command and returns where its data is.
    pub(crate) async fn keyed_command(&mut self) -> Remote {
        let entry = SubmissionEntry::read_from_bytes(&self.receive().await.unwrap()).unwrap();
        let Ok(Sgl::Keyed { address, key, .. }) = Sgl::parse(entry.sgl()) else { panic!("no key") };
        Remote { address, key }
    }

    pub(crate) fn send_keyed(&mut self, opcode: Opcode, at: Remote, length: u32, invalidate: bool) {
        let mut entry = command(opcode, 0);
        entry.set_sgl(Sgl::Keyed { address: at.address, length, key: at.key, invalidate }.emit());
        self.send(entry.as_bytes());
    }

    pub(crate) async fn is_disconnected(&mut self) {
        let event = poll_fn(|cx| self.queue_pair.poll_event(cx)).await;
        // A message can overtake the RTU, and until that arrives a target can only end by rejecting.
        assert!(matches!(event, Ok(IdEvent::Disconnected | IdEvent::Rejected(_))));
    }
}
