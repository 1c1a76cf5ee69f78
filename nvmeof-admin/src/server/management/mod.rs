//! Subsystems whose hosts create, attach, format and delete namespaces themselves.
//!
//! Each such namespace is a volume. A change is put in force first and recorded second, and its
//! command completes after both. So after a crash it has happened whole, or not at all.

mod commands;
mod extension;
mod identify;
pub(crate) mod record;
mod self_test;
mod serve;

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use nvme_proto::event::AsyncEvent;
use nvmeof_io::Offload;
use nvmeof_target::status::{Monitor, SubsystemStatus};
use nvmeof_target::{StateDir, Target};
use tokio::sync::{Mutex, OwnedMutexGuard, RwLock, RwLockReadGuard, mpsc, oneshot, watch};

pub(super) use self::record::Additions;
use self::record::{Allocated, Inventory, Record};
use self::self_test::SelfTests;
pub(super) use self::serve::Order;
use super::job::{Job, Kind, stopping};
use super::pools::Pools;
use crate::api::{Code, Refusal};
use crate::schema::VolumePath;
use crate::{ControllerId, Error, Nqn, Nsid};

/// What all the subsystems of a server share.
pub(super) struct Manager {
    record: watch::Sender<Record>,
    state_dir: StateDir,
    /// It is held while the record is written.
    saving: Mutex<()>,
    turns: Mutex<HashMap<Nqn, Arc<Mutex<()>>>>,
    /// Whatever changes a volume or the record reads this meanwhile, and an upgrade writes it.
    changes: Arc<RwLock<()>>,
    self_tests: SelfTests,
    /// The host that last sent one of these commands through each controller id.
    senders: watch::Sender<HashMap<(Nqn, ControllerId), String>>,
    pools: Pools,
    jobs: mpsc::Sender<Job>,
    target: Weak<Target>,
    monitor: Monitor,
    offload: Offload,
    started: Instant,
    /// The minute since the start in which a host last caused a line of the log, and how many.
    logged: watch::Sender<(u64, u32)>,
}

/// The right to change what hosts have made in one subsystem.
struct Turn<'a> {
    manager: &'a Manager,
    nqn: &'a Nqn,
    _guards: (RwLockReadGuard<'a, ()>, OwnedMutexGuard<()>),
}

impl Manager {
    pub(super) async fn open(
        state_dir: StateDir,
        target: &Arc<Target>,
        pools: Pools,
        jobs: mpsc::Sender<Job>,
    ) -> Result<Self, Error> {
        let directory = state_dir.clone();
        let record = super::unblocked(move || directory.read_extra(record::NAME)).await?;
        Ok(Self {
            record: watch::Sender::new(record.unwrap_or_default()),
            state_dir,
            saving: Mutex::default(),
            turns: Mutex::default(),
            changes: Arc::default(),
            self_tests: SelfTests::default(),
            senders: watch::Sender::default(),
            pools,
            jobs,
            target: Arc::downgrade(target),
            monitor: target.monitor(),
            offload: Offload::default(),
            started: Instant::now(),
            logged: watch::Sender::default(),
        })
    }

    pub(super) fn changes(&self) -> Arc<RwLock<()>> {
        Arc::clone(&self.changes)
    }

    pub(super) fn additions(&self) -> Additions {
        let record = self.record.borrow();
        Additions(
            record
                .subsystems
                .iter()
                .map(|(nqn, it)| (nqn.clone(), it.namespaces.clone()))
                .collect(),
        )
    }

    /// Deletes the volumes that an earlier run had not finished with.
    pub(super) async fn recover(self: Arc<Self>) {
        let names = Vec::from_iter(self.record.borrow().subsystems.keys().cloned());
        for nqn in names.iter().filter_map(|it| it.parse().ok()) {
            if let Err(cause) = self.take_turn(&nqn).await.delete_unfinished().await {
                tracing::warn!("a volume that {nqn} no longer needs is still there: {cause}");
            }
        }
    }

    /// The namespace that a host has made on `volume`, if any.
    pub(super) fn owner(&self, volume: &VolumePath) -> Option<(Nqn, Nsid)> {
        self.record.borrow().subsystems.iter().find_map(|(nqn, inventory)| {
            let found = inventory.namespaces.iter().find(|it| it.volume == *volume)?;
            Some((nqn.parse().ok()?, found.nsid))
        })
    }

    /// Deletes the namespace on `volume` for the operator.
    pub(super) async fn delete(&self, nqn: &Nqn, volume: &VolumePath) -> Result<(), Refusal> {
        self.take_turn(nqn).await.delete(|it| it.volume == *volume).await
    }

    fn inventory(&self, nqn: &Nqn) -> Inventory {
        self.record.borrow().subsystems.get(nqn.as_str()).cloned().unwrap_or_default()
    }

    fn status(&self, nqn: &Nqn) -> Option<SubsystemStatus> {
        self.monitor.snapshot().subsystems.into_iter().find(|it| it.nqn == *nqn)
    }

    async fn take_turn<'a>(&'a self, nqn: &'a Nqn) -> Turn<'a> {
        let turn = Arc::clone(self.turns.lock().await.entry(nqn.clone()).or_default());
        Turn { manager: self, nqn, _guards: (self.changes.read().await, turn.lock_owned().await) }
    }
}

impl Turn<'_> {
    fn inventory(&self) -> Inventory {
        self.manager.inventory(self.nqn)
    }

    /// Changes the record, on stable storage first.
    async fn save(&self, change: impl FnOnce(&mut Inventory)) -> Result<(), Refusal> {
        let Manager { saving, record, state_dir, offload, .. } = self.manager;
        let (_saving, mut next) = (saving.lock().await, record.borrow().clone());
        change(next.subsystems.entry(self.nqn.to_string()).or_default());
        next.subsystems.retain(|_, it| *it != Inventory::default());
        let directory = state_dir.clone();
        let write = move || directory.write_extra(record::NAME, &next).map(|()| next);
        record.send_replace(offload.run(write).await.map_err(|it| Code::Unwritable.because(it))?);
        Ok(())
    }

    /// Serves `namespaces`, and gives them with their ids. `None` means that there is no free id.
    async fn serve(&self, namespaces: Vec<Allocated>) -> Result<Option<Vec<Allocated>>, Refusal> {
        let (reply, answer) = oneshot::channel();
        let order = Order { subsystem: self.nqn.clone(), namespaces, reply };
        _ = self.manager.jobs.send(Job(Kind::Allocate(order))).await;
        let answer = answer.await.map_err(|_| stopping())?;
        let Some((namespaces, finished)) = answer.map_err(|it| Code::Invalid.because(it))? else {
            return Ok(None);
        };
        // Only a disk that is being deleted or has been erased can fail to flush here.
        _ = finished.await;
        Ok(Some(namespaces))
    }

    /// Serves and records `namespaces`. The volumes of those that go become unfinished.
    async fn commit(&self, namespaces: Vec<Allocated>) -> Result<Option<Vec<Allocated>>, Refusal> {
        let old = self.inventory().namespaces;
        let committed = async {
            let Some(new) = self.serve(namespaces).await? else { return Ok(None) };
            let record = |it: &mut Inventory| {
                it.unfinished.extend(old.iter().map(|it| it.volume.clone()));
                it.unfinished.retain(|volume| !new.iter().any(|it| it.volume == *volume));
                it.namespaces.clone_from(&new);
            };
            self.save(record).await.map(|()| Some(new))
        };
        let committed = committed.await;
        if committed.is_err() {
            _ = self.serve(old).await;
        }
        committed
    }

    /// A snapshot would keep a volume, and its data.
    async fn check_no_snapshots(&self, namespaces: &[Allocated]) -> Result<(), Refusal> {
        for VolumePath { pool, name } in namespaces.iter().map(|it| it.volume.clone()) {
            let turn = self.manager.pools.take_turn(&pool).await?;
            turn.run(move |pool| pool.check_has_no_snapshots(&name)).await?;
        }
        Ok(())
    }

    async fn delete(&self, is_meant: impl Fn(&Allocated) -> bool) -> Result<(), Refusal> {
        let (going, staying): (Vec<_>, _) =
            self.inventory().namespaces.into_iter().partition(is_meant);
        self.check_no_snapshots(&going).await?;
        let served = self.manager.status(self.nqn).into_iter().flat_map(|it| it.namespaces);
        let served = served.filter(|served| going.iter().any(|it| it.nsid == served.nsid));
        let uuids: Vec<_> = served.map(|it| it.uuid).collect();
        self.commit(staying).await?;
        if let Some(target) = self.manager.target.upgrade() {
            // An id is free again only once every host has read a list without it.
            target.raise(self.nqn, None, AsyncEvent::NAMESPACE_CHANGED);
            for uuid in uuids {
                // No later volume has that UUID, so what stays is only a file too many.
                _ = target.forget_reservations(uuid).await;
            }
        }
        self.delete_unfinished().await
    }

    async fn delete_unfinished(&self) -> Result<(), Refusal> {
        let mut outcome = Ok(());
        for volume in self.inventory().unfinished {
            let deleted = async {
                let (turn, name) =
                    (self.manager.pools.take_turn(&volume.pool).await?, volume.name.clone());
                turn.run(move |pool| pool.delete(&name)).await?;
                self.save(|it| it.unfinished.retain(|it| *it != volume)).await
            };
            outcome = outcome.and(deleted.await);
        }
        outcome
    }
}
