//! Link service requests.

use alloc::vec::Vec;

use nom::Parser;
use nvme_proto::{ControllerId, QueueId, code_points};
use zerocopy::big_endian::U16;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::descriptor::{self, Parsed, Writer, association, connection, exact};
use super::{AssociationId, ConnectionId, FcError};
use crate::{HostId, Nqn};

code_points! {
    /// The command code of a link service.
    pub struct LinkService: u8 {
        /// The answer that refuses.
        REJECT = 1 => "Reject",
        /// The answer that agrees.
        ACCEPT = 2 => "Accept",
        /// Create Association.
        CREATE_ASSOCIATION = 3 => "Create Association",
        /// Create I/O Connection.
        CREATE_CONNECTION = 4 => "Create I/O Connection",
        /// Disconnect Association.
        DISCONNECT_ASSOCIATION = 5 => "Disconnect Association",
        /// Disconnect Connection.
        DISCONNECT_CONNECTION = 6 => "Disconnect Connection",
    }
}

/// A link service request.
///
/// ```
/// use nvmeof_fabrics::fc::{AssociationId, Request, Response};
///
/// let request = Request::DisconnectAssociation(AssociationId(0x1122_0000)).emit();
/// let response = match Request::parse(&request) {
///     Ok(_) => Response::AssociationDisconnected,
///     Err(error) => Response::Rejected(error.rejection(&request)),
/// };
/// assert_eq!(Response::parse(&response.emit())?, Response::AssociationDisconnected);
/// # Ok::<(), nvmeof_fabrics::fc::FcError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Request {
    /// Makes an association, with the connection for its admin queue.
    CreateAssociation(CreateAssociation),
    /// Adds the connection for an I/O queue.
    CreateConnection(CreateConnection),
    /// Ends an association and all its connections.
    DisconnectAssociation(AssociationId),
    /// Ends one connection.
    DisconnectConnection(AssociationId, ConnectionId),
}

/// What a host asks for in Create Association. The Connect command that follows says the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CreateAssociation {
    /// At least one in this many responses must be an extended one.
    pub response_ratio: u16,
    /// The controller.
    pub controller_id: ControllerId,
    /// The entries of the admin submission queue: a true count, of at least `response_ratio + 2`.
    pub queue_size: u16,
    /// The host's identifier.
    pub host_id: HostId,
    /// The host's name.
    pub host_nqn: Nqn,
    /// The subsystem's name.
    pub subsystem_nqn: Nqn,
}

impl CreateAssociation {
    /// Asks for a new controller, under the dynamic model.
    pub const fn new(
        host_id: HostId,
        host_nqn: Nqn,
        subsystem_nqn: Nqn,
        queue_size: u16,
        response_ratio: u16,
    ) -> Self {
        Self {
            host_id,
            host_nqn,
            subsystem_nqn,
            queue_size,
            response_ratio,
            controller_id: ControllerId::DYNAMIC,
        }
    }
}

/// What a host asks for in Create I/O Connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct CreateConnection {
    /// The association to add to.
    pub association: AssociationId,
    /// At least one in this many responses must be an extended one.
    pub response_ratio: u16,
    /// The queue.
    pub queue_id: QueueId,
    /// The entries of the submission queue: a true count, of at least `response_ratio + 2`.
    pub queue_size: u16,
}

impl CreateConnection {
    /// Asks for the connection of this I/O queue.
    pub const fn new(
        association: AssociationId,
        queue_id: QueueId,
        queue_size: u16,
        response_ratio: u16,
    ) -> Self {
        Self { association, queue_id, queue_size, response_ratio }
    }
}

/// All of the descriptor of Create I/O Connection, and the start of that of Create Association.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct QueueLayout {
    ersp_ratio: U16,
    reserved2: [u8; 38],
    /// The controller of an association, or the queue of a connection.
    id: U16,
    sqsize: U16,
    reserved44: [u8; 4],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct AssociationLayout {
    queue: QueueLayout,
    hostid: [u8; 16],
    hostnqn: [u8; Nqn::FIELD_SIZE],
    subnqn: [u8; Nqn::FIELD_SIZE],
}

const _: () = assert!(size_of::<QueueLayout>() == 48 && size_of::<AssociationLayout>() == 576);

/// The padding makes the request 1,024 bytes. Some hosts send less of it, which Linux accepts.
const PADDED_ASSOCIATION: usize = 1008;

type DisconnectLayout = [u8; 16];

impl Request {
    /// Which link service this is.
    pub const fn service(&self) -> LinkService {
        match self {
            Self::CreateAssociation(_) => LinkService::CREATE_ASSOCIATION,
            Self::CreateConnection(_) => LinkService::CREATE_CONNECTION,
            Self::DisconnectAssociation(_) => LinkService::DISCONNECT_ASSOCIATION,
            Self::DisconnectConnection(..) => LinkService::DISCONNECT_CONNECTION,
        }
    }

    /// Reads and checks a request. [`FcError::rejection`] gives the answer to one that fails.
    pub fn parse(payload: &[u8]) -> Result<Self, FcError> {
        descriptor::parse(payload, Self::from_descriptors)
    }

    fn from_descriptors(service: LinkService, list: &[u8]) -> Parsed<'_, Self> {
        match service {
            LinkService::CREATE_ASSOCIATION => {
                let (rest, body) = descriptor::body(descriptor::CREATE_ASSOCIATION, list)?;
                let (layout, _padding) = AssociationLayout::ref_from_prefix(body)
                    .map_err(|_| FcError::Length(body.len() as u32))?;
                let (response_ratio, queue_size) = layout.queue.ratio_and_size()?;
                let create = CreateAssociation {
                    response_ratio,
                    controller_id: ControllerId(layout.queue.id.get()),
                    queue_size,
                    host_id: HostId(layout.hostid),
                    host_nqn: Nqn::from_field(&layout.hostnqn).map_err(FcError::HostNqn)?,
                    subsystem_nqn: Nqn::from_field(&layout.subnqn)
                        .map_err(FcError::SubsystemNqn)?,
                };
                Ok((rest, Self::CreateAssociation(create)))
            }
            LinkService::CREATE_CONNECTION => {
                let (list, association) = association(list)?;
                let (rest, layout) = exact::<QueueLayout>(descriptor::CREATE_CONNECTION, list)?;
                let (response_ratio, queue_size) = layout.ratio_and_size()?;
                let queue_id = QueueId(layout.id.get());
                if queue_id == QueueId::ADMIN {
                    return Err(FcError::AdminQueue.into());
                }
                let create = CreateConnection { association, response_ratio, queue_id, queue_size };
                Ok((rest, Self::CreateConnection(create)))
            }
            LinkService::DISCONNECT_ASSOCIATION => {
                let (list, association) = association(list)?;
                let (rest, _) = exact::<DisconnectLayout>(descriptor::DISCONNECT, list)?;
                Ok((rest, Self::DisconnectAssociation(association)))
            }
            LinkService::DISCONNECT_CONNECTION => (association, connection)
                .map(|(id, connection)| Self::DisconnectConnection(id, connection))
                .parse(list),
            other => Err(FcError::Service(other).into()),
        }
    }

    /// The bytes to send.
    pub fn emit(&self) -> Vec<u8> {
        let list = Writer::new(self.service());
        let list = match self {
            Self::CreateAssociation(create) => {
                let CreateAssociation { response_ratio, controller_id, queue_size, .. } = *create;
                let layout = AssociationLayout {
                    queue: QueueLayout::new(response_ratio, controller_id.0, queue_size),
                    hostid: create.host_id.0,
                    hostnqn: create.host_nqn.to_field(),
                    subnqn: create.subsystem_nqn.to_field(),
                };
                let mut body = Vec::from(layout.as_bytes());
                body.resize(PADDED_ASSOCIATION, 0);
                list.descriptor(descriptor::CREATE_ASSOCIATION, &body)
            }
            Self::CreateConnection(create) => {
                let layout =
                    QueueLayout::new(create.response_ratio, create.queue_id.0, create.queue_size);
                let list = list.association(create.association);
                list.descriptor(descriptor::CREATE_CONNECTION, layout.as_bytes())
            }
            Self::DisconnectAssociation(id) => list
                .association(*id)
                .descriptor(descriptor::DISCONNECT, &DisconnectLayout::default()),
            Self::DisconnectConnection(association, connection) => {
                list.association(*association).connection(*connection)
            }
        };
        list.finish()
    }
}

impl QueueLayout {
    fn new(ratio: u16, id: u16, size: u16) -> Self {
        let sqsize = size.saturating_sub(1).into();
        Self { ersp_ratio: ratio.into(), id: id.into(), sqsize, ..FromZeros::new_zeroed() }
    }

    /// Only extended responses report the queue's head, so one must come before the queue fills.
    fn ratio_and_size(&self) -> Result<(u16, u16), FcError> {
        let (ratio, room) = (self.ersp_ratio.get(), self.sqsize.get());
        let size = room.checked_add(1).filter(|_| room != 0).ok_or(FcError::QueueSize)?;
        if (1..room).contains(&ratio) {
            Ok((ratio, size))
        } else {
            Err(FcError::ResponseRatio(ratio))
        }
    }
}
