//! Where the workers' commands meet the keeper's knowledge of who owns the image.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{fmt, io};

use async_trait::async_trait;
use tokio::sync::{Notify, oneshot};

use super::record::{Greeting, MAX_SIZE};
use super::session::Session;
use crate::{Peer, Sharing, Standing, Tenure};

/// Peers that come and go without a word must not fill memory.
const MAX_PEERS: usize = 1024;

/// What the keeper is asked to do.
pub(super) enum Order {
    /// Read the record now.
    Look,
    Greet,
    Measure,
    Store(Vec<u8>, oneshot::Sender<()>),
    Stop,
}

#[derive(Clone)]
pub(super) struct Gate(Arc<Inner>);

struct Inner {
    state: Mutex<State>,
    changed: Notify,
    keeper: Sender<Order>,
}

#[derive(Default)]
struct State {
    /// With the time of its last answer from the cluster. `None` while cut off.
    session: Option<(Arc<Session>, Instant)>,
    is_owner: bool,
    open_until: Option<Instant>,
    tenures: usize,
    waiting: usize,
    size: u64,
    note: Option<Arc<[u8]>>,
    introduction: String,
    /// By address.
    peers: BTreeMap<String, Peer>,
    revision: u64,
}

pub(super) fn cut_off() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "this gateway is cut off from the image")
}

impl Gate {
    pub(super) fn new(keeper: Sender<Order>) -> Self {
        Self(Arc::new(Inner { state: Mutex::default(), changed: Notify::new(), keeper }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `change`, which says whether a target would care.
    fn update(&self, change: impl FnOnce(&mut State) -> bool) {
        let mut state = self.state();
        state.revision += u64::from(change(&mut state));
        drop(state);
        self.0.changed.notify_waiters();
    }

    async fn wait_for<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let changed = self.0.changed.notified();
            if let Some(result) = check(&mut self.state()) {
                return result;
            }
            changed.await;
        }
    }

    pub(super) fn order(&self, order: Order) {
        // Without a keeper the gate is cut off, which whoever waits will see.
        _ = self.0.keeper.send(order);
    }

    /// The session to run I/O in.
    pub(super) fn session(&self) -> io::Result<Arc<Session>> {
        let state = self.state();
        if state.tenures == 0 {
            return Err(io::Error::other("I/O on a shared image needs a tenure"));
        }
        let session = state.session.as_ref().filter(|_| state.is_owner);
        session.map(|(session, _)| Arc::clone(session)).ok_or_else(cut_off)
    }

    pub(super) fn size(&self) -> u64 {
        self.state().size
    }

    pub(super) fn introduction(&self) -> String {
        self.state().introduction.clone()
    }

    /// Whether commands wait, and whether some run.
    pub(super) fn demand(&self) -> (bool, bool) {
        let state = self.state();
        (state.waiting > 0, state.tenures > 0)
    }

    pub(super) fn begin(&self, session: Arc<Session>) {
        self.update(|state| state.session.replace((session, Instant::now())).is_none());
    }

    /// Fails all commands, if `session` is still the current one.
    pub(super) fn end(&self, session: &Session) {
        self.update(|state| {
            let ended = state.session.take_if(|(current, _)| std::ptr::eq(&**current, session));
            if ended.is_some() {
                (state.is_owner, state.open_until) = (false, None);
            }
            ended.is_some()
        });
        session.abandon();
        self.order(Order::Look);
    }

    /// The session, and how long ago it last read the record.
    pub(super) fn current(&self) -> Option<(Arc<Session>, Duration)> {
        self.state().session.clone().map(|(session, heard)| (session, heard.elapsed()))
    }

    /// Records an answer from the cluster.
    pub(super) fn hear(&self, note: Option<&[u8]>) {
        self.update(|state| {
            state.session.iter_mut().for_each(|(_, heard)| *heard = Instant::now());
            let is_new = state.note.as_deref() != note;
            if is_new {
                state.note = note.map(Arc::from);
            }
            is_new
        });
    }

    pub(super) fn set_size(&self, size: u64) {
        self.update(|state| std::mem::replace(&mut state.size, size) != size);
    }

    pub(super) fn open(&self, until: Instant) {
        self.update(|state| {
            if state.session.is_none() {
                return false;
            }
            state.open_until = Some(until);
            !std::mem::replace(&mut state.is_owner, true)
        });
    }

    /// Admits no more commands, and gives the image up if none is left. Says whether it did.
    pub(super) fn close(&self) -> bool {
        let mut is_drained = false;
        self.update(|state| {
            // The requests of a session that has ended may still be on their way.
            (state.open_until, is_drained) = (None, state.tenures == 0 && state.session.is_some());
            is_drained && std::mem::take(&mut state.is_owner)
        });
        is_drained
    }

    /// Notes peers. With `are_all`, others are forgotten.
    pub(super) fn meet(&self, greetings: &[Greeting], are_all: bool) {
        self.update(|state| {
            let mut peers = if are_all { BTreeMap::new() } else { state.peers.clone() };
            for Greeting { client, introduction } in greetings {
                peers.retain(|_, peer| are_all || peer.name != client.gateway);
                if peers.len() < MAX_PEERS {
                    let peer = Peer::new(client.gateway.clone(), introduction.clone());
                    peers.insert(client.address.clone(), peer);
                }
            }
            std::mem::replace(&mut state.peers, peers) != state.peers
        });
    }
}

/// Counts a command as waiting.
struct Waiting<'a>(&'a Gate);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state().waiting -= 1;
    }
}

/// Counts a command as running.
struct Admitted(Gate);

impl Drop for Admitted {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.tenures -= 1;
        if state.tenures == 0 && state.open_until.is_none() {
            self.0.order(Order::Look);
        }
    }
}

#[async_trait]
impl Sharing for Gate {
    fn standing(&self) -> Standing {
        match &*self.state() {
            State { session: None, .. } => Standing::CutOff,
            State { is_owner: true, .. } => Standing::Owner,
            State { .. } => Standing::Standby,
        }
    }

    async fn enter(&self) -> io::Result<Tenure> {
        let mut waiting = None;
        let admitted = self.wait_for(|state| {
            if state.session.is_none() {
                return Some(Err(cut_off()));
            } else if state.open_until.is_some_and(|until| Instant::now() < until) {
                state.tenures += 1;
                return Some(Ok(Tenure::new(Admitted(self.clone()))));
            } else if waiting.is_none() {
                (waiting, state.waiting) = (Some(Waiting(self)), state.waiting + 1);
                if state.waiting == 1 {
                    self.order(Order::Look);
                }
            }
            None
        });
        admitted.await
    }

    fn note(&self) -> Option<Arc<[u8]>> {
        self.state().note.clone()
    }

    async fn store_note(&self, note: Vec<u8>) -> io::Result<()> {
        let session = self.session()?;
        if self.note().is_none() || note.len() > MAX_SIZE / 2 {
            return Err(io::Error::other("the image has no room for that note"));
        }
        let (done, stored) = oneshot::channel();
        self.order(Order::Store(note, done));
        session.unless_abandoned(stored).await
    }

    fn introduce(&self, introduction: String) {
        let before = std::mem::replace(&mut self.state().introduction, introduction.clone());
        if before != introduction {
            self.order(Order::Greet);
        }
    }

    fn peers(&self) -> Vec<Peer> {
        self.state().peers.values().cloned().collect()
    }

    async fn changed(&self, seen: u64) -> u64 {
        self.wait_for(|state| (state.revision != seen).then_some(state.revision)).await
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gate").field(&self.standing()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_that_is_cut_off_never_counts_as_drained() {
        let gate = Gate::new(std::sync::mpsc::channel().0);
        assert_eq!((gate.standing(), gate.demand()), (Standing::CutOff, (false, false)));
        assert!(!gate.close());
    }
}
