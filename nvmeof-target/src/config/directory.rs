//! Entries that come from outside the target, which make it a central discovery controller.

use std::fmt::{Debug, Display};

use nvme_proto::Status;
use nvmeof_discovery::{Entry, HostEntry, Registration};
use tokio::sync::watch;

use super::Section;
use crate::{Address, Nqn};

/// Supplies the entries of other targets and the host log, and takes registrations.
///
/// Its methods run on the workers, so they must not block. [`subsystems`](Self::subsystems) and
/// [`hosts`](Self::hosts) are called for every log read, and for every connected host after a
/// change, so they should only hand out [`Section`]s that exist.
pub trait Directory: Debug + Send + Sync + 'static {
    /// The entries that `peer` sees after the target's own.
    fn subsystems(&self, peer: &Peer) -> Listing<Entry>;

    /// The hosts that `peer` sees: by default none.
    fn hosts(&self, peer: &Peer) -> Listing<HostEntry> {
        let _ = peer;
        Listing::default()
    }

    /// Runs a Discovery Information Management command, in whose entries empty and wildcard
    /// addresses have become the peer's. The default refuses it.
    fn manage(&self, peer: &Peer, registration: Registration) -> Result<(), Denial> {
        let _ = (peer, registration);
        Err(Denial::new(Status::OPERATION_DENIED, "this controller takes no registrations"))
    }

    /// Says that a controller on which [`manage`](Self::manage) was called has gone.
    fn departed(&self, peer: &Peer) {
        let _ = peer;
    }

    /// Signals that some listing may have changed. The target works out whom to tell.
    fn changes(&self) -> watch::Receiver<()>;
}

/// Why a [`Directory`] refuses a registration.
#[derive(Clone, Debug)]
pub struct Denial {
    pub(crate) status: Status,
    pub(crate) cause: String,
}

impl Denial {
    /// The peer gets `status`. The target logs `cause`, within its limit on log lines.
    pub fn new(status: Status, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string() }
    }
}

/// The host of one discovery controller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// Its controller.
    pub session: SessionId,
    /// The name that it gave in Connect.
    pub nqn: Nqn,
    /// Where it connected from.
    pub address: Address,
    /// Whether it has proved that name, by DH-HMAC-CHAP or a TLS key.
    pub authenticated: bool,
}

impl Peer {
    /// A peer that has not authenticated.
    pub fn new(session: SessionId, nqn: Nqn, address: Address) -> Self {
        Self { session, nqn, address, authenticated: false }
    }
}

/// Names a controller. Unlike a controller id, it is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// What one peer sees of a log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing<T> {
    /// A number that rises whenever any peer's listing changes.
    pub version: u64,
    /// The entries, in order.
    pub sections: Vec<Section<T>>,
}

impl<T> Listing<T> {
    /// The listing of `sections`, as they are at `version`.
    pub fn new(version: u64, sections: Vec<Section<T>>) -> Self {
        Self { version, sections }
    }

    /// Every entry, in order.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.sections.iter().flat_map(Section::entries).map(|entry| &**entry)
    }
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self::new(0, Vec::new())
    }
}
