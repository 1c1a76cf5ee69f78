//! Why a registration changes nothing.

use nvme_proto::Status;
use nvmeof_fabrics::Nqn;

/// Why a registration changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No permit suits the peer.
    #[error(
        "it is not a permitted target, or has neither proved its name nor come from the right address"
    )]
    TargetNotPermitted,
    /// None of the peer's permits has this subsystem.
    #[error("it is not permitted to register {0}")]
    SubsystemNotPermitted(Nqn),
    /// The host is in no zone.
    #[error("the host is in no zone")]
    HostNotPermitted,
    /// The host has only claimed its name, and is not where hosts may register from.
    #[error("the host has not proved its name, and its address is not in `hosts_from`")]
    HostNotProven,
    /// The entry for this name, at that address, is another peer's.
    #[error("another peer has registered {0} at that address")]
    Taken(Nqn),
    /// A host speaks for this other host.
    #[error("it cannot speak for {0}")]
    OtherHost(Nqn),
    /// The sender says that it is a central controller.
    #[error("a central controller cannot register with another")]
    Central,
    /// An update does not have two entries, or the peer has none like the first.
    #[error("it has no such entry to update")]
    NothingToUpdate,
    /// Two entries of one command are for this name at the same address.
    #[error("it lists {0} twice at one address")]
    Repeated(Nqn),
    /// No host could connect to the address of an entry for this name.
    #[error("no host could use the address that it gives for {0}")]
    UselessAddress(Nqn),
    /// The peer would have more than this many entries.
    #[error("one peer can have at most {0} entries")]
    PeerLimit(usize),
    /// There would be more than this many entries.
    #[error("there is room for only {0} entries")]
    Full(usize),
}

impl Refusal {
    /// The status to complete the command with. It has Do Not Retry set.
    pub fn status(&self) -> Status {
        let status = match self {
            Self::TargetNotPermitted
            | Self::SubsystemNotPermitted(_)
            | Self::HostNotPermitted
            | Self::HostNotProven
            | Self::Taken(_)
            | Self::OtherHost(_) => Status::OPERATION_DENIED,
            Self::Central | Self::NothingToUpdate | Self::Repeated(_) | Self::UselessAddress(_) => {
                Status::INVALID_DISCOVERY_INFORMATION
            }
            Self::PeerLimit(_) | Self::Full(_) => Status::INSUFFICIENT_DISCOVERY_RESOURCES,
        };
        status.with_do_not_retry()
    }
}
