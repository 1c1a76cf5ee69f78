//! Why an admin request failed.

use std::fmt::Display;

use crate::plain;

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) kind: Kind,
    /// It quotes no key.
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    BadRequest,
    NotFound,
    WrongMethod,
    Timeout,
    Conflict,
    NeedsForce,
    NoFile,
    TooLarge,
    Invalid,
    Unwritable,
    FlushFailed,
    Stopping,
}

impl Kind {
    pub(crate) fn because(self, cause: impl Display) -> Refusal {
        Refusal { kind: self, message: plain::without_keys(&cause.to_string()) }
    }

    /// Its HTTP status, and its name in the API.
    pub(crate) fn code(self) -> (u16, &'static str) {
        match self {
            Self::BadRequest => (400, "bad_request"),
            Self::NotFound => (404, "not_found"),
            Self::WrongMethod => (405, "wrong_method"),
            Self::Timeout => (408, "timeout"),
            Self::Conflict => (409, "conflict"),
            Self::NeedsForce => (409, "needs_force"),
            Self::NoFile => (409, "no_file"),
            Self::TooLarge => (413, "too_large"),
            Self::Invalid => (422, "invalid"),
            Self::Unwritable => (500, "unwritable"),
            Self::FlushFailed => (500, "flush_failed"),
            Self::Stopping => (503, "stopping"),
        }
    }
}
