//! The admin commands.

mod features;
mod identify;
mod logs;

use nvme_proto::Status;
use nvme_proto::admin::{Abort, AdminCommand, CrossControllerReset};

pub(crate) use self::features::FeatureValues;
use crate::connection::{Failure, Outcome, Reply, Request, Session, copy_prefix};
use crate::controller::Controller;
use crate::discovery;

const INVALID_OPCODE: Failure = Failure::at(Status::INVALID_OPCODE, 0);

pub(crate) async fn execute(request: Request<'_>, session: &Session) -> Outcome {
    let (shared, controller) = (request.connection.shared(), &*session.controller);
    let command = AdminCommand::parse(&request.command.entry)?;
    if command != AdminCommand::KeepAlive && !controller.state().properties.is_ready() {
        return Err(Failure::OUT_OF_SEQUENCE);
    }
    let length = command.data_length().unwrap_or(0);
    match command {
        AdminCommand::KeepAlive => {
            controller.keep_alive.note_keep_alive();
            Ok(Reply::default())
        }
        AdminCommand::Identify(fields) => {
            crate::sharing::wait_for_agreement(&controller.subsystem).await;
            let fill =
                |out: &mut [u8]| identify::fill(shared, controller, &fields, out).map(|()| 0);
            request.reply_with(length, fill).await
        }
        AdminCommand::GetLogPage(fields) => {
            let connection = request.connection;
            let fill =
                |out: &mut [u8]| logs::fill(connection, controller, &fields, out).map(|()| 0);
            request.reply_with(length, fill).await
        }
        AdminCommand::GetFeatures(fields) => {
            request.reply_with(length, |out| features::get(shared, controller, &fields, out)).await
        }
        AdminCommand::SetFeatures(fields) => {
            features::set(request, session, &fields).await.map(Reply::result)
        }
        AdminCommand::AsyncEventRequest => next_event(controller).await,
        AdminCommand::Abort(fields) if !controller.is_discovery() => {
            abort(controller, fields).await
        }
        AdminCommand::CrossControllerReset(name) if !controller.is_discovery() => {
            let has_ended = session.controller.cross_reset(name)?;
            Ok(Reply::result(if has_ended { CrossControllerReset::IMMEDIATE_SUCCESS } else { 0 }))
        }
        AdminCommand::DiscoveryInformation(task) if controller.is_discovery() => {
            discovery::manage(request, controller, task).await
        }
        _ => Err(INVALID_OPCODE),
    }
}

async fn next_event(controller: &Controller) -> Outcome {
    let too_many = |_| Failure::lasting(Status::ASYNC_EVENT_LIMIT_EXCEEDED);
    let _outstanding = controller.event_requests.try_acquire().map_err(too_many)?;
    let event = controller.next_event().await;
    event.map(|event| Reply::result(event.0)).ok_or(Failure::passing(Status::ABORTED_SQ_DELETION))
}

async fn abort(controller: &Controller, fields: Abort) -> Outcome {
    let too_many = |_| Failure::passing(Status::ABORT_LIMIT_EXCEEDED);
    let _outstanding = controller.aborts.try_acquire().map_err(too_many)?;
    let is_aborted = match controller.queue(fields.sq_id) {
        Some(link) => link.abort(fields.command_id).await,
        None => false,
    };
    Ok(Reply::result(if is_aborted { 0 } else { Abort::NOT_ABORTED }))
}

/// Copies a structure to the start of `out`.
fn put(out: &mut [u8], structure: &(impl zerocopy::IntoBytes + zerocopy::Immutable)) {
    copy_prefix(out, structure.as_bytes());
}
