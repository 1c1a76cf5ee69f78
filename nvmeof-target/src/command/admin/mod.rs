//! The admin commands.

mod discovery;
mod extended;
mod features;
mod identify;
mod logs;
mod smart;

use nvme_proto::admin::{Abort, AdminCommand, CrossControllerReset};
use nvme_proto::feature::FeatureId;
use nvme_proto::identify::Cns;
use nvme_proto::log::LogId;
use nvme_proto::{Opcode, Status, SubmissionEntry};

pub(crate) use self::extended::check_claims;
use super::{LiveQueue, Request, io};
use crate::completion::{Failure, Outcome, Reply, copy_prefix};
use crate::model::controller::Controller;

pub(crate) async fn execute(request: Request<'_>, queue: &LiveQueue) -> Outcome {
    let (target, controller) = (request.context.target(), &*queue.controller);
    let (entry, is_ready) = (&request.command().entry, controller.state().properties.is_ready());
    if let Some(claimed) = is_ready.then(|| extended::owner(controller, entry)).flatten() {
        return extended::execute(request, queue, claimed).await;
    }
    if is_ready && entry.opcode() == Opcode::GET_LBA_STATUS && !controller.is_discovery() {
        return io::get_lba_status(request, queue).await;
    }
    let command = AdminCommand::parse(entry)?;
    if command != AdminCommand::KeepAlive && !is_ready {
        return Err(Failure::OUT_OF_SEQUENCE.because("the controller is not enabled"));
    }
    let length = command.data_length().unwrap_or(0);
    match command {
        AdminCommand::KeepAlive => {
            controller.keep_alive.note_keep_alive();
            Ok(Reply::default())
        }
        AdminCommand::Identify(fields) => {
            controller.subsystem.wait_for_agreement().await;
            let allocated = identify::allocated(controller, &fields).await;
            let fill = |out: &mut [u8]| {
                identify::fill(target, controller, &fields, allocated, out).map(|()| 0)
            };
            request.reply_with(length, fill).await
        }
        AdminCommand::GetLogPage(fields) => {
            let health = match fields.log == LogId::SMART && !controller.is_discovery() {
                true => Some(smart::page(target, controller, fields.nsid).await?),
                false => None,
            };
            let fill =
                |out: &mut [u8]| logs::fill(target, controller, &fields, health, out).map(|()| 0);
            request.reply_with(length, fill).await
        }
        AdminCommand::GetFeatures(fields) => {
            request.reply_with(length, |out| features::get(target, controller, &fields, out)).await
        }
        AdminCommand::SetFeatures(fields) => {
            features::set(request, queue, &fields).await.map(Reply::result)
        }
        AdminCommand::AsyncEventRequest => next_aen(controller).await,
        AdminCommand::Abort(fields) if !controller.is_discovery() => {
            abort(controller, fields).await
        }
        AdminCommand::CrossControllerReset(name) if !controller.is_discovery() => {
            let has_ended = queue.controller.cross_reset(name)?;
            Ok(Reply::result(if has_ended { CrossControllerReset::IMMEDIATE_SUCCESS } else { 0 }))
        }
        AdminCommand::DiscoveryInformation(task) if controller.is_discovery() => {
            discovery::manage(request, controller, task).await
        }
        _ => Err(Failure::INVALID_OPCODE),
    }
}

/// Whether Linux needs this command to bring a controller up, which it does in full before it
/// turns to TLS. None of these outlasts the controller.
pub(super) fn is_bring_up(entry: &SubmissionEntry) -> Result<bool, Failure> {
    Ok(match AdminCommand::parse(entry)? {
        AdminCommand::KeepAlive => true,
        AdminCommand::Identify(it) => {
            [Cns::CONTROLLER, Cns::COMMAND_SET_CONTROLLER].contains(&it.cns)
        }
        AdminCommand::GetLogPage(it) => {
            [LogId::SMART, LogId::COMMAND_EFFECTS, LogId::ANA].contains(&it.log)
        }
        AdminCommand::GetFeatures(it) => it.feature == FeatureId::TEMPERATURE_THRESHOLD,
        AdminCommand::SetFeatures(it) => {
            [FeatureId::HOST_BEHAVIOR, FeatureId::TIMESTAMP].contains(&it.feature)
        }
        _ => false,
    })
}

async fn next_aen(controller: &Controller) -> Outcome {
    let too_many = |_| Failure::do_not_retry(Status::ASYNC_EVENT_LIMIT_EXCEEDED);
    let _outstanding = controller.aers.try_acquire().map_err(too_many)?;
    let event = controller.next_aen().await;
    event.map(|event| Reply::result(event.0)).ok_or(Failure::retryable(Status::ABORTED_SQ_DELETION))
}

async fn abort(controller: &Controller, fields: Abort) -> Outcome {
    let too_many = |_| Failure::retryable(Status::ABORT_LIMIT_EXCEEDED);
    let _outstanding = controller.aborts.try_acquire().map_err(too_many)?;
    let is_aborted = match controller.queue(fields.sq_id) {
        Some(queue) => queue.abort(fields.command_id).await,
        None => false,
    };
    Ok(Reply::result(if is_aborted { 0 } else { Abort::NOT_ABORTED }))
}

/// Copies a structure to the start of `out`.
fn put(out: &mut [u8], structure: &(impl zerocopy::IntoBytes + zerocopy::Immutable)) {
    copy_prefix(out, structure.as_bytes());
}
