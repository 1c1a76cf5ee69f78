//! Whether the target that took the unflushed writes is the one that runs now.
//!
//! No controller outlives a restart. So one that was connected before a write was sent, and still
//! answers, shows that the cache which took the write is still there. Connections are numbered in the
//! order that they were made, which lets one number say which of them can show that.

use parking_lot::Mutex;

#[derive(Debug, Default)]
pub(crate) struct Unflushed(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    connections: u64,
    writes: u64,
    /// While any write is unflushed: the connections below this number can vouch for all of them.
    horizon: Option<u64>,
}

/// How far things had come when a command was sent.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    connections: u64,
    writes: u64,
}

impl Unflushed {
    /// Numbers a connection, after its controller has been made.
    pub(crate) fn connected(&self) -> u64 {
        let mut state = self.0.lock();
        state.connections += 1;
        state.connections - 1
    }

    pub(super) fn now(&self) -> Moment {
        let State { connections, writes, .. } = *self.0.lock();
        Moment { connections, writes }
    }

    /// Whether an answer on `connection` would show that no write was lost.
    pub(super) fn can_vouch(&self, connection: u64) -> bool {
        self.0.lock().can_vouch(connection)
    }

    /// Notes a write that was sent at `sent`, and has completed into a volatile cache.
    pub(super) fn wrote(&self, connection: u64, sent: Moment) {
        let mut state = self.0.lock();
        state.writes += 1;
        if state.can_vouch(connection) {
            state.horizon = Some(sent.connections);
        }
    }

    /// Notes any other answer. If its connection can vouch, so can all that were made before `sent`.
    pub(super) fn answered(&self, connection: u64, sent: Moment) {
        let mut state = self.0.lock();
        if state.can_vouch(connection) {
            state.horizon = state.horizon.map(|horizon| horizon.max(sent.connections));
        }
    }

    /// Notes a flush that succeeded, and says whether it reached the cache that took the writes.
    pub(super) fn flushed(&self, connection: u64, sent: Moment) -> bool {
        let mut state = self.0.lock();
        let is_good = state.can_vouch(connection);
        if is_good && state.writes == sent.writes {
            state.horizon = None;
        }
        is_good
    }

    /// Gives up on the writes so far.
    pub(crate) fn forget(&self) {
        self.0.lock().horizon = None;
    }
}

impl State {
    fn can_vouch(&self, connection: u64) -> bool {
        self.horizon.is_none_or(|horizon| connection < horizon)
    }
}
