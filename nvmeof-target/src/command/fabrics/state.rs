//! The life of a queue, from its first command to Disconnect.

use std::cell::{Ref, RefCell};
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use nvme_proto::{QueueId, Status, SubmissionEntry};
use tokio::sync::{Mutex, MutexGuard, Notify};

use super::authenticate::AuthState;
use super::connect::PendingConnect;
use crate::command::{Channels, LiveQueue, admin};
use crate::completion::Failure;
use crate::model::TargetState;
use crate::model::controller::{Controller, Instance};
use crate::model::queue::Endpoint;
use crate::model::saved::{self, SecurityLevel};
use crate::model::stats::{Fault, TargetStats};

const NOT_YET: Failure = Failure::do_not_retry(Status::AUTHENTICATION_REQUIRED);

/// Only a state that has a [`LiveQueue`] can run a command on a controller.
#[derive(Clone)]
pub(crate) enum QueueState {
    /// No Connect has succeeded.
    Connecting,
    /// Connect has succeeded, but the host has yet to prove its name. Nothing of the host that it
    /// claims to be is its own.
    Authenticating(Rc<PendingConnect>),
    /// Authentication has failed, and the connection is closing.
    Refused,
    /// A plain admin queue on a port that requires TLS. It is there only to generate the key.
    AwaitingTls(Rc<LiveQueue>),
    Live(Rc<LiveQueue>),
    /// The connection ends when its last command has been answered.
    Disconnecting(Rc<LiveQueue>),
}

impl QueueState {
    #[inline]
    pub(crate) fn live(&self) -> Option<&Rc<LiveQueue>> {
        match self {
            Self::AwaitingTls(queue) | Self::Live(queue) | Self::Disconnecting(queue) => {
                Some(queue)
            }
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn is_disconnecting(&self) -> bool {
        matches!(self, Self::Disconnecting(_))
    }

    /// Whether the time limit for connecting still runs.
    #[inline]
    pub(crate) fn is_connecting(&self) -> bool {
        !matches!(self, Self::Live(_) | Self::Disconnecting(_))
    }

    /// The queue, if a command that needs a controller may run on it.
    pub(crate) fn admit(&self, entry: &SubmissionEntry) -> Result<&Rc<LiveQueue>, Failure> {
        match self {
            Self::AwaitingTls(_) if !admin::is_bring_up(entry)? => Err(NOT_YET),
            _ => self.live().ok_or_else(|| self.refusal()),
        }
    }

    /// How to answer a command that needs a controller, on a queue that has none.
    pub(super) fn refusal(&self) -> Failure {
        let Self::Authenticating(connect) = self else { return Failure::OUT_OF_SEQUENCE };
        if !connect.is_reported.replace(true) {
            throttled!(warn, "refused a command of {connect}: it has not authenticated");
        }
        NOT_YET
    }
}

/// What the Fabrics commands of one queue work on.
pub(crate) struct Lifecycle {
    pub(crate) endpoint: Endpoint,
    pub(super) channels: Rc<Channels>,
    state: RefCell<QueueState>,
    auth: Mutex<AuthState>,
    /// Tells a Disconnect that it is the only command left.
    pub(crate) drained: Notify,
}

/// A live queue that has no command, and so needs nothing of its worker.
pub(crate) struct Suspended {
    pub(crate) endpoint: Endpoint,
    auth: AuthState,
    id: QueueId,
    controller: Arc<Controller>,
    instance: Option<Arc<Instance>>,
}

impl Suspended {
    /// A queue from another process, which joins `controller` again.
    pub(crate) fn restore(
        record: &saved::Queue,
        endpoint: Endpoint,
        controller: &Arc<Controller>,
        target: &TargetState,
    ) -> io::Result<Self> {
        let mut auth = AuthState::new(target.keyring.table().generation);
        let generated = record.generated_key.as_ref().map(saved::identity).transpose()?;
        auth.generated_key = generated.and_then(|it| target.keyring.generated.find(&it));
        auth.security = record.security.read()?;
        let id = QueueId(record.id);
        let join = || controller.restore_queue(id, &endpoint.handle);
        let instance = (id != QueueId::ADMIN).then(join).flatten();
        Ok(Self { endpoint, auth, id, controller: Arc::clone(controller), instance })
    }

    /// Makes it live again, on the worker that has `channels`.
    pub(crate) fn resume(self, channels: Rc<Channels>, target: &TargetState) -> Lifecycle {
        let Self { endpoint, auth, id, controller, instance } = self;
        let queue = LiveQueue::new(id, controller, &channels, target);
        queue.instance.set(instance);
        let state =
            if auth.security.awaits_tls { QueueState::AwaitingTls } else { QueueState::Live };
        let state = state(Rc::new(queue)).into();
        Lifecycle { endpoint, channels, state, auth: auth.into(), drained: Notify::new() }
    }
}

impl Lifecycle {
    /// `key_generation` is that of the keyring before the transport's handshake began.
    pub(crate) fn new(endpoint: Endpoint, channels: Rc<Channels>, key_generation: u64) -> Self {
        let (state, auth) = (QueueState::Connecting.into(), AuthState::new(key_generation).into());
        Self { endpoint, channels, state, auth, drained: Notify::new() }
    }

    #[inline]
    pub(crate) fn state(&self) -> Ref<'_, QueueState> {
        self.state.borrow()
    }

    pub(super) fn enter(&self, state: QueueState) {
        self.state.replace(state);
    }

    /// Takes all that another worker needs to go on with it, if it is live and runs no command.
    pub(crate) fn suspend(&self) -> Option<Suspended> {
        let QueueState::Live(queue) = &*self.state() else { return None };
        Some(Suspended {
            auth: std::mem::take(&mut *self.lock_auth().ok()?),
            endpoint: self.endpoint.clone(),
            id: queue.id,
            controller: Arc::clone(&queue.controller),
            instance: queue.instance.take(),
        })
    }

    /// How it is secured and the generated key that it keeps, unless it is authenticating again.
    pub(crate) fn save_security(&self) -> Option<(SecurityLevel, Option<String>)> {
        let auth = self.lock_auth().ok().filter(|it| !it.is_under_way())?;
        let generated = auth.generated_key.as_ref().map(|it| it.psk.identity().to_string());
        Some((SecurityLevel::of(&auth.security), generated))
    }

    /// A host could send many Connect and authentication commands at once. Only one gets a buffer.
    pub(super) fn lock_auth(&self) -> Result<MutexGuard<'_, AuthState>, Failure> {
        self.auth.try_lock().map_err(|_| Failure::OUT_OF_SEQUENCE)
    }

    /// A host that lacks a key says nothing: it sees what Connect demands, and hangs up.
    pub(crate) fn report_hang_up(&self, stats: &TargetStats) {
        if let (QueueState::Authenticating(connect), Ok(auth)) = (&*self.state(), self.lock_auth())
            && !connect.is_reported.get()
            && auth.security.dhchap.is_none()
        {
            let cause = match (auth.attempts, auth.security.awaits_tls) {
                (0, true) => "the port requires TLS, and it left without asking for a TLS key",
                (0, false) => "it must authenticate, and left without trying; has it no key?",
                _ => "it left in the middle of authentication",
            };
            stats.count(Fault::Authentication);
            throttled!(warn, "refused {connect}: {cause}");
        }
    }
}
