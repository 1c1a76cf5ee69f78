//! What one discovery controller shows its host, and has taken from it.

use std::sync::Arc;

use nvme_proto::Status;
use nvme_proto::admin::GetLogPage;
use nvme_proto::log::LogId;
use nvmeof_discovery::Registration;
use parking_lot::Mutex;

use super::Service;
use super::view::View;
use crate::config::{Denial, Directory, Peer, SessionId};
use crate::model::controller::Controller;

/// What a controller keeps for discovery. Take this lock before that of the controller's state.
#[derive(Default)]
pub(crate) struct DiscoveryState(Mutex<State>);

#[derive(Default)]
struct State {
    /// Made when the host first reads a log or asks for notices.
    view: Option<Box<View>>,
    /// Whom to tell when the controller goes.
    registered: Option<(Arc<dyn Directory>, Peer)>,
    has_ended: bool,
}

impl DiscoveryState {
    /// Raises notices for what has changed since the host's logs were last worked out.
    pub(super) fn refresh(&self, service: &Service, controller: &Controller) {
        if let Some(view) = &mut self.0.lock().view {
            view.refresh(service, controller);
        }
    }

    pub(crate) fn save(&self) -> Option<[(u64, Option<u64>); 2]> {
        self.0.lock().view.as_deref().map(View::save)
    }

    pub(crate) fn register(
        &self,
        directory: &Arc<dyn Directory>,
        peer: &Peer,
        registration: Registration,
    ) -> Result<(), Denial> {
        // Under this lock, the directory cannot hear of the departure before the registration.
        let mut state = self.0.lock();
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
        let state = std::mem::replace(&mut *self.0.lock(), ended);
        if let Some((directory, peer)) = state.registered {
            directory.departed(&peer);
        }
    }
}

impl Controller {
    /// Its host, as a directory knows it.
    pub(crate) fn as_peer(&self) -> Peer {
        let mut peer = Peer::new(SessionId(self.admin.id()), self.host.nqn.clone(), self.peer);
        peer.authenticated = self.security.load().is_authenticated();
        peer
    }
}

impl Service {
    /// Notes what the host could see now, so that it hears of changes from here on.
    pub(crate) fn watch(&self, controller: &Controller) {
        self.with_view(controller, |_| ());
    }

    /// Does the same for a controller from another process, with what it had [saved](DiscoveryState::save).
    pub(crate) fn restore(
        &self,
        controller: &Controller,
        counters: [(u64, Option<u64>); 2],
        has_changed: bool,
    ) {
        self.with_view(controller, |view| view.restore(counters, controller, has_changed));
    }

    /// Fills `out`, which is all zeros, from the discovery log or the host discovery log.
    pub(crate) fn read(&self, controller: &Controller, command: &GetLogPage, out: &mut [u8]) {
        self.with_view(controller, |view| match command.log {
            LogId::HOST_DISCOVERY => view.read_hosts(controller, command, out),
            _ => view.read_log(controller, command, out),
        });
    }

    fn with_view(&self, controller: &Controller, use_it: impl FnOnce(&mut View)) {
        let peer = controller.as_peer();
        match &mut controller.discovery.0.lock().view {
            Some(view) => {
                view.peer = peer;
                view.refresh(self, controller);
                use_it(view);
            }
            none => use_it(none.insert(Box::new(View::new(self, controller, peer)))),
        }
    }
}
