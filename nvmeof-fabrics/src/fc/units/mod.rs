//! Information units and link services.

mod descriptor;
mod error;
mod information;
mod rejection;
mod request;
mod response;

pub use error::FcError;
pub use information::{Category, CommandFlags, CommandIu, ExtendedResponse, ResponseResult};
pub use rejection::{RejectExplanation, RejectReason, Rejection};
pub use request::{CreateAssociation, CreateConnection, LinkService, Request};
pub use response::Response;

/// Names the link between one host and one controller. The target chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssociationId(pub u64);

/// Names one queue pair of an association. The target chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);
