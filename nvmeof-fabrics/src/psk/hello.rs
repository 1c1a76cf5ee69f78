//! The keys that a TLS 1.3 ClientHello offers, and its proof that the host has them.

use alloc::vec::Vec;
use core::iter;

use nom::branch::alt;
use nom::bytes::complete::{tag, take};
use nom::combinator::{all_consuming, eof, iterator};
use nom::multi::length_data;
use nom::number::complete::{be_u8, be_u16, be_u24};
use nom::sequence::{delimited, preceded, terminated};
use nom::{IResult, Parser};

use super::{Psk, Suite};

const CLIENT_HELLO: &[u8] = &[1];
const PRE_SHARED_KEY: u16 = 41;
/// The legacy version and the random value.
const FIXED_FIELDS_LEN: usize = 2 + 32;
const TICKET_AGE_LEN: usize = 4;

/// The first ClientHello of a connection, as far as choosing a key goes.
///
/// A TLS library tries one key for an identity, and only after it has chosen a suite. With this a
/// target can tell beforehand which of several keys the host has, and spends no key exchange on a
/// host that has none. It does not replace the library's checks: a ClientHello can be replayed.
#[derive(Clone, Debug)]
pub struct ClientHello<'a> {
    suites: &'a [u8],
    offers: Vec<Offer<'a>>,
}

/// One key that a [`ClientHello`] offers.
#[derive(Clone, Copy, Debug)]
pub struct Offer<'a> {
    identity: &'a [u8],
    binder: &'a [u8],
    /// What the binder is computed over: all of the message before the binders.
    covered: &'a [u8],
}

/// Why a message is not a [`ClientHello`] with a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HelloError {
    /// It is another message, or its lengths do not add up.
    #[error("the first message is not a well-formed ClientHello")]
    Malformed,
    /// It has no `pre_shared_key` extension.
    #[error("the host offers no TLS 1.3 pre-shared key")]
    NoKey,
}

impl<'a> ClientHello<'a> {
    /// How many offers are looked at. Each costs the target a few hashes.
    pub const MAX_OFFERS: usize = 8;

    /// Reads one whole handshake message, with its header and without that of any record.
    pub fn parse(message: &'a [u8]) -> Result<Self, HelloError> {
        use HelloError::{Malformed, NoKey};
        let (mut extensions, suites) = suites(message).map_err(|_| Malformed)?;
        while !extensions.is_empty() {
            let (rest, (kind, data)) = (be_u16, vector).parse(extensions).map_err(|_| Malformed)?;
            if kind == PRE_SHARED_KEY {
                // It has to be the last, so that the binders cover all the others.
                let offers = offers(message, data).filter(|_| rest.is_empty());
                return Ok(Self { suites, offers: offers.ok_or(Malformed)? });
            }
            extensions = rest;
        }
        Err(NoKey)
    }

    /// Whether the host is willing to use `suite`.
    pub fn has_suite(&self, suite: Suite) -> bool {
        self.suites.as_chunks().0.contains(&suite.code())
    }

    /// The first [`MAX_OFFERS`](Self::MAX_OFFERS) keys, in the host's order. There is at least one.
    pub fn offers(&self) -> &[Offer<'a>] {
        &self.offers
    }
}

impl<'a> Offer<'a> {
    /// The name of the key, which may be any bytes.
    pub fn identity(&self) -> &'a [u8] {
        self.identity
    }

    /// `None` unless whoever made the ClientHello had `key`. Else the suite that it means to use
    /// the key with: the identity's, or its stand-in.
    pub fn suite_for(&self, key: &Psk) -> Option<Suite> {
        let named = key.identity().suite();
        iter::once(named).chain(named.stand_in()).find(|&suite| self.has_binder(key, suite))
    }

    fn has_binder(&self, key: &Psk, suite: Suite) -> bool {
        let (early_secret, length) = (suite.extract(key.expose()), suite.key_len());
        let (nothing, hello) = (suite.hash().digest(&[]), suite.hash().digest(self.covered));
        let binder_key = suite.expand_label(&early_secret, "ext binder", nothing.expose(), length);
        let finished_key = suite.expand_label(&binder_key, "finished", &[], length);
        let binder = suite.hash().hmac(finished_key.expose(), &[hello.expose()]);
        self.identity == key.identity().as_str().as_bytes() && binder.matches(self.binder)
    }
}

/// The cipher suites. What is left is the extensions.
fn suites(message: &[u8]) -> IResult<&[u8], &[u8], ()> {
    let (_, body) =
        all_consuming(preceded(tag(CLIENT_HELLO), length_data(be_u24))).parse(message)?;
    let (session_id, compression) = (length_data(be_u8), length_data(be_u8));
    let suites = delimited((take(FIXED_FIELDS_LEN), session_id), vector, compression);
    // Before TLS 1.3 a hello could end without extensions.
    let (_, (suites, extensions)) = all_consuming((suites, alt((eof, vector)))).parse(body)?;
    Ok((extensions, suites))
}

/// `extension` is the end of `message`.
fn offers<'a>(message: &'a [u8], extension: &'a [u8]) -> Option<Vec<Offer<'a>>> {
    let (rest, identities) = vector(extension).ok()?;
    let covered = &message[..message.len() - rest.len()];
    let (_, binders) = all_consuming(vector).parse(rest).ok()?;
    let all = iterator(identities, terminated(vector, take(TICKET_AGE_LEN)))
        .zip(iterator::<_, (), _>(binders, length_data(be_u8)))
        .map(|(identity, binder)| Offer { identity, binder, covered });
    Some(all.take(ClientHello::MAX_OFFERS).collect()).filter(|offers: &Vec<_>| !offers.is_empty())
}

/// Bytes that follow their length, which takes two bytes.
fn vector(bytes: &[u8]) -> IResult<&[u8], &[u8], ()> {
    length_data(be_u16).parse(bytes)
}
