//! The state of every path, which commands choose from.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use nvme_proto::log::AnaState;
use nvme_proto::register::Property;
use nvmeof_transport::Address;
use tokio::sync::{Notify, watch};

use super::unflushed::Unflushed;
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

/// A path's connection.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub(crate) index: usize,
    /// Its number in [`Unflushed`].
    pub(crate) connection: u64,
    pub(crate) queue: IoQueue,
}

#[derive(Debug)]
struct Row {
    address: Address,
    state: PathState,
    link: Option<Link>,
    /// How often it has been connected.
    connections: u64,
}

#[derive(Debug)]
pub(crate) struct PathTable {
    rows: watch::Sender<Vec<Row>>,
    /// For each path, a request to read its ANA state again.
    scan_requests: Vec<Notify>,
    /// The disk's size at the latest scan.
    blocks: AtomicU64,
    pub(crate) unflushed: Unflushed,
}

impl PathTable {
    pub(crate) fn new(addresses: impl Iterator<Item = Address>) -> Self {
        let state = PathState::Reconnecting(Error::Closed);
        let row = |address| Row { address, state: state.clone(), link: None, connections: 0 };
        let rows: Vec<_> = addresses.map(row).collect();
        Self {
            scan_requests: rows.iter().map(|_| Notify::new()).collect(),
            rows: watch::Sender::new(rows),
            blocks: AtomicU64::new(0),
            unflushed: Unflushed::default(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.scan_requests.len()
    }

    pub(crate) fn states(&self) -> Vec<(Address, PathState)> {
        self.rows.borrow().iter().map(|row| (row.address, row.state.clone())).collect()
    }

    pub(crate) fn blocks(&self) -> u64 {
        self.blocks.load(Relaxed)
    }

    pub(crate) fn reconnections(&self) -> u64 {
        self.rows.borrow().iter().map(|row| row.connections.saturating_sub(1)).sum()
    }

    /// Ends at the first change after this call.
    pub(crate) fn changed(&self) -> impl Future<Output = ()> + Send + use<> {
        let mut changes = self.rows.subscribe();
        async move { _ = changes.changed().await }
    }

    /// Records what a scan has found, unless the path has been retired.
    pub(crate) fn set_connected(&self, link: &Link, state: AnaState, blocks: u64) {
        self.change(link.index, |row| {
            row.connections += u64::from(row.link.is_none());
            row.address = link.queue.controller().address();
            (row.state, row.link) = (PathState::Connected(state), Some(link.clone()));
            // A path that cannot reach the disk may not know its size either.
            if state.path_error().is_none() || self.blocks() == 0 {
                self.blocks.store(blocks, Relaxed);
            }
        });
    }

    /// Records why a path is not connected, unless it has been retired.
    pub(crate) fn set_lost(&self, index: usize, state: PathState) {
        self.change(index, |row| (row.state, row.link) = (state, None));
    }

    fn change(&self, index: usize, change: impl FnOnce(&mut Row)) {
        self.rows.send_modify(|rows| {
            if !rows[index].is_retired() {
                change(&mut rows[index]);
            }
        });
    }

    /// Has older paths show that `connection` leads to the target that took the unflushed writes, if
    /// it does and one of them still answers.
    pub(crate) async fn ask_older_paths(&self, connection: u64) {
        for link in self.links() {
            if self.unflushed.can_vouch(connection) {
                return;
            }
            let sent = self.unflushed.now();
            if self.unflushed.can_vouch(link.connection)
                && link.queue.controller().property(Property::CSTS).await.is_ok()
            {
                self.unflushed.answered(link.connection, sent);
            }
        }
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
                queues.extend(row.link.take().map(|link| link.queue));
            }
        });
        queues
    }

    /// The controllers that are connected, whatever their ANA states.
    pub(crate) fn controllers(&self) -> Vec<Controller> {
        self.links().iter().map(|link| link.queue.controller().clone()).collect()
    }

    fn links(&self) -> Vec<Link> {
        self.rows.borrow().iter().filter_map(Row::live_link).cloned().collect()
    }

    /// The best path that can take a command now.
    pub(crate) fn choose(&self) -> Option<Link> {
        let rows = self.rows.borrow();
        [AnaState::OPTIMIZED, AnaState::NON_OPTIMIZED].into_iter().find_map(|wanted| {
            let is_wanted =
                |row: &&Row| matches!(row.state, PathState::Connected(state) if state == wanted);
            rows.iter().filter(is_wanted).find_map(Row::live_link).cloned()
        })
    }

    /// Waits for a path that can take a command, unless there will never be one.
    pub(crate) async fn wait_for_path(&self) -> Option<Link> {
        self.wait_for(Self::choose).await
    }

    /// Waits until `find` finds something, or every path is retired.
    pub(crate) async fn wait_for<T>(&self, find: impl Fn(&Self) -> Option<T>) -> Option<T> {
        let mut changes = self.rows.subscribe();
        loop {
            let found = find(self);
            if found.is_some() || self.rows.borrow().iter().all(Row::is_retired) {
                return found;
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
    fn live_link(&self) -> Option<&Link> {
        self.link.as_ref().filter(|link| link.queue.controller().association().cause().is_none())
    }

    fn is_retired(&self) -> bool {
        matches!(self.state, PathState::Retired(_))
    }
}
