//! A namespace's reservations, as all workers share them.

mod rules;
mod store;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use nvme_proto::Status;
use nvme_proto::log::ReservationNotificationType;
use nvme_proto::nvm::PersistChange;
use nvmeof_fabrics::HostId;

pub(crate) use self::rules::{Action, Intent, Notices, State};
pub(crate) use self::store::Keeping;
use crate::StateError;
use crate::shared::Published;

pub(crate) struct Reservations {
    keeping: Published<Keeping>,
    current: Published<Snapshot>,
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

/// One host's request for a change.
pub(crate) struct Change {
    pub(crate) host: HostId,
    pub(crate) action: Option<Action>,
    pub(crate) persist: PersistChange,
    /// Whether the commands of the hosts that it preempts are to be aborted.
    pub(crate) abort: bool,
}

impl Snapshot {
    /// Whether a command that `host` sent at version `sent` has been aborted since.
    #[inline]
    pub(crate) fn has_aborted(&self, host: &HostId, sent: u64) -> bool {
        sent != self.version && self.aborted.iter().any(|(victim, at)| victim == host && *at > sent)
    }
}

impl Reservations {
    pub(crate) fn load(keeping: Keeping) -> Result<Self, StateError> {
        let snapshot = Snapshot { state: keeping.load()?, ..Snapshot::default() };
        Ok(Self {
            keeping: Published::new(keeping),
            current: Published::new(snapshot),
            version: AtomicU64::new(0),
            changing: tokio::sync::Mutex::new(()),
        })
    }

    /// Starts to keep what needed no keeping, because the disk now outlasts a restart. This blocks.
    pub(crate) async fn start_keeping(&self, keeping: Keeping) -> Result<(), StateError> {
        if let Keeping::Needless = *self.keeping.get() {
            let _changing = self.changing.lock().await;
            keeping.save(&self.snapshot().state)?;
            self.keeping.replace(keeping);
        }
        Ok(())
    }

    pub(crate) fn can_persist(&self) -> bool {
        !matches!(*self.keeping.get(), Keeping::Impossible)
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.current.get()
    }

    /// Makes a change: on stable storage first if it has to persist, then on every worker.
    ///
    /// The future must not be dropped halfway, or the file could be ahead of the workers.
    pub(crate) async fn change(&self, change: Change) -> Result<Notices, Status> {
        let _changing = self.changing.lock().await;
        let mut next = Snapshot::clone(&self.snapshot());
        let was_persistent = next.state.persistent;
        next.version += 1;
        next.state.persistent = match change.persist {
            PersistChange::Keep => was_persistent,
            PersistChange::Disable => false,
            PersistChange::Enable if self.can_persist() => true,
            PersistChange::Enable => return Err(Status::INVALID_FIELD),
        };
        let notices = match change.action {
            Some(action) => next.state.apply(change.host, action)?,
            None => Notices::new(),
        };
        for &(victim, notice) in notices.iter().filter(|_| change.abort) {
            if notice == ReservationNotificationType::REGISTRATION_PREEMPTED {
                next.aborted.retain(|&(host, _)| host != victim);
                next.aborted.push_front((victim, next.version));
            }
        }
        next.aborted.truncate(rules::MAX_REGISTRANTS);

        let next = Arc::new(next);
        if (was_persistent || next.state.persistent)
            && let Err(status) = self.save(Arc::clone(&next)).await
        {
            // The file may have been replaced before the failure.
            _ = self.save(self.snapshot()).await;
            return Err(status);
        }
        let version = next.version;
        self.current.replace(next);
        self.version.store(version, SeqCst);
        Ok(notices)
    }

    async fn save(&self, snapshot: Arc<Snapshot>) -> Result<(), Status> {
        let keeping = self.keeping.get();
        let Keeping::File { .. } = *keeping else { return Ok(()) };
        match tokio::task::spawn_blocking(move || keeping.save(&snapshot.state)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => throttled!(error, "a reservation command failed: {error}"),
            Err(error) => throttled!(error, "a reservation command failed: {error}"),
        }
        Err(Status::INTERNAL_ERROR)
    }
}
