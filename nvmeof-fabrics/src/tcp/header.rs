//! What PDU headers mean.

use core::fmt;

use nvme_proto::{CommandId, CompletionEntry, SubmissionEntry, code_points};

use super::layout::{Initialize, Pdu, Terminate, Transfer};
use super::{FatalErrorStatus, IcRequest, IcResponse, Side};

code_points! {
    /// The first byte of a PDU.
    ///
    /// TCP 1.0, figure 10, "NVMe/TCP PDU Types".
    pub struct PduType: u8 {
        /// Initialize Connection Request.
        IC_REQUEST = 0 => "ICReq",
        /// Initialize Connection Response.
        IC_RESPONSE = 1 => "ICResp",
        /// Host to Controller Terminate Connection Request.
        H2C_TERMINATION = 2 => "H2CTermReq",
        /// Controller to Host Terminate Connection Request.
        C2H_TERMINATION = 3 => "C2HTermReq",
        /// Command Capsule.
        COMMAND = 4 => "CapsuleCmd",
        /// Response Capsule.
        RESPONSE = 5 => "CapsuleResp",
        /// Host to Controller Data Transfer.
        H2C_DATA = 6 => "H2CData",
        /// Controller to Host Data Transfer.
        C2H_DATA = 7 => "C2HData",
        /// Ready to Transfer.
        R2T = 9 => "R2T",
    }
}

impl PduType {
    /// The one HLEN that this type can have, if the type is known.
    #[inline]
    pub(super) const fn header_len(self) -> Option<usize> {
        Some(match self {
            Self::IC_REQUEST | Self::IC_RESPONSE => size_of::<Pdu<Initialize>>(),
            Self::H2C_TERMINATION | Self::C2H_TERMINATION => size_of::<Pdu<Terminate>>(),
            Self::COMMAND => size_of::<Pdu<SubmissionEntry>>(),
            Self::RESPONSE => size_of::<Pdu<CompletionEntry>>(),
            Self::H2C_DATA | Self::C2H_DATA | Self::R2T => size_of::<Pdu<Transfer>>(),
            _ => return None,
        })
    }

    /// Even types go to the controller, and odd ones to the host.
    #[inline]
    pub(super) const fn receiver(self) -> Side {
        if self.0 & 1 == 0 { Side::Controller } else { Side::Host }
    }

    #[inline]
    pub(super) const fn is_initialization(self) -> bool {
        matches!(self, Self::IC_REQUEST | Self::IC_RESPONSE)
    }

    #[inline]
    pub(super) const fn is_termination(self) -> bool {
        matches!(self, Self::H2C_TERMINATION | Self::C2H_TERMINATION)
    }
}

/// A checked PDU header.
///
/// TCP 1.0, figures 19 to 28.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Header {
    /// ICReq, the host's first PDU.
    IcRequest(IcRequest),
    /// ICResp, the controller's first PDU.
    IcResponse(IcResponse),
    /// H2CTermReq or C2HTermReq. Its data is the header that the peer objects to.
    Termination(Termination),
    /// CapsuleCmd. Its data, if any, is in-capsule data.
    Command(SubmissionEntry),
    /// CapsuleResp.
    Response(CompletionEntry),
    /// H2CData.
    H2cData(H2cData),
    /// C2HData.
    C2hData(C2hData),
    /// R2T.
    R2t(R2t),
}

/// The controller's name for an [`R2t`], which the host repeats in each [`H2cData`] (TTAG).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransferTag(pub u16);

/// A controller's request for part of a command's data.
///
/// TCP 1.0, figure 28, "Ready to Transfer PDU (R2T)".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct R2t {
    /// The command (CCCID).
    pub command_id: CommandId,
    /// The name of this request.
    pub tag: TransferTag,
    /// Where the part starts in the command's data (R2TO).
    pub offset: u32,
    /// Its size in bytes, never zero (R2TL).
    pub length: u32,
}

impl R2t {
    /// Asks for `length` bytes from `offset` on.
    #[inline]
    pub const fn new(command_id: CommandId, tag: TransferTag, offset: u32, length: u32) -> Self {
        Self { command_id, tag, offset, length }
    }
}

/// The header of data that answers an [`R2t`].
///
/// TCP 1.0, figure 26, "Host To Controller Data Transfer PDU (H2CData)".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct H2cData {
    /// The command (CCCID).
    pub command_id: CommandId,
    /// The request that this answers.
    pub tag: TransferTag,
    /// Where this PDU's data starts in the command's data (DATAO).
    pub offset: u32,
    /// Its size in bytes, never zero (DATAL).
    pub length: u32,
    /// Whether this is the last PDU for the request.
    pub last: bool,
}

impl H2cData {
    /// A PDU that is not the last for its request.
    #[inline]
    pub const fn new(command_id: CommandId, tag: TransferTag, offset: u32, length: u32) -> Self {
        Self { command_id, tag, offset, length, last: false }
    }

    /// Replaces [`last`](field@Self::last).
    #[inline]
    #[must_use]
    pub const fn with_last(self, last: bool) -> Self {
        Self { last, ..self }
    }
}

/// The header of data that a controller returns.
///
/// TCP 1.0, figure 27, "Controller To Host Data Transfer PDU (C2HData)".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct C2hData {
    /// The command (CCCID).
    pub command_id: CommandId,
    /// Where this PDU's data starts in the command's data (DATAO).
    pub offset: u32,
    /// Its size in bytes, never zero (DATAL).
    pub length: u32,
    /// Whether this is the last PDU for the command.
    pub last: bool,
    /// Whether the command succeeded and no response capsule follows. Needs `last`.
    pub success: bool,
}

impl C2hData {
    /// A PDU that is not the last for its command.
    #[inline]
    pub const fn new(command_id: CommandId, offset: u32, length: u32) -> Self {
        Self { command_id, offset, length, last: false, success: false }
    }

    /// Replaces [`last`](field@Self::last).
    #[inline]
    #[must_use]
    pub const fn with_last(self, last: bool) -> Self {
        Self { last, ..self }
    }

    /// Replaces [`success`](field@Self::success).
    #[inline]
    #[must_use]
    pub const fn with_success(self, success: bool) -> Self {
        Self { success, ..self }
    }
}

/// Why a peer ends the connection.
///
/// TCP 1.0, figures 22 and 23, "Terminate Connection Request PDU".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Termination {
    /// The kind of error (FES).
    pub status: FatalErrorStatus,
    /// The offset of the field at fault, or the digest that was wrong, or zero (FEI).
    pub information: u32,
}

impl Termination {
    /// A reason with this status (FES) and information (FEI).
    pub const fn new(status: FatalErrorStatus, information: u32) -> Self {
        Self { status, information }
    }
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            FatalErrorStatus::INVALID_HEADER_FIELD | FatalErrorStatus::UNSUPPORTED_PARAMETER => {
                write!(f, "{} at byte {}", self.status, self.information)
            }
            status => status.fmt(f),
        }
    }
}
