//! The target's half of a fabric.
//!
//! A [`Fabric`] opens a [`Listener`] on an address. Each [`Incoming`] connection moves to a worker
//! thread, becomes a [`Queue`] there, and stays unless it can [detach](Queue::detach). Everything runs
//! inside a tokio runtime, and a queue also inside a `LocalSet`.
//!
//! A fabric whose ports and connections can go on in another process implements the two `hand_over`
//! and the two `take_over` methods. With any other, hosts connect again after a handover.

use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use nvme_proto::{CompletionEntry, QueueId, Status, SubmissionEntry};
use nvmeof_discovery::{AddressSubtype, RdmaProvider};
use nvmeof_fabrics::TransportType;
use nvmeof_fabrics::psk::Identity;
use smart_default::SmartDefault;

pub use crate::tls::{TlsPolicy, TlsSource};
use crate::{Address, Buffer, Error, Parcel, Payload, Pool, Worker};

/// A transport that a target can listen on.
#[async_trait]
pub trait Fabric: Debug + Send + Sync + 'static {
    /// Starts to listen. [`Error::Down`] makes the target try again later.
    async fn listen(
        &self,
        address: Address,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error>;

    /// Whether it heeds [`ListenOptions::tls`]. A target refuses to promise TLS on one that does not.
    fn supports_tls(&self) -> bool {
        false
    }

    /// Goes on with the port that [`Listener::hand_over`] has packed in another process.
    fn take_over_listener(
        &self,
        parcel: Parcel,
        options: &ListenOptions,
    ) -> Result<Box<dyn Listener>, Error> {
        let _ = (parcel, options);
        Err(cannot_take_over())
    }

    /// Goes on with the connection that [`Queue::hand_over`] has packed in another process, and that
    /// had this `info` there.
    ///
    /// That process may yet keep it. So nothing may be sent or received before the queue is first
    /// polled, and dropping it must do no more than close its descriptor.
    fn take_over_queue(&self, parcel: Parcel, info: QueueInfo) -> Result<Box<dyn Detached>, Error> {
        let _ = (parcel, info);
        Err(cannot_take_over())
    }
}

fn cannot_take_over() -> Error {
    Error::Unsupported("this fabric cannot take over from another process".to_owned())
}

/// How to listen.
#[derive(Clone, Debug, SmartDefault)]
#[non_exhaustive]
pub struct ListenOptions {
    /// The DSCP and ECN bits of the packets that the port sends.
    pub tos: Option<u8>,
    /// The most commands that a host may have outstanding on a queue.
    #[default(256)]
    pub max_depth: u16,
    /// How many workers there are. Each has one [`Pool`] for all ports of this transport.
    #[default(1)]
    pub workers: usize,
    /// The size that the target would like each of those pools to have.
    #[default(64 << 20)]
    pub pool_size: usize,
    /// Where the port gets its policy and keys for TLS. Without one, TLS is off.
    pub tls: Option<Arc<dyn TlsSource>>,
}

/// An open port. Dropping it closes the port, but not the queues that came from it.
#[async_trait]
pub trait Listener: Send {
    /// The address that it listens on, with the real port if port 0 was asked for.
    fn address(&self) -> Address;

    /// What discovery entries say about this port, apart from TLS, which is the target's to add.
    /// The default names the transport of its address, and no more.
    fn subtype(&self) -> AddressSubtype {
        match self.address().transport() {
            TransportType::TCP => AddressSubtype::TCP,
            TransportType::RDMA => AddressSubtype::rdma(RdmaProvider::UNSPECIFIED),
            TransportType::FIBRE_CHANNEL => AddressSubtype::FibreChannel,
            transport_type => AddressSubtype::Other { transport_type, bytes: Box::new([0; _]) },
        }
    }

    /// The largest pool that a worker may have for this transport, if the fabric has to pin it.
    fn max_pool_size(&self) -> Option<usize> {
        None
    }

    /// Packs the port for another process, if it can go on there. This one stays as it is.
    fn hand_over(&self) -> io::Result<Option<Parcel>> {
        Ok(None)
    }

    /// Waits for a connection, and loses none if the future is dropped.
    ///
    /// After [`Error::Down`] the target drops the listener and listens again. After any other
    /// error it pauses and calls this again.
    async fn accept(&mut self) -> Result<Box<dyn Incoming>, Error>;
}

/// A connection that has had no answer yet. Dropping it refuses the host.
#[async_trait(?Send)]
pub trait Incoming: Send {
    /// The host's address.
    fn peer(&self) -> Address;

    /// The CPUs near the card that it came through, if they are known. Of two workers that are
    /// otherwise equal, one that is pinned there gets the queue.
    fn local_cpus(&self) -> &[usize] {
        &[]
    }

    /// Runs the transport's handshake, on the worker that will serve the queue. The target drops
    /// the future if it takes too long.
    ///
    /// Nearly all buffers that the queue is given come from `pool`, which the worker's other queues
    /// share. A few, of up to [`Pool::MAX_HEAP_BUFFER`] bytes, do not.
    async fn establish(self: Box<Self>, pool: &Pool) -> Result<Box<dyn Queue>, Error>;

    /// Does what [`establish`](Self::establish) does, on `worker`. This is what the target calls.
    ///
    /// A fabric implements it to share [state](Worker::local) among a worker's queues, or to
    /// [poll](Worker::spawn_poller) for them. One that wraps another should pass it on, or else each
    /// queue inside works alone. The caller must also call [`Queue::authenticated`].
    async fn establish_on(
        self: Box<Self>,
        pool: &Pool,
        worker: &Worker,
    ) -> Result<Box<dyn Queue>, Error> {
        let _ = worker;
        self.establish(pool).await
    }
}

/// Names a command from when it arrives until it is completed.
///
/// A fabric reuses small numbers first, since the target keeps a table indexed by them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tag(pub u16);

/// What a queue can do, and where it leads.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The address that the host connected to. It is never a wildcard.
    pub local: Address,
    /// The most commands that a host may have outstanding on any queue of this port.
    pub max_depth: u16,
    /// The most I/O queues that the fabric has room for, if this is a controller's admin queue.
    pub max_io_queues: Option<u16>,
    /// The most data that an I/O command may carry in its capsule: a multiple of 16 bytes.
    pub capsule_data_size: usize,
    /// How many bytes of data are worth collecting before [`Queue::poll_flush`] sends them.
    pub batch_size: usize,
    /// Whether hosts describe data by keyed SGLs rather than by transport ones.
    pub keyed_sgls: bool,
    /// The queue and its depth, if the handshake has already named them. Connect must agree.
    pub agreed: Option<(QueueId, u16)>,
    /// The identity whose key secured the connection with TLS. Connect must name its NQNs.
    pub tls: Option<Identity>,
    /// Whether a [poller](Worker::spawn_poller) of the target's worker brings its events. A busy
    /// worker then makes no system call to learn of them.
    pub is_polled: bool,
}

impl QueueInfo {
    /// A queue that takes transport SGLs and no data in capsules.
    pub fn new(local: Address, max_depth: u16) -> Self {
        Self {
            local,
            max_depth,
            max_io_queues: None,
            capsule_data_size: 0,
            batch_size: 256 << 10,
            keyed_sgls: false,
            agreed: None,
            tls: None,
            is_polled: false,
        }
    }
}

/// Something that arrived on a [`Queue`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A command, in the order that the host sent it.
    #[non_exhaustive]
    Command {
        /// Its name until it is completed.
        tag: Tag,
        /// The command as it was sent.
        entry: SubmissionEntry,
        /// How many bytes its SGL describes. An error is the status to complete it with: the SGL
        /// is not one for this transport or direction, or the data in its capsule was damaged.
        length: Result<u32, Status>,
    },
    /// The end of a [`Queue::fetch`].
    #[non_exhaustive]
    Data {
        /// The command that the data is for.
        tag: Tag,
        /// The buffer, full and verified, or the status to complete the command with.
        data: Result<Buffer, Status>,
    },
}

impl Event {
    /// An [`Event::Command`].
    #[inline]
    pub fn command(tag: Tag, entry: SubmissionEntry, length: Result<u32, Status>) -> Self {
        Self::Command { tag, entry, length }
    }

    /// An [`Event::Data`].
    #[inline]
    pub fn data(tag: Tag, data: Result<Buffer, Status>) -> Self {
        Self::Data { tag, data }
    }
}

/// One connection: a submission queue and its completion queue.
///
/// The target works in rounds. It takes events, answers some, and always calls
/// [`poll_flush`](Self::poll_flush) before it lets anything else run on the thread. Until then a
/// fabric only collects the answers, so that they leave together.
///
/// A fabric bounds what it keeps for a host that sends too much or reads nothing. It drops each
/// buffer as soon as it is done with it, and all of them soon after it is dropped itself.
pub trait Queue {
    /// What this queue can do.
    fn info(&self) -> QueueInfo;

    /// Takes the next event. After an error only [`poll_close`](Self::poll_close) is called.
    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>>;

    /// Says that an event is likely soon, so the next [`poll_event`](Self::poll_event) should look
    /// for one even if the runtime has told of none. Returns whether the fabric does that, and so
    /// whether it is worth polling without being woken.
    fn expect_event(&mut self) -> bool {
        false
    }

    /// The verified data of the command just received, if all of it came in the capsule. A fabric
    /// may always answer `None`, at the cost of a copy.
    fn capsule_data(&self, tag: Tag) -> Option<&[u8]> {
        let _ = tag;
        None
    }

    /// Fills `buffer` with a command's data, from the capsule or from the host.
    ///
    /// This is called at most once for a command, at any time before it is completed. The buffer
    /// is not empty, and is as long as the SGL says. If the data is already here the buffer comes
    /// back at once; otherwise an [`Event::Data`] follows, before which the command is not
    /// completed.
    fn fetch(&mut self, tag: Tag, buffer: Buffer) -> Option<Buffer>;

    /// Sends `data`, which is not empty and no longer than the SGL says, and then `completion`.
    fn complete(&mut self, tag: Tag, completion: CompletionEntry, data: Option<Payload>);

    /// Says that Connect has succeeded, and that the host has passed any authentication that it
    /// must. A fabric may hold less memory for a host until then. One that wraps another must pass
    /// this on.
    fn authenticated(&mut self) {}

    /// Says that the host does not want submission queue head pointers, so that the fabric may
    /// leave out a completion that says nothing but "success".
    fn disable_flow_control(&mut self) {}

    /// Whether it has memory of the fabric's that other queues wait for. The target then treats a
    /// stall of its host as it does one over buffers.
    fn holds_others_up(&self) -> bool {
        false
    }

    /// Whether it implements [`detach`](Self::detach), so that a busy worker can pass it to another.
    fn can_detach(&self) -> bool {
        false
    }

    /// Gives up all that ties it to its worker. All its answers have been sent and no fetch is under
    /// way, but commands may be outstanding, which keep their tags. `None` closes the connection.
    fn detach(self: Box<Self>) -> Option<Box<dyn Detached>> {
        None
    }

    /// Packs the connection for another process, if it can go on there: with what is half received
    /// or unsent, and the outstanding commands under their tags. A fetch that is under way ends in
    /// an [`Event::Data`] there.
    ///
    /// This comes after a [`poll_flush`](Self::poll_flush), and changes nothing. The queue is then
    /// either used as before, or dropped, which must do no more than close its descriptor.
    fn hand_over(&self) -> io::Result<Option<Parcel>> {
        Ok(None)
    }

    /// Sends all that was collected. `Pending` means that some of it has to wait.
    ///
    /// Whatever it returns, the fabric holds no loan afterwards: see [`Payload::settle`].
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>>;

    /// Sends what is left, tells the host of a rule that it broke, and closes the connection. The
    /// target drops the queue when this is ready, or takes too long.
    fn poll_close(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.poll_flush(cx).map(drop)
    }
}

/// A [`Queue`] on its way to another worker. Dropping it closes the connection.
pub trait Detached: Send {
    /// Makes it a queue of `worker`, on whose thread this is called.
    fn attach(self: Box<Self>, worker: &Worker) -> Result<Box<dyn Queue>, Error>;
}
