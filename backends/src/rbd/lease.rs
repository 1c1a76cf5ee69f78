//! Where the workers' commands meet the supervisor's knowledge of who owns the image.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};
use std::{fmt, io};

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, oneshot};

use super::record::{Client, MAX_SIZE, Notification, Stance};
use super::register::Settings;
use super::session::Session;
use crate::{Agreement, Peer, Sharing, Standing, Tenure, Terms};

/// Peers that come and go without a word must not fill memory.
const MAX_PEERS: usize = 1024;

/// What the supervisor is asked to do.
pub(super) enum Order {
    /// Read the record now.
    Refresh,
    Notify,
    Store(Vec<u8>, oneshot::Sender<()>),
    Stop,
}

#[derive(Clone)]
pub(super) struct Lease(Arc<Inner>);

struct Inner {
    state: Mutex<State>,
    changed: Notify,
    supervisor: Sender<Order>,
    /// Names the image in the log.
    label: String,
    gateway: String,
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
    peers: BTreeMap<String, Notification>,
    revision: u64,
    /// Why all I/O fails for good.
    failure: Option<String>,
    has_shrunk: bool,
    /// Whether this gateway runs in two processes. Each then takes the image only for a command.
    is_in_handover: bool,
    /// Whether this gateway has had its chance to take its share of the images, in any process.
    has_share: bool,
    /// Why this gateway cannot have librbd's lock for now.
    obstacle: Option<String>,
    terms: Option<Arc<Terms>>,
    /// What `terms` have come to, or the objection to them. `None` while they are pending.
    verdict: Option<Result<Settings, String>>,
    /// The reads that had ended by then were of data that was there, and ours.
    confirmed: Option<Instant>,
}

impl State {
    fn refusal(&self) -> Option<&String> {
        self.verdict.as_ref().and_then(|it| it.as_ref().err()).or(self.obstacle.as_ref())
    }

    fn may_serve(&self) -> bool {
        self.refusal().is_none() && (self.terms.is_none() || self.verdict.is_some())
    }

    fn lost(&self) -> io::Error {
        // A path error would make hosts wait for ever, and no other gateway would do better.
        if self.failure.is_some() { io::Error::other("the image has failed") } else { cut_off() }
    }
}

pub(super) fn cut_off() -> io::Error {
    io::Error::new(io::ErrorKind::NotConnected, "this gateway is cut off from the image")
}

impl Lease {
    pub(super) fn new(supervisor: Sender<Order>, label: String, gateway: String) -> Self {
        let (state, changed) = (Mutex::default(), Notify::new());
        Self(Arc::new(Inner { state, changed, supervisor, label, gateway }))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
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
        // Without a supervisor the lease is cut off, which whoever waits will see.
        _ = self.0.supervisor.send(order);
    }

    /// The session to run I/O in.
    pub(super) fn session(&self) -> io::Result<Arc<Session>> {
        let state = self.state();
        if state.tenures == 0 {
            return Err(io::Error::other("I/O on a shared image needs a tenure"));
        }
        let session = state.session.as_ref().filter(|_| state.is_owner && state.failure.is_none());
        session.map(|(session, _)| Arc::clone(session)).ok_or_else(|| state.lost())
    }

    /// The error for I/O whose session has ended.
    pub(super) fn lost(&self) -> io::Error {
        self.state().lost()
    }

    /// Waits until the supervisor has asked Ceph about the image, from now on and in `session`.
    pub(super) async fn confirm(&self, session: &Session) -> io::Result<()> {
        let now = Some(Instant::now());
        self.order(Order::Refresh);
        let confirmed = self.wait_for(|state| match &state.session {
            Some((current, _)) if std::ptr::eq(&**current, session) => {
                (state.confirmed > now).then_some(Ok(()))
            }
            _ => Some(Err(state.lost())),
        });
        confirmed.await
    }

    pub(super) fn set_confirmed(&self, asked: Instant) {
        self.update(|state| {
            state.confirmed = Some(asked);
            false
        });
    }

    /// Fails all I/O for good, and returns the error for it. Only the first cause counts.
    pub(super) fn fail(&self, cause: &str) -> io::Error {
        let message = format!(
            "rbd:{} has failed, since {cause}; to serve what has that name, remove the namespace \
             and add it again",
            self.0.label
        );
        let mut is_first = false;
        self.update(|state| {
            is_first = state.failure.is_none();
            state.failure.get_or_insert_with(|| message.clone());
            is_first
        });
        if is_first {
            tracing::error!("{message}");
        }
        self.current().inspect(|(session, _)| self.end(session));
        self.lost()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state().failure.is_some()
    }

    pub(super) fn is_in_handover(&self) -> bool {
        self.state().is_in_handover
    }

    pub(super) fn set_in_handover(&self, is_in_handover: bool) {
        let mut state = self.state();
        (state.is_in_handover, state.has_share) = (is_in_handover, true);
        self.order(Order::Refresh);
    }

    /// Is true once after a start, and never after a handover, which moves no image between gateways.
    pub(super) fn take_share(&self) -> bool {
        !std::mem::replace(&mut self.state().has_share, true)
    }

    /// This gateway's other process, during a handover.
    pub(super) fn other_process(&self) -> Option<Client> {
        let state = self.state();
        let mut clients = state.peers.values().map(|it| &it.client);
        clients.find(|it| state.is_in_handover && it.gateway == self.0.gateway).cloned()
    }

    pub(super) fn has_shrunk(&self) -> bool {
        self.state().has_shrunk
    }

    /// Why this gateway does not serve the image, unless that is for lack of a connection.
    pub(super) fn failure(&self) -> Option<String> {
        let state = self.state();
        let refusal = |cause| format!("rbd:{} is not served here: {cause}", self.0.label);
        state.failure.clone().or_else(|| state.refusal().map(refusal))
    }

    /// Runs `change`, and logs what it does to the reason for not serving.
    fn reconsider(&self, change: impl FnOnce(&mut State) -> bool) {
        let before = self.failure();
        self.update(change);
        match self.failure() {
            after if after == before || self.has_failed() => {}
            Some(message) => tracing::error!("{message}"),
            None => tracing::info!("rbd:{} is served again", self.0.label),
        }
    }

    pub(super) fn set_obstacle(&self, obstacle: Option<String>) {
        self.reconsider(|state| std::mem::replace(&mut state.obstacle, obstacle) != state.obstacle);
    }

    pub(super) fn terms(&self) -> Option<Arc<Terms>> {
        self.state().terms.clone()
    }

    /// Records the verdict on `terms`, unless others have been proposed since.
    pub(super) fn settle(&self, terms: &Terms, verdict: Result<Settings, String>) {
        self.reconsider(|state| {
            state.terms.as_deref() == Some(terms) && state.verdict.replace(verdict) != state.verdict
        });
    }

    pub(super) fn stance(&self) -> Stance {
        match &*self.state() {
            state if state.refusal().is_some() => Stance::Refused,
            State { verdict: Some(Ok(settings)), .. } => Stance::Agreed(settings.clone()),
            State { terms: None, .. } => Stance::Idle,
            State { .. } => Stance::Pending,
        }
    }

    pub(super) fn may_serve(&self) -> bool {
        self.state().may_serve()
    }

    pub(super) fn notifications(&self) -> Vec<Notification> {
        self.state().peers.values().cloned().collect()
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
        self.update(|state| {
            state.failure.is_none() && state.session.replace((session, Instant::now())).is_none()
        });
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
        self.order(Order::Refresh);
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

    /// Takes in the size that `measure` finds, and fails the image if that is smaller.
    pub(super) fn measure(&self, measure: impl FnOnce() -> io::Result<u64>) -> io::Result<()> {
        // In this order, since another thread may see the image grow meanwhile.
        let (before, size) = (self.size(), measure()?);
        if size < before {
            self.state().has_shrunk = true;
            return Err(self.fail(&format!("it shrank from {before} to {size} bytes")));
        }
        self.update(|state| size > state.size && std::mem::replace(&mut state.size, size) != size);
        Ok(())
    }

    pub(super) fn extend(&self, until: Instant) {
        self.update(|state| {
            if state.session.is_none() {
                return false;
            }
            state.open_until = Some(until);
            !std::mem::replace(&mut state.is_owner, true)
        });
    }

    /// Admits no more commands, and gives the image up if none is left. Says whether it did.
    pub(super) fn drain(&self) -> bool {
        let mut is_drained = false;
        self.update(|state| {
            // The requests of a session that has ended may still be on their way.
            (state.open_until, is_drained) = (None, state.tenures == 0 && state.session.is_some());
            is_drained && std::mem::take(&mut state.is_owner)
        });
        is_drained
    }

    /// Notes peers. With `are_all`, others are forgotten.
    pub(super) fn meet(&self, notifications: &[Notification], are_all: bool) {
        self.update(|state| {
            let mut peers = if are_all { BTreeMap::new() } else { state.peers.clone() };
            for notification in notifications {
                peers.retain(|_, peer| {
                    are_all || peer.client.gateway != notification.client.gateway
                });
                if peers.len() < MAX_PEERS {
                    peers.insert(notification.client.address.clone(), notification.clone());
                }
            }
            std::mem::replace(&mut state.peers, peers) != state.peers
        });
    }
}

/// Counts a command as waiting.
struct Waiting<'a>(&'a Lease);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state().waiting -= 1;
    }
}

/// Counts a command as running.
struct Admitted(Lease);

impl Drop for Admitted {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.tenures -= 1;
        if state.tenures == 0 && state.open_until.is_none() {
            self.0.order(Order::Refresh);
        }
    }
}

#[async_trait]
impl Sharing for Lease {
    fn standing(&self) -> Standing {
        match &*self.state() {
            // Hosts have to send their commands, to learn that they fail.
            State { failure: Some(_), .. } => Standing::Standby,
            state if state.session.is_none() || state.refusal().is_some() => Standing::CutOff,
            State { is_owner: true, .. } => Standing::Owner,
            State { .. } => Standing::Standby,
        }
    }

    async fn enter(&self) -> io::Result<Tenure> {
        let mut waiting = None;
        let admitted = self.wait_for(|state| {
            let is_open = state.open_until.is_some_and(|until| Instant::now() < until);
            // A failed image lets commands in, so that their I/O fails as that of any other disk.
            if state.failure.is_some() || (is_open && state.may_serve()) {
                state.tenures += 1;
                return Some(Ok(Tenure::new(Admitted(self.clone()))));
            } else if state.session.is_none() || state.refusal().is_some() {
                return Some(Err(cut_off()));
            } else if waiting.is_none() {
                (waiting, state.waiting) = (Some(Waiting(self)), state.waiting + 1);
                if state.waiting == 1 {
                    self.order(Order::Refresh);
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

    fn propose(&self, terms: Terms) {
        self.update(|state| {
            let is_new = state.terms.as_deref() != Some(&terms);
            if is_new {
                (state.terms, state.verdict) = (Some(Arc::new(terms)), None);
            }
            is_new
        });
        self.order(Order::Refresh);
    }

    fn agreement(&self) -> Agreement {
        let state = self.state();
        match state.verdict {
            None if state.session.is_none() => Agreement::Refused,
            None => Agreement::Pending,
            Some(Ok(_)) => Agreement::Reached,
            Some(Err(_)) => Agreement::Refused,
        }
    }

    fn introduce(&self, introduction: String) {
        let before = std::mem::replace(&mut self.state().introduction, introduction.clone());
        if before != introduction {
            self.order(Order::Notify);
        }
    }

    fn peers(&self) -> Vec<Peer> {
        let others =
            self.notifications().into_iter().filter(|it| it.client.gateway != self.0.gateway);
        others.map(|it| Peer::new(it.client.gateway, it.introduction)).collect()
    }

    async fn changed(&self, seen: u64) -> u64 {
        self.wait_for(|state| (state.revision != seen).then_some(state.revision)).await
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.standing()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateway_that_is_cut_off_never_counts_as_drained() {
        let lease = Lease::new(std::sync::mpsc::channel().0, String::new(), String::new());
        assert_eq!((lease.standing(), lease.demand()), (Standing::CutOff, (false, false)));
        assert!(!lease.drain());
    }
}
