//! The rules that a peer can break, and the termination request for each.

use core::mem::offset_of;

use nvme_proto::{CommandId, code_points};

use super::layout::{Common, Initialize, Pdu, Transfer};
use super::{PduType, TransferTag};

code_points! {
    /// The kind of error that a termination request reports (FES).
    ///
    /// TCP 1.0, figures 22 and 23, "Terminate Connection Request PDU".
    pub struct FatalErrorStatus: u16 {
        /// A header field is wrong. FEI is its offset.
        INVALID_HEADER_FIELD = 1 => "invalid PDU header field",
        /// A PDU came when it should not have.
        SEQUENCE_ERROR = 2 => "PDU sequence error",
        /// A header digest is wrong. FEI is the digest that was received.
        HEADER_DIGEST_ERROR = 3 => "header digest error",
        /// Data lies outside its command or R2T.
        OUT_OF_RANGE = 4 => "data transfer out of range",
        /// There is too much data, or there are too many R2Ts.
        LIMIT_EXCEEDED = 5 => "data transfer limit exceeded",
        /// A header field has a valid value that is not supported. FEI is its offset.
        UNSUPPORTED_PARAMETER = 6 => "unsupported parameter",
    }
}

/// A rule of NVMe/TCP that the peer broke. Each ends the connection.
///
/// A wrong data digest is not among them, as it fails only its command. The variants from
/// [`UnknownCommand`](Self::UnknownCommand) on take state to detect, so the transport raises them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PduError {
    /// The type is not defined.
    #[error("PDU type {:#x} is unknown", .0.0)]
    UnknownType(PduType),
    /// The type is one that only this side may send.
    #[error("{0} was sent in the wrong direction")]
    WrongDirection(PduType),
    /// The type is not allowed now, such as a capsule before ICReq or a second ICReq.
    #[error("{0} came out of sequence")]
    OutOfSequence(PduType),
    /// HLEN is not the length of this type's header.
    #[error("header length {0} is wrong for the PDU type")]
    HeaderLength(u8),
    /// The header digest flag differs from what was negotiated.
    #[error("the header digest flag is not as negotiated")]
    HeaderDigestFlag,
    /// The header digest, given here as received, does not match the header.
    #[error("header digest {0:#010x} does not match the header")]
    HeaderDigest(u32),
    /// On a PDU with data, the data digest flag differs from what was negotiated.
    #[error("the data digest flag is not as negotiated")]
    DataDigestFlag,
    /// PDO is inside the header, or not aligned as negotiated.
    #[error("data offset {0} is inside the header or not aligned")]
    DataOffset(u8),
    /// PLEN is too short or too long for this PDU.
    #[error("PDU length {0} does not fit the header")]
    PduLength(u32),
    /// DATAL differs from what PLEN leaves for data.
    #[error("data length {0} does not agree with the PDU length")]
    DataLength(u32),
    /// An H2CData has more data than MAXH2CDATA.
    #[error("H2CData of {0} bytes is longer than negotiated")]
    H2cDataTooLong(u32),
    /// A C2HData has the success flag without the last flag.
    #[error("C2HData reports success but is not the last")]
    SuccessWithoutLast,
    /// An R2T asks for no data.
    #[error("an R2T asks for no data")]
    EmptyR2t,
    /// A data PDU or R2T reaches outside its command or R2T. The codec sees this only when the
    /// end of the range overflows.
    #[error("a data transfer is out of range")]
    OutOfRange,
    /// PFV is not zero.
    #[error("PDU format version {0} is not supported")]
    UnsupportedVersion(u16),
    /// HPDA or CPDA is above 31.
    #[error("data alignment {0} is above 31")]
    InvalidAlignment(u8),
    /// The controller enabled a digest that the host did not ask for.
    #[error("the controller enabled a digest that was not asked for")]
    DigestNotRequested,
    /// The controller declined a digest that the host asked for.
    #[error("the controller declined a digest")]
    DigestDeclined,
    /// MAXH2CDATA is below 4096 or not a multiple of 4.
    #[error("MAXH2CDATA {0} is below 4096 or not a multiple of 4")]
    InvalidMaxH2cData(u32),
    /// A data PDU or R2T names a command that expects no such thing.
    #[error("command {0} expects no such transfer")]
    UnknownCommand(CommandId),
    /// A response names a command that is not outstanding.
    #[error("a response names command {0}, which is not outstanding")]
    UnknownResponse(CommandId),
    /// An H2CData names no outstanding R2T.
    #[error("transfer tag {} is not in use", .0.0)]
    UnknownTransferTag(TransferTag),
    /// A data PDU or R2T starts here, which is not where the one before ended.
    #[error("a transfer at offset {0} does not continue the one before")]
    NotContiguous(u32),
    /// The last flag is missing from the PDU that ends a transfer, or set on an earlier one.
    #[error("the last flag is not on the last PDU of the transfer")]
    LastFlag,
    /// A capsule has this many bytes of data, more than the controller allows.
    #[error("{0} bytes of in-capsule data are more than allowed")]
    CapsuleTooLong(usize),
    /// A command has more R2Ts outstanding than MAXR2T allows.
    #[error("a command has more R2Ts outstanding than negotiated")]
    TooManyR2ts,
    /// The host has more commands outstanding than its queue holds.
    #[error("more commands are outstanding than the queue holds")]
    QueueOverflow,
    /// A command that returns data is said to have succeeded before all of it has come.
    #[error("command {0} succeeded without returning all of its data")]
    ShortRead(CommandId),
}

impl PduError {
    /// The fatal error status of the termination request (FES).
    pub fn status(&self) -> FatalErrorStatus {
        self.report().0
    }

    /// The fatal error information of the termination request (FEI).
    pub fn information(&self) -> u32 {
        self.report().1
    }

    fn report(&self) -> (FatalErrorStatus, u32) {
        type Ic = Pdu<Initialize>;
        type Data = Pdu<Transfer>;
        /// Where the command id is in a CapsuleResp.
        const RESPONSE_CID: usize = 20;
        let invalid = |offset: usize| (FatalErrorStatus::INVALID_HEADER_FIELD, offset as u32);
        let unsupported = |offset: usize| (FatalErrorStatus::UNSUPPORTED_PARAMETER, offset as u32);
        match *self {
            Self::UnknownType(_) | Self::WrongDirection(_) => invalid(offset_of!(Common, pdu_type)),
            Self::HeaderDigestFlag
            | Self::DataDigestFlag
            | Self::SuccessWithoutLast
            | Self::LastFlag => invalid(offset_of!(Common, flags)),
            Self::HeaderLength(_) => invalid(offset_of!(Common, hlen)),
            Self::DataOffset(_) => invalid(offset_of!(Common, pdo)),
            Self::PduLength(_) => invalid(offset_of!(Common, plen)),
            Self::UnknownCommand(_) => invalid(offset_of!(Data, specific.cccid)),
            Self::UnknownTransferTag(_) => invalid(offset_of!(Data, specific.ttag)),
            Self::NotContiguous(_) => invalid(offset_of!(Data, specific.offset)),
            Self::DataLength(_) | Self::EmptyR2t => invalid(offset_of!(Data, specific.length)),
            Self::UnknownResponse(_) => invalid(RESPONSE_CID),
            Self::InvalidAlignment(_) => invalid(offset_of!(Ic, specific.pda)),
            Self::DigestNotRequested => invalid(offset_of!(Ic, specific.dgst)),
            Self::InvalidMaxH2cData(_) => invalid(offset_of!(Ic, specific.max)),
            Self::UnsupportedVersion(_) => unsupported(offset_of!(Ic, specific.pfv)),
            Self::DigestDeclined => unsupported(offset_of!(Ic, specific.dgst)),
            Self::OutOfSequence(_) | Self::QueueOverflow | Self::ShortRead(_) => {
                (FatalErrorStatus::SEQUENCE_ERROR, 0)
            }
            Self::HeaderDigest(received) => (FatalErrorStatus::HEADER_DIGEST_ERROR, received),
            Self::OutOfRange => (FatalErrorStatus::OUT_OF_RANGE, 0),
            Self::H2cDataTooLong(_) | Self::CapsuleTooLong(_) | Self::TooManyR2ts => {
                (FatalErrorStatus::LIMIT_EXCEEDED, 0)
            }
        }
    }
}
