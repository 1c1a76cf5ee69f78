//! The frame of every link service: a command word, then a list of tagged descriptors.

use alloc::{vec, vec::Vec};

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::{AssociationId, ConnectionId, FcError, LinkService};

pub(super) const REQUEST: u32 = 1;
pub(super) const REJECT: u32 = 2;
pub(super) const CREATE_ASSOCIATION: u32 = 3;
pub(super) const CREATE_CONNECTION: u32 = 4;
pub(super) const DISCONNECT: u32 = 5;
const CONNECTION_ID: u32 = 6;
const ASSOCIATION_ID: u32 = 7;

/// What starts the payload, and each descriptor in it.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Prefix {
    tag: U32,
    length: U32,
}

/// The descriptors that are still to be read.
pub(super) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Bytes after the list, such as the rest of a receive buffer, are ignored.
    pub(super) fn open(mut payload: &'a [u8]) -> Result<(LinkService, Self), FcError> {
        let (word, list) = take(&mut payload)?;
        Ok((LinkService(word.to_be_bytes()[0]), Self(list)))
    }

    /// The next descriptor, which must have this tag and the size of a `T`.
    pub(super) fn exact<T: FromBytes>(&mut self, tag: u32) -> Result<T, FcError> {
        let body = self.body(tag)?;
        T::read_from_bytes(body).map_err(|_| FcError::Length(body.len() as u32))
    }

    /// Like [`exact`](Self::exact), for a descriptor that may be padded.
    pub(super) fn padded<T: FromBytes>(&mut self, tag: u32) -> Result<T, FcError> {
        let body = self.body(tag)?;
        let (value, _) =
            T::read_from_prefix(body).map_err(|_| FcError::Length(body.len() as u32))?;
        Ok(value)
    }

    pub(super) fn association(&mut self) -> Result<AssociationId, FcError> {
        Ok(AssociationId(self.exact::<U64>(ASSOCIATION_ID)?.get()))
    }

    pub(super) fn connection(&mut self) -> Result<ConnectionId, FcError> {
        Ok(ConnectionId(self.exact::<U64>(CONNECTION_ID)?.get()))
    }

    /// Fails if the list holds more.
    pub(super) fn finish(self) -> Result<(), FcError> {
        if self.0.is_empty() { Ok(()) } else { Err(FcError::Length(self.0.len() as u32)) }
    }

    fn body(&mut self, expected: u32) -> Result<&'a [u8], FcError> {
        match take(&mut self.0)? {
            (found, _) if found != expected => Err(FcError::Descriptor { expected, found }),
            (_, body) => Ok(body),
        }
    }
}

fn take<'a>(bytes: &mut &'a [u8]) -> Result<(u32, &'a [u8]), FcError> {
    let (prefix, rest) = Prefix::ref_from_prefix(bytes).map_err(|_| FcError::Truncated)?;
    let (body, rest) =
        rest.split_at_checked(prefix.length.get() as usize).ok_or(FcError::Truncated)?;
    *bytes = rest;
    Ok((prefix.tag.get(), body))
}

/// A payload that is being written.
pub(super) struct Writer(Vec<u8>);

impl Writer {
    pub(super) fn new(service: LinkService) -> Self {
        Self(vec![service.0, 0, 0, 0, 0, 0, 0, 0])
    }

    pub(super) fn descriptor(mut self, tag: u32, body: &[u8]) -> Self {
        self.0.extend(Prefix { tag: tag.into(), length: U32::new(body.len() as u32) }.as_bytes());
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
        let length = (self.0.len() - size_of::<Prefix>()) as u32;
        self.0[4..8].copy_from_slice(&length.to_be_bytes());
        self.0
    }
}
