//! Authentication Send and Receive: the DH-HMAC-CHAP transactions of one queue.

use std::fmt::Display;
use std::sync::Arc;

use nvme_proto::{QueueId, Status};
use nvmeof_fabrics::auth::message::{Body, Message};
use nvmeof_fabrics::auth::{
    AuthError, Authenticated, ControllerSettings, ControllerTransaction, Credentials, DhchapKey,
    Entropy, MAX_MESSAGE_SIZE, SecureChannel,
};
use nvmeof_fabrics::psk::Psk;
use nvmeof_io::Pool;
use tokio::sync::MutexGuard;
use tokio::time::Instant;

use super::{Lifecycle, QueueState, connect};
use crate::command::{QueueContext, Request};
use crate::completion::{Failure, Outcome, Reply, copy_prefix, field};
use crate::model::security::{Denial, Dhchap, GeneratedKey, Security};
use crate::model::stats::Fault;
use crate::{Nqn, TlsPolicy};

/// How often a queue may start over. Each start costs arithmetic, and a buffer if it never reads.
const MAX_ATTEMPTS: u8 = 4;

/// What a queue has proved so far.
#[derive(Default)]
pub(super) struct AuthState {
    /// That of the keyring before its TLS handshake began.
    pub(super) key_generation: u64,
    pub(super) security: Security,
    /// Keeps the key that its TLS uses, or its replacement, for the controller's other queues.
    pub(super) generated_key: Option<Arc<GeneratedKey>>,
    /// How many transactions it has begun without passing one.
    pub(super) attempts: u8,
    exchange: Option<Exchange>,
}

impl AuthState {
    pub(super) fn new(key_generation: u64) -> Self {
        Self { key_generation, ..Self::default() }
    }

    pub(super) fn is_under_way(&self) -> bool {
        self.exchange.as_ref().is_some_and(|it| Instant::now() < it.deadline)
    }
}

/// A transaction that is under way.
struct Exchange {
    transaction: Box<ControllerTransaction>,
    host_key: DhchapKey,
    old_host_key: Option<DhchapKey>,
    deadline: Instant,
}

/// One authentication command, and who its queue says that it is.
struct Step<'a> {
    context: &'a dyn QueueContext,
    life: &'a Lifecycle,
    auth: MutexGuard<'a, AuthState>,
    host: Nqn,
    subsystem: Nqn,
    queue: QueueId,
}

pub(super) async fn send(request: Request<'_>, life: &Lifecycle, length: u32) -> Outcome {
    let mut step = Step::new(request, life, length, MAX_MESSAGE_SIZE)?;
    let message = request.receive().await?;
    let mut exchange = match step.resume()? {
        Some(exchange) if !Message::is_negotiate(&message) => exchange,
        // After concatenation, Linux before 6.18 may confirm a response that it never asked for.
        None if step.auth.security.dhchap.is_some() && is_success2(&message) => {
            return Ok(Reply::default());
        }
        _ => step.begin()?,
    };
    exchange.transaction.handle_message(&message);
    drop(message);
    step.proceed(exchange).await.map(|()| Reply::default())
}

pub(super) async fn receive(request: Request<'_>, life: &Lifecycle, length: u32) -> Outcome {
    let mut step = Step::new(request, life, length, Pool::MAX_HEAP_BUFFER)?;
    // Nothing may wait between the end of a transaction and its last message.
    let mut buffer = request.buffer().await.into_buffer();
    let mut exchange = step.resume()?.ok_or(Failure::OUT_OF_SEQUENCE)?;
    let threads = &request.context.target().keyring.dh_threads;
    let computed = threads.compute(life.endpoint.peer.socket().ip(), exchange.transaction).await;
    exchange.transaction = computed.ok_or_else(|| step.abandon("a thread died"))?;
    let message = exchange.transaction.next_message();
    if message.len() > buffer.len() {
        return Err(step.abandon("it left too little room for a message"));
    }
    step.proceed(exchange).await?;
    buffer.fill(0);
    copy_prefix(&mut buffer, &message);
    Ok(Reply::data(buffer))
}

fn is_success2(message: &[u8]) -> bool {
    Message::parse(message).is_ok_and(|message| message.body == Body::Success2)
}

impl<'a> Step<'a> {
    /// For a command whose message has `length` bytes, and may have `limit`.
    fn new(
        request: Request<'a>,
        life: &'a Lifecycle,
        length: u32,
        limit: usize,
    ) -> Result<Self, Failure> {
        request.context.check_alive()?;
        let state = life.state();
        let (host, subsystem, queue) = match (&*state, state.live()) {
            (_, Some(it)) => (&it.controller.host.nqn, &it.controller.subsystem.nqn, it.id),
            (QueueState::Authenticating(it), _) => {
                (&it.claim.data.host_nqn, &it.claim.data.subsystem_nqn, it.fields.queue_id)
            }
            _ => return Err(Failure::OUT_OF_SEQUENCE),
        };
        if length as usize > limit {
            return Err(Failure::invalid_field(field::CDW11));
        } else if length as usize != request.command().length {
            return Err(Failure::BAD_LENGTH);
        }
        let (context, auth) = (request.context, life.lock_auth()?);
        Ok(Self { context, life, auth, host: host.clone(), subsystem: subsystem.clone(), queue })
    }

    /// Takes the transaction that is under way. One that has stalled is forgotten.
    fn resume(&mut self) -> Result<Option<Exchange>, Failure> {
        self.context.check_alive()?;
        Ok(self.auth.exchange.take().filter(|it| Instant::now() < it.deadline))
    }

    /// The host's current and old keys as they are now, and what else it is held to.
    fn terms(&self) -> Option<(Credentials, Option<Credentials>, ControllerSettings)> {
        let table = self.context.target().keyring.table_for(&self.host);
        let endpoint = &self.life.endpoint;
        let host = table.host(&self.host)?;
        let key = host.dhchap_key.clone()?;
        let mut credentials = Credentials::new(self.host.clone(), self.subsystem.clone(), key);
        credentials.controller_key = host.dhchap_ctrl_key.clone();
        let old = host.old_dhchap_key.clone().map(|key| {
            let mut old = credentials.clone();
            old.host_key = key;
            old.controller_key = host.old_dhchap_ctrl_key.clone().or(old.controller_key);
            old
        });

        let mut settings = ControllerSettings::default();
        (settings.hash, settings.group) = (host.dhchap_hash, host.dhchap_group);
        settings.secure_channel_required = self.auth.security.awaits_tls;
        if self.queue == QueueId::ADMIN && endpoint.port.config().tls != TlsPolicy::Off {
            settings.secure_channel = match endpoint.fabric.tls {
                None => SecureChannel::NEW_TLS_KEY,
                Some(_) => SecureChannel::REPLACE_TLS_KEY,
            };
        }
        Some((credentials, old, settings))
    }

    fn begin(&mut self) -> Result<Exchange, Failure> {
        let Some((credentials, old, settings)) = self.terms() else {
            let is_live = self.life.state().live().is_some();
            return Err(if is_live {
                Failure::INVALID_OPCODE
            } else {
                self.abandon(Denial::KeyChanged)
            });
        };
        if self.auth.attempts >= MAX_ATTEMPTS {
            return Err(self.abandon("it keeps starting over"));
        }
        self.auth.attempts += 1;
        let entropy = Entropy::new(getrandom::fill)
            .map_err(|cause| self.abandon(format!("no random numbers: {cause}")))?;
        Ok(Exchange {
            host_key: credentials.host_key.clone(),
            old_host_key: old.as_ref().map(|old| old.host_key.clone()),
            transaction: ControllerTransaction::new(credentials, settings, entropy)
                .with_old_credentials(old)
                .into(),
            deadline: Instant::now() + self.context.target().limits.connect_timeout,
        })
    }

    /// Keeps `exchange` for the next command, or acts on its outcome.
    async fn proceed(&mut self, exchange: Exchange) -> Result<(), Failure> {
        match exchange.transaction.outcome() {
            None => self.auth.exchange = Some(exchange),
            Some(Ok(passed)) => {
                let old = exchange.old_host_key.as_ref().filter(|_| passed.is_old);
                self.accept(old.unwrap_or(&exchange.host_key), passed).await?;
            }
            Some(Err(AuthError::Refused(_))) if self.may_be_changing_keys() => {}
            // The command that carries a failure message succeeds.
            Some(Err(error)) => {
                self.context.target().stats.count(Fault::Authentication);
                match error {
                    AuthError::Refused(reason) => {
                        self.dismiss(format!("the host rejects the target: {reason}"));
                    }
                    error => self.dismiss(error),
                }
            }
        }
        Ok(())
    }

    /// Linux takes a new host key and a new controller key one at a time, and authenticates again
    /// after each. In between it expects the wrong controller key, which must not cost it a queue
    /// that has passed before.
    fn may_be_changing_keys(&self) -> bool {
        let table = self.context.target().keyring.table_for(&self.host);
        self.life.state().live().is_some()
            && table.host(&self.host).is_some_and(|host| host.old_dhchap_ctrl_key.is_some())
    }

    async fn accept(&mut self, proved: &DhchapKey, passed: &Authenticated) -> Result<(), Failure> {
        let (keyring, state) = (&self.context.target().keyring, self.life.state().clone());
        let table = keyring.table_for(&self.host);
        let has_lost_tls_key = state.live().is_none()
            && self.auth.security.tls.as_ref().is_some_and(|identity| !identity.is_generated())
            && !table.keeps_tls_key(&self.host, self.auth.key_generation);
        if has_lost_tls_key || !table.accepts(&self.host, proved) {
            return Err(self.abandon(Denial::KeyChanged));
        }
        let Authenticated { hash, group, mutual, .. } = *passed;
        (self.auth.security.dhchap, self.auth.attempts) = (Some(Dhchap { hash, group, mutual }), 0);
        self.auth.security.dhchap_key = Some(proved.id());
        if let QueueState::Authenticating(pending) = &state {
            let finished = connect::finish(self.context, self.life, pending, &self.auth.security);
            finished.await.inspect_err(|_| self.close())?;
        } else if let Some(admin) = state.live().filter(|it| it.is_admin()) {
            admin.controller.security.store(Arc::new(self.auth.security.clone()));
        }
        if let Some(generated) = &passed.generated_key {
            let psk = Psk::generated(generated.expose(), &self.host, &self.subsystem);
            let psk = psk.map_err(|cause| self.abandon(cause))?;
            self.auth.generated_key = Some(keyring.generated.add(psk, proved.clone()));
        }
        Ok(())
    }

    /// Closes the connection, once the command under way has been answered.
    fn close(&self) {
        if self.life.state().live().is_none() {
            self.life.enter(QueueState::Refused);
        }
        self.life.endpoint.handle.close();
    }

    fn dismiss(&self, cause: impl Display) {
        let (Self { host, subsystem, queue, .. }, peer) = (self, self.life.endpoint.peer);
        throttled!(
            warn,
            "authentication of {host} at {peer} for {subsystem} failed on queue {}: {cause}",
            queue.0
        );
        self.close();
    }

    /// Ends a transaction in a way that has no failure message. The host may connect again.
    fn abandon(&self, cause: impl Display) -> Failure {
        self.dismiss(&cause);
        Failure::retryable(Status::AUTHENTICATION_REQUIRED).because(cause)
    }
}
