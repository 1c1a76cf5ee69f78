//! A task for the server, and where its answer goes.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::disk::Disk;
use super::management::Order;
use crate::api::route::Task;
use crate::api::{Code, Outcome, Refusal};

pub(super) type Reply = oneshot::Sender<Result<Outcome, Refusal>>;

/// Something for [`Server::work`](super::Server::work) to do. It is finished even if whoever asked
/// has gone.
#[derive(Debug)]
pub struct Job(pub(super) Kind);

#[derive(Debug)]
pub(super) enum Kind {
    Request {
        task: Task,
        reply: Reply,
        /// The disk that it adds, if it has already stood aside to wait for that.
        awaited: Option<Arc<Disk>>,
    },
    /// A disk has come or gone.
    FollowDisks,
    /// A host has changed its namespaces.
    Allocate(Order),
}

impl Job {
    /// A reload that nobody waits for.
    pub fn reload() -> Self {
        Self::request(Task::Reload, oneshot::channel().0)
    }

    /// Whether it is a reload, which a service manager may want to be told of.
    pub fn is_reload(&self) -> bool {
        matches!(self.0, Kind::Request { task: Task::Reload, .. })
    }

    fn request(task: Task, reply: Reply) -> Self {
        Self(Kind::Request { task, reply, awaited: None })
    }
}

/// Has the server do `task` in its turn.
pub(super) async fn ask(jobs: &mpsc::Sender<Job>, task: Task) -> Result<Outcome, Refusal> {
    let (reply, outcome) = oneshot::channel();
    _ = jobs.send(Job::request(task, reply)).await;
    outcome.await.map_err(|_| stopping())?
}

pub(super) fn stopping() -> Refusal {
    Code::Stopping.because("the server is stopping")
}
