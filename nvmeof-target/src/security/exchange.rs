//! Authentication Send and Receive: the transactions of one queue.

use std::fmt::Display;

use nvme_proto::{QueueId, Status};
use nvmeof_fabrics::auth::message::{Body, Message};
use nvmeof_fabrics::auth::{
    AuthError, Authenticated, ControllerSettings, ControllerTransaction, Credentials, Entropy,
    MAX_MESSAGE_SIZE, SecureChannel,
};
use nvmeof_fabrics::psk::Psk;
use nvmeof_transport::Budget;
use tokio::time::Instant;

use super::{Denial, Dhchap, Security};
use crate::connection::{Connection, Failure, Outcome, Reply, Request, copy_prefix, field};
use crate::status::Fault;
use crate::{Nqn, TlsPolicy, fabrics};

/// How often a queue may start over. Each start costs arithmetic, and a buffer if it never reads.
const MAX_ATTEMPTS: u8 = 4;

/// A transaction that is under way.
pub(super) struct Exchange {
    transaction: Box<ControllerTransaction>,
    credentials: Credentials,
    deadline: Instant,
}

/// Who a connection says that it is.
struct Claim {
    host: Nqn,
    subsystem: Nqn,
    queue: QueueId,
}

pub(crate) async fn send(request: Request<'_>, length: u32) -> Outcome {
    let (connection, clearance) = (request.connection, &request.connection.clearance);
    let claim = Claim::of(connection)?;
    check_length(request, length, MAX_MESSAGE_SIZE)?;
    let _only_one = connection.connecting.try_lock().map_err(|_| Failure::OUT_OF_SEQUENCE)?;
    let message = request.receive().await?;

    let mut exchange = match resume(connection)? {
        Some(exchange) if !Message::is_negotiate(&message) => exchange,
        // After concatenation, Linux before 6.18 may confirm a response that it never asked for.
        None if clearance.dhchap.get().is_some() && is_success2(&message) => {
            return Ok(Reply::default());
        }
        _ => claim.begin(connection)?,
    };
    exchange.transaction.handle_message(&message);
    drop(message);
    claim.proceed(connection, exchange).await.map(|()| Reply::default())
}

pub(crate) async fn receive(request: Request<'_>, length: u32) -> Outcome {
    let connection = request.connection;
    let claim = Claim::of(connection)?;
    check_length(request, length, Budget::RESERVE)?;
    let _only_one = connection.connecting.try_lock().map_err(|_| Failure::OUT_OF_SEQUENCE)?;
    // Nothing may wait between the end of a transaction and its last message.
    let mut buffer = request.budget().reserve(request.command.length).await.into_buffer();

    let mut exchange = resume(connection)?.ok_or(Failure::OUT_OF_SEQUENCE)?;
    let arithmetic = &connection.shared().keyring.arithmetic;
    let computed = arithmetic.compute(connection.peer.socket().ip(), exchange.transaction).await;
    exchange.transaction = computed.ok_or_else(|| claim.abandon(connection, "a thread died"))?;
    let message = exchange.transaction.next_message();
    if message.len() > buffer.len() {
        return Err(claim.abandon(connection, "it left too little room for a message"));
    }
    claim.proceed(connection, exchange).await?;
    buffer.fill(0);
    copy_prefix(&mut buffer, &message);
    Ok(Reply::data(buffer))
}

fn check_length(request: Request<'_>, length: u32, limit: usize) -> Result<(), Failure> {
    match length as usize {
        length if length > limit => Err(Failure::invalid_field(field::CDW11)),
        length if length != request.command.length => Err(Failure::BAD_LENGTH),
        _ => Ok(()),
    }
}

/// Takes the transaction that is under way. One that has stalled is forgotten.
fn resume(connection: &Connection) -> Result<Option<Exchange>, Failure> {
    connection.check_alive()?;
    Ok(connection.clearance.exchange.take().filter(|it| Instant::now() < it.deadline))
}

fn is_success2(message: &[u8]) -> bool {
    Message::parse(message).is_ok_and(|message| message.body == Body::Success2)
}

impl Claim {
    fn of(connection: &Connection) -> Result<Self, Failure> {
        connection.check_alive()?;
        if let Some(session) = connection.session() {
            let controller = &session.controller;
            let (host, subsystem) = (controller.host.nqn.clone(), controller.subsystem.nqn.clone());
            return Ok(Self { host, subsystem, queue: session.queue_id });
        }
        let application = connection.clearance.application.borrow();
        let application = application.as_ref().ok_or(Failure::OUT_OF_SEQUENCE)?;
        let (host, subsystem) = (&application.data.host_nqn, &application.data.subsystem_nqn);
        Ok(Self { host: host.clone(), subsystem: subsystem.clone(), queue: application.queue_id() })
    }

    /// The host's keys as they are now, and what else it is held to.
    fn terms(&self, connection: &Connection) -> Option<(Credentials, ControllerSettings)> {
        let table = connection.shared().keyring.table();
        let host = table.host(&self.host)?;
        let key = host.dhchap_key.clone()?;
        let mut credentials = Credentials::new(self.host.clone(), self.subsystem.clone(), key);
        credentials.controller_key = host.dhchap_ctrl_key.clone();

        let mut settings = ControllerSettings::default();
        (settings.hash, settings.group) = (host.dhchap_hash, host.dhchap_group);
        settings.secure_channel_required = connection.clearance.awaits_tls.get();
        if self.queue == QueueId::ADMIN && connection.port.config().tls != TlsPolicy::Off {
            settings.secure_channel = match connection.fabric.tls {
                None => SecureChannel::NEW_TLS_KEY,
                Some(_) => SecureChannel::REPLACE_TLS_KEY,
            };
        }
        Some((credentials, settings))
    }

    fn begin(&self, connection: &Connection) -> Result<Exchange, Failure> {
        let Some((credentials, settings)) = self.terms(connection) else {
            return Err(match connection.session() {
                Some(_) => Failure::at(Status::INVALID_OPCODE, 0),
                None => self.abandon(connection, Denial::KeyChanged),
            });
        };
        let attempts = &connection.clearance.attempts;
        if attempts.replace(attempts.get().saturating_add(1)) >= MAX_ATTEMPTS {
            return Err(self.abandon(connection, "it keeps starting over"));
        }
        let entropy = Entropy::new(getrandom::fill)
            .map_err(|cause| self.abandon(connection, format!("no random numbers: {cause}")))?;
        Ok(Exchange {
            transaction: ControllerTransaction::new(credentials.clone(), settings, entropy).into(),
            credentials,
            deadline: Instant::now() + connection.shared().limits.connect_timeout,
        })
    }

    /// Keeps `exchange` for the next command, or acts on its outcome.
    async fn proceed(&self, connection: &Connection, exchange: Exchange) -> Result<(), Failure> {
        match exchange.transaction.outcome() {
            None => _ = connection.clearance.exchange.replace(Some(exchange)),
            Some(Ok(passed)) => self.accept(connection, &exchange.credentials, passed).await?,
            // The command that carries a failure message succeeds.
            Some(Err(error)) => {
                connection.shared().tallies.count(Fault::Authentication);
                match error {
                    AuthError::Refused(reason) => {
                        self.dismiss(connection, format!("the host rejects the target: {reason}"));
                    }
                    error => self.dismiss(connection, error),
                }
            }
        }
        Ok(())
    }

    async fn accept(
        &self,
        connection: &Connection,
        proved: &Credentials,
        passed: &Authenticated,
    ) -> Result<(), Failure> {
        let (keyring, clearance) = (&connection.shared().keyring, &connection.clearance);
        let (table, tls) = (keyring.table(), connection.fabric.tls.as_ref());
        let has_lost_tls_key = connection.session().is_none()
            && tls.is_some_and(|identity| !identity.is_generated())
            && !table.keeps_tls_key(&self.host, clearance.generation);
        if has_lost_tls_key || table.dhchap_key(&self.host) != Some(&proved.host_key) {
            return Err(self.abandon(connection, Denial::KeyChanged));
        }
        let Authenticated { hash, group, mutual, .. } = *passed;
        clearance.dhchap.set(Some(Dhchap { hash, group, mutual }));
        clearance.attempts.set(0);
        if let Some(application) = clearance.application.take() {
            let admitted = fabrics::admit(connection, &application).await;
            admitted.inspect_err(|_| connection.link.close())?;
        } else if let Some(admin) = connection.session().filter(|_| self.queue == QueueId::ADMIN) {
            admin.controller.security.replace(Security::of(connection));
        }
        if let Some(generated) = &passed.generated_key {
            let psk = Psk::generated(generated.expose(), &self.host, &self.subsystem);
            let psk = psk.map_err(|cause| self.abandon(connection, cause))?;
            clearance
                .generated_key
                .replace(Some(keyring.generated.add(psk, proved.host_key.clone())));
        }
        Ok(())
    }

    /// Closes the connection, once the command under way has been answered.
    fn dismiss(&self, connection: &Connection, cause: impl Display) {
        let (Self { host, subsystem, queue }, peer) = (self, connection.peer);
        throttled!(
            warn,
            "authentication of {host} at {peer} for {subsystem} failed on queue {}: {cause}",
            queue.0
        );
        connection.clearance.application.take();
        connection.link.close();
    }

    /// Ends a transaction in a way that has no failure message. The host may connect again.
    fn abandon(&self, connection: &Connection, cause: impl Display) -> Failure {
        self.dismiss(connection, cause);
        Failure::passing(Status::AUTHENTICATION_REQUIRED)
    }
}
