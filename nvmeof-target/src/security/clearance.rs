//! How far one connection is with authentication.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use nvme_proto::admin::AdminCommand;
use nvme_proto::feature::FeatureId;
use nvme_proto::identify::Cns;
use nvme_proto::log::LogId;
use nvme_proto::{Status, SubmissionEntry};
use tokio::time::Instant;

use super::Dhchap;
use super::exchange::Exchange;
use super::generated::GeneratedKey;
use crate::connection::Failure;
use crate::fabrics::Application;
use crate::shared::Shared;
use crate::status::Fault;

const NOT_YET: Failure = Failure::lasting(Status::AUTHENTICATION_REQUIRED);

/// Between Connect and the end of authentication a connection has an [`Application`] and no
/// session. So no command can run on it, and nothing of the host that it claims to be is its own.
pub(crate) struct Clearance {
    shared: Arc<Shared>,
    accepted: Instant,
    /// That of the keys before its TLS handshake began.
    pub(super) generation: u64,
    pub(super) application: RefCell<Option<Box<Application>>>,
    pub(super) exchange: RefCell<Option<Exchange>>,
    /// How many transactions it has begun without passing one.
    pub(super) attempts: Cell<u8>,
    /// The last transaction that it passed.
    pub(super) dhchap: Cell<Option<Dhchap>>,
    pub(super) awaits_tls: Cell<bool>,
    /// Keeps the key that its TLS uses, or its replacement, for the controller's other queues.
    pub(super) generated_key: RefCell<Option<Arc<GeneratedKey>>>,
    has_connected: Cell<bool>,
    has_tls: Cell<bool>,
    was_counted: Cell<bool>,
}

impl Clearance {
    /// To be called before the transport's handshake.
    pub(crate) fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: Arc::clone(shared),
            accepted: Instant::now(),
            generation: shared.keyring.table().generation,
            application: RefCell::default(),
            exchange: RefCell::default(),
            attempts: Cell::new(0),
            dhchap: Cell::new(None),
            awaits_tls: Cell::new(false),
            generated_key: RefCell::default(),
            has_connected: Cell::new(false),
            has_tls: Cell::new(false),
            was_counted: Cell::new(false),
        }
    }

    /// Whether it has a session only to get a TLS key. That counts against the time to connect.
    #[inline]
    pub(crate) fn is_pending(&self) -> bool {
        self.awaits_tls.get()
    }

    /// Whether the host has proved the name that it gave, by DH-HMAC-CHAP or by TLS.
    pub(crate) fn is_authenticated(&self) -> bool {
        self.dhchap.get().is_some() || self.has_tls.get()
    }

    /// Whether a Connect has succeeded on it.
    pub(crate) fn has_connected(&self) -> bool {
        self.has_connected.get()
    }

    /// Notes a Connect that succeeded, and what is to be admitted if it has yet to authenticate.
    pub(crate) fn note_connect(&self, has_tls: bool, waiting: Option<Application>) {
        self.has_connected.set(true);
        self.has_tls.set(has_tls);
        self.application.replace(waiting.map(Box::new));
    }

    /// How to answer a command that needs a session, on a connection that has none.
    pub(crate) fn refusal(&self) -> Failure {
        let application = self.application.borrow();
        let Some(application) = &*application else { return Failure::OUT_OF_SEQUENCE };
        if !self.was_counted.replace(true) {
            throttled!(warn, "refused a command of {application}: it has not authenticated");
        }
        NOT_YET
    }

    /// Checks an admin command of a session.
    ///
    /// Linux brings a controller up in full before it turns to TLS. Until then it may do only what
    /// that takes, and nothing that outlasts the controller.
    pub(crate) fn check_admin(&self, entry: &SubmissionEntry) -> Result<(), Failure> {
        if !self.awaits_tls.get() {
            return Ok(());
        }
        let is_bring_up = match AdminCommand::parse(entry)? {
            AdminCommand::KeepAlive => true,
            AdminCommand::Identify(it) => {
                [Cns::CONTROLLER, Cns::COMMAND_SET_CONTROLLER].contains(&it.cns)
            }
            AdminCommand::GetLogPage(it) => {
                [LogId::SMART, LogId::COMMAND_EFFECTS, LogId::ANA].contains(&it.log)
            }
            AdminCommand::GetFeatures(it) => it.feature == FeatureId::TEMPERATURE_THRESHOLD,
            AdminCommand::SetFeatures(it) => it.feature == FeatureId::HOST_BEHAVIOR,
            _ => false,
        };
        if is_bring_up { Ok(()) } else { Err(NOT_YET) }
    }
}

impl Drop for Clearance {
    /// A host that lacks a key says nothing: it sees what Connect demands, and hangs up.
    fn drop(&mut self) {
        let Some(application) = self.application.take() else { return };
        let has_timed_out = self.accepted.elapsed() >= self.shared.limits.connect_timeout;
        if self.was_counted.get() || has_timed_out {
            return;
        }
        let cause = match (self.attempts.get(), self.awaits_tls.get()) {
            (0, true) => "the port requires TLS, and it left without asking for a TLS key",
            (0, false) => "it must authenticate, and left without trying; has it no key?",
            _ => "it left in the middle of authentication",
        };
        self.shared.tallies.count(Fault::Authentication);
        throttled!(warn, "refused {application}: {cause}");
    }
}
