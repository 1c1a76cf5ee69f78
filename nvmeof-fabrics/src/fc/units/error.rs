//! What can be wrong with an information unit or a link service.

use super::{LinkService, RejectExplanation, RejectReason, Rejection};
use crate::NqnError;

/// Why some bytes are not what Fibre Channel carries for NVMe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FcError {
    /// The bytes end too soon.
    #[error("the payload ends within a structure")]
    Truncated,
    /// A length field has this value, which is wrong for what it measures.
    #[error("a length field of {0} is wrong")]
    Length(u32),
    /// A command IU starts with these bytes rather than FDh 28h.
    #[error("the information unit starts with {0:02x?}, so it is not an NVMe command")]
    NotNvme([u8; 2]),
    /// A command IU asks to both read and write.
    #[error("a command cannot both read and write")]
    BothDirections,
    /// The link service is unknown, or does not belong here.
    #[error("the link service {0} was not expected")]
    Service(LinkService),
    /// A descriptor is not the one that must come next.
    #[error("descriptor {found} stands where descriptor {expected} must")]
    Descriptor {
        /// The tag that is due.
        expected: u32,
        /// The tag that is there.
        found: u32,
    },
    /// The size of the queue is 1 or 65,536.
    #[error("a queue has 2 to 65,535 entries")]
    QueueSize,
    /// The ratio of extended responses has this value: zero, or too high for the queue.
    #[error("one extended response in {0} does not suit the queue")]
    ResponseRatio(u16),
    /// Create I/O Connection names the admin queue.
    #[error("an I/O connection cannot be for queue 0")]
    AdminQueue,
    /// The host's name is not valid.
    #[error("the host's name is not valid: {0}")]
    HostNqn(NqnError),
    /// The subsystem's name is not valid.
    #[error("the subsystem's name is not valid: {0}")]
    SubsystemNqn(NqnError),
}

impl FcError {
    /// The answer to `request`, the bytes that [`Request::parse`](super::Request::parse) refused.
    pub fn rejection(&self, request: &[u8]) -> Rejection {
        use RejectExplanation as Why;
        let invalid = RejectReason::INVALID_PARAMETERS;
        let (reason, explanation) = match self {
            Self::Truncated | Self::Length(_) => (RejectReason::LOGICAL_ERROR, Why::PAYLOAD_LENGTH),
            Self::Service(_) => (RejectReason::INVALID_COMMAND, Why::NONE),
            Self::NotNvme(_) | Self::BothDirections | Self::Descriptor { .. } => {
                (RejectReason::LOGICAL_ERROR, Why::NONE)
            }
            Self::QueueSize => (invalid, Why::QUEUE_SIZE),
            Self::ResponseRatio(_) => (invalid, Why::RESPONSE_RATIO),
            Self::AdminQueue => (invalid, Why::QUEUE_ID),
            Self::HostNqn(_) => (invalid, Why::HOST_NQN),
            Self::SubsystemNqn(_) => (invalid, Why::SUBSYSTEM_NQN),
        };
        let service = LinkService(request.first().copied().unwrap_or(0));
        Rejection { service, reason, explanation, vendor_code: 0 }
    }
}
