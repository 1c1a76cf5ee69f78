//! A task for the server, and where its answer goes.

use tokio::sync::oneshot;

use crate::api::route::Task;
use crate::api::{Outcome, Refusal};

/// Something for [`Server::work`](super::Server::work) to do. It is finished even if whoever asked
/// has gone.
#[derive(Debug)]
pub struct Job {
    pub(super) task: Task,
    pub(super) reply: oneshot::Sender<Result<Outcome, Refusal>>,
}

impl Job {
    /// A reload that nobody waits for.
    pub fn reload() -> Self {
        Self { task: Task::Reload, reply: oneshot::channel().0 }
    }

    /// Whether it is a reload, which a service manager may want to be told of.
    pub fn is_reload(&self) -> bool {
        matches!(self.task, Task::Reload)
    }
}
