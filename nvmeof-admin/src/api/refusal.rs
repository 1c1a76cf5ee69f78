//! Why an admin request failed.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

use crate::plain;

answers! {
    ""

    /// Why a request failed. Nothing has changed, unless the code is `flush_failed`.
    pub struct Refusal {
        /// The kind of cause, for programs.
        code: Code,
        /// The cause, for people. It quotes no key.
        message: String,
    }
}

impl Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// A kind of [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Code {
    /// The URL or the body makes no sense.
    BadRequest,
    /// There is no such route, subsystem, namespace, host, port, pool or volume.
    NotFound,
    /// The route takes another method.
    WrongMethod,
    /// The body was too slow.
    Timeout,
    /// Something is in the way, such as an edit by hand.
    Conflict,
    /// Namespaces, or the data in memory or in a volume, would go too, or a host is writing to it.
    NeedsForce,
    /// The server has no configuration file to change.
    NoFile,
    /// The body was too large.
    TooLarge,
    /// The result breaks a rule, or a disk or port cannot be opened.
    Invalid,
    /// The file cannot be replaced.
    Unwritable,
    /// The change is made, but a disk that it removed could not be flushed.
    FlushFailed,
    /// The server is stopping.
    Stopping,
    /// A pool has too little space.
    PoolFull = 13,
    /// A pool cannot be reached, or its storage has failed.
    PoolFailed,
    /// The new program has not taken over, and the old one carries on.
    UpgradeFailed,
    /// A code from a later version.
    #[serde(other)]
    Unknown = 12,
}

impl Code {
    pub(crate) fn because(self, cause: impl Display) -> Refusal {
        Refusal { code: self, message: plain::without_keys(&cause.to_string()) }
    }

    pub(crate) fn http_status(self) -> u16 {
        match self {
            Self::BadRequest => 400,
            Self::NotFound => 404,
            Self::WrongMethod => 405,
            Self::Timeout => 408,
            Self::Conflict | Self::NeedsForce | Self::NoFile | Self::UpgradeFailed => 409,
            Self::TooLarge => 413,
            Self::Invalid => 422,
            Self::Unwritable | Self::FlushFailed | Self::PoolFailed | Self::Unknown => 500,
            Self::Stopping => 503,
            Self::PoolFull => 507,
        }
    }
}
