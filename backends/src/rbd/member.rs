//! One connection's part among the gateways of an image: it reads the record and acts on it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ffi::{Image, Pool, Version, Watch};
use super::lease::{Lease, Order, cut_off};
use super::ownership::{Ownership, Reading, Step};
use super::record::{Client, Holders, MAX_SIZE, Notification, Record, Stance};
use super::session::Session;

/// How often the record is read at rest, and while the image is changing hands. A message from
/// another gateway makes it sooner.
pub(super) const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const HANDOVER_INTERVAL: Duration = Duration::from_millis(100);
/// How long a fenced client stays blocklisted: a year. Ceph's default of an hour would let a
/// gateway that was paused for longer write again.
const FENCE_SECONDS: u32 = 365 * 24 * 3600;
/// How often a standby asks whether the owner is there. Ceph lets any client break the lock of one
/// that has been silent for 30 s, and by then the image must have a new owner.
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a gateway stands back when Ceph has refused it a lock that no other client has.
const LOCK_RETRY: Duration = Duration::from_secs(60);

pub(super) struct Member {
    pub(super) me: Client,
    label: String,
    image_id: String,
    object: String,
    pool: Arc<Pool>,
    lease: Lease,
    watch: Option<Watch>,
    ownership: Ownership,
    alive: Vec<Client>,
    /// When it last asked who is there, unprompted.
    probed: Instant,
    /// The rival whose claim `alive` was last brought up to date for.
    asked_about: Option<Client>,
    /// Whether it takes the image without waiting for a command.
    is_eager: bool,
    /// Whether it has librbd's own lock.
    has_lock: bool,
    /// When to look again at what has kept it from that lock.
    lock_retry: Option<Instant>,
    /// The record's count, when this gateway last knew the image to be whole.
    pub(super) shrinks: u32,
}

impl Member {
    /// `label` names the image in the log.
    pub(super) fn join(
        pool: Arc<Pool>,
        lease: Lease,
        (label, image_id): (String, String),
        (gateway, former): (String, Option<Client>),
        shrinks: Option<u32>,
    ) -> io::Result<Self> {
        let me = Client { gateway, address: pool.cluster.address()? };
        let mut member = Self {
            ownership: Ownership::new(me.clone(), former.clone()),
            object: format!("nvmeof.{image_id}"),
            me,
            label,
            image_id,
            pool,
            lease,
            watch: None,
            alive: Vec::new(),
            probed: Instant::now(),
            asked_about: None,
            is_eager: false,
            has_lock: false,
            lock_retry: Some(Instant::now()),
            shrinks: shrinks.unwrap_or(u32::MAX),
        };
        let (record, _) = match member.read() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                member.pool.replace(&member.object, None, &Record::default().emit()?)?;
                member.read()
            }
            read => read,
        }?;
        member.notify()?;
        // One that was fenced does not take the image back unasked, or it might be again and again.
        member.is_eager = former.is_some() && record.holders.owner == former;
        Ok(member)
    }

    /// Reads the record and takes one step. Returns how long to wait before the next.
    ///
    /// `inspect` is called at the start of each turn, when nobody else can change the image.
    pub(super) fn refresh(
        &mut self,
        session: &Session,
        inspect: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<Duration> {
        if self.lock_retry.is_some_and(|time| time <= Instant::now()) {
            let obstacle = self.other_user(session)?;
            self.lock_retry = obstacle.as_ref().map(|_| Instant::now() + IDLE_INTERVAL);
            self.lease.set_obstacle(obstacle);
        }
        if self.watch.as_ref().is_some_and(Watch::is_broken) {
            self.notify()?;
        }
        let asked = Instant::now();
        let (record, version) = self.read()?;
        if session.is_abandoned() {
            return Err(cut_off());
        } else if record.shrinks > self.shrinks {
            return Err(self.lease.fail("another gateway saw it shrink"));
        }
        let (answered, holders) = (Instant::now(), &record.holders);
        let rival = holders.claimant.as_ref().filter(|it| **it != self.me);
        let (has_waiters, is_busy) = self.lease.demand();
        let is_stuck =
            has_waiters && !self.ownership.is_owner() && rival != self.asked_about.as_ref();
        let other_owner = holders.owner.as_ref().filter(|it| **it != self.me);
        let is_due = other_owner.is_some() && self.probed.elapsed() >= PROBE_INTERVAL;
        if holders.owner.is_none() || is_stuck || is_due {
            (self.asked_about, self.probed) = (rival.cloned(), asked);
            self.notify()?;
            let notifications = self.lease.notifications();
            let is_there = |owner: &Client| notifications.iter().any(|it| it.client == *owner);
            let is_left = holders.owner.is_none() || other_owner.is_some_and(|it| !is_there(it));
            self.is_eager |= is_left && self.is_preferred();
        }
        let is_agreed = matches!(self.lease.stance(), Stance::Agreed(_));
        if is_agreed && self.lease.take_share() {
            self.is_eager |= self.is_preferred();
        }
        // Commands of an earlier connection must not run on into a new turn.
        let is_eager = self.is_eager && is_agreed && !self.lease.is_in_handover();
        let is_wanted = (has_waiters || is_eager) && !is_busy && self.lease.may_serve();
        let was_owner = self.ownership.is_owner();
        let mut step = self.ownership.next(&Reading {
            holders,
            asked,
            answered,
            is_wanted,
            alive: &self.alive,
        });
        if self.ownership.is_owner() && !was_owner {
            // Whoever was fenced, by any gateway, must be unable to write after we have.
            self.pool.cluster.wait_for_latest_map()?;
            self.is_eager = false;
            tracing::debug!("this gateway now owns {}", self.label);
        }
        if matches!(step, Step::Serve(_)) && !self.has_lock && self.lease.may_serve() {
            self.lock(session)?;
            inspect()?;
            self.ownership.begin(Instant::now());
        }
        if matches!(step, Step::Serve(_)) && self.lease.stance() == Stance::Refused {
            step = Step::HandOver(Holders { owner: rival.cloned(), claimant: None });
        }
        let is_moving = holders.claimant.is_some();
        let next = match step {
            Step::Wait => None,
            Step::Serve(until) => {
                if self.has_lock {
                    self.lease.extend(until);
                }
                None
            }
            Step::HandOver(_) if !self.lease.drain() => None,
            Step::HandOver(next) => {
                if std::mem::take(&mut self.has_lock) {
                    session.with_image(Image::release_lock)??;
                }
                Some(next)
            }
            Step::Write(next) => Some(next),
            Step::Fence(owner, next) => {
                self.fence(&owner, session)?;
                Some(next)
            }
            Step::Deposed => return Err(io::Error::other("another gateway has taken it over")),
        };
        let Some(next) = next else {
            return Ok(if is_moving { HANDOVER_INTERVAL } else { IDLE_INTERVAL });
        };
        let is_mine = next.owner.as_ref() == Some(&self.me);
        if self.write(&Record { holders: next, ..record }, version)? && !is_mine {
            self.ownership.step_down();
            self.notify()?;
        }
        Ok(Duration::ZERO)
    }

    /// Takes librbd's own lock. With it, no other client can write to the image, roll it back or
    /// move it to the trash, and this one does any resizing.
    fn lock(&mut self, session: &Session) -> io::Result<()> {
        let (obstacle, pause) = match self.other_user(session)? {
            Some(obstacle) => (obstacle, IDLE_INTERVAL),
            None => match session.with_image(Image::acquire_lock)? {
                Ok(()) => {
                    self.has_lock = true;
                    return Ok(());
                }
                Err(error) if error.raw_os_error() == Some(libc::ESHUTDOWN) => return Err(error),
                // Another client was quicker.
                Err(_) if session.with_image(Image::lock_holder)??.is_some() => (
                    "another Ceph client has its lock; see `rbd lock ls`".to_owned(),
                    IDLE_INTERVAL,
                ),
                Err(error) => (format!("cannot lock it: {error}; see `rbd info`"), LOCK_RETRY),
            },
        };
        self.lock_retry = Some(Instant::now() + pause);
        self.lease.set_obstacle(Some(obstacle));
        Ok(())
    }

    /// Names the client that has librbd's own lock, if that is alive and is not a gateway.
    fn other_user(&mut self, session: &Session) -> io::Result<Option<String>> {
        let Some(holder) = session.with_image(Image::lock_holder)?? else { return Ok(None) };
        let owner = self.read()?.0.holders.owner;
        // A gateway lets go of the lock before it hands the image over.
        let is_other = owner.is_none_or(|it| it.address != holder)
            && session.with_image(Image::watchers)??.contains(&holder)
            && session.with_image(Image::lock_holder)??.as_ref() == Some(&holder);
        Ok(is_other.then(|| format!("the Ceph client at {holder} is using it; stop that client")))
    }

    pub(super) fn store(&mut self, note: &[u8]) -> io::Result<()> {
        loop {
            let (record, version) = self.read()?;
            if record.holders.owner.as_ref() != Some(&self.me) {
                return Err(io::Error::other("another gateway has taken it over"));
            } else if self.write(&Record { note: note.to_vec(), ..record }, version)? {
                self.lease.hear(Some(note));
                return Ok(());
            }
        }
    }

    /// Takes this gateway out of the record. None of its requests may be left.
    pub(super) fn leave(mut self) -> io::Result<()> {
        loop {
            let (record, version) = self.read()?;
            let Holders { owner, claimant } = record.holders.clone();
            let claimant = claimant.filter(|it| *it != self.me);
            let holders = match owner {
                Some(owner) if owner == self.me => Holders {
                    owner: claimant.or_else(|| self.lease.other_process()),
                    claimant: None,
                },
                owner => Holders { owner, claimant },
            };
            let shrinks = self.shrinks.saturating_add(self.lease.has_shrunk().into());
            let next = Record { holders, shrinks: shrinks.max(record.shrinks), ..record.clone() };
            if next == record || self.write(&next, version)? {
                return self.notify();
            }
        }
    }

    /// Tells the other gateways to read the record, and learns which of them are there.
    pub(super) fn notify(&mut self) -> io::Result<()> {
        let watch = match self.watch.take().filter(|watch| !watch.is_broken()) {
            Some(watch) => watch,
            None => self.listen()?,
        };
        let answers = self.watch.insert(watch).send(&notification(&self.me, &self.lease))?;
        let notifications =
            answers.iter().filter_map(|it| serde_json::from_slice::<Notification>(it).ok());
        let peers: Vec<_> = notifications.filter(|it| it.client != self.me).collect();
        self.lease.meet(&peers, true);
        let clients = peers.into_iter().map(|notification| notification.client);
        self.alive = clients.filter(|it| it.gateway != self.me.gateway).collect();
        Ok(())
    }

    fn fence(&self, owner: &Client, session: &Session) -> io::Result<()> {
        tracing::warn!("fencing {:?}, which has not let go of {}", owner.gateway, self.label);
        let blocklist = || self.pool.cluster.blocklist(&owner.address, FENCE_SECONDS);
        blocklist()?;
        // librbd would break its own lock when asked for it, and so cut the fence down to an hour.
        // That fails if the owner never had it, but may have cut the fence down all the same.
        _ = session.with_image(|image| image.break_lock(&owner.address))?;
        blocklist()
    }

    fn listen(&self) -> io::Result<Watch> {
        let (me, lease) = (self.me.clone(), self.lease.clone());
        let listener = move |message: &[u8]| {
            let sender = serde_json::from_slice::<Notification>(message).ok();
            if let Some(sender) = sender.filter(|it| it.client != me) {
                lease.meet(&[sender], false);
                lease.order(Order::Refresh);
            }
            notification(&me, &lease)
        };
        Watch::new(Arc::clone(&self.pool), &self.object, Box::new(listener))
    }

    fn is_preferred(&self) -> bool {
        self.lease.notifications().iter().all(|Notification { client, stance, .. }| {
            matches!(stance, Stance::Idle | Stance::Refused)
                || client.gateway == self.me.gateway
                || client.rank(&self.image_id) < self.me.rank(&self.image_id)
        })
    }

    fn read(&mut self) -> io::Result<(Record, Version)> {
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot read the object {}: {error}", self.object))
        };
        let (bytes, version) = self.pool.read(&self.object, MAX_SIZE + 1).map_err(named)?;
        let record = Record::parse(&bytes).map_err(named)?;
        self.lease.hear(Some(&record.note));
        self.shrinks = self.shrinks.min(record.shrinks);
        Ok((record, version))
    }

    fn write(&self, record: &Record, version: Version) -> io::Result<bool> {
        self.pool.replace(&self.object, Some(version), &record.emit()?)
    }
}

fn notification(me: &Client, lease: &Lease) -> Vec<u8> {
    let (introduction, stance) = (lease.introduction(), lease.stance());
    let notification = Notification { client: me.clone(), introduction, stance };
    serde_json::to_vec(&notification).unwrap_or_default()
}
