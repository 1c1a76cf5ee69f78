//! Handing all that is served over to another process, and taking it over there.

mod channel;
mod hand_over;
mod predecessor;
mod take_over;

use std::sync::Arc;
use std::time::Duration;

use nvmeof_backends::Backend;

pub use self::predecessor::{Predecessor, refuse};
use super::Control;
use crate::model::handover::Stage;
use crate::model::namespace::Export;
use crate::model::{Topology, saved};
use crate::{Error, Nqn};

/// The format of the state that this release hands over. Every later release reads it.
pub const FORMAT: u32 = 1;

/// What a handover has meant for hosts.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How many connections go on in the new process.
    pub connections: usize,
    /// How many controllers have ended instead, such as those on RDMA. Their hosts connect again.
    pub disconnected: usize,
    /// How many more have ended because the new configuration has changed their port, or no longer
    /// admits their host.
    pub excluded: usize,
    /// The time for which no new command was started.
    pub pause: Duration,
}

fn failed(cause: impl ToString) -> Error {
    Error::Handover(cause.to_string())
}

/// Every configured namespace, with its subsystem and whether it is hidden.
fn exports(topology: &Topology) -> Vec<(Nqn, Arc<Export>, bool)> {
    let mut all = Vec::new();
    for (nqn, subsystem) in &topology.subsystems {
        let layout = subsystem.layout.load_full();
        for (exports, is_hidden) in [(&layout.exports, false), (&layout.hidden, true)] {
            all.extend(exports.values().map(|it| (nqn.clone(), Arc::clone(it), is_hidden)));
        }
    }
    all
}

fn outline(topology: &Topology) -> Vec<saved::Namespace> {
    exports(topology).iter().map(|(nqn, it, is_hidden)| it.outline(nqn, *is_hidden)).collect()
}

impl Control {
    fn backends(&self) -> impl Iterator<Item = Arc<dyn Backend>> + use<> {
        let all = exports(&self.target.topology.load_full()).into_iter();
        all.map(|(_, export, _)| Arc::clone(export.namespace.backend()))
    }

    /// Drops all that is now another process's, with no flush and no word to any host.
    async fn let_go(&mut self) {
        self.target.handover.stage.send_replace(Stage::Gone);
        for tasks in [&mut self.disk_watcher, &mut self.followers] {
            tasks.shutdown().await;
        }
        self.ports.close_all_but(&[]).await;
        self.target.discovery_subsystems().for_each(|subsystem| subsystem.remove());
        for subsystem in self.target.topology.swap(Arc::default()).subsystems.values() {
            subsystem.remove();
            subsystem.layout.store(Arc::new(subsystem.layout.load().without_exports()));
        }
        self.disks.forget();
        self.config = Default::default();
    }
}
