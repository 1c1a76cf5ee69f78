//! The host's half of a fabric.
//!
//! A [`Connector`] opens a [`Queue`]. That only carries commands: even Connect is up to the caller.
//! Everything runs inside a tokio runtime.

use std::fmt::Debug;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::task::{Context, Poll};

use async_trait::async_trait;
use nvme_proto::{CompletionEntry, ControllerId, QueueId, SubmissionEntry};
use nvmeof_fabrics::psk::Psk;

use crate::{Address, Buffer, Error, Pool};

/// A transport that a host can connect over.
#[async_trait]
pub trait Connector: Debug + Send + Sync + 'static {
    /// Connects and runs the transport's handshake. The caller sets the time limit.
    async fn connect(
        &self,
        address: Address,
        options: &QueueOptions,
    ) -> Result<Box<dyn Queue>, Error>;

    /// Whether it heeds [`QueueOptions::tls`]. A host gives no key to one that does not.
    fn supports_tls(&self) -> bool {
        false
    }
}

/// The queue to open.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QueueOptions {
    /// The queue's number.
    pub id: QueueId,
    /// The most commands that will be outstanding.
    pub depth: u16,
    /// The controller that an I/O queue is for.
    pub controller: Option<ControllerId>,
    /// The most data that the controller takes in the capsule of an I/O command.
    pub capsule_data_size: usize,
    /// Where most buffers will come from, for a fabric that registers memory. Others work too.
    pub pool: Option<Pool>,
    /// The key to secure the connection with. A fabric that cannot use it fails to connect.
    pub tls: Option<Psk>,
    /// The address of this machine to connect from.
    pub source: Option<IpAddr>,
    /// The name of the network interface to connect through.
    pub interface: Option<String>,
    /// The DSCP and ECN bits of the packets that the host sends.
    pub tos: Option<u8>,
}

impl QueueOptions {
    /// A queue that sends the data of no I/O command in its capsule.
    pub fn new(id: QueueId, depth: u16) -> Self {
        Self {
            id,
            depth,
            controller: None,
            capsule_data_size: 0,
            pool: None,
            tls: None,
            source: None,
            interface: None,
            tos: None,
        }
    }

    /// What to bind to, to reach `peer` from the source address. It fails if their families differ.
    pub fn source_for(&self, peer: Address) -> Result<Option<SocketAddr>, Error> {
        match (self.source.map(|source| source.to_canonical()), peer.socket()) {
            (None, _) => Ok(None),
            (Some(IpAddr::V4(source)), SocketAddr::V4(_)) => Ok(Some((source, 0).into())),
            (Some(IpAddr::V6(source)), SocketAddr::V6(peer)) => {
                Ok(Some(SocketAddrV6::new(source, 0, 0, peer.scope_id()).into()))
            }
            (Some(source), _) => Err(Error::Unsupported(format!(
                "the source address {source} is of another IP version than the target's"
            ))),
        }
    }
}

/// The end of a command.
#[derive(Debug)]
#[non_exhaustive]
pub struct Response {
    /// What the controller answered. If the data arrived damaged, the status says so.
    pub completion: CompletionEntry,
    /// The buffer that was submitted. After a successful read it holds the data.
    pub data: Buffer,
}

impl Response {
    /// The end of the command that was submitted with `data`.
    #[inline]
    pub fn new(completion: CompletionEntry, data: Buffer) -> Self {
        Self { completion, data }
    }
}

/// One connection: a submission queue and its completion queue.
///
/// Nothing that the target sends makes it panic or touch memory outside a submitted buffer.
/// Dropping it closes the connection.
pub trait Queue: Send {
    /// Adds a command to those that the next [`poll_flush`](Self::poll_flush) sends, in order.
    ///
    /// Its command id is below the queue's depth and not in use. The fabric fills in the SGL for
    /// `data`, which may be empty, and moves it in the direction that the opcode gives.
    fn submit(&mut self, entry: SubmissionEntry, data: Buffer);

    /// Takes the next response. After an error the queue is of no more use.
    fn poll_response(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response, Error>>;

    /// Sends what was submitted, and data that the target has asked for. Call it after the last
    /// `submit` or `poll_response` of a round. `Pending` means that some of it has to wait.
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>>;
}
