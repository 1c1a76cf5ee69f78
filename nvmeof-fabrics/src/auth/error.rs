//! How authentication fails.

use nvme_proto::code_points;

code_points! {
    /// What a failure message tells the peer (the reason code explanation).
    ///
    /// Base 2.2, figure 737, "AUTH_Failure reason code explanations".
    pub struct FailureReason: u8 {
        /// The response was wrong.
        FAILED = 1 => "authentication failed",
        /// No protocol is common to both.
        PROTOCOL = 2 => "authentication protocol not usable",
        /// The two disagree on secure channel concatenation.
        CONCATENATION = 3 => "secure channel concatenation mismatch",
        /// No hash is common to both.
        HASH = 4 => "hash function not usable",
        /// No DH group is common to both.
        GROUP = 5 => "DH group not usable",
        /// A message was malformed.
        PAYLOAD = 6 => "incorrect payload",
        /// A message came out of turn.
        MESSAGE = 7 => "incorrect protocol message",
    }
}

/// Why a transaction failed. The peer is told only the [`reason`](Self::reason).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AuthError {
    /// The host did not prove that it has the host key.
    #[error("the host's response is wrong: the two sides do not have the same host key")]
    WrongHostResponse,
    /// The controller did not prove that it has the controller key.
    #[error(
        "the controller's response is wrong: the two sides do not have the same controller key"
    )]
    WrongControllerResponse,
    /// The host wants mutual authentication, and the controller has no key for it.
    #[error("the host asks the controller to authenticate, and no controller key is set for it")]
    NoControllerKey,
    /// The controller was challenged, and reported success without a response.
    #[error("the controller did not answer the host's challenge")]
    NoControllerResponse,
    /// The host's challenge is the controller's own.
    #[error("the host sent the controller's challenge back")]
    ReflectedChallenge,
    /// The host does not offer DH-HMAC-CHAP.
    #[error("the host does not offer DH-HMAC-CHAP")]
    NoCommonProtocol,
    /// The peer offers or chose no hash that is acceptable.
    #[error("the two sides have no acceptable hash in common")]
    NoCommonHash,
    /// The peer offers or chose no group that is acceptable.
    #[error("the two sides have no acceptable DH group in common")]
    NoCommonGroup,
    /// The peer's DH value has the wrong length, or is out of range.
    #[error("the peer's DH value is not in the group")]
    InvalidDhValue,
    /// The host asks for a TLS key where it cannot have one.
    #[error("the host asks for secure channel concatenation, which this queue does not offer")]
    ConcatenationNotOffered,
    /// The host asks for no TLS key where it must.
    #[error("TLS is required, and the host does not ask for secure channel concatenation")]
    ConcatenationRequired,
    /// A message is too short for its fields, or this field has a value that it cannot have.
    #[error("a message is malformed: {0}")]
    Malformed(&'static str),
    /// A message is of another transaction.
    #[error("a message belongs to another transaction")]
    WrongTransaction,
    /// A message is unknown, or was sent or asked for out of turn.
    #[error("a message is unknown or out of turn")]
    UnexpectedMessage,
    /// The peer sent a failure message.
    #[error("the peer reports: {0}")]
    Refused(FailureReason),
}

impl AuthError {
    /// What the failure message says.
    pub fn reason(self) -> FailureReason {
        match self {
            Self::WrongHostResponse
            | Self::WrongControllerResponse
            | Self::NoControllerKey
            | Self::NoControllerResponse
            | Self::ReflectedChallenge => FailureReason::FAILED,
            Self::NoCommonProtocol => FailureReason::PROTOCOL,
            Self::NoCommonHash => FailureReason::HASH,
            Self::NoCommonGroup => FailureReason::GROUP,
            Self::ConcatenationNotOffered | Self::ConcatenationRequired => {
                FailureReason::CONCATENATION
            }
            Self::InvalidDhValue | Self::Malformed(_) | Self::WrongTransaction => {
                FailureReason::PAYLOAD
            }
            Self::UnexpectedMessage => FailureReason::MESSAGE,
            Self::Refused(reason) => reason,
        }
    }
}
