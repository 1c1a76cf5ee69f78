//! The controller's side of a transaction.

use alloc::vec::Vec;
use core::mem;

use smart_default::SmartDefault;

use super::message::{Body, Message};
use super::transaction::{Negotiated, Prover, Session};
use super::{AuthError, Authenticated, Credentials, DhGroup, Entropy, Hash, Secret, SecureChannel};

/// What a controller accepts on one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SmartDefault)]
#[non_exhaustive]
pub struct ControllerSettings {
    /// The hash to use. If the host does not offer it, the next longer one that it offers is used,
    /// and never a shorter one. But a TLS key is generated with SHA-384 in place of SHA-512.
    /// Default: SHA-256.
    #[default(Hash::Sha256)]
    pub hash: Hash,
    /// The group to use, or else the next larger one that the host offers. Default: ffdhe2048.
    #[default(DhGroup::Ffdhe2048)]
    pub group: DhGroup,
    /// The kind of concatenation that the host may ask for. Default: none.
    #[default(SecureChannel::NONE)]
    pub secure_channel: SecureChannel,
    /// Whether it must ask for it. Default: no.
    pub secure_channel_required: bool,
}

/// The controller's side of one transaction.
///
/// Give it the data of each Authentication Send, and answer each Authentication Receive with
/// [`next_message`](Self::next_message), until there is an [`outcome`](Self::outcome). A message
/// that [is a Negotiate](Message::is_negotiate) belongs to a new transaction.
#[derive(Debug)]
pub struct ControllerTransaction {
    credentials: Credentials,
    old_credentials: Option<Credentials>,
    settings: ControllerSettings,
    entropy: Entropy,
    transaction: u16,
    state: State,
}

#[derive(Debug)]
enum State {
    ExpectNegotiate,
    ComputeChallenge(Negotiated),
    SendChallenge(Negotiated, Secret),
    ExpectReply(Negotiated),
    CheckReply(Negotiated, Reply),
    SendSuccess1(Authenticated, Option<Secret>),
    ExpectSuccess2(Authenticated),
    SendFailure1(AuthError),
    Done(Result<Authenticated, AuthError>),
}

#[derive(Debug)]
struct Reply {
    response: Secret,
    sequence: u32,
    challenge: Option<Vec<u8>>,
    dh_value: Vec<u8>,
}

impl ControllerTransaction {
    /// A transaction that waits for Negotiate.
    pub fn new(credentials: Credentials, settings: ControllerSettings, entropy: Entropy) -> Self {
        let state = State::ExpectNegotiate;
        Self { credentials, old_credentials: None, settings, entropy, transaction: 0, state }
    }

    /// Also accepts a host that proves the host key of `old`, and answers it with the controller
    /// key of `old`. Nothing else in a transaction tells which controller key a host expects.
    #[must_use]
    pub fn with_old_credentials(self, old: Option<Credentials>) -> Self {
        Self { old_credentials: old, ..self }
    }

    /// Takes a message from the host. This is quick. The host learns of a fault from the next
    /// message. Nothing changes an outcome.
    pub fn handle_message(&mut self, bytes: &[u8]) {
        if let State::ExpectNegotiate = self.state {
            self.transaction = Message::transaction_of(bytes).unwrap_or(0);
        }
        self.state = match self.take_state() {
            state @ (State::Done(_) | State::SendFailure1(_)) => state,
            state => self.advance(state, bytes).unwrap_or_else(State::SendFailure1),
        };
    }

    /// Whether [`compute`](Self::compute) has slow work to do.
    pub fn needs_compute(&self) -> bool {
        matches!(
            self.state,
            State::ComputeChallenge(negotiated) | State::CheckReply(negotiated, _)
                if negotiated.group != DhGroup::Null
        )
    }

    /// Does the arithmetic that the next message needs, which takes milliseconds.
    pub fn compute(&mut self) {
        self.state = match self.take_state() {
            State::ComputeChallenge(negotiated) => State::SendChallenge(
                negotiated,
                negotiated.group.public_value(self.entropy.exponent()),
            ),
            State::CheckReply(negotiated, reply) => {
                self.check_reply(negotiated, &reply).unwrap_or_else(State::SendFailure1)
            }
            state => state,
        };
    }

    /// The message for the host, after a [`compute`](Self::compute) if that is still due. Asked
    /// out of turn it is a failure message, and the transaction fails unless it has ended.
    pub fn next_message(&mut self) -> Vec<u8> {
        self.compute();
        let transaction = self.transaction;
        let emit = |body: Body<'_>| Message { transaction, body }.emit();
        let failure = |error: AuthError| emit(Body::Failure1(error.reason()));
        let out_of_turn = AuthError::UnexpectedMessage;
        let (state, message) = match self.take_state() {
            State::SendChallenge(negotiated, dh_value) => {
                let challenge = Body::Challenge {
                    hash: negotiated.hash.id(),
                    group: negotiated.group.id(),
                    sequence: self.entropy.sequence(),
                    challenge: self.entropy.challenge(negotiated.hash),
                    dh_value: dh_value.expose(),
                };
                (State::ExpectReply(negotiated), emit(challenge))
            }
            State::SendSuccess1(passed, response) => {
                let message = emit(Body::Success1 {
                    hash_len: passed.hash.output_len() as u8,
                    response: response.as_ref().map(Secret::expose),
                });
                match passed.mutual {
                    true => (State::ExpectSuccess2(passed), message),
                    false => (State::Done(Ok(passed)), message),
                }
            }
            State::SendFailure1(error) | State::Done(Err(error)) => {
                (State::Done(Err(error)), failure(error))
            }
            done @ State::Done(Ok(_)) => (done, failure(out_of_turn)),
            _ => (State::Done(Err(out_of_turn)), failure(out_of_turn)),
        };
        self.state = state;
        message
    }

    /// Why the transaction fails, as soon as that is known: the host may not have been told yet.
    pub fn error(&self) -> Option<AuthError> {
        match self.state {
            State::SendFailure1(error) | State::Done(Err(error)) => Some(error),
            _ => None,
        }
    }

    /// How the transaction ended, once neither side has more to say.
    pub fn outcome(&self) -> Option<Result<&Authenticated, AuthError>> {
        match &self.state {
            State::Done(outcome) => Some(outcome.as_ref().map_err(|error| *error)),
            _ => None,
        }
    }

    fn take_state(&mut self) -> State {
        mem::replace(&mut self.state, State::Done(Err(AuthError::UnexpectedMessage)))
    }

    fn advance(&self, state: State, bytes: &[u8]) -> Result<State, AuthError> {
        let message = Message::parse(bytes)?;
        match (state, message.body) {
            (_, Body::Failure2(reason)) => Ok(State::Done(Err(AuthError::Refused(reason)))),
            _ if message.transaction != self.transaction => Err(AuthError::WrongTransaction),
            (State::ExpectNegotiate, Body::Negotiate { secure_channel, hashes, groups }) => {
                self.choose(secure_channel, hashes, groups).map(State::ComputeChallenge)
            }
            (
                State::ExpectReply(negotiated),
                Body::Reply { response, sequence, challenge, dh_value },
            ) => {
                if response.len() != negotiated.hash.output_len() {
                    return Err(AuthError::Malformed("its hash length is not that of the hash"));
                }
                if !negotiated.group.accepts(dh_value) {
                    return Err(AuthError::InvalidDhValue);
                }
                if challenge == Some(self.entropy.challenge(negotiated.hash)) {
                    return Err(AuthError::ReflectedChallenge);
                }
                if challenge.is_none() && negotiated.secure_channel != SecureChannel::NONE {
                    return Err(AuthError::Malformed("concatenation needs the host's challenge"));
                }
                let (response, challenge) = (Secret::new(response), challenge.map(Vec::from));
                let reply = Reply { response, sequence, challenge, dh_value: dh_value.into() };
                Ok(State::CheckReply(negotiated, reply))
            }
            (State::ExpectSuccess2(passed), Body::Success2) => Ok(State::Done(Ok(passed))),
            _ => Err(AuthError::UnexpectedMessage),
        }
    }

    fn choose(
        &self,
        secure_channel: SecureChannel,
        hashes: &[u8],
        groups: &[u8],
    ) -> Result<Negotiated, AuthError> {
        let settings = &self.settings;
        if secure_channel == SecureChannel::NONE {
            if settings.secure_channel_required {
                return Err(AuthError::ConcatenationRequired);
            }
        } else if secure_channel != settings.secure_channel {
            return Err(AuthError::ConcatenationNotOffered);
        }
        let is_allowed = |hash| Negotiated::allows_hash(secure_channel, hash);
        let shortest = if is_allowed(settings.hash) { settings.hash } else { Hash::Sha384 };
        let hashes = hashes.iter().filter_map(|&id| Hash::from_id(id));
        let hash = hashes.filter(|&hash| hash >= shortest && is_allowed(hash)).min();
        let group = (groups.iter().filter_map(|&id| DhGroup::from_id(id)))
            .filter(|&group| {
                group >= settings.group && Negotiated::allows_group(secure_channel, group)
            })
            .min();
        Ok(Negotiated {
            transaction: self.transaction,
            secure_channel,
            hash: hash.ok_or(AuthError::NoCommonHash)?,
            group: group.ok_or(AuthError::NoCommonGroup)?,
        })
    }

    fn check_reply(&self, negotiated: Negotiated, reply: &Reply) -> Result<State, AuthError> {
        let session = Session::agree(negotiated, &reply.dh_value, &self.entropy);
        let ours = (self.entropy.challenge(negotiated.hash), self.entropy.sequence());
        let old = self.old_credentials.iter().map(|it| (it, true));
        let known = [(&self.credentials, false)].into_iter().chain(old);
        // Linux before 6.18 hashes a zero in place of SC_C, and expects the same of us.
        let channels = [negotiated.secure_channel, SecureChannel::NONE];
        let ((credentials, is_old), hashed_channel) = known
            .flat_map(|known| channels.map(|channel| (known, channel)))
            .find(|&((credentials, _), channel)| {
                session.response(credentials, Prover::Host, ours, channel) == reply.response
            })
            .ok_or(AuthError::WrongHostResponse)?;

        // Linux sends a sequence number without a challenge when it authenticates one way, and a
        // challenge without a sequence number when it only wants a TLS key.
        let response = match &reply.challenge {
            Some(challenge) if reply.sequence != 0 => {
                let key = credentials.controller_key.as_ref();
                let prover = Prover::Controller(key.ok_or(AuthError::NoControllerKey)?);
                Some(session.response(
                    credentials,
                    prover,
                    (challenge, reply.sequence),
                    hashed_channel,
                ))
            }
            _ => None,
        };
        let challenges = [ours.0, reply.challenge.as_deref().unwrap_or_default()];
        let passed = Authenticated { is_old, ..session.conclude(challenges, response.is_some()) };
        Ok(State::SendSuccess1(passed, response))
    }
}
