//! One connection, from its handshake to the end of its last command.
//!
//! The [`Driver`] is its loop. That gives each command to the [dispatcher](dispatch), and keeps
//! those that have to wait in one table of [requests].

mod context;
mod dispatch;
mod driver;
mod kato;
mod metering;
mod panics;
mod requests;
mod timeouts;
mod trace;
mod turn;

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use nvmeof_io::{Pool, Worker};
use nvmeof_transport::Error as TransportError;
use nvmeof_transport::target::Incoming;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, timeout};

use self::context::Connection;
use self::driver::{Driver, End};
use self::panics::catch;
use self::timeouts::Expiry;
use crate::Address;
use crate::command::fabrics::Lifecycle;
use crate::command::{Admission, Channels};
use crate::model::TargetState;
use crate::model::port::{Port, PortMember};
use crate::model::queue::{Endpoint, Order, QueueHandle};
use crate::model::stats::{Fault, TargetStats};

/// A connection on its way to a worker. Closing its port reaches it already.
pub(crate) struct Accepted {
    pub(crate) incoming: Box<dyn Incoming>,
    orders: mpsc::UnboundedReceiver<Order>,
    member: PortMember,
    /// Its place under the limit on connections.
    permit: OwnedSemaphorePermit,
}

impl Accepted {
    pub(crate) fn new(
        port: &Arc<Port>,
        incoming: Box<dyn Incoming>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        let (handle, orders) = QueueHandle::new();
        Self { incoming, orders, member: port.attach(handle), permit }
    }
}

pub(crate) async fn serve(
    Accepted { incoming, mut orders, member, permit }: Accepted,
    target: &Arc<TargetState>,
    worker: &Worker,
    channels: &Rc<Channels>,
    pool: Pool,
) {
    let (accepted, peer, stats) = (Instant::now(), incoming.peer(), &target.stats);
    stats.count_connection();
    let (key_generation, registration) = (target.keyring.table().generation, worker.register());
    let established = {
        let limit = target.limits.connect_timeout;
        let mut handshake = pin!(timeout(limit, incoming.establish_on(&pool, worker)));
        poll_fn(|cx| match orders.poll_recv(cx) {
            Poll::Ready(_) => Poll::Ready(Err(End::Closed)),
            Poll::Pending => catch(|| handshake.as_mut().poll(cx))?.map(|result| {
                result.map_err(|_| End::Expired(Expiry::Connect))?.map_err(End::Transport)
            }),
        })
        .await
    };
    let fabric = match established {
        Ok(fabric) => fabric,
        // Probes of a port end like this.
        Err(End::Transport(TransportError::Reset)) => return,
        Err(end) => return report(stats, peer, &end, Fault::Handshake),
    };

    let (port, handle) = (Arc::clone(&member.port), Arc::clone(&member.handle));
    let endpoint = Endpoint { port, handle, peer, fabric: fabric.info() };
    let life = Lifecycle::new(endpoint, Rc::clone(channels), key_generation);
    let admission = Admission::new(worker, &pool, target.limits.connection_memory);
    let connection = Rc::new(Connection::new(Arc::clone(target), life, admission, fabric));
    let mut driver =
        Driver::new(Rc::clone(&connection), registration, orders, accepted, dispatch::run);
    let (end, life) = (driver.serve().await, &connection.life);
    let end = match (end, life.state().live()) {
        // Whichever queue noticed, an expiry is reported once.
        (End::Closed, Some(it)) if it.is_admin() && it.controller.keep_alive.has_expired() => {
            End::Expired(Expiry::KeepAlive)
        }
        (end, _) => end,
    };
    let has_ended_association = leave_controller(life, &end);
    // Linux resets every connection when it recovers from an error, which is one event.
    if has_ended_association || !matches!(end, End::Transport(TransportError::Reset)) {
        report(stats, peer, &end, Fault::Transport);
    }
    driver.close(&end).await;
    // What is left counts against its backends, which may never finish it.
    drop(permit);
    driver.drain().await;
    if !matches!(end, End::Expired(Expiry::Connect)) {
        life.report_hang_up(stats);
    }
}

/// Takes a queue from its controller, and says whether its failure has ended the association.
///
/// A host whose queue fails gives up on the others too, and sends their writes again elsewhere.
fn leave_controller(life: &Lifecycle, end: &End) -> bool {
    let (handle, state) = (&life.endpoint.handle, life.state());
    handle.close();
    let Some(queue) = state.live() else { return false };
    let controller = &queue.controller;
    if queue.is_admin() {
        controller.close();
        if !controller.is_discovery() {
            throttled!(info, "{controller} disconnected");
        }
        return false;
    }
    let is_orderly = matches!(end, End::Closed | End::Transport(TransportError::Closed));
    let was_in_use = controller.remove_queue(queue.id, handle);
    let is_fatal = was_in_use && !is_orderly && !state.is_disconnecting();
    if is_fatal {
        controller.close();
    }
    is_fatal
}

/// Logs and counts a connection that ended badly. An error of its fabric counts as `of_fabric`.
fn report(stats: &TargetStats, peer: Address, end: &End, of_fabric: Fault) {
    stats.count(match end {
        End::Closed | End::Transport(TransportError::Closed) => return,
        End::Transport(_) => of_fabric,
        End::Panic(panic) => return panic.report(stats, peer),
        End::Expired(Expiry::Connect) => Fault::ConnectTimeout,
        End::Expired(Expiry::KeepAlive) => Fault::KeepAlive,
        End::Expired(Expiry::Stall | Expiry::Fuse) => Fault::Stall,
    });
    throttled!(warn, "closed the connection from {peer}: {end}");
}
