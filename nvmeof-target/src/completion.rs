//! How a command ends: what goes into its completion queue entry (CQE), and why.

use std::fmt;

use nvme_proto::{CommandError, Status};
use nvmeof_fabrics::FabricsError;
use nvmeof_io::Payload;

/// Where fields are in a submission queue entry (SQE), for the error log.
pub(crate) mod field {
    pub(crate) const OPCODE: u8 = 0;
    pub(crate) const FLAGS: u8 = 1;
    pub(crate) const NSID: u8 = 4;
    pub(crate) const SGL: u8 = 24;
    pub(crate) const CDW10: u8 = 40;
    pub(crate) const CDW11: u8 = 44;
    pub(crate) const CDW12: u8 = 48;
    pub(crate) const CDW14: u8 = 56;
}

pub(crate) type Outcome = Result<Reply, Failure>;

/// What a command that succeeds gives back.
#[derive(Debug, Default)]
pub(crate) struct Reply {
    /// Dwords 0 and 1 of the CQE.
    pub(crate) result: u64,
    pub(crate) data: Option<Payload>,
}

impl Reply {
    pub(crate) fn result(result: impl Into<u64>) -> Self {
        Self { result: result.into(), data: None }
    }

    #[inline]
    pub(crate) fn data(data: impl Into<Payload>) -> Self {
        Self { result: 0, data: Some(data.into()) }
    }
}

/// The status that the host gets, and what it is not told.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) status: Status,
    /// Dword 0 of the CQE.
    pub(crate) result: u32,
    /// The byte of the SQE that is at fault.
    pub(crate) offset: Option<u8>,
    cause: Option<Box<str>>,
}

impl Failure {
    pub(crate) const INVALID_OPCODE: Self = Self::at(Status::INVALID_OPCODE, field::OPCODE);
    pub(crate) const INVALID_NAMESPACE: Self = Self::at(Status::INVALID_NAMESPACE, field::NSID);
    pub(crate) const BAD_LENGTH: Self = Self::at(Status::DATA_SGL_LENGTH_INVALID, field::SGL);
    pub(crate) const OUT_OF_RANGE: Self = Self::at(Status::LBA_OUT_OF_RANGE, field::CDW10);
    pub(crate) const OUT_OF_SEQUENCE: Self = Self::do_not_retry(Status::COMMAND_SEQUENCE_ERROR);

    /// The host may send the command again, here or on another path.
    pub(crate) const fn retryable(status: Status) -> Self {
        Self { status, result: 0, offset: None, cause: None }
    }

    /// Sets DNR, since sending the command again would not help.
    pub(crate) const fn do_not_retry(status: Status) -> Self {
        Self::retryable(status.with_do_not_retry())
    }

    /// The field at `offset` is wrong.
    pub(crate) const fn at(status: Status, offset: u8) -> Self {
        let mut failure = Self::do_not_retry(status);
        failure.offset = Some(offset);
        failure
    }

    pub(crate) const fn invalid_field(offset: u8) -> Self {
        Self::at(Status::INVALID_FIELD, offset)
    }

    /// Sends the host to another path.
    #[cold]
    pub(crate) fn path_error(cause: impl fmt::Display) -> Self {
        Self::retryable(Status::INTERNAL_PATH_ERROR).because(cause)
    }

    /// Adds what the status and the field leave unsaid.
    #[cold]
    pub(crate) fn because(self, cause: impl fmt::Display) -> Self {
        Self { cause: Some(cause.to_string().into()), ..self }
    }

    /// Clears DNR.
    pub(crate) fn but_retryable(self) -> Self {
        Self { status: self.status.code(), ..self }
    }
}

impl From<CommandError> for Failure {
    fn from(error: CommandError) -> Self {
        Self::at(error.status, error.offset)
    }
}

impl From<FabricsError> for Failure {
    fn from(error: FabricsError) -> Self {
        Self { result: error.dword0(), ..Self::retryable(error.status()) }.because(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.status.fmt(f)?;
        self.offset.map_or(Ok(()), |offset| write!(f, " at byte {offset}"))?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(f, ": {cause}"))
    }
}

/// Copies as much of `source` as fits to the start of `out`.
pub(crate) fn copy_prefix(out: &mut [u8], source: &[u8]) {
    let length = out.len().min(source.len());
    out[..length].copy_from_slice(&source[..length]);
}
