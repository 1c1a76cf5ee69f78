//! The Fabrics commands: Connect, properties and Disconnect. Authentication is in `security`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::register::{Configuration, Property, Shutdown};
use nvme_proto::{QueueId, Status};
use nvmeof_fabrics::{
    Connect, ConnectAttributes, ConnectData, ConnectParameter, ConnectResponse, FabricsCommand,
    FabricsError, PropertySize,
};
use tokio::task::yield_now;

use crate::connection::{Connection, Failure, Outcome, Reply, Request, Session, field};
use crate::controller::{Controller, Host, Transition};
use crate::security::{self, Denial};
use crate::subsystem::{Refusal, Subsystem};
use crate::{Address, ControllerId, nvm};

/// SPDK's host gives a Connect 500 ms.
const QUEUE_REUSE_PATIENCE: Duration = Duration::from_millis(400);

pub(crate) async fn execute(request: Request<'_>) -> Outcome {
    let command = FabricsCommand::parse(&request.command.entry)?;
    match (command, request.connection.session()) {
        (FabricsCommand::Connect(fields), _) => connect(request, fields).await,
        (FabricsCommand::AuthenticationSend { length }, _) => security::send(request, length).await,
        (FabricsCommand::AuthenticationReceive { length }, _) => {
            security::receive(request, length).await
        }
        (_, Some(session)) => execute_in_session(request, session, command).await,
        (_, None) => Err(request.connection.clearance.refusal()),
    }
}

async fn execute_in_session(
    request: Request<'_>,
    session: &Session,
    command: FabricsCommand,
) -> Outcome {
    match (command, session.queue_id == QueueId::ADMIN) {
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
            configure(request, session, Configuration(value as u32))
                .await
                .map(|()| Reply::default())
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

async fn configure(
    request: Request<'_>,
    session: &Session,
    configuration: Configuration,
) -> Result<(), Failure> {
    let (controller, history) = (&session.controller, &request.connection.shared().history);
    let is_starting = configuration.enable() && configuration.shutdown() == Shutdown::NONE;
    if is_starting && !controller.is_discovery() && controller.state().attachment.is_none() {
        let (subsystem, host) = (&controller.subsystem.nqn, &controller.host.nqn);
        let path = (controller.port.config().address, controller.peer);
        let attachment = history.attach(subsystem, host, path).await.map_err(|error| {
            throttled!(error, "cannot enable {controller}: {error}");
            Failure::passing(Status::INTERNAL_ERROR)
        })?;
        controller.state().attachment = Some(attachment);
    }
    let transition = controller.configure(configuration);
    // Event requests that a reset ends complete first, while their ids are still theirs.
    yield_now().await;
    if transition == Transition::Shutdown {
        // The host then finds the shutdown over the first time that it looks.
        let flushed = nvm::flush_all(request, session).await;
        let attachment = controller.state().attachment.take();
        if let Some(attachment) = attachment {
            if attachment.shut_down() {
                nvm::forgive_lost_writes(session);
            }
            history.save().await;
        }
        controller.state().properties.finish_shutdown(flushed.is_ok());
    }
    Ok(())
}

fn check_size(property: Property, size: PropertySize) -> Result<(), Failure> {
    match (property.size(), size) {
        (Some(4), PropertySize::Four) | (Some(8), PropertySize::Eight) => Ok(()),
        (Some(_), _) => Err(Failure::invalid_field(field::CDW10)),
        (None, _) => Err(Failure::invalid_field(field::CDW11)),
    }
}

/// What a Connect asks for. It takes nothing until it is [admitted](admit).
pub(crate) struct Application {
    pub(crate) data: ConnectData,
    fields: Connect,
    peer: Address,
    subsystem: Arc<Subsystem>,
    role: Role,
}

enum Role {
    /// With the id that the host has been told, if it has to authenticate first.
    Admin(Option<ControllerId>),
    Io(Arc<Controller>),
}

impl Application {
    pub(crate) fn queue_id(&self) -> QueueId {
        self.fields.queue_id
    }
}

impl fmt::Display for Application {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {} for {}", self.data.host_nqn, self.peer, self.data.subsystem_nqn)
    }
}

async fn connect(request: Request<'_>, fields: Connect) -> Outcome {
    let (connection, clearance) = (request.connection, &request.connection.clearance);
    if clearance.has_connected() {
        return Err(Failure::OUT_OF_SEQUENCE);
    }
    if request.command.length != ConnectData::SIZE {
        return Err(Failure::BAD_LENGTH);
    }
    let size = check_queue(connection, &fields)?;
    // A host could send many at once. Only one gets a buffer.
    let _only_one = connection.connecting.try_lock().map_err(|_| Failure::OUT_OF_SEQUENCE)?;
    let data = ConnectData::parse(&request.receive().await?)?;

    let refuse = |refusal| refuse(connection, &data, refusal);
    let deny = |denial| deny(connection, &data, denial);
    if connection.port.config().retired {
        return Err(refuse(Refusal::Retired));
    }
    // This comes first, so that who may not connect learns nothing about what there is.
    let authentication = security::demands(connection, &data, fields.queue_id).map_err(deny)?;
    let subsystem = connection.shared().subsystem(&data.subsystem_nqn);
    let subsystem = subsystem.ok_or_else(|| refuse(Refusal::NoSubsystem))?;
    let role = if fields.queue_id != QueueId::ADMIN {
        subsystem.admits(&data.host_nqn, &connection.port.config()).map_err(refuse)?;
        let controller = find_controller(connection, &subsystem, &data)?;
        security::check_io_queue(connection, authentication, &controller).map_err(deny)?;
        Role::Io(controller)
    } else if authentication.is_empty() {
        Role::Admin(None)
    } else {
        let id = subsystem.offer_id(&data.host_nqn, &connection.port, data.controller_id);
        Role::Admin(Some(id.map_err(refuse)?))
    };

    let application = Application { data, fields, peer: connection.peer, subsystem, role };
    let (controller_id, waiting) = match &application.role {
        Role::Admin(Some(offered)) => (*offered, Some(application)),
        Role::Io(controller) if !authentication.is_empty() => (controller.id, Some(application)),
        _ => (admit(connection, &application).await?, None),
    };
    clearance.note_connect(connection.fabric.tls.is_some(), waiting);
    let wants_heads = !fields.attributes.contains(ConnectAttributes::DISABLE_SQ_FLOW_CONTROL);
    connection.set_place(fields.queue_id, wants_heads.then_some(size));
    Ok(Reply::result(ConnectResponse::new(controller_id, authentication).dword0()))
}

/// Gives the connection its session, now that it has proved all that it must.
pub(crate) async fn admit(
    connection: &Connection,
    application: &Application,
) -> Result<ControllerId, Failure> {
    let queue_id = application.queue_id();
    let (controller, instance) = match &application.role {
        Role::Admin(offered) => (create_controller(connection, application, *offered)?, None),
        Role::Io(controller) => {
            let added = controller.add_queue(queue_id, &connection.link, QUEUE_REUSE_PATIENCE);
            let instance = added.await.ok_or(Failure::passing(Status::COMMAND_SEQUENCE_ERROR))?;
            (Arc::clone(controller), Some(instance))
        }
    };
    let (id, disks) = (controller.id, connection.worker.disks(&application.subsystem.nqn));
    let (access, intents, instance) = (Default::default(), Default::default(), instance.into());
    connection.begin(Session { controller, queue_id, disks, access, intents, instance });
    Ok(id)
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
    Application { data, fields, subsystem, .. }: &Application,
    offered: Option<ControllerId>,
) -> Result<Arc<Controller>, Failure> {
    let host = Host { nqn: data.host_nqn.clone(), id: data.host_id };
    let is_static = data.controller_id != ControllerId::DYNAMIC;
    let make = |id| Controller::new((id, is_static), host, subsystem, connection);
    let controller = subsystem
        .add_controller(&data.host_nqn, &connection.port, (data.controller_id, offered), make)
        .map_err(|refusal| refuse(connection, data, refusal))?;
    // A reload may have asked for more since Connect was looked at.
    if let Err(denial) = security::check_controller(connection.shared(), &controller) {
        controller.close();
        return Err(deny(connection, data, denial));
    }
    controller.set_keep_alive_timeout(fields.keep_alive_timeout);
    if !controller.is_discovery() {
        let (peer, security) = (connection.peer, controller.security.get());
        throttled!(info, "{controller} connected from {peer}, security: {security}");
    }
    Ok(controller)
}

fn find_controller(
    connection: &Connection,
    subsystem: &Subsystem,
    data: &ConnectData,
) -> Result<Arc<Controller>, Failure> {
    if subsystem.is_discovery() {
        return Err(FabricsError::invalid_parameter(ConnectParameter::QUEUE_ID).into());
    }
    let is_own = |controller: &Arc<Controller>| {
        (&controller.host.nqn, controller.host.id) == (&data.host_nqn, data.host_id)
            && Arc::ptr_eq(&controller.port, &connection.port)
    };
    // The controller may just have expired, and then the host should start over, not give up.
    let controller = subsystem.controller(data.controller_id).filter(is_own);
    controller.ok_or_else(|| may_retry(ConnectParameter::CONTROLLER_ID))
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

/// A host may try again, so that a port that was tightened by mistake costs it no disk.
fn deny(connection: &Connection, data: &ConnectData, denial: Denial) -> Failure {
    let (host, peer, subsystem) = (&data.host_nqn, connection.peer, &data.subsystem_nqn);
    throttled!(warn, "refused {host} at {peer} for {subsystem}: {denial}");
    match denial {
        Denial::OtherIdentity => Failure::lasting(Status::CONNECT_INVALID_HOST),
        _ => Failure::passing(Status::CONNECT_INVALID_HOST),
    }
}

fn may_retry(parameter: ConnectParameter) -> Failure {
    let failure = Failure::from(FabricsError::invalid_parameter(parameter));
    Failure { status: failure.status.code(), ..failure }
}
