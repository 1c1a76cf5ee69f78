//! The frame of every link service: a command word, then a list of tagged descriptors.

use alloc::{vec, vec::Vec};

use nom::error::{ErrorKind, ParseError};
use nom::multi::length_data;
use nom::number::complete::be_u32;
use nom::{IResult, Parser};
use zerocopy::FromBytes;

use super::{AssociationId, ConnectionId, FcError, LinkService};

pub(super) const REQUEST: u32 = 1;
pub(super) const REJECT: u32 = 2;
pub(super) const CREATE_ASSOCIATION: u32 = 3;
pub(super) const CREATE_CONNECTION: u32 = 4;
pub(super) const DISCONNECT: u32 = 5;
const CONNECTION_ID: u32 = 6;
const ASSOCIATION_ID: u32 = 7;

/// The tag and the length that start the payload, and each descriptor in it.
const PREFIX_SIZE: usize = 8;

pub(super) type Parsed<'a, T> = IResult<&'a [u8], T, Invalid>;

/// Keeps nom's traits off the public error.
pub(super) struct Invalid(FcError);

impl ParseError<&[u8]> for Invalid {
    fn from_error_kind(_: &[u8], _: ErrorKind) -> Self {
        Self(FcError::Truncated)
    }

    fn append(_: &[u8], _: ErrorKind, other: Self) -> Self {
        other
    }
}

impl From<FcError> for nom::Err<Invalid> {
    fn from(error: FcError) -> Self {
        Self::Failure(Invalid(error))
    }
}

/// Reads a payload, all of whose descriptors `list` must take. Bytes after them, such as the rest
/// of a receive buffer, are ignored.
pub(super) fn parse<T>(
    payload: &[u8],
    list: fn(LinkService, &[u8]) -> Parsed<'_, T>,
) -> Result<T, FcError> {
    match tagged(payload).and_then(|(_, (word, it))| list(LinkService((word >> 24) as u8), it)) {
        Ok(([], value)) => Ok(value),
        Ok((rest, _)) => Err(FcError::Length(rest.len() as u32)),
        Err(nom::Err::Error(Invalid(error)) | nom::Err::Failure(Invalid(error))) => Err(error),
        Err(nom::Err::Incomplete(_)) => Err(FcError::Truncated),
    }
}

/// The body of a descriptor that must have this tag.
pub(super) fn body(expected: u32, list: &[u8]) -> Parsed<'_, &[u8]> {
    match tagged(list)? {
        (rest, (found, body)) if found == expected => Ok((rest, body)),
        (_, (found, _)) => Err(FcError::Descriptor { expected, found }.into()),
    }
}

/// A descriptor that must have this tag and the size of a `T`.
pub(super) fn exact<T: FromBytes>(tag: u32, list: &[u8]) -> Parsed<'_, T> {
    let (rest, body) = body(tag, list)?;
    Ok((rest, T::read_from_bytes(body).map_err(|_| FcError::Length(body.len() as u32))?))
}

pub(super) fn association(list: &[u8]) -> Parsed<'_, AssociationId> {
    exact(ASSOCIATION_ID, list).map(|(rest, id)| (rest, AssociationId(u64::from_be_bytes(id))))
}

pub(super) fn connection(list: &[u8]) -> Parsed<'_, ConnectionId> {
    exact(CONNECTION_ID, list).map(|(rest, id)| (rest, ConnectionId(u64::from_be_bytes(id))))
}

fn tagged(bytes: &[u8]) -> Parsed<'_, (u32, &[u8])> {
    (be_u32, length_data(be_u32)).parse(bytes)
}

/// A payload that is being written.
pub(super) struct Writer(Vec<u8>);

impl Writer {
    pub(super) fn new(service: LinkService) -> Self {
        Self(vec![service.0, 0, 0, 0, 0, 0, 0, 0])
    }

    pub(super) fn descriptor(mut self, tag: u32, body: &[u8]) -> Self {
        self.0.extend([tag, body.len() as u32].into_iter().flat_map(u32::to_be_bytes));
        self.0.extend(body);
        self
    }

    pub(super) fn association(self, id: AssociationId) -> Self {
        self.descriptor(ASSOCIATION_ID, &id.0.to_be_bytes())
    }

    pub(super) fn connection(self, id: ConnectionId) -> Self {
        self.descriptor(CONNECTION_ID, &id.0.to_be_bytes())
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        let length = (self.0.len() - PREFIX_SIZE) as u32;
        self.0[4..8].copy_from_slice(&length.to_be_bytes());
        self.0
    }
}
