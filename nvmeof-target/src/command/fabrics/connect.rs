//! Connect, which makes a controller or joins a queue to one.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use nvme_proto::{QueueId, Status};
use nvmeof_fabrics::{
    Authentication, Connect, ConnectAttributes, ConnectData, ConnectParameter, ConnectResponse,
    FabricsError,
};

use super::{Lifecycle, QueueState};
use crate::command::{LiveQueue, QueueContext, Request, SubmissionQueue};
use crate::completion::{Failure, Outcome, Reply};
use crate::model::TargetState;
use crate::model::controller::{Controller, Host};
use crate::model::queue::Endpoint;
use crate::model::security::{Denial, Security, policy};
use crate::model::subsystem::{Refusal, Subsystem};
use crate::{Address, ControllerId};

/// SPDK's host gives a Connect 500 ms.
const QUEUE_REUSE_PATIENCE: Duration = Duration::from_millis(400);

/// What a Connect asks for. It takes nothing until it is [finished](finish).
pub(crate) struct PendingConnect {
    pub(super) claim: Claim,
    pub(super) fields: Connect,
    subsystem: Arc<Subsystem>,
    role: Role,
    /// Whether the log has said that this host does not authenticate.
    pub(super) is_reported: Cell<bool>,
}

/// Who a connection says that it is.
pub(super) struct Claim {
    pub(super) data: ConnectData,
    peer: Address,
}

enum Role {
    /// With the id that the host has been told, if it has to authenticate first.
    Admin(Option<ControllerId>),
    Io(Arc<Controller>),
}

pub(super) async fn connect(request: Request<'_>, life: &Lifecycle, fields: Connect) -> Outcome {
    let (target, endpoint) = (request.context.target(), &life.endpoint);
    if !matches!(*life.state(), QueueState::Connecting) {
        return Err(Failure::OUT_OF_SEQUENCE);
    }
    if request.command().length != ConnectData::SIZE {
        return Err(Failure::BAD_LENGTH);
    }
    let size = check_queue(target, endpoint, &fields)?;
    let mut auth = life.lock_auth()?;
    let claim = Claim { data: ConnectData::parse(&request.receive().await?)?, peer: endpoint.peer };

    let (data, port) = (&claim.data, &endpoint.port);
    let (refuse, deny) = (|refusal| claim.refuse(refusal), |denial| claim.deny(denial));
    if port.config().retired {
        return Err(refuse(Refusal::Retired));
    }
    if port.config().removed_subsystems.contains(&data.subsystem_nqn) {
        return Err(refuse(Refusal::Removed));
    }
    // This comes first, so that who may not connect learns nothing about what there is.
    let keys = match fields.queue_id {
        QueueId::ADMIN => target.keyring.look_up(&data.host_nqn).await.map_err(|error| {
            throttled!(error, "cannot look up the keys of {}: {error}", data.host_nqn);
            deny(Denial::NoAnswer)
        })?,
        _ => target.keyring.table_for(&data.host_nqn),
    };
    let demands =
        policy::demands(target, &keys, endpoint, data, fields.queue_id, auth.key_generation);
    let (authentication, generated_key) = demands.map_err(deny)?;
    let awaits_tls = authentication.contains(Authentication::SECURE_CHANNEL_REQUIRED);
    let mut security = Security::new(endpoint.fabric.tls.clone(), awaits_tls);
    security.dhchap_key = generated_key.as_ref().map(|key| key.host_key.id());
    let subsystem = target.subsystem(&data.subsystem_nqn);
    let subsystem = subsystem.ok_or_else(|| refuse(Refusal::NoSubsystem))?;
    let role = if fields.queue_id != QueueId::ADMIN {
        subsystem.admits(&data.host_nqn, &port.config()).map_err(refuse)?;
        let controller = find_controller(endpoint, &subsystem, data)?;
        policy::check_io_queue(&security, authentication, &controller).map_err(deny)?;
        Role::Io(controller)
    } else if authentication.is_empty() {
        Role::Admin(None)
    } else {
        let id = subsystem.offer_id(&data.host_nqn, port, data.controller_id);
        Role::Admin(Some(id.map_err(refuse)?))
    };

    let offered = match &role {
        Role::Admin(offered) => *offered,
        Role::Io(controller) => (!authentication.is_empty()).then_some(controller.id),
    };
    let pending = PendingConnect { claim, fields, subsystem, role, is_reported: Cell::new(false) };
    let controller_id = match offered {
        Some(id) => {
            life.enter(QueueState::Authenticating(Rc::new(pending)));
            id
        }
        None => finish(request.context, life, &pending, &security).await?,
    };
    (auth.security, auth.generated_key) = (security, generated_key);
    let wants_heads = !fields.attributes.contains(ConnectAttributes::DISABLE_SQ_FLOW_CONTROL);
    let size = wants_heads.then_some(size);
    request.context.connected(SubmissionQueue { id: fields.queue_id, size });
    Ok(Reply::result(ConnectResponse::new(controller_id, authentication).dword0()))
}

/// Makes the queue live, now that its host has proved all that it must.
pub(super) async fn finish(
    context: &dyn QueueContext,
    life: &Lifecycle,
    pending: &PendingConnect,
    security: &Security,
) -> Result<ControllerId, Failure> {
    let (id, endpoint) = (pending.fields.queue_id, &life.endpoint);
    let (controller, instance) = match &pending.role {
        Role::Admin(offered) => {
            (create_controller(context.target(), endpoint, pending, *offered, security)?, None)
        }
        Role::Io(controller) => {
            let added = controller.add_queue(id, &endpoint.handle, QUEUE_REUSE_PATIENCE).await;
            let instance = added.ok_or(Failure::OUT_OF_SEQUENCE.but_retryable())?;
            (Arc::clone(controller), Some(instance))
        }
    };
    controller.keep_alive.note_command();
    let queue = Rc::new(LiveQueue::new(id, controller, &life.channels, context.target()));
    queue.instance.set(instance);
    context.authenticated(&queue);
    let state = if security.awaits_tls { QueueState::AwaitingTls } else { QueueState::Live };
    life.enter(state(Rc::clone(&queue)));
    Ok(queue.controller.id)
}

/// Checks the queue's id and size, and returns the size.
fn check_queue(
    target: &TargetState,
    Endpoint { fabric, .. }: &Endpoint,
    fields: &Connect,
) -> Result<u16, FabricsError> {
    if fields.queue_id.0 > target.limits.io_queues
        || fabric.agreed.is_some_and(|(id, _)| id != fields.queue_id)
    {
        return Err(FabricsError::invalid_parameter(ConnectParameter::QUEUE_ID));
    }
    let max_depth = fabric.agreed.map_or(fabric.max_depth, |(_, depth)| depth);
    u16::try_from(fields.queue_size)
        .ok()
        .filter(|&size| size <= max_depth)
        .ok_or(FabricsError::invalid_parameter(ConnectParameter::QUEUE_SIZE))
}

fn create_controller(
    target: &TargetState,
    endpoint: &Endpoint,
    PendingConnect { claim, fields, subsystem, .. }: &PendingConnect,
    offered: Option<ControllerId>,
    security: &Security,
) -> Result<Arc<Controller>, Failure> {
    let data = &claim.data;
    let host = Host { nqn: data.host_nqn.clone(), id: data.host_id };
    let is_static = data.controller_id != ControllerId::DYNAMIC;
    let make = |id| Controller::new(id, is_static, host, subsystem, endpoint, security.clone());
    let events = &target.events;
    let controller = subsystem
        .add_controller(&data.host_nqn, &endpoint.port, data.controller_id, offered, events, make)
        .map_err(|refusal| claim.refuse(refusal))?;
    // A reload may have asked for more since Connect was looked at.
    if let Err(denial) = policy::check_controller(target, &controller) {
        controller.close();
        return Err(claim.deny(denial));
    }
    controller.set_kato(fields.keep_alive_timeout);
    if !controller.is_discovery() {
        throttled!(info, "{controller} connected from {}, security: {security}", endpoint.peer);
    }
    Ok(controller)
}

fn find_controller(
    endpoint: &Endpoint,
    subsystem: &Subsystem,
    data: &ConnectData,
) -> Result<Arc<Controller>, Failure> {
    if subsystem.is_discovery() {
        return Err(invalid(ConnectParameter::QUEUE_ID));
    }
    let is_own = |controller: &Arc<Controller>| {
        (&controller.host.nqn, controller.host.id) == (&data.host_nqn, data.host_id)
            && Arc::ptr_eq(&controller.port, &endpoint.port)
    };
    // The controller may just have expired, and then the host should start over, not give up.
    let controller = subsystem.controller(data.controller_id).filter(is_own);
    controller.ok_or_else(|| invalid(ConnectParameter::CONTROLLER_ID).but_retryable())
}

fn invalid(parameter: ConnectParameter) -> Failure {
    FabricsError::invalid_parameter(parameter).into()
}

impl Claim {
    /// Linux stops reconnecting for good when a Connect fails with DNR, so that is set only where
    /// someone has decided that the host should stay out.
    fn refuse(&self, refusal: Refusal) -> Failure {
        throttled!(warn, "refused {self}: {refusal}");
        let failure = match refusal {
            Refusal::NoSubsystem => invalid(ConnectParameter::SUBSYSTEM_NQN).but_retryable(),
            Refusal::Busy => Failure::retryable(Status::CONNECT_CONTROLLER_BUSY),
            Refusal::HostNotAllowed => Failure::do_not_retry(Status::CONNECT_INVALID_HOST),
            Refusal::Retired | Refusal::Removed => invalid(ConnectParameter::SUBSYSTEM_NQN),
            Refusal::NoController => invalid(ConnectParameter::CONTROLLER_ID),
        };
        failure.because(refusal)
    }

    /// A host may try again, so that a port that was tightened by mistake costs it no disk.
    fn deny(&self, denial: Denial) -> Failure {
        throttled!(warn, "refused {self}: {denial}");
        let failure = Failure::do_not_retry(Status::CONNECT_INVALID_HOST).because(denial);
        if denial == Denial::OtherIdentity { failure } else { failure.but_retryable() }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {} for {}", self.data.host_nqn, self.peer, self.data.subsystem_nqn)
    }
}

impl fmt::Display for PendingConnect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.claim.fmt(f)
    }
}
