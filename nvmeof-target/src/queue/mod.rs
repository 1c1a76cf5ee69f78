//! One connection, from its handshake to the end of its last command.
//!
//! The [`Driver`] is its loop. That gives each command to the [dispatcher](dispatch), and keeps
//! those that have to wait in one table of [requests]. A busy queue can [migrate](migration), and
//! any can be handed over to another process.

mod context;
mod dispatch;
mod driver;
mod kato;
mod metering;
mod migration;
mod panics;
mod requests;
mod timeouts;
mod trace;
mod turn;

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use nvme_proto::QueueId;
use nvmeof_io::{Pool, Worker};
use nvmeof_transport::Error as TransportError;
use nvmeof_transport::target::{Detached, Incoming, Queue};
use tokio::sync::{OwnedSemaphorePermit, mpsc, watch};
use tokio::time::{Instant, timeout};

use self::context::Connection;
use self::driver::{Brought, Driver, End};
use self::panics::catch;
use self::timeouts::Expiry;
use crate::Address;
use crate::command::fabrics::{Lifecycle, Suspended};
use crate::command::{Admission, Channels, SubmissionQueue};
use crate::model::balance::Assignment;
use crate::model::controller::Controller;
use crate::model::handover::Verdict;
use crate::model::port::{Port, PortMember};
use crate::model::queue::{Endpoint, Order, QueueHandle};
use crate::model::stats::{Fault, TargetStats};
use crate::model::{TargetState, saved};

/// A connection on its way to a worker. Closing its port reaches it already.
pub(crate) struct Accepted {
    stage: Stage,
    pub(crate) assignment: Assignment,
    orders: mpsc::UnboundedReceiver<Order>,
    member: PortMember,
    /// Its place under the limit on connections.
    permit: OwnedSemaphorePermit,
}

enum Stage {
    /// With what a handover waits for, until it has connected.
    New(Box<dyn Incoming>, watch::Receiver<()>),
    Moving(Box<Moving>),
}

/// A queue between two workers, or from another process.
struct Moving {
    fabric: Result<Box<dyn Detached>, End>,
    life: Suspended,
    sq: Option<SubmissionQueue>,
    sqhd: u16,
    brought: Brought,
    takeover: Option<Takeover>,
}

/// What a queue from another process does before it is served.
#[derive(Clone)]
pub(crate) struct Takeover {
    /// It sends why it cannot go on, or else drops this.
    pub(crate) failures: mpsc::UnboundedSender<String>,
    pub(crate) verdict: Verdict,
}

/// A queue from another process, before it has joined its controller.
pub(crate) struct Inherited {
    pub(crate) record: saved::Queue,
    pub(crate) fabric: Box<dyn Detached>,
    pub(crate) endpoint: Endpoint,
    pub(crate) orders: mpsc::UnboundedReceiver<Order>,
}

/// What a connection has of its worker.
pub(crate) struct Surroundings<'a> {
    pub(crate) target: &'a Arc<TargetState>,
    pub(crate) worker: &'a Worker,
    pub(crate) channels: &'a Rc<Channels>,
    pub(crate) pool: Pool,
}

impl Accepted {
    pub(crate) fn new(
        port: &Arc<Port>,
        incoming: Box<dyn Incoming>,
        permit: OwnedSemaphorePermit,
        assignment: Assignment,
        target: &TargetState,
    ) -> Self {
        let (handle, orders) = QueueHandle::new();
        Self {
            stage: Stage::New(incoming, target.handover.connecting.subscribe()),
            assignment,
            orders,
            member: port.attach(handle),
            permit,
        }
    }

    pub(crate) fn inherit(
        Inherited { record, fabric, endpoint, orders }: Inherited,
        controller: &Arc<Controller>,
        permit: OwnedSemaphorePermit,
        takeover: Takeover,
        target: &TargetState,
    ) -> io::Result<Self> {
        let sq = SubmissionQueue { id: QueueId(record.id), size: record.size };
        let mut assignment = target.balancer.assign(endpoint.peer.socket().ip(), &[]);
        if sq.id == QueueId::ADMIN {
            assignment.note_admin();
        }
        let member = endpoint.port.attach(Arc::clone(&endpoint.handle));
        let moving = Moving {
            fabric: Ok(fabric),
            life: Suspended::restore(&record, endpoint, controller, target)?,
            sq: Some(sq),
            sqhd: record.head,
            brought: Brought::restore(&record.commands)?,
            takeover: Some(takeover),
        };
        Ok(Self { stage: Stage::Moving(Box::new(moving)), assignment, orders, member, permit })
    }

    pub(crate) fn peer(&self) -> Address {
        match &self.stage {
            Stage::New(incoming, _) => incoming.peer(),
            Stage::Moving(moving) => moving.life.endpoint.peer,
        }
    }
}

impl Surroundings<'_> {
    fn connection(
        &self,
        life: Lifecycle,
        assignment: Assignment,
        fabric: Option<Box<dyn Queue>>,
    ) -> Connection {
        let admission =
            Admission::new(self.worker, &self.pool, self.target.limits.connection_memory);
        let (target, worker) = (Arc::clone(self.target), self.worker.clone());
        Connection::new(target, life, admission, worker, assignment, fabric)
    }
}

/// Serves a connection until it ends, or until it is to go on at the worker of its new assignment.
pub(crate) async fn serve(
    Accepted { stage, assignment, mut orders, member, permit }: Accepted,
    here: Surroundings<'_>,
) -> Option<Accepted> {
    let (accepted, registration) = (Instant::now(), here.worker.register());
    let (connection, brought) = match stage {
        Stage::New(incoming, connecting) => {
            let (life, fabric) = establish(incoming, &mut orders, &member, &here).await?;
            let connection = here.connection(life, assignment, Some(fabric));
            connection.connecting.set(Some(connecting));
            (connection, Ok(Brought::default()))
        }
        Stage::Moving(mut moving) => {
            let takeover = moving.takeover.take();
            let (connection, brought) = attach(*moving, assignment, &here);
            if let Some(Takeover { failures, mut verdict }) = takeover {
                _ = brought.as_ref().inspect_err(|end| _ = failures.send(end.to_string()));
                drop(failures);
                verdict.is_taken_over().await.then_some(())?;
            }
            (connection, brought)
        }
    };
    let (connection, stats) = (Rc::new(connection), &here.target.stats);
    let (life, peer) = (&connection.life, connection.life.endpoint.peer);
    let mut driver =
        Driver::new(Rc::clone(&connection), registration, orders, accepted, dispatch::run);
    let end = match brought {
        Ok(brought) => driver.serve(brought).await,
        Err(end) => end,
    };
    connection.connecting.take();
    if let End::HandedOver = end {
        return None;
    }
    if let End::Moving(worker) = end
        && let Some(life) = life.suspend()
    {
        tracing::debug!("the queue from {peer} moves to worker {worker}");
        let (orders, brought) = driver.into_parts();
        let (sq, sqhd) = (connection.sq.get(), connection.sqhd.get());
        let fabric = detach(&connection);
        let stage =
            Stage::Moving(Moving { fabric, life, sq, sqhd, brought, takeover: None }.into());
        let assignment = connection.assignment.borrow().moved_to(worker);
        return Some(Accepted { stage, assignment, orders, member, permit });
    }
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
    None
}

/// Runs the transport's handshake, and reports its failure.
async fn establish(
    incoming: Box<dyn Incoming>,
    orders: &mut mpsc::UnboundedReceiver<Order>,
    member: &PortMember,
    Surroundings { target, worker, channels, pool }: &Surroundings<'_>,
) -> Option<(Lifecycle, Box<dyn Queue>)> {
    let (peer, stats) = (incoming.peer(), &target.stats);
    stats.count_connection();
    let key_generation = target.keyring.table().generation;
    let established = {
        let limit = target.limits.connect_timeout;
        let mut handshake = pin!(timeout(limit, incoming.establish_on(pool, worker)));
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
        Err(End::Transport(TransportError::Reset)) => return None,
        Err(end) => {
            report(stats, peer, &end, Fault::Handshake);
            return None;
        }
    };

    let (port, handle) = (Arc::clone(&member.port), Arc::clone(&member.handle));
    let endpoint = Endpoint { port, handle, peer, fabric: fabric.info() };
    Some((Lifecycle::new(endpoint, Rc::clone(channels), key_generation), fabric))
}

fn detach(connection: &Connection) -> Result<Box<dyn Detached>, End> {
    catch(|| connection.fabric.take()?.detach())?.ok_or(End::Closed)
}

/// Makes a queue that has moved this worker's, and gives its commands or why it cannot go on.
fn attach(
    Moving { fabric, life, sq, sqhd, brought, .. }: Moving,
    assignment: Assignment,
    here: &Surroundings<'_>,
) -> (Connection, Result<Brought, End>) {
    let life = life.resume(Rc::clone(here.channels), here.target);
    let connection = here.connection(life, assignment, None);
    connection.sq.set(sq);
    connection.sqhd.set(sqhd);
    if let Some(queue) = connection.life.state().live() {
        connection.admission.authenticated(queue.controller.owner);
    }
    let brought = fabric.and_then(|fabric| {
        let fabric = catch(|| fabric.attach(here.worker))?.map_err(End::Transport)?;
        connection.fabric.replace(Some(fabric));
        Ok(brought)
    });
    (connection, brought)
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
        End::Moving(_) | End::Pausing | End::HandedOver => return,
        End::Transport(_) => of_fabric,
        End::Panic(panic) => return panic.report(stats, peer),
        End::Expired(Expiry::Connect) => Fault::ConnectTimeout,
        End::Expired(Expiry::KeepAlive) => Fault::KeepAlive,
        End::Expired(Expiry::Stall | Expiry::Fuse) => Fault::Stall,
    });
    throttled!(warn, "closed the connection from {peer}: {end}");
}
