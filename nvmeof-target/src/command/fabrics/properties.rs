//! Property Get and Property Set, with which a host enables, resets and shuts down a controller.

use nvme_proto::Status;
use nvme_proto::register::{Configuration, Property, Shutdown};
use nvmeof_fabrics::PropertySize;
use tokio::task::yield_now;

use crate::command::{LiveQueue, Request, io};
use crate::completion::{Failure, Outcome, Reply, field};
use crate::model::controller::{Controller, Transition};

pub(super) fn get(controller: &Controller, property: Property, size: PropertySize) -> Outcome {
    check_size(property, size)?;
    let value = controller.state().properties.get(property, controller.fabric.max_depth);
    value.map(Reply::result).ok_or(Failure::invalid_field(field::CDW11))
}

pub(super) async fn set(
    request: Request<'_>,
    queue: &LiveQueue,
    property: Property,
    size: PropertySize,
    value: u64,
) -> Outcome {
    check_size(property, size)?;
    if property != Property::CC {
        return Err(Failure::invalid_field(field::CDW11));
    }
    let configuration = Configuration(value as u32);
    let (controller, history) = (&queue.controller, &request.context.target().history);
    let is_starting = configuration.enable() && configuration.shutdown() == Shutdown::NONE;
    if is_starting && !controller.is_discovery() && controller.state().attachment.is_none() {
        let (subsystem, host) = (&controller.subsystem.nqn, &controller.host.nqn);
        let path = (controller.port.config().address, controller.peer);
        let attachment = history.attach(subsystem, host, path).await.map_err(|error| {
            throttled!(error, "cannot enable {controller}: {error}");
            Failure::retryable(Status::INTERNAL_ERROR).because(error)
        })?;
        controller.state().attachment = Some(attachment);
    }
    let transition = controller.configure(configuration);
    // AERs that a reset ends complete first, while their ids are still theirs.
    yield_now().await;
    if transition == Transition::Shutdown {
        // The host then finds the shutdown over the first time that it looks.
        let flushed = io::flush_all(request, queue).await;
        let attachment = controller.state().attachment.take();
        if let Some(attachment) = attachment {
            if attachment.shut_down() {
                io::forgive_lost_writes(queue);
            }
            history.save().await;
        }
        controller.state().properties.finish_shutdown(flushed.is_ok());
    }
    Ok(Reply::default())
}

fn check_size(property: Property, size: PropertySize) -> Result<(), Failure> {
    match (property.size(), size) {
        (Some(4), PropertySize::Four) | (Some(8), PropertySize::Eight) => Ok(()),
        (Some(_), _) => Err(Failure::invalid_field(field::CDW10)),
        (None, _) => Err(Failure::invalid_field(field::CDW11)),
    }
}
