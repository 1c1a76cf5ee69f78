//! The commands of a discovery controller.

use std::sync::{Arc, Mutex};

use nvme_proto::Status;
use nvme_proto::admin::GetLogPage;
use nvme_proto::log::LogId;
use nvmeof_discovery::{DiscoveryTask, Registered, Registration};

use super::view::View;
use super::{Denial, Directory, Peer, Service, SessionId};
use crate::connection::{Connection, Failure, Outcome, Reply, Request};
use crate::controller::Controller;
use crate::shared::lock;

/// What a controller keeps for discovery. Take this lock before that of the controller's state.
#[derive(Default)]
pub(crate) struct Visit(Mutex<State>);

#[derive(Default)]
struct State {
    /// Made when the host first reads a log or asks for notices.
    view: Option<Box<View>>,
    /// Whom to tell when the controller goes.
    registered: Option<(Arc<dyn Directory>, Peer)>,
    has_ended: bool,
}

impl Visit {
    /// Raises notices for what has changed since the host's logs were last worked out.
    pub(super) fn refresh(&self, service: &Service, controller: &Controller) {
        if let Some(view) = &mut lock(&self.0).view {
            view.refresh(service, controller);
        }
    }

    fn register(
        &self,
        directory: &Arc<dyn Directory>,
        peer: &Peer,
        registration: Registration,
    ) -> Result<(), Denial> {
        // Under this lock, the directory cannot hear of the departure before the registration.
        let mut state = lock(&self.0);
        if state.has_ended {
            return Err(Denial::new(Status::ABORTED_SQ_DELETION, "its controller has gone"));
        }
        if let Some((earlier, _)) = state.registered.replace((Arc::clone(directory), peer.clone()))
            && !Arc::ptr_eq(&earlier, directory)
        {
            earlier.departed(peer);
        }
        directory.manage(peer, registration)
    }

    /// The controller has gone.
    pub(crate) fn end(&self) {
        let ended = State { has_ended: true, ..State::default() };
        let state = std::mem::replace(&mut *lock(&self.0), ended);
        if let Some((directory, peer)) = state.registered {
            directory.departed(&peer);
        }
    }
}

fn peer(connection: &Connection, controller: &Controller) -> Peer {
    Peer {
        session: SessionId(connection.link.id()),
        nqn: controller.host.nqn.clone(),
        address: controller.peer,
        authenticated: connection.clearance.is_authenticated(),
    }
}

fn with_view(connection: &Connection, controller: &Controller, use_it: impl FnOnce(&mut View)) {
    let (service, peer) = (&connection.shared().discovery_service, peer(connection, controller));
    match &mut lock(&controller.visit.0).view {
        Some(view) => {
            view.peer = peer;
            view.refresh(service, controller);
            use_it(view);
        }
        none => use_it(none.insert(Box::new(View::new(service, controller, peer)))),
    }
}

/// Notes what the host could see now, so that it hears of changes from here on.
pub(crate) fn watch(connection: &Connection, controller: &Controller) {
    with_view(connection, controller, |_| ());
}

/// Fills `out`, which is all zeros, from the discovery log or the host discovery log.
pub(crate) fn read(
    connection: &Connection,
    controller: &Controller,
    command: &GetLogPage,
    out: &mut [u8],
) {
    with_view(connection, controller, |view| match command.log {
        LogId::HOST_DISCOVERY => view.read_hosts(controller, command, out),
        _ => view.read_log(controller, command, out),
    });
}

/// Runs Discovery Information Management.
pub(crate) async fn manage(
    request: Request<'_>,
    controller: &Controller,
    task: DiscoveryTask,
) -> Outcome {
    request.check_length(Registration::HEADER_SIZE as u64)?;
    let parsed = Registration::parse(task, &request.receive().await?);
    let peer = peer(request.connection, controller);
    let keyring = &request.connection.shared().keyring;
    let parsed = parsed.map_err(|error| Denial::new(error.status(), error));
    let outcome = parsed.and_then(|mut registration| {
        registration.resolve_addresses(peer.address.socket().ip());
        match request.connection.shared().discovery_service.directory() {
            // Its exemption from proving its key is only for reading the log.
            Some(_) if !peer.authenticated && keyring.has_key(&peer.nqn) => Err(Denial::new(
                Status::OPERATION_DENIED.with_do_not_retry(),
                "it has a key, and has not proved it",
            )),
            Some(directory) => controller.visit.register(&directory, &peer, registration),
            None => acknowledge(&peer, &registration),
        }
    });
    outcome.map(|()| Reply::default()).map_err(|Denial { status, cause }| {
        throttled!(warn, "refused a registration from {} at {}: {cause}", peer.nqn, peer.address);
        Failure::passing(status)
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
