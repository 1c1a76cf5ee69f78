//! Sending a command down the best path, and again if that is safe.

mod fence;
mod table;
mod unflushed;

use std::pin::pin;
use std::sync::Arc;

use nvme_proto::Status;
use nvme_proto::identify::WriteCache;
use nvme_proto::log::AnaState;
use nvmeof_transport::Buffer;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

pub use self::table::PathState;
pub(crate) use self::table::{Link, PathTable};
use crate::operation::{Effect, Operation};
use crate::queue::Failure;
use crate::{Error, MultipathOptions};

#[derive(Debug)]
pub(crate) struct Router {
    pub(crate) table: Arc<PathTable>,
    options: MultipathOptions,
    /// The tasks that keep the paths connected, which end when this is dropped.
    _reconnect_tasks: JoinSet<()>,
}

impl Router {
    pub(crate) fn new(
        table: Arc<PathTable>,
        options: &MultipathOptions,
        reconnect_tasks: JoinSet<()>,
    ) -> Self {
        Self { table, options: options.clone(), _reconnect_tasks: reconnect_tasks }
    }

    pub(crate) async fn run(&self, operation: Operation<'_>) -> Result<Buffer, Error> {
        let mut last_error = None;
        if let Some(link) = self.table.choose() {
            match self.attempt(&link, operation).await {
                Ok(data) => return Ok(data),
                Err(failure) => last_error = Some(self.recover(&link, operation, failure).await?),
            }
        }
        let mut deadline = pin!(sleep(self.options.failover_timeout));
        loop {
            let path = tokio::select! {
                biased;
                path = self.table.wait_for_path() => path,
                () = &mut deadline => None,
            };
            let Some(link) = path else { break };
            match self.attempt(&link, operation).await {
                Ok(data) => return Ok(data),
                Err(failure) => last_error = Some(self.recover(&link, operation, failure).await?),
            }
            if Instant::now() >= deadline.deadline() {
                break;
            }
        }
        let cause = last_error.or_else(|| self.table.path_error()).unwrap_or(Error::Closed);
        Err(Error::NoPath(Box::new(cause)))
    }

    async fn attempt(&self, link: &Link, operation: Operation<'_>) -> Result<Buffer, Failure> {
        let has_cache = link.queue.controller().identity().vwc.contains(WriteCache::PRESENT);
        let is_cached = has_cache && operation.needs_flush();
        if !is_cached && !operation.is_flush() {
            return operation.attempt(&link.queue).await;
        }
        let (unflushed, sent) = (&self.table.unflushed, self.table.unflushed.now());
        let data = operation.attempt(&link.queue).await?;
        if is_cached {
            unflushed.wrote(link.connection, sent);
        } else if !unflushed.flushed(link.connection, sent) {
            self.table.ask_older_paths(link.connection).await;
            if !unflushed.flushed(link.connection, sent) {
                return Err(Error::WritesLost.into());
            }
        }
        Ok(data)
    }

    /// Prepares for another attempt and gives the failure back, or fails if there must be none.
    async fn recover(
        &self,
        Link { index, queue, .. }: &Link,
        operation: Operation<'_>,
        failure: Failure,
    ) -> Result<Error, Error> {
        let effect = operation.effect();
        match failure {
            Failure::Final(error @ Error::Status(status)) if status.is_path_error() => {
                let state = reported_state(status);
                self.table.request_scan(*index, state.unwrap_or(AnaState::INACCESSIBLE));
                // Only the ANA statuses promise that the command did nothing.
                let is_safe = state.is_some() || effect != Effect::Once;
                if is_safe && !status.do_not_retry() { Ok(error) } else { Err(error) }
            }
            Failure::Final(error) => Err(error),
            Failure::Unanswered(error) if effect != Effect::None => {
                fence::wait(queue.controller(), &self.table, &self.options).await;
                match effect {
                    Effect::Once => Err(Error::OutcomeUnknown(Box::new(error))),
                    _ => Ok(error),
                }
            }
            Failure::Unanswered(error) | Failure::Unsent(error) => Ok(error),
        }
    }
}

fn reported_state(status: Status) -> Option<AnaState> {
    [AnaState::INACCESSIBLE, AnaState::PERSISTENT_LOSS, AnaState::CHANGE]
        .into_iter()
        .find(|state| state.path_error() == Some(status.code()))
}
