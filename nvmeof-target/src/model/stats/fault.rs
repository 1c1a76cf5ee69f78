//! The kinds of error that a target counts.

use nvme_proto::Status;

/// A kind of error. A failed command or a connection that ends badly counts as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// A backend failed, or is full.
    Storage,
    /// A command came on a path that cannot serve it now, as its ANA state says.
    Path,
    /// A reservation stopped a command.
    Reservation,
    /// A Compare found other data. Hosts that lock by compare-and-write cause these by design.
    Miscompare,
    /// Data arrived with a wrong digest.
    Digest,
    /// A command was aborted.
    Aborted,
    /// An I/O command was malformed, out of range or not permitted.
    InvalidIo,
    /// An admin command was refused. Hosts cause a few by probing for optional features.
    InvalidAdmin,
    /// A Connect was refused.
    Refused,
    /// A host did not prove that it has its key.
    Authentication,
    /// A transport's handshake failed, that of TLS included.
    Handshake,
    /// A peer broke a rule of its transport, or the network or a device failed.
    Transport,
    /// A connection did not get through Connect and authentication in time.
    ConnectTimeout,
    /// A host's keep-alive timer expired.
    KeepAlive,
    /// A host sat on buffers that others needed.
    Stall,
    /// A connection was not accepted: there are too many, or no file descriptor is left.
    Overload,
    /// A backend or a fabric panicked, which failed one command or ended one connection.
    Panic,
}

impl Fault {
    pub(super) const ALL: [Self; 17] = [
        Self::Storage,
        Self::Path,
        Self::Reservation,
        Self::Miscompare,
        Self::Digest,
        Self::Aborted,
        Self::InvalidIo,
        Self::InvalidAdmin,
        Self::Refused,
        Self::Authentication,
        Self::Handshake,
        Self::Transport,
        Self::ConnectTimeout,
        Self::KeepAlive,
        Self::Stall,
        Self::Overload,
        Self::Panic,
    ];

    /// Its name in snake case, for labels.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Storage => "storage",
            Self::Path => "path",
            Self::Reservation => "reservation",
            Self::Miscompare => "miscompare",
            Self::Digest => "digest",
            Self::Aborted => "aborted",
            Self::InvalidIo => "invalid_io",
            Self::InvalidAdmin => "invalid_admin",
            Self::Refused => "refused",
            Self::Authentication => "authentication",
            Self::Handshake => "handshake",
            Self::Transport => "transport",
            Self::ConnectTimeout => "connect_timeout",
            Self::KeepAlive => "keep_alive",
            Self::Stall => "stall",
            Self::Overload => "overload",
            Self::Panic => "panic",
        }
    }

    /// The kind of a command that failed with `status`, or `otherwise` if that says nothing more.
    pub(crate) fn of(status: Status, otherwise: Self) -> Self {
        match status.code() {
            Status::WRITE_FAULT
            | Status::UNRECOVERED_READ_ERROR
            | Status::CAPACITY_EXCEEDED
            | Status::INTERNAL_ERROR => Self::Storage,
            Status::RESERVATION_CONFLICT | Status::ABORTED_PREEMPT => Self::Reservation,
            Status::COMPARE_FAILURE => Self::Miscompare,
            Status::TRANSIENT_TRANSPORT_ERROR => Self::Digest,
            Status::ABORT_REQUESTED
            | Status::ABORTED_SQ_DELETION
            | Status::ABORTED_FAILED_FUSED
            | Status::ABORTED_MISSING_FUSED => Self::Aborted,
            Status::AUTHENTICATION_REQUIRED => Self::Authentication,
            _ if status.is_path_error() => Self::Path,
            _ => otherwise,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_has_its_own_place_and_name() {
        for (place, fault) in Fault::ALL.into_iter().enumerate() {
            assert_eq!(fault as usize, place);
            assert_eq!(Fault::ALL.iter().filter(|it| it.name() == fault.name()).count(), 1);
        }
    }
}
