//! The answers to link service requests.

use alloc::vec::Vec;

use nom::Parser;

use super::descriptor::{self, Parsed, Writer, association, connection, exact};
use super::{
    AssociationId, ConnectionId, FcError, LinkService, RejectExplanation, RejectReason, Rejection,
};

/// The answer to a [`Request`](super::Request).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Response {
    /// The association, and the connection for its admin queue.
    AssociationCreated(AssociationId, ConnectionId),
    /// The connection for the I/O queue.
    ConnectionCreated(ConnectionId),
    /// The association has ended.
    AssociationDisconnected,
    /// The connection has ended.
    ConnectionDisconnected,
    /// The request was refused.
    Rejected(Rejection),
}

impl Response {
    /// The link service that this answers.
    pub const fn service(&self) -> LinkService {
        match self {
            Self::AssociationCreated(..) => LinkService::CREATE_ASSOCIATION,
            Self::ConnectionCreated(_) => LinkService::CREATE_CONNECTION,
            Self::AssociationDisconnected => LinkService::DISCONNECT_ASSOCIATION,
            Self::ConnectionDisconnected => LinkService::DISCONNECT_CONNECTION,
            Self::Rejected(rejection) => rejection.service,
        }
    }

    /// Reads an answer.
    pub fn parse(payload: &[u8]) -> Result<Self, FcError> {
        descriptor::parse(payload, Self::from_descriptors)
    }

    fn from_descriptors(answer: LinkService, list: &[u8]) -> Parsed<'_, Self> {
        if answer != LinkService::ACCEPT && answer != LinkService::REJECT {
            return Err(FcError::Service(answer).into());
        }
        let (list, [service, ..]) = exact::<[u8; 8]>(descriptor::REQUEST, list)?;
        match LinkService(service) {
            service if answer == LinkService::REJECT => {
                let (rest, [_, reason, why, vendor_code, ..]) =
                    exact::<[u8; 8]>(descriptor::REJECT, list)?;
                let (reason, explanation) = (RejectReason(reason), RejectExplanation(why));
                Ok((rest, Self::Rejected(Rejection { service, reason, explanation, vendor_code })))
            }
            LinkService::CREATE_ASSOCIATION => (association, connection)
                .map(|(id, connection)| Self::AssociationCreated(id, connection))
                .parse(list),
            LinkService::CREATE_CONNECTION => connection.map(Self::ConnectionCreated).parse(list),
            LinkService::DISCONNECT_ASSOCIATION => Ok((list, Self::AssociationDisconnected)),
            LinkService::DISCONNECT_CONNECTION => Ok((list, Self::ConnectionDisconnected)),
            other => Err(FcError::Service(other).into()),
        }
    }

    /// The bytes to send.
    pub fn emit(&self) -> Vec<u8> {
        let is_refusal = matches!(self, Self::Rejected(_));
        let list = Writer::new(if is_refusal { LinkService::REJECT } else { LinkService::ACCEPT })
            .descriptor(descriptor::REQUEST, &[self.service().0, 0, 0, 0, 0, 0, 0, 0]);
        let list = match *self {
            Self::AssociationCreated(id, connection) => list.association(id).connection(connection),
            Self::ConnectionCreated(connection) => list.connection(connection),
            Self::AssociationDisconnected | Self::ConnectionDisconnected => list,
            Self::Rejected(Rejection { reason, explanation, vendor_code, .. }) => {
                let body = [0, reason.0, explanation.0, vendor_code, 0, 0, 0, 0];
                list.descriptor(descriptor::REJECT, &body)
            }
        };
        list.finish()
    }
}
