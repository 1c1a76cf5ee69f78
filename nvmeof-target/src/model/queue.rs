//! A connection as other threads see it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use nvme_proto::CommandId;
use nvmeof_transport::target::QueueInfo;
use tokio::sync::{mpsc, oneshot};

use super::handover::Pause;
use super::port::Port;
use crate::Address;

/// Where a connection comes from and goes to.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub(crate) port: Arc<Port>,
    pub(crate) handle: Arc<QueueHandle>,
    pub(crate) peer: Address,
    pub(crate) fabric: QueueInfo,
}

pub(crate) struct QueueHandle {
    id: u64,
    /// Set by whoever ends the connection, so that no write starts on its own worker afterwards
    /// even if that has not read its orders yet.
    closed: AtomicBool,
    orders: mpsc::UnboundedSender<Order>,
}

pub(crate) enum Order {
    Close,
    /// The answer says whether the command has been completed as aborted.
    Abort(CommandId, oneshot::Sender<bool>),
    Pause(Box<Pause>),
}

impl QueueHandle {
    pub(crate) fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<Order>) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (orders, inbox) = mpsc::unbounded_channel();
        let (id, closed) = (NEXT_ID.fetch_add(1, Relaxed), false.into());
        (Arc::new(Self { id, closed, orders }), inbox)
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    /// Ends the connection. Commands that no backend has yet are dropped.
    pub(crate) fn close(&self) {
        if !self.closed.swap(true, SeqCst) {
            _ = self.orders.send(Order::Close);
        }
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst)
    }

    pub(crate) fn pause(&self, order: &Pause) {
        _ = self.orders.send(Order::Pause(Box::new(order.clone())));
    }

    /// Tries to abort a command, and says whether it has been completed as aborted.
    pub(crate) async fn abort(&self, command: CommandId) -> bool {
        let (answer, aborted) = oneshot::channel();
        _ = self.orders.send(Order::Abort(command, answer));
        aborted.await.unwrap_or(false)
    }
}
