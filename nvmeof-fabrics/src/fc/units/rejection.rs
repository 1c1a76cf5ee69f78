//! Why a link service was refused.

use nvme_proto::code_points;

use super::LinkService;

/// The refusal of a link service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{service} was rejected: {reason}, {explanation}")]
#[non_exhaustive]
pub struct Rejection {
    /// What was asked for.
    pub service: LinkService,
    /// The kind of fault.
    pub reason: RejectReason,
    /// Which part is at fault.
    pub explanation: RejectExplanation,
    /// Goes with [`RejectReason::VENDOR_SPECIFIC`].
    pub vendor_code: u8,
}

impl Rejection {
    /// A refusal without a vendor's code.
    pub const fn new(
        service: LinkService,
        reason: RejectReason,
        explanation: RejectExplanation,
    ) -> Self {
        Self { service, reason, explanation, vendor_code: 0 }
    }
}

code_points! {
    /// The kind of fault in a link service request.
    pub struct RejectReason: u8 {
        /// The command code is not valid.
        INVALID_COMMAND = 0x01 => "invalid command code",
        /// The request contradicts itself.
        LOGICAL_ERROR = 0x03 => "logical error",
        /// It cannot be done now.
        UNABLE = 0x09 => "unable to perform the request",
        /// The command is valid, but not supported.
        UNSUPPORTED = 0x0b => "command not supported",
        /// There is no such association.
        INVALID_ASSOCIATION = 0x40 => "invalid association",
        /// There is no such connection.
        INVALID_CONNECTION = 0x41 => "invalid connection",
        /// The explanation names a parameter.
        INVALID_PARAMETERS = 0x42 => "invalid parameters",
        /// Resources have run out.
        INSUFFICIENT_RESOURCES = 0x43 => "insufficient resources",
        /// The vendor's code says more.
        VENDOR_SPECIFIC = 0xff => "vendor specific error",
    }
}

code_points! {
    /// The part of a link service request that is at fault.
    pub struct RejectExplanation: u8 {
        /// None in particular.
        NONE = 0x00 => "no explanation",
        /// The exchange identifiers.
        EXCHANGE_IDS = 0x17 => "invalid exchange identifiers",
        /// The data that it asks for cannot be given.
        NO_DATA = 0x2a => "unable to supply the data",
        /// The length of the payload.
        PAYLOAD_LENGTH = 0x2d => "invalid payload length",
        /// The ratio of extended responses.
        RESPONSE_RATIO = 0x40 => "invalid response ratio",
        /// The controller identifier.
        CONTROLLER_ID = 0x41 => "invalid controller identifier",
        /// The queue identifier.
        QUEUE_ID = 0x42 => "invalid queue identifier",
        /// The size of the submission queue.
        QUEUE_SIZE = 0x43 => "invalid queue size",
        /// The host identifier.
        HOST_ID = 0x44 => "invalid host identifier",
        /// The host's name.
        HOST_NQN = 0x45 => "invalid host NQN",
        /// The subsystem's name.
        SUBSYSTEM_NQN = 0x46 => "invalid subsystem NQN",
    }
}
