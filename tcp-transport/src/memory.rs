//! The memory outside the pool that the connections of one worker share.
//!
//! A connection can always work in a few small buffers. Whatever more makes it fast, or lets it read
//! past commands that wait, needs a permit.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use nvmeof_transport::{Permit, Quota, Worker};
use parking_lot::Mutex;

const LIMIT: usize = 32 << 20;

/// What one connection may have of the shared memory.
pub(crate) struct Memory {
    pub(crate) shared: Arc<Shared>,
    pub(crate) peer: Peer,
}

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Peer {
    /// A host that gets none of the shared memory.
    Unauthenticated,
    /// A host that shares half of it with others like it, so that they cannot slow active ones.
    Authenticated,
    /// A host that has moved data.
    Active,
    /// A host chooses its own connections, so they are not counted.
    Target,
}

#[derive(Debug)]
pub(crate) struct Shared {
    all: Quota,
    not_yet_active: Quota,
    /// The right to exceed the limit, which one connection of each of those two has at a time.
    overcommit: [Quota; 2],
    /// For the in-capsule data of active hosts. A rate limit can keep that waiting for long, so it
    /// leaves half of what it finds to the input buffers of other connections.
    set_aside: Quota,
    /// Small and large staging buffers that nobody uses.
    pub(crate) free: [Mutex<Vec<Vec<u8>>>; 2],
}

/// What connections share that have no worker: a host's, and those that `establish` makes. They go
/// by the thread that opens them, so that threads do not contend.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedByThread(Arc<Mutex<HashMap<ThreadId, Weak<Shared>>>>);

impl Memory {
    #[inline]
    pub(crate) fn try_acquire(&self, bytes: usize) -> Option<Permit> {
        match self.peer {
            Peer::Unauthenticated | Peer::Target => None,
            Peer::Authenticated => self.shared.not_yet_active.try_acquire(bytes),
            Peer::Active => self.shared.all.try_acquire(bytes),
        }
    }

    pub(crate) fn try_set_aside(&self, bytes: usize) -> Option<Permit> {
        match self.peer {
            Peer::Active => self.shared.set_aside.try_acquire(bytes),
            _ => self.try_acquire(bytes),
        }
    }

    pub(crate) fn overcommit(&self) -> &Quota {
        &self.shared.overcommit[usize::from(self.peer == Peer::Active)]
    }

    pub(crate) fn is_scarce(&self) -> bool {
        self.shared.all.held() > LIMIT / 2
    }
}

impl Shared {
    pub(crate) fn of(worker: &Worker) -> Arc<Self> {
        Arc::clone(&*worker.local(Self::new))
    }

    pub(crate) fn new() -> Arc<Self> {
        let (all, overcommit) = (Quota::new(LIMIT), [1, 1].map(Quota::new));
        let not_yet_active = all.child(LIMIT / 2);
        let set_aside = all.child(LIMIT);
        Arc::new(Self { all, not_yet_active, overcommit, set_aside, free: Default::default() })
    }
}

impl SharedByThread {
    pub(crate) fn get(&self) -> Arc<Shared> {
        let (mut all, id) = (self.0.lock(), thread::current().id());
        all.retain(|_, shared| shared.strong_count() > 0);
        all.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let shared = Shared::new();
            all.insert(id, Arc::downgrade(&shared));
            shared
        })
    }
}
