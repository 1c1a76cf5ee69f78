//! What protects a controller's queues: TLS keys, and DH-HMAC-CHAP.

use std::io;

use nvme_proto::{QueueId, SubmissionEntry};
use nvmeof_fabrics::auth::{
    Credentials, DhchapKey, Entropy, HostSettings, HostTransaction, MAX_MESSAGE_SIZE, SecureChannel,
};
use nvmeof_fabrics::psk::{Derivation, IdentityVersion, Psk};
use nvmeof_fabrics::{Authentication, FabricsCommand, Nqn};
use nvmeof_transport::Buffer;
use parking_lot::Mutex;

use crate::error::successful;
use crate::queue::SharedQueue;
use crate::security::{Dhchap, Security};
use crate::{ConnectOptions, Error, RawQueue};

/// The keys of one controller, and what they have achieved so far.
pub(super) struct Keys {
    options: ConnectOptions,
    subsystem: Nqn,
    state: Mutex<State>,
}

struct State {
    credentials: Option<Credentials>,
    tls: Option<(Psk, Derivation)>,
    dhchap: Option<Dhchap>,
    last_transaction: u16,
}

/// A queue to authenticate on.
pub(super) enum AuthQueue<'a> {
    New(&'a mut RawQueue),
    InUse(&'a SharedQueue),
}

impl Keys {
    pub(super) fn new(options: &ConnectOptions, subsystem: &Nqn) -> Result<Self, Error> {
        let (host_key, controller_key) = (&options.dhchap_key, &options.dhchap_ctrl_key);
        let conflict = if host_key.is_none() && controller_key.is_some() {
            "a controller key is of no use without a host key"
        } else if options.concatenate && host_key.is_none() {
            "secure channel concatenation needs a DH-HMAC-CHAP key"
        } else if options.concatenate && options.tls_key.is_some() {
            "secure channel concatenation makes its own TLS key, so it cannot be given one"
        } else {
            let state = State { credentials: None, tls: None, dhchap: None, last_transaction: 0 };
            let (options, subsystem) = (options.clone(), subsystem.clone());
            let keys = Self { options, subsystem, state: state.into() };
            if let Some(host_key) = host_key {
                keys.set_dhchap(host_key.clone(), controller_key.clone());
            }
            return Ok(keys);
        };
        Err(Error::InvalidRequest(conflict.to_owned()))
    }

    pub(super) fn set_dhchap(&self, host_key: DhchapKey, controller_key: Option<DhchapKey>) {
        let (host, subsystem) = (self.options.host_nqn.clone(), self.subsystem.clone());
        let mut credentials = Credentials::new(host, subsystem, host_key);
        credentials.controller_key = controller_key;
        self.state.lock().credentials = Some(credentials);
    }

    /// The options for a new controller, with the DH-HMAC-CHAP keys of now.
    pub(super) fn current_options(&self) -> ConnectOptions {
        let mut options = self.options.clone();
        if let Some(Credentials { host_key, controller_key, .. }) =
            self.state.lock().credentials.clone()
        {
            (options.dhchap_key, options.dhchap_ctrl_key) = (Some(host_key), controller_key);
        }
        options
    }

    /// What a target may have made of the configured TLS key, the likeliest first.
    pub(super) fn tls_candidates(&self) -> Result<Vec<(Psk, Derivation)>, Error> {
        let ConnectOptions { host_nqn, tls_key, tls_identity, tls_derivation, .. } = &self.options;
        let Some(key) = tls_key else { return Ok(Vec::new()) };
        let mut candidates = Vec::new();
        for version in [IdentityVersion::V1, IdentityVersion::V0] {
            for &derivation in Derivation::ALL {
                if tls_identity.is_some_and(|wanted| wanted != version)
                    || tls_derivation.is_some_and(|wanted| wanted != derivation)
                {
                    continue;
                }
                match key.derive(host_nqn, &self.subsystem, version, derivation) {
                    Ok(key) => candidates.push((key, derivation)),
                    Err(error) if candidates.is_empty() => {
                        return Err(Error::InvalidRequest(error.to_string()));
                    }
                    Err(_) => {}
                }
            }
        }
        Ok(candidates)
    }

    pub(super) fn set_tls(&self, key: (Psk, Derivation)) {
        self.state.lock().tls = Some(key);
    }

    /// The key for the next connection.
    pub(super) fn tls(&self) -> Option<Psk> {
        self.state.lock().tls.as_ref().map(|(key, _)| key.clone())
    }

    pub(super) fn security(&self) -> Security {
        let state = self.state.lock();
        Security {
            tls: state.tls.as_ref().map(|(key, _)| key.identity().clone()),
            tls_derivation: state.tls.as_ref().map(|(_, derivation)| *derivation),
            dhchap: state.dhchap,
        }
    }

    /// Meets what the answer to Connect demands, and fails if the target demands too little.
    pub(super) async fn admit(
        &self,
        queue: &mut RawQueue,
        demands: Authentication,
    ) -> Result<(), Error> {
        let (has_tls, lacks_proof) = (self.tls().is_some(), self.lacks_proof());
        let wants_new_key = self.options.concatenate && !has_tls;
        let wants_channel = demands.contains(Authentication::SECURE_CHANNEL_REQUIRED);
        let lack = if wants_channel && !has_tls && !wants_new_key {
            "the target requires TLS, by a TLS key or by secure channel concatenation"
        } else if demands.contains(Authentication::REQUIRED) || wants_channel && !has_tls {
            let channel =
                if wants_new_key { SecureChannel::NEW_TLS_KEY } else { SecureChannel::NONE };
            return self.authenticate(AuthQueue::New(queue), channel).await;
        } else if wants_new_key {
            "the target does not authenticate this host, so no TLS key can be generated"
        } else if lacks_proof {
            "the target does not authenticate, so it has not proved that it has the controller key"
        } else {
            return Ok(());
        };
        Err(Error::Unsupported(lack.to_owned()))
    }

    /// Whether the target has yet to prove itself. Once is enough, since newer Linux targets
    /// authenticate only the admin queue.
    fn lacks_proof(&self) -> bool {
        let state = self.state.lock();
        !state.dhchap.is_some_and(|it| it.mutual)
            && state.credentials.as_ref().is_some_and(|it| it.controller_key.is_some())
    }

    /// Authenticates a queue that has passed before.
    pub(super) async fn renew(&self, queue: &SharedQueue, id: QueueId) -> Result<(), Error> {
        let replaces = self.options.concatenate && id == QueueId::ADMIN;
        let channel = if replaces { SecureChannel::REPLACE_TLS_KEY } else { SecureChannel::NONE };
        self.authenticate(AuthQueue::InUse(queue), channel).await
    }

    pub(super) fn has_dhchap_key(&self) -> bool {
        self.state.lock().credentials.is_some()
    }

    async fn authenticate(
        &self,
        mut queue: AuthQueue<'_>,
        channel: SecureChannel,
    ) -> Result<(), Error> {
        let mut transaction = self.begin(channel)?;
        while let Some(message) = transaction.next_message() {
            let send = FabricsCommand::AuthenticationSend { length: message.len() as u32 };
            let sent = queue.execute(send.emit(), Buffer::copy_of(&message)).await;
            match transaction.outcome() {
                // The target may hang up on our Failure2, and that is not the cause.
                Some(Err(_)) => break,
                Some(Ok(_)) => _ = sent?,
                None => {
                    sent?;
                    let length = MAX_MESSAGE_SIZE as u32;
                    let receive = FabricsCommand::AuthenticationReceive { length }.emit();
                    let answer = queue.execute(receive, Buffer::zeroed(MAX_MESSAGE_SIZE)).await?;
                    transaction.handle_message(&answer);
                    transaction = computed(transaction).await?;
                }
            }
        }
        let outcome = transaction.outcome().expect("only an ended transaction has nothing to send");
        let outcome = outcome.map_err(Error::Authentication)?;
        if let Some(generated) = &outcome.generated_key {
            let key = Psk::generated(generated.expose(), &self.options.host_nqn, &self.subsystem);
            let key = key.map_err(|error| Error::InvalidRequest(error.to_string()))?;
            self.set_tls((key, Derivation::Rfc));
        }
        self.state.lock().dhchap = Some(outcome.dhchap());
        Ok(())
    }

    fn begin(&self, channel: SecureChannel) -> Result<HostTransaction, Error> {
        let mut state = self.state.lock();
        let credentials = state.credentials.clone().ok_or_else(|| {
            Error::Unsupported("the target requires a DH-HMAC-CHAP key of this host".to_owned())
        })?;
        let entropy = Entropy::new(getrandom::fill).map_err(|error| {
            nvmeof_transport::Error::Io(io::Error::other(format!("no random numbers: {error}")))
        })?;
        let mut settings = HostSettings::default();
        settings.hashes.clone_from(&self.options.dhchap_hashes);
        settings.groups.clone_from(&self.options.dhchap_groups);
        settings.legacy_concatenation = self.options.legacy_concatenation;
        settings.secure_channel = channel;
        state.last_transaction = state.last_transaction.wrapping_add(1);
        Ok(HostTransaction::new(credentials, settings, state.last_transaction, entropy))
    }
}

/// Does the key exchange where it holds up no other queue.
async fn computed(mut transaction: HostTransaction) -> Result<HostTransaction, Error> {
    if !transaction.needs_compute() {
        return Ok(transaction);
    }
    let compute = move || {
        transaction.compute();
        transaction
    };
    tokio::task::spawn_blocking(compute).await.map_err(|_| Error::Closed)
}

impl AuthQueue<'_> {
    async fn execute(&mut self, entry: SubmissionEntry, data: Buffer) -> Result<Buffer, Error> {
        let response = match self {
            Self::New(queue) => {
                queue.submit(entry, data).expect("nothing else is on a new queue");
                queue.reap().await?
            }
            Self::InUse(queue) => queue.execute(entry, data).await?,
        };
        Ok(successful(response)?.data)
    }
}
