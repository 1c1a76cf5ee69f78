//! The host's side of a transaction.

use alloc::vec::Vec;
use core::mem;

use smart_default::SmartDefault;

use super::message::{Body, Message};
use super::transaction::{Negotiated, Prover, Session};
use super::{AuthError, Authenticated, Credentials, DhGroup, Entropy, Hash, SecureChannel};

/// What a host offers.
#[derive(Clone, Debug, PartialEq, Eq, SmartDefault)]
#[non_exhaustive]
pub struct HostSettings {
    /// The hashes that the controller may choose from. Default: all.
    #[default(Hash::ALL.into())]
    pub hashes: Vec<Hash>,
    /// The groups that the controller may choose from. Default: all.
    #[default(DhGroup::ALL.into())]
    pub groups: Vec<DhGroup>,
    /// The concatenation to ask for, on an admin queue. SHA-512 and the null group are then left
    /// out of the offer. Default: none.
    #[default(SecureChannel::NONE)]
    pub secure_channel: SecureChannel,
    /// Hash a zero in place of `secure_channel`, as the Linux target before 6.18 expects.
    /// Default: no.
    pub legacy_concatenation: bool,
}

/// The host's side of one transaction.
///
/// Send each [`next_message`](Self::next_message) in an Authentication Send. After each, unless
/// there is an [`outcome`](Self::outcome), give it the data of an Authentication Receive.
#[derive(Debug)]
pub struct HostTransaction {
    credentials: Credentials,
    settings: HostSettings,
    entropy: Entropy,
    transaction: u16,
    state: State,
}

#[derive(Debug)]
enum State {
    SendNegotiate,
    ExpectChallenge,
    ComputeReply(Negotiated, Challenge),
    SendReply(Session, Challenge, Vec<u8>),
    ExpectSuccess1(Session, Challenge),
    /// Success2 or Failure2.
    SendLast(Result<Authenticated, AuthError>),
    Done(Result<Authenticated, AuthError>),
}

#[derive(Debug)]
struct Challenge {
    value: Vec<u8>,
    sequence: u32,
    dh_value: Vec<u8>,
}

impl HostTransaction {
    /// A transaction with the number `transaction`, which should differ from the queue's last.
    pub fn new(
        credentials: Credentials,
        mut settings: HostSettings,
        transaction: u16,
        entropy: Entropy,
    ) -> Self {
        let secure_channel = settings.secure_channel;
        settings.hashes.retain(|&hash| Negotiated::allows_hash(secure_channel, hash));
        settings.groups.retain(|&group| Negotiated::allows_group(secure_channel, group));
        Self { credentials, settings, entropy, transaction, state: State::SendNegotiate }
    }

    /// Takes a message from the controller. This is quick. Nothing changes an outcome.
    pub fn handle_message(&mut self, bytes: &[u8]) {
        self.state = match self.take_state() {
            state @ (State::Done(_) | State::SendLast(Err(_))) => state,
            state => self.advance(state, bytes).unwrap_or_else(|error| State::SendLast(Err(error))),
        };
    }

    /// Whether [`compute`](Self::compute) has slow work to do.
    pub fn needs_compute(&self) -> bool {
        matches!(self.state, State::ComputeReply(negotiated, _) if negotiated.group != DhGroup::Null)
    }

    /// Does the arithmetic that the next message needs, which takes milliseconds.
    pub fn compute(&mut self) {
        self.state = match self.take_state() {
            State::ComputeReply(negotiated, challenge) => {
                let session = Session::agree(negotiated, &challenge.dh_value, &self.entropy);
                let reply = self.reply(&session, &challenge);
                State::SendReply(session, challenge, reply)
            }
            state => state,
        };
    }

    /// The message for the controller, after a [`compute`](Self::compute) if that is still due.
    /// There is none if it is the controller's turn, or the transaction has ended.
    pub fn next_message(&mut self) -> Option<Vec<u8>> {
        self.compute();
        let (state, message) = match self.take_state() {
            State::SendNegotiate => (State::ExpectChallenge, Some(self.negotiate())),
            State::SendReply(session, challenge, reply) => {
                (State::ExpectSuccess1(session, challenge), Some(reply))
            }
            State::SendLast(outcome) => {
                let failure = outcome.as_ref().err().map(|error| Body::Failure2(error.reason()));
                (State::Done(outcome), Some(self.emit(failure.unwrap_or(Body::Success2))))
            }
            state => (state, None),
        };
        self.state = state;
        message
    }

    /// How the transaction ended, once the last message has been taken.
    pub fn outcome(&self) -> Option<Result<&Authenticated, AuthError>> {
        match &self.state {
            State::Done(outcome) => Some(outcome.as_ref().map_err(|error| *error)),
            _ => None,
        }
    }

    fn take_state(&mut self) -> State {
        mem::replace(&mut self.state, State::Done(Err(AuthError::UnexpectedMessage)))
    }

    fn emit(&self, body: Body<'_>) -> Vec<u8> {
        Message { transaction: self.transaction, body }.emit()
    }

    fn advance(&self, state: State, bytes: &[u8]) -> Result<State, AuthError> {
        let message = Message::parse(bytes)?;
        match (state, message.body) {
            (_, Body::Failure1(reason)) => Ok(State::Done(Err(AuthError::Refused(reason)))),
            _ if message.transaction != self.transaction => Err(AuthError::WrongTransaction),
            (
                State::ExpectChallenge,
                Body::Challenge { hash, group, sequence, challenge, dh_value },
            ) => {
                let negotiated = self.accept(hash, group)?;
                check_hash_len(negotiated, challenge.len())?;
                if !negotiated.group.accepts(dh_value) {
                    return Err(AuthError::InvalidDhValue);
                }
                let (value, dh_value) = (challenge.into(), dh_value.into());
                Ok(State::ComputeReply(negotiated, Challenge { value, sequence, dh_value }))
            }
            (State::ExpectSuccess1(session, theirs), Body::Success1 { hash_len, response }) => {
                check_hash_len(session.negotiated, hash_len.into())?;
                self.check_success(&session, &theirs, response)
            }
            _ => Err(AuthError::UnexpectedMessage),
        }
    }

    fn negotiate(&self) -> Vec<u8> {
        let HostSettings { hashes, groups, secure_channel, .. } = &self.settings;
        self.emit(Body::Negotiate {
            secure_channel: *secure_channel,
            hashes: &hashes.iter().map(|hash| hash.id()).collect::<Vec<_>>(),
            groups: &groups.iter().map(|group| group.id()).collect::<Vec<_>>(),
        })
    }

    fn accept(&self, hash: u8, group: u8) -> Result<Negotiated, AuthError> {
        let HostSettings { hashes, groups, secure_channel, .. } = &self.settings;
        let hash = Hash::from_id(hash).filter(|hash| hashes.contains(hash));
        let group = DhGroup::from_id(group).filter(|group| groups.contains(group));
        Ok(Negotiated {
            transaction: self.transaction,
            secure_channel: *secure_channel,
            hash: hash.ok_or(AuthError::NoCommonHash)?,
            group: group.ok_or(AuthError::NoCommonGroup)?,
        })
    }

    fn reply(&self, session: &Session, challenge: &Challenge) -> Vec<u8> {
        let Negotiated { hash, group, secure_channel, .. } = session.negotiated;
        let is_legacy = self.settings.legacy_concatenation;
        let hashed_channel = if is_legacy { SecureChannel::NONE } else { secure_channel };
        let theirs = (&challenge.value[..], challenge.sequence);
        let response = session.response(&self.credentials, Prover::Host, theirs, hashed_channel);
        let is_mutual = self.credentials.controller_key.is_some();
        let has_challenge = is_mutual || secure_channel != SecureChannel::NONE;
        self.emit(Body::Reply {
            response: response.expose(),
            sequence: if is_mutual { self.entropy.sequence() } else { 0 },
            challenge: has_challenge.then(|| self.entropy.challenge(hash)),
            dh_value: group.public_value(self.entropy.exponent()).expose(),
        })
    }

    fn check_success(
        &self,
        session: &Session,
        theirs: &Challenge,
        response: Option<&[u8]>,
    ) -> Result<State, AuthError> {
        let ours = (self.entropy.challenge(session.negotiated.hash), self.entropy.sequence());
        let conclude = |mutual| Ok(session.conclude([&theirs.value, ours.0], mutual));
        let Some(key) = &self.credentials.controller_key else {
            return Ok(State::Done(conclude(false)));
        };
        let response = response.ok_or(AuthError::NoControllerResponse)?;
        // Linux before 7.1 hashes a zero in place of SC_C in the controller's response.
        let is_right =
            [session.negotiated.secure_channel, SecureChannel::NONE].into_iter().any(|sc_c| {
                session
                    .response(&self.credentials, Prover::Controller(key), ours, sc_c)
                    .matches(response)
            });
        is_right.then(|| State::SendLast(conclude(true))).ok_or(AuthError::WrongControllerResponse)
    }
}

fn check_hash_len(negotiated: Negotiated, len: usize) -> Result<(), AuthError> {
    let wrong = AuthError::Malformed("its hash length is not that of the hash");
    if len == negotiated.hash.output_len() { Ok(()) } else { Err(wrong) }
}
