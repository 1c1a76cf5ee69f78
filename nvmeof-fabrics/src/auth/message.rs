//! The messages of a transaction, as they are on the wire.
//!
//! Parsing checks only that the fields fit. What their values may be is the transaction's business.

use alloc::vec::Vec;

use nom::Parser;
use nom::bytes::complete::take;
use nom::combinator::cond;
use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{AuthError, FailureReason, SecureChannel};

// AUTH_TYPE and AUTH_ID.
const NEGOTIATE: [u8; 2] = [0, 0x00];
const FAILURE2: [u8; 2] = [0, 0xf0];
const FAILURE1: [u8; 2] = [0, 0xf1];
const CHALLENGE: [u8; 2] = [1, 0x01];
const REPLY: [u8; 2] = [1, 0x02];
const SUCCESS1: [u8; 2] = [1, 0x03];
const SUCCESS2: [u8; 2] = [1, 0x04];

/// The AUTHID of DH-HMAC-CHAP.
const DHCHAP: u8 = 1;
/// The only reason code that is defined.
const AUTHENTICATION_FAILURE: u8 = 1;
const ID_LIST_LEN: usize = 30;

/// A message of either side.
///
/// Base 2.2, figures 732 (Negotiate), 735 (the failures) and 743 to 746 (the rest).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message<'a> {
    /// The transaction, as the host numbered it (T_ID).
    pub transaction: u16,
    /// The rest.
    pub body: Body<'a>,
}

/// What a [`Message`] says. A challenge and a response are as long as the hash's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Body<'a> {
    /// The host starts a transaction.
    Negotiate {
        /// SC_C.
        secure_channel: SecureChannel,
        /// The identifiers of the hashes on offer; 30 at most.
        hashes: &'a [u8],
        /// The identifiers of the groups on offer; 30 at most.
        groups: &'a [u8],
    },
    /// The controller challenges the host.
    Challenge {
        /// The identifier of the hash that it chose.
        hash: u8,
        /// The identifier of the group that it chose.
        group: u8,
        /// S1.
        sequence: u32,
        /// C1.
        challenge: &'a [u8],
        /// The controller's DH value.
        dh_value: &'a [u8],
    },
    /// The host answers.
    Reply {
        /// R1.
        response: &'a [u8],
        /// S2. If it is zero, the challenge only serves to generate a TLS key.
        sequence: u32,
        /// C2.
        challenge: Option<&'a [u8]>,
        /// The host's DH value.
        dh_value: &'a [u8],
    },
    /// The controller accepts the host.
    Success1 {
        /// HL, which is set even without a response.
        hash_len: u8,
        /// R2.
        response: Option<&'a [u8]>,
    },
    /// The host accepts the controller.
    Success2,
    /// The controller gives up.
    Failure1(FailureReason),
    /// The host gives up.
    Failure2(FailureReason),
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Header {
    kind: [u8; 2],
    reserved: [u8; 2],
    t_id: U16,
    /// SC_C and NAPD, RCODE and RCODEEX, or HL and a reserved byte.
    specific: [u8; 2],
}

/// What follows the header in every message but Negotiate and the failures.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Fields {
    /// HashID, CVALID or RVALID.
    first: u8,
    dhgid: u8,
    dhvlen: U16,
    seqnum: U32,
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct ProtocolDescriptor {
    authid: u8,
    reserved: u8,
    halen: u8,
    dhlen: u8,
    hashes: [u8; ID_LIST_LEN],
    groups: [u8; ID_LIST_LEN],
}

const _: () = assert!(size_of::<Header>() == 8 && size_of::<Fields>() == 8);
const _: () = assert!(size_of::<ProtocolDescriptor>() == 64);

const TOO_SHORT: AuthError = AuthError::Malformed("it is shorter than its fields");

impl<'a> Message<'a> {
    /// A message of this transaction.
    pub const fn new(transaction: u16, body: Body<'a>) -> Self {
        Self { transaction, body }
    }

    /// Whether `bytes` claim to be a Negotiate, which starts a new transaction at any time.
    pub fn is_negotiate(bytes: &[u8]) -> bool {
        bytes.starts_with(&NEGOTIATE)
    }

    /// The transaction of a message, even of one that is otherwise malformed.
    pub(super) fn transaction_of(bytes: &[u8]) -> Option<u16> {
        Header::ref_from_prefix(bytes).ok().map(|(header, _)| header.t_id.get())
    }

    /// Reads a message. Padding after it is ignored.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, AuthError> {
        let (header, rest) = Header::ref_from_prefix(bytes).map_err(|_| TOO_SHORT)?;
        let [first, second] = header.specific;
        let body = match header.kind {
            NEGOTIATE => parse_negotiate(SecureChannel(first), second, rest)?,
            FAILURE1 => Body::Failure1(FailureReason(second)),
            FAILURE2 => Body::Failure2(FailureReason(second)),
            SUCCESS2 => Body::Success2,
            CHALLENGE | REPLY | SUCCESS1 => parse_values(header.kind, first, rest)?,
            _ => return Err(AuthError::UnexpectedMessage),
        };
        Ok(Self { transaction: header.t_id.get(), body })
    }

    /// The bytes to send.
    pub fn emit(&self) -> Vec<u8> {
        let join = |kind, specific, parts: &[&[u8]]| {
            let header = Header { kind, reserved: [0; 2], t_id: self.transaction.into(), specific };
            [header.as_bytes(), &parts.concat()].concat()
        };
        let fields = |first, dhgid, dh_value: &[u8], sequence: u32| Fields {
            first,
            dhgid,
            dhvlen: (dh_value.len() as u16).into(),
            seqnum: sequence.into(),
        };
        match self.body {
            Body::Negotiate { secure_channel, hashes, groups } => {
                let mut offer = ProtocolDescriptor { authid: DHCHAP, ..FromZeros::new_zeroed() };
                offer.halen = fill(&mut offer.hashes, hashes);
                offer.dhlen = fill(&mut offer.groups, groups);
                join(NEGOTIATE, [secure_channel.0, 1], &[offer.as_bytes()])
            }
            Body::Challenge { hash, group, sequence, challenge, dh_value } => {
                let fields = fields(hash, group, dh_value, sequence);
                join(
                    CHALLENGE,
                    [challenge.len() as u8, 0],
                    &[fields.as_bytes(), challenge, dh_value],
                )
            }
            Body::Reply { response, sequence, challenge, dh_value } => {
                let fields = fields(challenge.is_some().into(), 0, dh_value, sequence);
                // The challenge has its room even if there is none.
                let mut room = alloc::vec![0; response.len()];
                fill(&mut room, challenge.unwrap_or_default());
                let parts = [fields.as_bytes(), response, &room, dh_value];
                join(REPLY, [response.len() as u8, 0], &parts)
            }
            Body::Success1 { hash_len, response } => {
                let fields = fields(response.is_some().into(), 0, &[], 0);
                join(SUCCESS1, [hash_len, 0], &[fields.as_bytes(), response.unwrap_or_default()])
            }
            Body::Success2 => join(SUCCESS2, [0; 2], &[Fields::new_zeroed().as_bytes()]),
            Body::Failure1(reason) => join(FAILURE1, [AUTHENTICATION_FAILURE, reason.0], &[]),
            Body::Failure2(reason) => join(FAILURE2, [AUTHENTICATION_FAILURE, reason.0], &[]),
        }
    }
}

/// Copies as much as fits, and says how much that was.
fn fill(room: &mut [u8], bytes: &[u8]) -> u8 {
    room.iter_mut().zip(bytes).map(|(slot, byte)| *slot = *byte).count() as u8
}

fn parse_negotiate(
    secure_channel: SecureChannel,
    count: u8,
    bytes: &[u8],
) -> Result<Body<'_>, AuthError> {
    let (offers, _) = <[ProtocolDescriptor]>::ref_from_prefix_with_elems(bytes, count.into())
        .map_err(|_| TOO_SHORT)?;
    let offer = offers.iter().find(|offer| offer.authid == DHCHAP);
    let offer = offer.ok_or(AuthError::NoCommonProtocol)?;
    let too_long = AuthError::Malformed("a list of identifiers is too long");
    Ok(Body::Negotiate {
        secure_channel,
        hashes: offer.hashes.get(..offer.halen.into()).ok_or(too_long)?,
        groups: offer.groups.get(..offer.dhlen.into()).ok_or(too_long)?,
    })
}

fn parse_values(kind: [u8; 2], hash_len: u8, bytes: &[u8]) -> Result<Body<'_>, AuthError> {
    let (fields, values) = Fields::ref_from_prefix(bytes).map_err(|_| TOO_SHORT)?;
    let sequence = fields.seqnum.get();
    let (hashed, dh_value) = (|| take(hash_len), take(fields.dhvlen.get()));
    let parsed = match (kind, fields.first) {
        (CHALLENGE, hash) => (hashed(), dh_value)
            .map(|(challenge, dh_value)| Body::Challenge {
                hash,
                group: fields.dhgid,
                sequence,
                challenge,
                dh_value,
            })
            .parse(values),
        (_, 2..) => return Err(AuthError::Malformed("a flag is neither 0 nor 1")),
        (REPLY, cvalid) => (hashed(), hashed().map(|it| (cvalid == 1).then_some(it)), dh_value)
            .map(|(response, challenge, dh_value)| Body::Reply {
                response,
                sequence,
                challenge,
                dh_value,
            })
            .parse(values),
        (_, rvalid) => cond(rvalid == 1, hashed())
            .map(|response| Body::Success1 { hash_len, response })
            .parse(values),
    };
    parsed.map(|(_padding, body)| body).map_err(|_: nom::Err<()>| TOO_SHORT)
}
