//! The part of a backend whose disk several servers export at once.

use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::io;
use std::sync::Arc;

use async_trait::async_trait;

/// Makes the servers of one disk take turns, and carries what they have to agree on.
///
/// One server owns the disk at a time. A target holds a [`Tenure`] for each command that it runs,
/// so its own locks are enough to make commands atomic across all servers. It keeps reservations
/// in the [note](Self::note), and reports the [`Standing`] to hosts as an ANA state.
///
/// A shared backend has no volatile cache, lends no memory, and takes no
/// [`try_write`](crate::BlockIo::try_write). It may fail a write that is still on its way with
/// [`NotConnected`](io::ErrorKind::NotConnected), but only if that cannot land during any later
/// tenure of any server.
#[async_trait]
pub trait Sharing: Debug + Send + Sync + 'static {
    /// How this server stands now.
    fn standing(&self) -> Standing;

    /// Waits until this server owns the disk, taking it over if need be. It fails if the server is
    /// or gets cut off. Never wait for a tenure while holding one. The disk is not taken by force
    /// for a call that has been dropped.
    async fn enter(&self) -> io::Result<Tenure>;

    /// The bytes that the last owner stored, which are empty at first. They are current during a
    /// tenure, and the same `Arc` for as long as they do not change. `None` means that the disk
    /// never changes, so that all servers own it at once and none can store a note.
    fn note(&self) -> Option<Arc<[u8]>>;

    /// Durably replaces the note, during a tenure. After an error it may or may not have changed.
    async fn store_note(&self, note: Vec<u8>) -> io::Result<()>;

    /// Says how this server exports the disk. From then on it gets a tenure only while the
    /// [agreement](Self::agreement) is reached. By default nothing is compared.
    fn propose(&self, terms: Terms) {
        let _ = terms;
    }

    /// What has come of the last proposal.
    fn agreement(&self) -> Agreement {
        Agreement::Reached
    }

    /// Sets what the other servers learn about this one.
    fn introduce(&self, introduction: String) {
        let _ = introduction;
    }

    /// The other servers that were last heard from. With none, as by default, a target cannot warn
    /// of servers whose settings clash with its own.
    fn peers(&self) -> Vec<Peer> {
        Vec::new()
    }

    /// Waits until the standing, the agreement, the note, the peers or the disk's size may have
    /// changed. Pass zero at first, and then what the last call returned.
    async fn changed(&self, seen: u64) -> u64;
}

/// How one server stands with a shared disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Standing {
    /// It runs commands at once.
    Owner,
    /// It has to take the disk over first.
    Standby,
    /// It cannot reach the disk, or may not use it.
    CutOff,
}

/// What all servers of a disk must tell hosts alike, or I/O would reach the wrong blocks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Terms {
    /// The subsystem's NQN.
    pub subsystem: String,
    /// The namespace's id in it.
    pub nsid: u32,
    /// The namespace's other settings, by the names that an operator knows.
    pub settings: BTreeMap<String, String>,
}

impl Terms {
    /// The terms of this namespace, with no other settings yet.
    pub fn new(subsystem: impl Into<String>, nsid: u32) -> Self {
        Self { subsystem: subsystem.into(), nsid, settings: BTreeMap::new() }
    }
}

/// Whether a server's [`Terms`] are those that the servers of its disk have established.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Agreement {
    /// That is not known yet, so commands wait.
    Pending,
    /// They are.
    Reached,
    /// They are not, and [`Backend::failure`](crate::Backend::failure) says why. Or the server
    /// lost the disk before it could find out.
    Refused,
}

/// Keeps a server from handing a disk over, until it is dropped.
///
/// The disk can still be taken by force. All further I/O under this tenure then fails.
pub struct Tenure {
    _guard: Box<dyn Send>,
}

impl Tenure {
    /// A tenure that ends by dropping `guard`.
    pub fn new(guard: impl Send + 'static) -> Self {
        Self { _guard: Box::new(guard) }
    }
}

impl Debug for Tenure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tenure").finish_non_exhaustive()
    }
}

/// Another server of a shared disk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Peer {
    /// What an operator knows it by.
    pub name: String,
    /// What it gave to [`Sharing::introduce`].
    pub introduction: String,
}

impl Peer {
    /// The server of this name.
    pub fn new(name: impl Into<String>, introduction: impl Into<String>) -> Self {
        Self { name: name.into(), introduction: introduction.into() }
    }
}
