//! A task for the server, and where its answer goes.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::disk::Disk;
use crate::api::route::Task;
use crate::api::{Outcome, Refusal};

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

    pub(super) fn request(task: Task, reply: Reply) -> Self {
        Self(Kind::Request { task, reply, awaited: None })
    }
}
