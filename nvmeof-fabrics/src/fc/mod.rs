//! The wire formats of NVMe over Fibre Channel, as Linux uses them.
//!
//! | What | Types |
//! |---|---|
//! | The address in a discovery entry | [`FcAddress`] |
//! | A command and its completion | [`CommandIu`], [`ExtendedResponse`] |
//! | Link services, which make and end associations and connections | [`Request`], [`Response`] |
//!
//! There is no transport to go with them, since Linux gives user space no access to an adapter's
//! data path. Fields are big-endian, apart from the NVMe entries inside.
//!
//! Their standard is FC-NVMe, from INCITS. The formats were not checked against its text, so the
//! types cite no place in it.
//!
//! ```
//! use nvmeof_fabrics::fc::{AssociationId, Request, Response};
//!
//! let request = Request::DisconnectAssociation(AssociationId(0x1122_0000)).emit();
//! let response = match Request::parse(&request) {
//!     Ok(_) => Response::AssociationDisconnected,
//!     Err(error) => Response::Rejected(error.rejection(&request)),
//! };
//! assert_eq!(Response::parse(&response.emit())?, Response::AssociationDisconnected);
//! # Ok::<(), nvmeof_fabrics::fc::FcError>(())
//! ```

mod address;
mod descriptor;
mod error;
mod rejection;
mod request;
mod response;
mod unit;

pub use address::{FcAddress, FcAddressError, WorldWideName};
pub use error::FcError;
pub use rejection::{RejectExplanation, RejectReason, Rejection};
pub use request::{CreateAssociation, CreateConnection, LinkService, Request};
pub use response::Response;
pub use unit::{Category, CommandFlags, CommandIu, ExtendedResponse, ResponseResult};

/// Names the link between one host and one controller. The target chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AssociationId(pub u64);

/// Names one queue pair of an association. The target chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);
