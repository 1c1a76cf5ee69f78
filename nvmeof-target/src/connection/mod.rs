//! One connection, from its handshake to the end of its last command.

mod dispatch;
mod driver;
mod lanes;
mod link;
mod liveness;
mod metering;
mod panics;
mod request;
mod state;
mod tasks;
mod watchdog;

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use nvme_proto::QueueId;
use nvmeof_transport::Error as TransportError;
use nvmeof_transport::target::Incoming;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, timeout};

use self::driver::{Driver, End};
pub(crate) use self::link::Link;
use self::link::Order;
use self::panics::catch;
pub(crate) use self::request::{
    Command, Failure, MAX_TRANSFER, Outcome, Reply, Request, copy_prefix, field,
};
pub(crate) use self::state::{Connection, Session};
use self::watchdog::Expiry;
use crate::Address;
use crate::port::Port;
use crate::security::Clearance;
use crate::status::{Fault, Tallies};
use crate::worker::Worker;

/// A connection on its way to a worker. Closing its port reaches it already.
pub(crate) struct Arrival {
    incoming: Box<dyn Incoming>,
    pool_size: usize,
    orders: mpsc::UnboundedReceiver<Order>,
    seat: Seat,
}

/// A connection's place on its port, and under the limit on connections.
struct Seat {
    port: Arc<Port>,
    link: Arc<Link>,
    _place: OwnedSemaphorePermit,
}

impl Arrival {
    pub(crate) fn new(
        port: Arc<Port>,
        incoming: Box<dyn Incoming>,
        pool_size: usize,
        place: OwnedSemaphorePermit,
    ) -> Self {
        let (link, orders) = Link::new();
        port.attach(&link);
        Self { incoming, pool_size, orders, seat: Seat { port, link, _place: place } }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.port.detach(&self.link);
    }
}

pub(crate) async fn serve(worker: Rc<Worker>, arrival: Arrival) {
    let Arrival { incoming, pool_size, mut orders, seat } = arrival;
    let (accepted, peer) = (Instant::now(), incoming.peer());
    worker.shared.tallies.count_connection();
    let pool = worker.pool(peer.transport(), pool_size);
    let clearance = Clearance::new(&worker.shared);
    let polling = worker.io.register();
    let established = {
        let limit = worker.shared.limits.connect_timeout;
        let mut handshake = pin!(timeout(limit, incoming.establish_on(&pool, &worker.io)));
        poll_fn(|cx| match orders.poll_recv(cx) {
            Poll::Ready(_) => Poll::Ready(Err(End::Closed)),
            Poll::Pending => catch(|| handshake.as_mut().poll(cx))?.map(|result| {
                result.map_err(|_| End::Expired(Expiry::Connect))?.map_err(End::Transport)
            }),
        })
        .await
    };
    let queue = match established {
        Ok(queue) => queue,
        // Probes of a port end like this.
        Err(End::Transport(TransportError::Reset)) => return,
        Err(end) => return report(&worker.shared.tallies, peer, &end, Fault::Handshake),
    };

    let seated = (Arc::clone(&seat.port), Arc::clone(&seat.link));
    let connection = Rc::new(Connection::new(worker, seated, peer, &pool, queue, clearance));
    let mut driver = Driver::new(Rc::clone(&connection), polling, orders, accepted, dispatch::run);
    let end = match (driver.serve().await, connection.session()) {
        // Whichever queue noticed, an expiry is reported once.
        (End::Closed, Some(Session { controller, queue_id: QueueId::ADMIN, .. }))
            if controller.keep_alive.has_expired() =>
        {
            End::Expired(Expiry::KeepAlive)
        }
        (end, _) => end,
    };
    let has_ended_association = depart(&connection, &end);
    // Linux resets every connection when it recovers from an error, which is one event.
    if has_ended_association || !matches!(end, End::Transport(TransportError::Reset)) {
        report(&connection.shared().tallies, peer, &end, Fault::Transport);
    }
    driver.close(&end).await;
}

/// Takes a queue from its controller, and says whether its failure has ended the association.
///
/// A host whose queue fails gives up on the others too, and sends their writes again elsewhere.
fn depart(connection: &Connection, end: &End) -> bool {
    connection.link.close();
    let Some(Session { controller, queue_id, .. }) = connection.session() else { return false };
    if *queue_id == QueueId::ADMIN {
        controller.close();
        if !controller.is_discovery() {
            throttled!(info, "{controller} disconnected");
        }
        return false;
    }
    let is_orderly = matches!(end, End::Closed | End::Transport(TransportError::Closed));
    let was_in_use = controller.remove_queue(*queue_id, &connection.link);
    let is_fatal = was_in_use && !is_orderly && !connection.is_leaving.get();
    if is_fatal {
        controller.close();
    }
    is_fatal
}

/// Logs and counts a connection that ended badly. An error of its fabric counts as `of_fabric`.
fn report(tallies: &Tallies, peer: Address, end: &End, of_fabric: Fault) {
    tallies.count(match end {
        End::Closed | End::Transport(TransportError::Closed) => return,
        End::Transport(_) => of_fabric,
        End::Panic(panic) => return panic.report(tallies, peer),
        End::Expired(Expiry::Connect) => Fault::ConnectTimeout,
        End::Expired(Expiry::KeepAlive) => Fault::KeepAlive,
        End::Expired(Expiry::Stall | Expiry::Fuse) => Fault::Stall,
    });
    throttled!(warn, "closed the connection from {peer}: {end}");
}
