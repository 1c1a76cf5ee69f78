//! Discovery Information Management.

use nvme_proto::Status;
use nvmeof_discovery::{DiscoveryTask, Registered, Registration};

use crate::command::Request;
use crate::completion::{Failure, Outcome, Reply};
use crate::config::{Denial, Peer};
use crate::model::controller::Controller;

pub(super) async fn manage(
    request: Request<'_>,
    controller: &Controller,
    task: DiscoveryTask,
) -> Outcome {
    request.command().check_length(Registration::HEADER_SIZE as u64)?;
    let parsed = Registration::parse(task, &request.receive().await?);
    let (target, peer) = (request.context.target(), controller.as_peer());
    let parsed = parsed.map_err(|error| Denial::new(error.status(), error));
    let outcome = parsed.and_then(|mut registration| {
        registration.resolve_addresses(peer.address.socket().ip());
        match target.discovery_service.directory() {
            // Its exemption from proving its key is only for reading the log.
            Some(_) if !peer.authenticated && target.keyring.has_key(&peer.nqn) => {
                Err(Denial::new(
                    Status::OPERATION_DENIED.with_do_not_retry(),
                    "it has a key, and has not proved it",
                ))
            }
            Some(directory) => controller.discovery.register(&directory, &peer, registration),
            None => acknowledge(&peer, &registration),
        }
    });
    outcome.map(|()| Reply::default()).map_err(|Denial { status, cause }| {
        throttled!(warn, "refused a registration from {} at {}: {cause}", peer.nqn, peer.address);
        Failure::retryable(status).because(cause)
    })
}

/// A direct controller has no use for registrations. A host that announces itself, as nvme-stas
/// does everywhere, is logged. A target that takes this one for a central controller is told so.
fn acknowledge(peer: &Peer, registration: &Registration) -> Result<(), Denial> {
    if !matches!(registration.entries, Registered::Host(_)) {
        let status = Status::INVALID_DISCOVERY_INFORMATION.with_do_not_retry();
        return Err(Denial::new(status, "this is not a central discovery controller"));
    }
    if registration.task != DiscoveryTask::Deregister {
        let (nqn, address, entity) = (&peer.nqn, peer.address, &registration.entity);
        throttled!(info, "{nqn} at {address} is {:?}, running {:?}", entity.name, entity.version);
    }
    Ok(())
}
