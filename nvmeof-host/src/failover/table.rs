//! The state of every path, which commands choose from.

use nvme_proto::log::AnaState;
use nvmeof_transport::Address;
use tokio::sync::{Notify, watch};

use crate::{Controller, Error, IoQueue};

/// The state of one path of a [`Multipath`](crate::Multipath).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PathState {
    /// Connected. A controller that does not report ANA counts as optimized.
    Connected(AnaState),
    /// Not connected, for this reason, and being tried again.
    Reconnecting(Error),
    /// Given up for good: the target refused with Do Not Retry, or the host has shut down.
    Retired(Error),
}

#[derive(Debug)]
struct Row {
    address: Address,
    state: PathState,
    queue: Option<IoQueue>,
}

#[derive(Debug)]
pub(crate) struct PathTable {
    rows: watch::Sender<Vec<Row>>,
    /// For each path, a request to read its ANA state again.
    scan_requests: Vec<Notify>,
}

impl PathTable {
    pub(crate) fn new(addresses: &[Address]) -> Self {
        let row =
            |&address| Row { address, state: PathState::Reconnecting(Error::Closed), queue: None };
        Self {
            rows: watch::Sender::new(addresses.iter().map(row).collect()),
            scan_requests: addresses.iter().map(|_| Notify::new()).collect(),
        }
    }

    pub(crate) fn states(&self) -> Vec<(Address, PathState)> {
        self.rows.borrow().iter().map(|row| (row.address, row.state.clone())).collect()
    }

    /// Records a path's state, unless it has been retired.
    pub(crate) fn set(&self, index: usize, state: PathState, queue: Option<IoQueue>) {
        self.rows.send_modify(|rows| {
            if !rows[index].is_retired() {
                rows[index] = Row { address: rows[index].address, state, queue };
            }
        });
    }

    pub(crate) fn is_retired(&self, index: usize) -> bool {
        self.rows.borrow()[index].is_retired()
    }

    /// Takes a path out of use until its ANA state has been read again.
    pub(crate) fn request_scan(&self, index: usize, presumed: AnaState) {
        self.rows.send_modify(|rows| {
            if let PathState::Connected(state) = &mut rows[index].state {
                *state = presumed;
            }
        });
        self.scan_requests[index].notify_one();
    }

    pub(crate) async fn scan_requested(&self, index: usize) {
        self.scan_requests[index].notified().await;
    }

    /// Retires every path, and returns the queues of those that were connected.
    pub(crate) fn close(&self) -> Vec<IoQueue> {
        let mut queues = Vec::new();
        self.rows.send_modify(|rows| {
            for row in rows {
                row.state = PathState::Retired(Error::Closed);
                queues.extend(row.queue.take());
            }
        });
        queues
    }

    /// The controllers that are connected, whatever their ANA states.
    pub(crate) fn controllers(&self) -> Vec<Controller> {
        let rows = self.rows.borrow();
        let all = rows.iter().filter_map(|row| row.queue.as_ref()).map(IoQueue::controller);
        all.filter(|controller| controller.association().cause().is_none()).cloned().collect()
    }

    /// The best path that can take a command now.
    pub(crate) fn choose(&self) -> Option<(usize, IoQueue)> {
        let rows = self.rows.borrow();
        [AnaState::OPTIMIZED, AnaState::NON_OPTIMIZED].into_iter().find_map(|wanted| {
            rows.iter().enumerate().find_map(|(index, row)| {
                let queue = row.queue.as_ref()?;
                let is_wanted = matches!(row.state, PathState::Connected(state) if state == wanted);
                (is_wanted && queue.controller().association().cause().is_none())
                    .then(|| (index, queue.clone()))
            })
        })
    }

    /// Waits for a path that can take a command, unless there will never be one.
    pub(crate) async fn wait_for_path(&self) -> Option<(usize, IoQueue)> {
        let mut changes = self.rows.subscribe();
        loop {
            let path = self.choose();
            if path.is_some() || self.rows.borrow().iter().all(Row::is_retired) {
                return path;
            }
            changes.changed().await.ok()?;
        }
    }

    /// Why the first path cannot be used.
    pub(crate) fn path_error(&self) -> Option<Error> {
        self.rows.borrow().iter().find_map(|row| match &row.state {
            PathState::Connected(state) => state.path_error().map(Error::Status),
            PathState::Reconnecting(error) | PathState::Retired(error) => Some(error.clone()),
        })
    }
}

impl Row {
    fn is_retired(&self) -> bool {
        matches!(self.state, PathState::Retired(_))
    }
}
