//! How a Fabrics command fails.

use core::fmt;

use nvme_proto::{CompletionEntry, Status};

/// The bit of dword 0 (IATTR bit 0) that puts the offset in the data rather than the command.
const IN_DATA: u32 = 1 << 16;

/// A failed Fabrics command: its status and, for a Connect, perhaps the parameter at fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FabricsError {
    status: Status,
    parameter: Option<ConnectParameter>,
}

impl FabricsError {
    /// Connect Invalid Parameters, with Do Not Retry.
    pub const fn invalid_parameter(parameter: ConnectParameter) -> Self {
        let status = Status::CONNECT_INVALID_PARAMETERS.with_do_not_retry();
        Self { status, parameter: Some(parameter) }
    }

    pub(crate) fn from_completion(completion: &CompletionEntry) -> Self {
        let (status, dword0) = (completion.status(), completion.dword0());
        let parameter = ConnectParameter { offset: dword0 as u16, in_data: dword0 & IN_DATA != 0 };
        let has_parameter = status.code() == Status::CONNECT_INVALID_PARAMETERS;
        Self { status, parameter: has_parameter.then_some(parameter) }
    }

    /// The status of the completion.
    pub const fn status(&self) -> Status {
        self.status
    }

    /// The parameter that the controller refused.
    pub const fn parameter(&self) -> Option<ConnectParameter> {
        self.parameter
    }

    /// Dword 0 of the completion.
    pub fn dword0(&self) -> u32 {
        self.parameter.map_or(0, |at| u32::from(at.offset) | if at.in_data { IN_DATA } else { 0 })
    }
}

impl From<Status> for FabricsError {
    fn from(status: Status) -> Self {
        Self { status, parameter: None }
    }
}

impl fmt::Display for FabricsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parameter {
            Some(parameter) => write!(f, "Connect was refused because of {parameter}"),
            None => self.status.fmt(f),
        }
    }
}

impl core::error::Error for FabricsError {}

/// Where a parameter of Connect is.
///
/// Base 2.2, figure 549, "Connect Response – Dword 0 Value Based on Status Code".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ConnectParameter {
    /// Its offset in bytes (IPO).
    pub offset: u16,
    /// Whether that counts from the start of the data, rather than of the submission entry.
    pub in_data: bool,
}

impl ConnectParameter {
    /// RECFMT.
    pub const RECORD_FORMAT: Self = Self::command(40);
    /// QID.
    pub const QUEUE_ID: Self = Self::command(42);
    /// SQSIZE.
    pub const QUEUE_SIZE: Self = Self::command(44);
    /// CATTR.
    pub const ATTRIBUTES: Self = Self::command(46);
    /// KATO.
    pub const KEEP_ALIVE_TIMEOUT: Self = Self::command(48);
    /// HOSTID.
    pub const HOST_ID: Self = Self::data(0);
    /// CNTLID.
    pub const CONTROLLER_ID: Self = Self::data(16);
    /// SUBNQN.
    pub const SUBSYSTEM_NQN: Self = Self::data(256);
    /// HOSTNQN.
    pub const HOST_NQN: Self = Self::data(512);

    /// The parameter at byte `offset` of the submission entry.
    pub const fn command(offset: u16) -> Self {
        Self { offset, in_data: false }
    }

    /// The parameter at byte `offset` of the data.
    pub const fn data(offset: u16) -> Self {
        Self { offset, in_data: true }
    }
}

impl fmt::Display for ConnectParameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::RECORD_FORMAT => "the record format",
            Self::QUEUE_ID => "the queue id",
            Self::QUEUE_SIZE => "the queue size",
            Self::ATTRIBUTES => "the queue attributes",
            Self::KEEP_ALIVE_TIMEOUT => "the keep-alive timeout",
            Self::HOST_ID => "the host id",
            Self::CONTROLLER_ID => "the controller id",
            Self::SUBSYSTEM_NQN => "the subsystem NQN",
            Self::HOST_NQN => "the host NQN",
            Self { offset, in_data: true } => return write!(f, "byte {offset} of its data"),
            Self { offset, in_data: false } => return write!(f, "byte {offset} of the command"),
        })
    }
}
