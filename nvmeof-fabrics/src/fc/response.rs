//! The answers to link service requests.

use alloc::vec::Vec;

use super::descriptor::{self, Reader, Writer};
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
        let (answer, mut list) = Reader::open(payload)?;
        if answer != LinkService::ACCEPT && answer != LinkService::REJECT {
            return Err(FcError::Service(answer));
        }
        let [service, ..]: [u8; 8] = list.exact(descriptor::REQUEST)?;
        let response = match LinkService(service) {
            service if answer == LinkService::REJECT => {
                let [_, reason, why, vendor_code, ..]: [u8; 8] = list.exact(descriptor::REJECT)?;
                let (reason, explanation) = (RejectReason(reason), RejectExplanation(why));
                Self::Rejected(Rejection { service, reason, explanation, vendor_code })
            }
            LinkService::CREATE_ASSOCIATION => {
                Self::AssociationCreated(list.association()?, list.connection()?)
            }
            LinkService::CREATE_CONNECTION => Self::ConnectionCreated(list.connection()?),
            LinkService::DISCONNECT_ASSOCIATION => Self::AssociationDisconnected,
            LinkService::DISCONNECT_CONNECTION => Self::ConnectionDisconnected,
            other => return Err(FcError::Service(other)),
        };
        list.finish().map(|()| response)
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
