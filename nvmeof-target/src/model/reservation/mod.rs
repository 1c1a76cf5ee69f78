//! A namespace's reservations, as all workers share them.

mod rules;
mod shared;
mod store;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use arc_swap::ArcSwap;
use nvme_proto::Status;
use nvme_proto::log::ReservationNotificationType;
use nvme_proto::nvm::PersistChange;
use nvmeof_backends::Sharing;
use nvmeof_fabrics::HostId;
use nvmeof_io::Parcel;
use parking_lot::Mutex;

pub(crate) use self::rules::{Action, Intent, Notices, ReservationHost, State};
use self::shared::{News, SharedStore};
pub(crate) use self::store::{PtplStore, Record};
use super::saved;
use crate::StateError;

pub(crate) struct Reservations {
    store: ArcSwap<PtplStore>,
    /// Takes the place of `store` if other servers export the disk too.
    shared: Option<SharedStore>,
    /// What has been read from there, and hosts have not been told yet.
    untold: Mutex<Notices>,
    current: ArcSwap<Snapshot>,
    /// That of `current`. Each command reads this, and only a change writes it.
    version: AtomicU64,
    /// One change at a time, from reading the state to storing it.
    changing: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub(crate) version: u64,
    pub(crate) state: State,
    /// The latest victims of Preempt and Abort, each with the version that preempted it.
    aborted: VecDeque<(HostId, u64)>,
}

/// What a reservation last allowed one connection, which saves each command the lookups.
#[derive(Default)]
pub(crate) struct AccessCache(Cell<Option<Access>>);

#[derive(Clone, Copy)]
struct Access {
    /// The serial number of a namespace, and a version of its reservations.
    of: (u64, u64),
    may_read: bool,
    may_write: bool,
}

impl AccessCache {
    #[inline]
    pub(crate) fn allows(
        &self,
        namespace: u64,
        now: &Snapshot,
        host: &ReservationHost,
        intent: Intent,
    ) -> bool {
        let of = (namespace, now.version);
        let access = self.0.get().filter(|it| it.of == of).unwrap_or_else(|| {
            let registrant = now.state.registrant(host);
            let [may_read, may_write] =
                [Intent::Read, Intent::Write].map(|intent| now.state.allows(&registrant, intent));
            Access { of, may_read, may_write }
        });
        self.0.set(Some(access));
        if intent == Intent::Read { access.may_read } else { access.may_write }
    }
}

/// One host's request for a change.
pub(crate) struct Change {
    pub(crate) host: ReservationHost,
    pub(crate) action: Option<Action>,
    pub(crate) persist: PersistChange,
    /// Whether the commands of the hosts that it preempts are to be aborted.
    pub(crate) abort: bool,
}

impl Snapshot {
    /// Whether a command that `host` sent at version `sent` has been aborted since.
    #[inline]
    pub(crate) fn has_aborted(&self, host: &ReservationHost, sent: u64) -> bool {
        let is_host = |victim| victim == host.alias || victim == self.state.registrant(host);
        sent != self.version
            && self.aborted.iter().any(|&(victim, at)| at > sent && is_host(victim))
    }

    /// Aborts the earlier commands of `victim`, if it has lost its registration.
    fn abort(&mut self, victim: HostId, notice: ReservationNotificationType) {
        if notice == ReservationNotificationType::REGISTRATION_PREEMPTED {
            self.aborted.retain(|&(host, _)| host != victim);
            self.aborted.push_front((victim, self.version));
            self.aborted.truncate(rules::MAX_REGISTRANTS);
        }
    }
}

impl Reservations {
    pub(crate) fn load(store: PtplStore) -> Result<Self, StateError> {
        Ok(Self::new(store.load()?, store, None))
    }

    /// They are empty until [`Self::catch_up`].
    pub(crate) fn shared(sharing: Arc<dyn Sharing>) -> Self {
        Self::new(State::default(), PtplStore::Impossible, Some(SharedStore::new(sharing)))
    }

    fn new(state: State, store: PtplStore, shared: Option<SharedStore>) -> Self {
        Self {
            store: ArcSwap::from_pointee(store),
            shared,
            untold: Mutex::default(),
            current: ArcSwap::from_pointee(Snapshot { state, ..Snapshot::default() }),
            version: AtomicU64::new(0),
            changing: tokio::sync::Mutex::new(()),
        }
    }

    /// For another process, which reads the state of a shared disk itself.
    pub(crate) fn copy(&self) -> saved::Reservations {
        let Snapshot { version, state, aborted } = &*self.snapshot();
        let state = self.shared.is_none().then(|| (Record::of(state), state.persistent));
        saved::Reservations { state, version: *version, aborted: aborted.clone() }
    }

    /// Takes those of another process, which has stored what has to persist. Its versions count on.
    pub(crate) fn restore(&self, saved: saved::Reservations) -> io::Result<()> {
        let own = self.snapshot();
        let state = match saved.state.filter(|_| self.shared.is_none()) {
            Some((record, persistent)) => {
                let impossible = || Parcel::malformed("a reservation is impossible");
                State { persistent, ..record.into_state().ok_or_else(impossible)? }
            }
            None => own.state.clone(),
        };
        let version = saved.version.max(own.version).saturating_add(1);
        // What another server has aborted meanwhile came after all that is handed over.
        let aborted = own.aborted.iter().map(|&(host, _)| (host, version)).chain(saved.aborted);
        self.publish(Arc::new(Snapshot { state, version, aborted: aborted.collect() }));
        Ok(())
    }

    /// Takes in the changes of a shared disk. During a tenure that makes them current.
    pub(crate) fn catch_up(&self) -> io::Result<()> {
        let Some(shared) = &self.shared else { return Ok(()) };
        shared.catch_up(|News { state, notices }| {
            let mut next = Snapshot { state, ..Snapshot::clone(&self.snapshot()) };
            next.version += 1;
            for (host, notice, abort) in notices {
                self.untold.lock().push((host, notice));
                if abort {
                    next.abort(host, notice);
                }
            }
            self.publish(Arc::new(next));
        })
    }

    /// What the changes of a shared disk, through any server, mean for hosts.
    pub(crate) fn take_notices(&self) -> io::Result<Notices> {
        self.catch_up().map(|()| std::mem::take(&mut *self.untold.lock()))
    }

    /// A shared disk that never changes has no place for them.
    pub(crate) fn are_supported(&self) -> bool {
        self.shared.as_ref().is_none_or(|shared| shared.sharing.note().is_some())
    }

    /// Starts to keep what needed no storing, because the disk now outlasts a restart. This blocks.
    pub(crate) async fn start_storing(&self, store: PtplStore) -> Result<(), StateError> {
        if let PtplStore::Needless = *self.store.load_full() {
            let _changing = self.changing.lock().await;
            // Even if this fails, the next change must be stored or refused.
            self.store.store(Arc::new(store));
            self.store.load_full().save(&self.snapshot().state)?;
        }
        Ok(())
    }

    pub(crate) fn can_persist(&self) -> bool {
        match self.shared {
            Some(_) => self.are_supported(),
            None => !matches!(*self.store.load_full(), PtplStore::Impossible),
        }
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.current.load_full()
    }

    /// Makes a change: on stable storage first if it has to persist, then on every worker.
    ///
    /// The future must not be dropped halfway, or the file could be ahead of the workers. A shared
    /// disk needs a tenure, and its notices come from [`Self::take_notices`].
    pub(crate) async fn change(&self, change: Change) -> Result<Notices, Status> {
        let _changing = self.changing.lock().await;
        let mut next = Snapshot::clone(&self.snapshot());
        let was_persistent = next.state.persistent;
        next.version += 1;
        next.state.persistent = match change.persist {
            PersistChange::Keep => was_persistent,
            PersistChange::Disable => false,
            PersistChange::Enable if self.can_persist() => true,
            _ => return Err(Status::INVALID_FIELD),
        };
        let notices = match change.action {
            Some(action) => next.state.apply_as(&change.host, action)?,
            None => Notices::new(),
        };
        if let Some(shared) = &self.shared {
            let stored = shared.store(&next.state, &notices, change.abort).await;
            return stored.and_then(|()| self.catch_up()).map(|()| Notices::new()).map_err(
                |error| {
                    throttled!(warn, "a reservation command failed: {error}");
                    Status::INTERNAL_PATH_ERROR
                },
            );
        }
        for &(victim, notice) in notices.iter().filter(|_| change.abort) {
            next.abort(victim, notice);
        }

        let next = Arc::new(next);
        if (was_persistent || next.state.persistent)
            && let Err(status) = self.save(Arc::clone(&next)).await
        {
            // The file may have been replaced before the failure.
            _ = self.save(self.snapshot()).await;
            return Err(status);
        }
        self.publish(next);
        Ok(notices)
    }

    fn publish(&self, next: Arc<Snapshot>) {
        let version = next.version;
        self.current.store(next);
        self.version.store(version, SeqCst);
    }

    async fn save(&self, snapshot: Arc<Snapshot>) -> Result<(), Status> {
        let store = self.store.load_full();
        let PtplStore::File { .. } = *store else { return Ok(()) };
        match tokio::task::spawn_blocking(move || store.save(&snapshot.state)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => throttled!(error, "a reservation command failed: {error}"),
            Err(error) => throttled!(error, "a reservation command failed: {error}"),
        }
        Err(Status::INTERNAL_ERROR)
    }
}
