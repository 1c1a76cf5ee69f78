//! A change to the configuration.

use std::collections::BTreeMap;
use std::fmt;

use crate::schema::{Host, Namespace, Patch, Port, Subsystem, Value};
use crate::{Address, AnaState, Nqn, Nsid};

/// A change to the configuration. Making it twice is the same as making it once.
///
/// To *set* something is to add it if it is not there, and then to merge the patch into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Change {
    /// Sets a port.
    SetPort(Address, Patch<Port>),
    /// Sets the states of some ANA groups through a port that exists. `None` removes one.
    SetAnaStates(Address, BTreeMap<u32, Option<AnaState>>),
    /// Closes a port.
    RemovePort(Address),
    /// Sets a subsystem.
    SetSubsystem(Nqn, Patch<Subsystem>),
    /// Removes a subsystem, from the lists of ports too.
    RemoveSubsystem {
        /// Its name.
        nqn: Nqn,
        /// Whether it may have namespaces.
        force: bool,
    },
    /// Sets a namespace.
    SetNamespace {
        /// The subsystem that it is in.
        subsystem: Nqn,
        /// Without an id, it is the namespace that has the patch's backend, or a new one.
        nsid: Option<Nsid>,
        /// Its other settings.
        patch: Patch<Namespace>,
    },
    /// Stops serving a disk, and leaves its storage.
    RemoveNamespace {
        /// The subsystem that it is in.
        subsystem: Nqn,
        /// Its id.
        nsid: Nsid,
        /// Whether it may be memory, whose data is lost, or a disk that a connected host has written to.
        force: bool,
    },
    /// Sets the keys of a host.
    SetHost(Nqn, Patch<Host>),
    /// Takes away a host's keys, and its access to all subsystems and namespaces.
    RemoveHost(Nqn),
    /// Admits a host to one subsystem, or shuts it out.
    SetAccess {
        /// The subsystem.
        subsystem: Nqn,
        /// The host.
        host: Nqn,
        /// Whether it may connect.
        allowed: bool,
    },
}

impl Patch<Namespace> {
    /// Shows it to these hosts, beside those on its list. If it has none, they alone then see it.
    #[must_use]
    pub fn allow(self, hosts: &[Nqn]) -> Self {
        self.with("allow", hosts.to_vec().write())
    }
}

impl Patch<Port> {
    /// Serves these subsystems, beside those that it serves already.
    #[must_use]
    pub fn allow(self, subsystems: &[Nqn]) -> Self {
        self.with("allow", subsystems.to_vec().write())
    }

    /// Removes the ports that cannot listen beside it, as `127.0.0.1:4420` cannot beside
    /// `0.0.0.0:4420`.
    #[must_use]
    pub fn replace(self) -> Self {
        self.with("replace", true.into())
    }
}

impl fmt::Display for Change {
    /// It names the settings, and never shows their values.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SetPort(port, patch) => write!(f, "set port {port} {patch:?}"),
            Self::SetAnaStates(port, _) => write!(f, "set ANA states of port {port}"),
            Self::RemovePort(port) => write!(f, "remove port {port}"),
            Self::SetSubsystem(nqn, patch) => write!(f, "set subsystem {nqn} {patch:?}"),
            Self::RemoveSubsystem { nqn, .. } => write!(f, "remove subsystem {nqn}"),
            Self::SetNamespace { subsystem, patch, .. } => {
                write!(f, "set a namespace of {subsystem} {patch:?}")
            }
            Self::RemoveNamespace { subsystem, nsid, .. } => {
                write!(f, "remove namespace {nsid} of {subsystem}")
            }
            Self::SetHost(host, patch) => write!(f, "set host {host} {patch:?}"),
            Self::RemoveHost(host) => write!(f, "remove host {host}"),
            Self::SetAccess { subsystem, host, allowed } => match allowed {
                true => write!(f, "admit {host} to {subsystem}"),
                false => write!(f, "shut {host} out of {subsystem}"),
            },
        }
    }
}
