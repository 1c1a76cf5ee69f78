//! The fate that the queues of one controller share.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Error;

/// Ends all the queues of a controller when one fails, so that the target stops their writes too.
#[derive(Clone, Debug, Default)]
pub(crate) struct Association(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    cause: Option<Error>,
    is_shutting_down: bool,
    watchers: Vec<oneshot::Sender<Error>>,
}

impl Association {
    /// Ends it. Only the first cause is kept.
    pub(crate) fn end(&self, cause: Error) {
        let State { cause: first, watchers, .. } = &mut *self.0.lock();
        let first = first.get_or_insert(cause);
        for watcher in watchers.drain(..) {
            _ = watcher.send(first.clone());
        }
    }

    /// Says that a shutdown or a reset has begun. The target may now close I/O queues, and the
    /// admin queue has to outlive them.
    pub(crate) fn begin_shutdown(&self) {
        self.0.lock().is_shutting_down = true;
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.0.lock().is_shutting_down
    }

    /// Why it ended, if it has.
    pub(crate) fn cause(&self) -> Option<Error> {
        self.0.lock().cause.clone()
    }

    /// A channel that gives the cause. Polling it takes no lock.
    pub(crate) fn watch(&self) -> oneshot::Receiver<Error> {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.0.lock();
        state.watchers.retain(|watcher| !watcher.is_closed());
        match &state.cause {
            Some(cause) => _ = sender.send(cause.clone()),
            None => state.watchers.push(sender),
        }
        receiver
    }

    pub(crate) async fn ended(&self) -> Error {
        self.watch().await.unwrap_or(Error::Closed)
    }
}
