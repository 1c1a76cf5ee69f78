//! The Fabrics commands, which move a queue through its [states](QueueState).

mod authenticate;
mod connect;
mod properties;
mod state;

use std::rc::Rc;

use nvme_proto::Status;
use nvmeof_fabrics::FabricsCommand;

pub(crate) use self::state::{Lifecycle, QueueState, Suspended};
use super::{LiveQueue, Request};
use crate::completion::{Failure, Outcome, Reply};

pub(crate) async fn execute(request: Request<'_>, life: &Lifecycle) -> Outcome {
    use FabricsCommand::*;
    let live = life.state().live().cloned();
    match (FabricsCommand::parse(&request.command().entry)?, live) {
        (Connect(fields), _) => connect::connect(request, life, fields).await,
        (AuthenticationSend { length }, _) => authenticate::send(request, life, length).await,
        (AuthenticationReceive { length }, _) => authenticate::receive(request, life, length).await,
        (_, None) => Err(life.state().refusal()),
        (PropertyGet { property, size }, Some(queue)) if queue.is_admin() => {
            properties::get(&queue.controller, property, size)
        }
        (PropertySet { property, size, value }, Some(queue)) if queue.is_admin() => {
            properties::set(request, &queue, property, size, value).await
        }
        (Disconnect, Some(queue)) if !queue.is_admin() => disconnect(life, queue).await,
        _ => Err(Failure::do_not_retry(Status::INVALID_QUEUE_TYPE)),
    }
}

/// Its completion is the last on its queue.
async fn disconnect(life: &Lifecycle, queue: Rc<LiveQueue>) -> Outcome {
    life.enter(QueueState::Disconnecting(Rc::clone(&queue)));
    life.drained.notified().await;
    queue.controller.remove_queue(queue.id, &life.endpoint.handle);
    Ok(Reply::default())
}
