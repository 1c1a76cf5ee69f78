//! Why a target could not start, change or stop.

use std::io;

use crate::{Address, ConfigError, Nqn, Nsid, StateError};

/// Why a target could not start, change or stop. Each message is one line that names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The options or the configuration break a rule.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// No namespace id or port id is free, or a namespace is still in use.
    #[error("{0}")]
    Invalid(String),
    /// There is no such namespace.
    #[error("{subsystem} has no namespace {nsid}")]
    #[non_exhaustive]
    NoNamespace {
        /// The subsystem that was named.
        subsystem: Nqn,
        /// The id that was named.
        nsid: Nsid,
    },
    /// Connected hosts know another disk by this id, and their writes would land on the new one.
    #[error(
        "namespace {nsid} of {subsystem} would become another disk while hosts are connected; \
         remove it first, or give the new disk another nsid"
    )]
    #[non_exhaustive]
    OtherDisk {
        /// The subsystem that it is in.
        subsystem: Nqn,
        /// The id.
        nsid: Nsid,
    },
    /// A backend is too small, or has the identifiers of another namespace.
    #[error("{message}")]
    #[non_exhaustive]
    Unsuitable {
        /// The subsystem that it is in.
        subsystem: Nqn,
        /// The namespace that it backs.
        nsid: Nsid,
        /// What is wrong with it.
        message: String,
    },
    /// A port could not be opened, and waiting would not help.
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Listen {
        /// The port's address.
        address: Address,
        /// What its fabric said.
        cause: nvmeof_transport::Error,
    },
    /// A backend could not be opened or measured.
    #[error("cannot open namespace {nsid} of {subsystem}: {cause}")]
    #[non_exhaustive]
    Open {
        /// The subsystem that it is in.
        subsystem: Nqn,
        /// The namespace that it backs.
        nsid: Nsid,
        /// What the backend said.
        cause: io::Error,
    },
    /// A namespace was removed, but its last writes may not be on stable storage.
    #[error("cannot flush namespace {nsid} of {subsystem}: {cause}")]
    #[non_exhaustive]
    Flush {
        /// The subsystem that it was in.
        subsystem: Nqn,
        /// The namespace.
        nsid: Nsid,
        /// What the backend said.
        cause: io::Error,
    },
    /// Stored state could not be read.
    #[error(transparent)]
    State(#[from] StateError),
    /// A [handover](crate::handover) did not happen, and the target that was serving still is.
    #[error("{0}")]
    Handover(String),
    /// The target has handed over, or has failed to take over, and serves nothing.
    #[error("another process serves the hosts of this target")]
    HandedOver,
    /// A worker thread could not be started, or has died.
    #[error("{0}")]
    Worker(String),
}
