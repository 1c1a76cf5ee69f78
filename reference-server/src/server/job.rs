//! What can be asked of the server that changes it.

use nvmeof_target::{Nqn, Nsid};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::edit::Change;
use crate::refusal::Refusal;

/// Once taken on it is finished, even if whoever asked has gone.
pub(crate) struct Job {
    pub(crate) task: Task,
    pub(crate) reply: oneshot::Sender<Result<Outcome, Refusal>>,
}

#[derive(Debug)]
pub(crate) enum Task {
    Reload,
    Change(Change),
    Accept { subsystem: Nqn, nsid: Nsid },
    Disconnect { host: Nqn, subsystem: Option<Nqn> },
}

/// The answer of the API to a task that was done.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// False if all was already as asked.
    pub(crate) changed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) nsid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) disconnected: Option<usize>,
    pub(crate) warnings: Vec<String>,
}

impl Job {
    /// A reload that nobody waits for.
    pub(crate) fn reload() -> Self {
        Self { task: Task::Reload, reply: oneshot::channel().0 }
    }

    pub(crate) fn is_reload(&self) -> bool {
        matches!(self.task, Task::Reload)
    }
}
