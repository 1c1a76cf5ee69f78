//! The Fabrics commands: Connect, properties and Disconnect.

use std::sync::Arc;
use std::time::Duration;

use nvme_proto::register::{Configuration, Property};
use nvme_proto::{QueueId, Status};
use nvmeof_fabrics::{
    Authentication, Connect, ConnectAttributes, ConnectData, ConnectParameter, ConnectResponse,
    FabricsCommand, FabricsError, PropertySize,
};
use tokio::task::yield_now;

use crate::connection::{Connection, Failure, Outcome, Reply, Request, Session, field};
use crate::controller::{Controller, Host, Transition};
use crate::subsystem::{Refusal, Subsystem};
use crate::{ControllerId, nvm};

/// SPDK's host gives a Connect 500 ms.
const QUEUE_REUSE_PATIENCE: Duration = Duration::from_millis(400);

pub(crate) async fn execute(request: Request<'_>) -> Outcome {
    let command = FabricsCommand::parse(&request.command.entry)?;
    let Some(session) = request.connection.session() else {
        let FabricsCommand::Connect(fields) = command else { return Err(Failure::OUT_OF_SEQUENCE) };
        return connect(request, fields).await;
    };
    match (command, session.queue_id == QueueId::ADMIN) {
        (FabricsCommand::Connect(_), _) => Err(Failure::OUT_OF_SEQUENCE),
        (FabricsCommand::PropertyGet { property, size }, true) => {
            let controller = &session.controller;
            check_size(property, size)?;
            let value = controller.state().properties.get(property, controller.fabric.max_depth);
            value.map(Reply::result).ok_or(Failure::invalid_field(field::CDW11))
        }
        (FabricsCommand::PropertySet { property, size, value }, true) => {
            check_size(property, size)?;
            if property != Property::CC {
                return Err(Failure::invalid_field(field::CDW11));
            }
            let controller = &session.controller;
            let transition = controller.configure(Configuration(value as u32));
            // Event requests that a reset ends complete first, while their ids are still theirs.
            yield_now().await;
            if transition == Transition::Shutdown {
                // The host then finds the shutdown over the first time that it looks.
                let flushed = nvm::flush_all(request, session).await;
                controller.state().properties.finish_shutdown(flushed.is_ok());
            }
            Ok(Reply::default())
        }
        (FabricsCommand::Disconnect, false) => {
            let connection = request.connection;
            connection.is_leaving.set(true);
            // Commands that arrived with it are refused first, so that its completion is the last.
            yield_now().await;
            connection.wait_until_alone().await;
            session.controller.remove_queue(session.queue_id, &connection.link);
            Ok(Reply::default())
        }
        _ => Err(Failure::lasting(Status::INVALID_QUEUE_TYPE)),
    }
}

fn check_size(property: Property, size: PropertySize) -> Result<(), Failure> {
    match (property.size(), size) {
        (Some(4), PropertySize::Four) | (Some(8), PropertySize::Eight) => Ok(()),
        (Some(_), _) => Err(Failure::invalid_field(field::CDW10)),
        (None, _) => Err(Failure::invalid_field(field::CDW11)),
    }
}

async fn connect(request: Request<'_>, fields: Connect) -> Outcome {
    let connection = request.connection;
    if request.command.length != ConnectData::SIZE {
        return Err(Failure::BAD_LENGTH);
    }
    let size = check_queue(connection, &fields)?;
    let data = ConnectData::parse(&request.receive().await?)?;
    // A host could send two at once.
    let Ok(_only_one) = connection.connecting.try_lock() else {
        return Err(Failure::OUT_OF_SEQUENCE);
    };
    if connection.session().is_some() {
        return Err(Failure::OUT_OF_SEQUENCE);
    }

    let refuse = |refusal| refuse(connection, &data, refusal);
    if connection.port.config().retired {
        return Err(refuse(Refusal::Retired));
    }
    let subsystem = connection.shared().subsystem(&data.subsystem_nqn);
    let subsystem = subsystem.ok_or_else(|| refuse(Refusal::NoSubsystem))?;
    let controller = if fields.queue_id == QueueId::ADMIN {
        let controller = create_controller(connection, &subsystem, &data).map_err(refuse)?;
        controller.set_keep_alive_timeout(fields.keep_alive_timeout);
        controller
    } else {
        subsystem.admits(&data.host_nqn, &connection.port.config()).map_err(refuse)?;
        join_controller(connection, &subsystem, &data, fields.queue_id).await?
    };

    let response =
        ConnectResponse { controller_id: controller.id, authentication: Authentication::empty() };
    let wants_heads = !fields.attributes.contains(ConnectAttributes::DISABLE_SQ_FLOW_CONTROL);
    connection.begin(Session {
        controller,
        queue_id: fields.queue_id,
        size: wants_heads.then_some(size),
        disks: connection.worker.disks(&subsystem.nqn),
    });
    Ok(Reply::result(response.dword0()))
}

/// Checks the queue's id and size, and returns the size.
fn check_queue(connection: &Connection, fields: &Connect) -> Result<u16, FabricsError> {
    let agreed = connection.fabric.agreed;
    if fields.queue_id.0 > connection.shared().limits.io_queues
        || agreed.is_some_and(|(id, _)| id != fields.queue_id)
    {
        return Err(FabricsError::invalid_parameter(ConnectParameter::QUEUE_ID));
    }
    let max_depth = agreed.map_or(connection.fabric.max_depth, |(_, depth)| depth);
    u16::try_from(fields.queue_size)
        .ok()
        .filter(|&size| size <= max_depth)
        .ok_or(FabricsError::invalid_parameter(ConnectParameter::QUEUE_SIZE))
}

fn create_controller(
    connection: &Connection,
    subsystem: &Arc<Subsystem>,
    data: &ConnectData,
) -> Result<Arc<Controller>, Refusal> {
    let host = Host { nqn: data.host_nqn.clone(), id: data.host_id };
    let is_static = data.controller_id != ControllerId::DYNAMIC;
    let make = |id| Controller::new((id, is_static), host, subsystem, connection);
    let controller =
        subsystem.add_controller(&data.host_nqn, &connection.port, data.controller_id, make)?;
    if !controller.is_discovery() {
        throttled!(info, "{controller} connected from {}", connection.peer);
    }
    Ok(controller)
}

async fn join_controller(
    connection: &Connection,
    subsystem: &Subsystem,
    data: &ConnectData,
    queue: QueueId,
) -> Result<Arc<Controller>, Failure> {
    if subsystem.nqn.is_discovery() {
        return Err(FabricsError::invalid_parameter(ConnectParameter::QUEUE_ID).into());
    }
    let is_own = |controller: &Arc<Controller>| {
        (&controller.host.nqn, controller.host.id) == (&data.host_nqn, data.host_id)
            && Arc::ptr_eq(&controller.port, &connection.port)
    };
    // The controller may just have expired, and then the host should start over, not give up.
    let controller = subsystem.controller(data.controller_id).filter(is_own);
    let controller = controller.ok_or_else(|| may_retry(ConnectParameter::CONTROLLER_ID))?;
    if controller.add_queue(queue, &connection.link, QUEUE_REUSE_PATIENCE).await {
        Ok(controller)
    } else {
        Err(Failure::passing(Status::COMMAND_SEQUENCE_ERROR))
    }
}

/// Linux stops reconnecting for good when a Connect fails with Do Not Retry, so that is set only
/// where someone has decided that the host should stay out.
fn refuse(connection: &Connection, data: &ConnectData, refusal: Refusal) -> Failure {
    let (host, peer, subsystem) = (&data.host_nqn, connection.peer, &data.subsystem_nqn);
    throttled!(warn, "refused {host} at {peer} for {subsystem}: {refusal}");
    match refusal {
        Refusal::NoSubsystem => may_retry(ConnectParameter::SUBSYSTEM_NQN),
        Refusal::Busy => Failure::passing(Status::CONNECT_CONTROLLER_BUSY),
        Refusal::HostNotAllowed => Failure::lasting(Status::CONNECT_INVALID_HOST),
        Refusal::Retired => FabricsError::invalid_parameter(ConnectParameter::SUBSYSTEM_NQN).into(),
        Refusal::NoController => {
            FabricsError::invalid_parameter(ConnectParameter::CONTROLLER_ID).into()
        }
    }
}

fn may_retry(parameter: ConnectParameter) -> Failure {
    let failure = Failure::from(FabricsError::invalid_parameter(parameter));
    Failure { status: failure.status.code(), ..failure }
}
