//! How far a target is with a handover, and what that has to wait for.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use nvmeof_io::Parcel;
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::queue::QueueHandle;

#[derive(Default)]
pub(crate) struct Handover {
    pub(crate) stage: watch::Sender<Stage>,
    /// Each connection subscribes to this until its host has connected and authenticated.
    pub(crate) connecting: watch::Sender<()>,
    /// All that can reach a disk without an open connection subscribes to this meanwhile.
    pub(crate) lingering: watch::Sender<()>,
    /// How long the processes before this one have served.
    pub(crate) earlier_uptime: Mutex<Duration>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Stage {
    #[default]
    Serving,
    /// It is about to hand over. New connections wait in the kernel.
    Leaving,
    /// It is about to take over, and changes nothing that lasts.
    Standby,
    /// The disks, the ports and the state directory are another process's.
    Gone,
}

impl Handover {
    pub(crate) fn stage(&self) -> Stage {
        *self.stage.borrow()
    }
}

/// Asks a queue to stop where another process could go on with it.
#[derive(Clone)]
pub(crate) struct Pause {
    pub(crate) replies: mpsc::UnboundedSender<io::Result<Paused>>,
    /// When to give up on the commands that have begun.
    pub(crate) deadline: Instant,
    pub(crate) verdict: Verdict,
}

/// A queue that does nothing until the verdict.
pub(crate) struct Paused {
    pub(crate) handle: Arc<QueueHandle>,
    /// `None` if its fabric cannot hand it over.
    pub(crate) parcel: Option<Parcel>,
}

/// Whether the new process has taken over. Dropping the sender says that it has not.
#[derive(Clone)]
pub(crate) struct Verdict(watch::Receiver<bool>);

impl Verdict {
    pub(crate) fn new() -> (watch::Sender<bool>, Self) {
        let (sender, receiver) = watch::channel(false);
        (sender, Self(receiver))
    }

    pub(crate) async fn is_taken_over(&mut self) -> bool {
        self.0.wait_for(|it| *it).await.is_ok()
    }
}
