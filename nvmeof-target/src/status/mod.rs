//! What a running target is doing: who is connected, what they have moved, and what went wrong.
//!
//! A [`Monitor`] takes a [`Snapshot`] from any thread, without pausing I/O. Counters only rise, so
//! a rate is the difference between two snapshots.

mod fault;
mod latency;
mod meter;
mod snapshot;
mod tallies;

use std::fmt;
use std::sync::{Arc, Weak};

pub use self::fault::Fault;
pub use self::latency::Latency;
pub use self::meter::{Activity, Operation, Transfers};
pub(crate) use self::meter::{Batch, Meter, Meters};
pub use self::snapshot::{
    BufferStatus, ControllerStatus, HostActivity, NamespaceStatus, Outage, OutageKind, Snapshot,
    SubsystemStatus,
};
pub(crate) use self::tallies::Tallies;
pub use crate::port::PortStatus;
use crate::shared::Shared;
use crate::{Nqn, Target};

/// Watches a target. It does not keep the target running.
#[derive(Clone)]
pub struct Monitor(Weak<Shared>);

impl Monitor {
    /// The state of the target now. It is empty once the target has stopped.
    pub fn snapshot(&self) -> Snapshot {
        self.0.upgrade().map(|shared| Snapshot::of(&shared)).unwrap_or_default()
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

impl Target {
    /// A handle that reports on this target.
    pub fn monitor(&self) -> Monitor {
        Monitor(Arc::downgrade(&self.shared))
    }

    /// Closes the controllers that `host` has on `subsystem`, or on all subsystems and discovery,
    /// and says how many there were. The host may connect again for as long as it is allowed.
    pub fn disconnect(&self, host: &Nqn, subsystem: Option<&Nqn>) -> usize {
        let subsystems = self.shared.topology.get();
        let chosen =
            subsystems.subsystems.values().cloned().chain(self.shared.discovery_subsystems());
        let chosen = chosen.filter(|it| subsystem.is_none_or(|nqn| it.nqn == *nqn));
        let mut controllers: Vec<_> = chosen.flat_map(|it| it.controllers()).collect();
        controllers.retain(|controller| controller.host.nqn == *host);
        for controller in &controllers {
            tracing::info!("disconnecting {controller}: that was asked for");
            controller.close();
        }
        controllers.len()
    }
}
