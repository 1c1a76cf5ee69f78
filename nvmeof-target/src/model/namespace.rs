//! A namespace of a running target, as all workers share it.

use std::io;
use std::ops::{Add, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use nvme_proto::Lba;
use nvme_proto::identify::CommandSetId;
use nvmeof_backends::{Agreement, Backend, Sharing, SmallBlocks, Standing};
use nvmeof_io::RangeLock;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use crate::config::{NoStorage, Outage, OutageKind};
use crate::model::TargetState;
use crate::model::extension::Installed;
use crate::model::history::LastServed;
use crate::model::identity::{Fingerprint, default_uuid};
use crate::model::marks::Marks;
use crate::model::port::Port;
use crate::model::rate_limit::{RateLimit, RateLimiter};
use crate::model::readings::Readings;
use crate::model::reservation::{PtplStore, Reservations};
use crate::model::saved;
use crate::model::stats::Meters;
use crate::model::write_intent::DiskIntents;
use crate::{AnaGroup, AnaState, Hosts, NamespaceConfig, Nqn, Nsid, StateError, Uuid};

/// It counts as stalled for this long after a queue has said so.
const STALL_REPORT_LIFE: Duration = Duration::from_millis(1500);

/// What stays the same for as long as a disk is exported.
pub(crate) struct Namespace {
    /// Differs from that of every other namespace that this process has had.
    pub(crate) serial: u64,
    origin: NamespaceConfig,
    /// The configured backend, or an adapter over it that has smaller blocks.
    pub(crate) storage: Arc<dyn Backend>,
    /// How many namespaces have the backend open. It is held while the backend closes.
    pub(crate) backend_users: Arc<tokio::sync::Mutex<usize>>,
    pub(crate) extension: Option<Installed>,
    pub(super) readings: Readings,
    pub(crate) block_size: u32,
    backend_block_size: u32,
    pub(crate) uuid: Uuid,
    pub(crate) nguid: Option<[u8; 16]>,
    pub(crate) eui64: Option<[u8; 8]>,
    pub(crate) fingerprint: Option<Fingerprint>,
    /// `None` unless hosts can come back to it after a loss of power that has undone their writes.
    pub(crate) intents: Option<Arc<DiskIntents>>,
    pub(crate) ranges: Arc<RangeLock>,
    /// Cloned by each command that changes blocks in several steps, for as long as it does.
    pub(crate) stepwise: Arc<()>,
    pub(crate) reservations: Arc<Reservations>,
    pub(crate) marks: Arc<Marks>,
    pub(crate) limiter: Arc<RateLimiter>,
    /// If other servers export it too, with the standing that hosts were last told of.
    pub(crate) sharing: Option<Arc<dyn Sharing>>,
    pub(crate) reported_standing: Mutex<Option<Standing>>,
    /// One for each worker.
    pub(crate) counters: Box<[Counters]>,
    pub(crate) meters: Meters,
    /// All that may give its backend work subscribe to this, so removal can wait for them.
    pub(crate) in_use: watch::Sender<()>,
    /// Whether it only shows hosts the disk that they had, while that cannot be opened.
    pub(crate) is_stand_in: bool,
    /// When a queue last found that the backend had had a command for too long.
    stalled: Mutex<Option<Instant>>,
    disk_changed: Arc<Notify>,
}

/// A namespace together with what a reload can change.
#[derive(Clone)]
pub(crate) struct Export {
    pub(crate) nsid: Nsid,
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) blocks: u64,
    /// The group that hosts see it in, and the one that it has while it is up.
    pub(crate) ana_group: AnaGroup,
    pub(crate) configured_group: AnaGroup,
    pub(crate) outage: Option<Outage>,
    pub(crate) name: Option<String>,
    pub(crate) read_only: bool,
    /// Whether every change is flushed before it completes.
    pub(crate) writes_through: bool,
    pub(crate) hosts: Hosts,
    pub(crate) rate_limit: RateLimit,
}

impl Namespace {
    /// `earlier` is the namespace that the backend has had so far, or the one that is down in its place.
    /// A disk with no lasting UUID gets the one that it has `inherited` from another process, if any.
    pub(crate) fn new(
        config: &NamespaceConfig,
        earlier: Option<&Self>,
        inherited: Option<Uuid>,
        target: &TargetState,
    ) -> Result<Self, StateError> {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        let backend = Arc::clone(&config.backend);
        let state_dir = target.state_dir.as_ref();
        let lasting_uuid = config.uuid.or_else(|| default_uuid(&*backend, state_dir));
        let store =
            lasting_uuid.map_or(PtplStore::Needless, |it| PtplStore::lasting(state_dir, it));
        let uuid = lasting_uuid.or(inherited).unwrap_or_else(Uuid::new_v4);
        let (block_size, sharing) = (block_size(config), backend.sharing());
        // Those of a shared disk are kept by its backend.
        let keeps_reservations = |earlier: &Self| {
            Arc::ptr_eq(earlier.backend(), &config.backend)
                || (earlier.sharing.is_none() && sharing.is_none())
        };
        let fingerprint = Fingerprint::of(config);
        let is_volatile = state_dir.is_some() && backend.has_write_cache();
        let marked = fingerprint.as_ref().filter(|_| is_volatile);
        Ok(Self {
            intents: marked.map(|it| intents_of(it, uuid, target)),
            fingerprint,
            serial: NEXT_SERIAL.fetch_add(1, Relaxed),
            origin: config.clone(),
            backend_users: earlier
                .filter(|it| Arc::ptr_eq(it.backend(), &backend))
                .map_or_else(Arc::default, |it| Arc::clone(&it.backend_users)),
            extension: backend.extension().map(Installed::new),
            readings: Readings::default(),
            backend_block_size: backend.block_size(),
            storage: if block_size < backend.block_size() {
                Arc::new(SmallBlocks::new(backend, block_size))
            } else {
                backend
            },
            block_size,
            uuid,
            nguid: config.nguid.bytes(Some(uuid)),
            eui64: config.eui64,
            // Writes still in flight under the backend's old name stay ahead of new ones.
            ranges: earlier.map(|it| Arc::clone(&it.ranges)).unwrap_or_default(),
            stepwise: Arc::default(),
            limiter: Arc::default(),
            marks: match earlier.filter(|it| it.uuid == uuid) {
                Some(same_disk) => Arc::clone(&same_disk.marks),
                None => Arc::new(Marks::load(state_dir.filter(|_| lasting_uuid.is_some()), uuid)?),
            },
            reservations: match earlier.filter(|it| it.uuid == uuid && keeps_reservations(it)) {
                Some(same_disk) => Arc::clone(&same_disk.reservations),
                None => Arc::new(match &sharing {
                    Some(sharing) => Reservations::shared(Arc::clone(sharing)),
                    None => Reservations::load(store)?,
                }),
            },
            sharing,
            reported_standing: Mutex::new(None),
            counters: (0..target.worker_count).map(|_| Counters::default()).collect(),
            meters: Meters::default(),
            in_use: watch::Sender::default(),
            is_stand_in: false,
            stalled: Mutex::default(),
            disk_changed: Arc::clone(&target.disk_changed),
        })
    }

    /// One that has no storage, and looks like the disk that was served `last`.
    pub(crate) fn stand_in(
        config: &NamespaceConfig,
        last: Option<LastServed>,
        earlier: Option<&Self>,
        target: &TargetState,
    ) -> Result<Self, StateError> {
        let mut config = config.clone();
        config.backend = Arc::new(NoStorage { size: last.as_ref().map_or(0, |it| it.size) });
        config.uuid = last.as_ref().map(|it| it.uuid).or(config.uuid).or(Some(Uuid::nil()));
        config.block_size = last.as_ref().map(|it| it.block_size).or(config.block_size);
        let intents = last.and_then(|it| Some(intents_of(&it.storage?, it.uuid, target)));
        Ok(Self { intents, is_stand_in: true, ..Self::new(&config, earlier, None, target)? })
    }

    /// Notes that its backend has had a command for too long, and says whether that is news.
    pub(crate) fn note_stall(&self) -> bool {
        let is_news = !self.is_stalled();
        *self.stalled.lock() = Some(Instant::now());
        is_news
    }

    fn is_stalled(&self) -> bool {
        self.stalled.lock().is_some_and(|at| at.elapsed() < STALL_REPORT_LIFE)
    }

    /// Has the control thread look at it, if its backend says that it has failed.
    pub(crate) fn suspect(&self) {
        if self.storage.failure().is_some() {
            self.disk_changed.notify_one();
        }
    }

    pub(crate) fn command_set(&self) -> CommandSetId {
        self.extension.as_ref().map_or(CommandSetId::NVM, |it| it.command_set)
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.origin.backend
    }

    /// The backend's blocks that `range` touches, which are what has to be locked: a namespace
    /// that takes over the backend shares `ranges`, but not the adapter in `storage`.
    #[inline]
    pub(crate) fn widen(&self, range: &Range<u64>) -> Range<u64> {
        let within_block = u64::from(self.backend_block_size) - 1;
        range.start & !within_block..range.end.saturating_add(within_block) & !within_block
    }

    /// Whether hosts would see `config` as this very disk.
    pub(crate) fn is(&self, config: &NamespaceConfig) -> bool {
        // Writing out the UUID that a disk has by default changes nothing.
        let same_uuid = config.uuid == self.origin.uuid || config.uuid == Some(self.uuid);
        Arc::ptr_eq(self.backend(), &config.backend)
            && self.block_size == block_size(config)
            && same_uuid
            && self.has_other_ids_of(config)
    }

    /// Whether it has the identifiers that `config` gives it beside its UUID.
    pub(crate) fn has_other_ids_of(&self, config: &NamespaceConfig) -> bool {
        (self.nguid, self.eui64) == (config.nguid.bytes(Some(self.uuid)), config.eui64)
    }

    /// Runs its last `flush`. That of a disk that has failed is no error if no write is at stake.
    pub(crate) async fn close(
        &self,
        flush: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        let Some(intents) = &self.intents else { return flush.await };
        let flushed = intents.close(flush).await;
        let is_harmless =
            || self.storage.failure().is_some() && self.hosts_with_lost_writes().is_empty();
        flushed.or_else(|error| if is_harmless() { Ok(()) } else { Err(error) })
    }

    pub(crate) fn hosts_with_lost_writes(&self) -> Vec<Nqn> {
        self.intents.as_ref().map(|it| it.hosts_with_lost_writes()).unwrap_or_default()
    }

    pub(crate) fn save(&self) -> saved::NamespaceState {
        saved::NamespaceState {
            uuid: self.uuid,
            reservations: self.reservations.copy(),
            marks: self.marks.save(),
            usage: self.usage(),
            meters: self.meters.save(),
        }
    }

    /// Takes the state that it had in another process, before it has run any command here.
    pub(crate) fn restore(
        &self,
        saved: saved::NamespaceState,
        target: &TargetState,
    ) -> io::Result<()> {
        // The other process could not open its disk, and knew nothing of it.
        if saved.uuid != self.uuid {
            return Ok(());
        }
        self.marks.restore(saved.marks);
        self.counters[0].restore(saved.usage);
        self.meters.restore(saved.meters, &target.stats.places);
        self.reservations.restore(saved.reservations)
    }

    pub(crate) fn usage(&self) -> Usage {
        self.counters.iter().fold(Usage::default(), |sum, counters| sum + counters.usage())
    }
}

fn intents_of(storage: &Fingerprint, uuid: Uuid, target: &TargetState) -> Arc<DiskIntents> {
    target.write_intents.disk(Uuid::new_v5(&storage.id, uuid.as_bytes()))
}

fn block_size(config: &NamespaceConfig) -> u32 {
    config.block_size.unwrap_or(config.backend.block_size().min(4096))
}

impl Export {
    /// With the size that its storage has now.
    pub(crate) fn new(nsid: Nsid, namespace: Arc<Namespace>, config: &NamespaceConfig) -> Self {
        let storage = &namespace.storage;
        Self {
            nsid,
            blocks: storage.size() / u64::from(namespace.block_size),
            ana_group: config.ana_group,
            configured_group: config.ana_group,
            outage: None,
            name: config.name.clone(),
            read_only: config.read_only || storage.is_read_only(),
            writes_through: !config.write_cache && storage.has_write_cache(),
            hosts: config.hosts.clone(),
            rate_limit: RateLimit { iops: config.max_iops, bandwidth: config.max_bandwidth },
            namespace,
        }
    }

    /// Whether the operator or a host has forbidden writes.
    #[inline]
    pub(crate) fn is_read_only(&self) -> bool {
        self.read_only || self.namespace.marks.is_write_protected()
    }

    /// For the log.
    pub(crate) fn describe(&self, subsystem: &Nqn) -> String {
        let name = self.name.as_ref().map(|name| format!(" ({})", name.escape_debug()));
        format!("namespace {} of {subsystem}{}", self.nsid, name.unwrap_or_default())
    }

    /// Makes it inaccessible.
    pub(crate) fn down(self, outage: Outage) -> Self {
        Self { ana_group: AnaGroup::DOWN, outage: Some(outage), ..self }
    }

    pub(crate) fn is_missing(&self) -> bool {
        self.outage.as_ref().is_some_and(|it| it.kind == OutageKind::Missing)
    }

    /// Why it serves no I/O now, if it does not.
    pub(crate) fn present_outage(&self) -> Option<Outage> {
        let failed = || Some(Outage::new(OutageKind::Failed, self.namespace.storage.failure()?));
        let stalled = || Outage::new(OutageKind::Stalled, "its backend does not finish commands");
        self.outage.clone().or_else(failed).or_else(|| self.namespace.is_stalled().then(stalled))
    }

    /// The bytes that these blocks are, unless some are past the end.
    #[inline]
    pub(crate) fn byte_range(&self, first: Lba, blocks: u32) -> Option<Range<u64>> {
        let end = first.0.checked_add(blocks.into()).filter(|&end| end <= self.blocks)?;
        let block_size = u64::from(self.namespace.block_size);
        Some(first.0 * block_size..end * block_size)
    }

    /// In bytes.
    #[inline]
    pub(crate) fn size(&self) -> u64 {
        self.blocks * u64::from(self.namespace.block_size)
    }

    /// Whether it has as many blocks as storage of `size` bytes would give it.
    pub(crate) fn has_size(&self, size: u64) -> bool {
        self.blocks == size / u64::from(self.namespace.block_size)
    }

    /// The state that hosts are told it has through `port`.
    pub(crate) fn ana_state(&self, port: &Port) -> AnaState {
        let configured = port.ana_state(self.ana_group);
        match self.namespace.sharing.as_ref().map(|sharing| sharing.standing()) {
            _ if configured.path_error().is_some() => configured,
            None | Some(Standing::Owner) => configured,
            Some(Standing::Standby) => AnaState::NON_OPTIMIZED,
            Some(_) => AnaState::INACCESSIBLE,
        }
    }

    /// Whether Identify may show it. Linux gives all paths of a disk the block size of the one that
    /// it has identified last, even if that one is inaccessible.
    pub(crate) fn is_active(&self) -> bool {
        self.namespace.sharing.as_ref().is_none_or(|it| it.agreement() == Agreement::Reached)
    }

    /// What another process has to know of it, if it is in `subsystem`.
    pub(crate) fn outline(&self, subsystem: &Nqn, is_hidden: bool) -> saved::Namespace {
        let namespace = &self.namespace;
        saved::Namespace {
            subsystem: subsystem.clone(),
            nsid: self.nsid.0,
            is_up: self.outage.is_none(),
            is_hidden,
            storage: namespace.fingerprint.clone(),
            volatile_id: namespace.backend().volatile_id().map(Uuid::from_u128),
            uuid: namespace.uuid,
            nguid: namespace.nguid.map(Uuid::from_bytes),
            eui64: namespace.eui64,
            block_size: namespace.block_size,
            blocks: self.blocks,
            ana_group: self.ana_group.get(),
            read_only: self.read_only,
            hosts: match &self.hosts {
                Hosts::Any => None,
                Hosts::Only(hosts) => Some(hosts.iter().cloned().collect()),
            },
        }
    }

    /// Whether Identify Namespace is the same for both.
    pub(crate) fn looks_like(&self, other: &Self) -> bool {
        let facts = |it: &Self| (it.namespace.serial, it.blocks, it.ana_group, it.read_only);
        facts(self) == facts(other)
    }
}

/// What one worker has done with a namespace, as the SMART log counts it. Only that worker writes here.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Counters {
    reads: AtomicU64,
    bytes_read: AtomicU64,
    writes: AtomicU64,
    bytes_written: AtomicU64,
    media_errors: AtomicU64,
}

impl Counters {
    #[inline]
    pub(crate) fn count_read(&self, bytes: u64) {
        increase(&self.reads, 1);
        increase(&self.bytes_read, bytes);
    }

    #[inline]
    pub(crate) fn count_write(&self, bytes: u64) {
        increase(&self.writes, 1);
        increase(&self.bytes_written, bytes);
    }

    pub(crate) fn count_media_error(&self) {
        increase(&self.media_errors, 1);
    }

    fn restore(&self, usage: Usage) {
        increase(&self.reads, usage.reads as u64);
        increase(&self.bytes_read, usage.bytes_read as u64);
        increase(&self.writes, usage.writes as u64);
        increase(&self.bytes_written, usage.bytes_written as u64);
        increase(&self.media_errors, usage.media_errors as u64);
    }

    fn usage(&self) -> Usage {
        Usage {
            reads: self.reads.load(Relaxed).into(),
            bytes_read: self.bytes_read.load(Relaxed).into(),
            writes: self.writes.load(Relaxed).into(),
            bytes_written: self.bytes_written.load(Relaxed).into(),
            media_errors: self.media_errors.load(Relaxed).into(),
        }
    }
}

/// With one writer there is no need for an atomic addition.
#[inline]
pub(crate) fn increase(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// A sum of [`Counters`].
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) reads: u128,
    pub(crate) bytes_read: u128,
    pub(crate) writes: u128,
    pub(crate) bytes_written: u128,
    pub(crate) media_errors: u128,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            reads: self.reads + other.reads,
            bytes_read: self.bytes_read + other.bytes_read,
            writes: self.writes + other.writes,
            bytes_written: self.bytes_written + other.bytes_written,
            media_errors: self.media_errors + other.media_errors,
        }
    }
}
