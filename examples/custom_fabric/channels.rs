//! A fabric over tokio's channels. A command takes the host's buffer to the target, and its
//! response brings it back.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Mutex;
use std::task::{Context, Poll, ready};

use nvmeof_transport::host::{self, Connector, QueueOptions, Response};
use nvmeof_transport::nvme_proto::{CompletionEntry, Sgl, SubmissionEntry};
use nvmeof_transport::target::{
    self, Event, Fabric, Incoming, ListenOptions, Listener, QueueInfo, Tag,
};
use nvmeof_transport::{Address, Buffer, Error, Payload, Pool, async_trait};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

/// The open ports. The target listens on this, and the host connects with it.
#[derive(Debug, Default)]
pub(crate) struct Channels(Mutex<HashMap<Address, UnboundedSender<Call>>>);

/// A host that waits to be given its end of a connection.
type Call = oneshot::Sender<HostQueue>;

#[async_trait]
impl Fabric for Channels {
    async fn listen(
        &self,
        address: Address,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error> {
        let mut ports = self.0.lock().expect("no holder panics");
        if ports.get(&address).is_some_and(|port| !port.is_closed()) {
            return Err(io::Error::from(ErrorKind::AddrInUse).into());
        }
        let (port, calls) = unbounded_channel();
        ports.insert(address, port);
        Ok(Box::new(Port { info: QueueInfo::new(address, options.max_depth), calls }))
    }
}

#[async_trait]
impl Connector for Channels {
    async fn connect(
        &self,
        address: Address,
        _: &QueueOptions,
    ) -> Result<Box<dyn host::Queue>, Error> {
        let (call, answer) = oneshot::channel();
        let port = self.0.lock().expect("no holder panics").get(&address).cloned();
        let called = port.and_then(|port| port.send(call).ok());
        called.ok_or(io::Error::from(ErrorKind::ConnectionRefused))?;
        Ok(Box::new(answer.await.map_err(|_| Error::Closed)?))
    }
}

struct Port {
    info: QueueInfo,
    calls: UnboundedReceiver<Call>,
}

#[async_trait]
impl Listener for Port {
    fn address(&self) -> Address {
        self.info.local
    }

    async fn accept(&mut self) -> Result<Box<dyn Incoming>, Error> {
        let call = self.calls.recv().await.ok_or(Error::Down("the fabric is gone".into()))?;
        Ok(Box::new(Caller { info: self.info.clone(), call }))
    }
}

struct Caller {
    info: QueueInfo,
    call: Call,
}

#[async_trait(?Send)]
impl Incoming for Caller {
    fn peer(&self) -> Address {
        self.info.local
    }

    async fn establish(self: Box<Self>, _: &Pool) -> Result<Box<dyn target::Queue>, Error> {
        let (to_target, from_host) = unbounded_channel();
        let (to_host, from_target) = unbounded_channel();
        self.call.send(HostQueue { to_target, from_target }).map_err(|_| Error::Closed)?;
        let slots = (0..self.info.max_depth).map(|_| None).collect();
        Ok(Box::new(TargetQueue { info: self.info, from_host, to_host, slots }))
    }
}

#[derive(Debug)]
struct HostQueue {
    to_target: UnboundedSender<(SubmissionEntry, Buffer)>,
    from_target: UnboundedReceiver<Response>,
}

impl host::Queue for HostQueue {
    fn submit(&mut self, mut entry: SubmissionEntry, data: Buffer) {
        entry.set_sgl(Sgl::Transport { length: data.len() as u32 }.emit());
        // If the target has gone, `poll_response` says so.
        _ = self.to_target.send((entry, data));
    }

    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>> {
        self.from_target.poll_recv(cx).map(|response| response.ok_or(Error::Closed))
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }
}

struct TargetQueue {
    info: QueueInfo,
    from_host: UnboundedReceiver<(SubmissionEntry, Buffer)>,
    to_host: UnboundedSender<Response>,
    /// The host's buffer for each outstanding command, by tag.
    slots: Vec<Option<Buffer>>,
}

impl target::Queue for TargetQueue {
    fn info(&self) -> QueueInfo {
        self.info.clone()
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        let (entry, data) = ready!(self.from_host.poll_recv(cx)).ok_or(Error::Closed)?;
        let free = (0..).map(Tag).zip(&mut self.slots).find(|(_, slot)| slot.is_none());
        let (tag, slot) = free.ok_or_else(|| Error::protocol("the host overran its queue"))?;
        let length = Ok(slot.insert(data).len() as u32);
        Poll::Ready(Ok(Event::command(tag, entry, length)))
    }

    fn fetch(&mut self, tag: Tag, mut buffer: Buffer) -> Option<Buffer> {
        let data = self.slots[usize::from(tag.0)].as_ref().expect("the command is outstanding");
        buffer.copy_from_slice(data);
        Some(buffer)
    }

    fn complete(&mut self, tag: Tag, completion: CompletionEntry, payload: Option<Payload>) {
        let mut data = self.slots[usize::from(tag.0)].take().expect("the command is outstanding");
        if let Some(payload) = payload {
            data[..payload.len()].copy_from_slice(&payload);
        }
        // If the host has gone, `poll_event` says so.
        _ = self.to_host.send(Response::new(completion, data));
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }
}
