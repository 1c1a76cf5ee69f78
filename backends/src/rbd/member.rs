//! One connection's part among the gateways of an image: it reads the record and acts on it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ffi::{Image, Pool, Version, Watch};
use super::gate::{Gate, Order, cut_off};
use super::record::{Client, Greeting, Holders, MAX_SIZE, Record};
use super::session::Session;
use super::turns::{Look, Step, Turns};

/// How often the record is read at rest, and while the image is changing hands. A message from
/// another gateway makes it sooner.
pub(super) const AT_REST: Duration = Duration::from_secs(1);
const IN_MOTION: Duration = Duration::from_millis(100);
/// How long a fenced client stays blocklisted: a year. Ceph's default of an hour would let a
/// gateway that was paused for longer write again.
const FENCE_SECONDS: u32 = 365 * 24 * 3600;

pub(super) struct Member {
    pub(super) me: Client,
    label: String,
    image_id: String,
    object: String,
    pool: Arc<Pool>,
    gate: Gate,
    watch: Option<Watch>,
    turns: Turns,
    alive: Vec<Client>,
    /// The rival whose claim `alive` was last brought up to date for.
    asked_about: Option<Client>,
    /// Whether it takes the image without waiting for a command.
    is_eager: bool,
}

impl Member {
    /// `label` names the image in the log.
    pub(super) fn join(
        pool: Arc<Pool>,
        gate: Gate,
        (label, image_id): (String, String),
        (gateway, former): (String, Option<Client>),
    ) -> io::Result<Self> {
        let me = Client { gateway, address: pool.cluster.address()? };
        let mut member = Self {
            turns: Turns::new(me.clone(), former.clone()),
            object: format!("nvmeof.{image_id}"),
            me,
            label,
            image_id,
            pool,
            gate,
            watch: None,
            alive: Vec::new(),
            asked_about: None,
            is_eager: false,
        };
        let (record, _) = match member.read() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                member.pool.replace(&member.object, None, &Record::default().emit()?)?;
                member.read()
            }
            read => read,
        }?;
        member.greet()?;
        // One that was fenced does not take the image back unasked, or it might be again and again.
        member.is_eager =
            if former.is_some() { record.holders.owner == former } else { member.is_preferred() };
        Ok(member)
    }

    /// Reads the record and takes one step. Returns how long to wait before the next.
    pub(super) fn look(&mut self, session: &Session) -> io::Result<Duration> {
        if self.watch.as_ref().is_some_and(Watch::is_broken) {
            self.greet()?;
        }
        let asked = Instant::now();
        let (record, version) = self.read()?;
        if session.is_abandoned() {
            return Err(cut_off());
        }
        let (answered, holders) = (Instant::now(), &record.holders);
        let rival = holders.claimant.as_ref().filter(|it| **it != self.me);
        let (has_waiters, is_busy) = self.gate.demand();
        let is_stuck = has_waiters && !self.turns.is_owner() && rival != self.asked_about.as_ref();
        if holders.owner.is_none() || is_stuck {
            self.asked_about = rival.cloned();
            self.greet()?;
            self.is_eager |= holders.owner.is_none() && self.is_preferred();
        }
        // Commands of an earlier connection must not run on into a new turn.
        let is_wanted = (has_waiters || self.is_eager) && !is_busy;
        let was_owner = self.turns.is_owner();
        let step =
            self.turns.next(&Look { holders, asked, answered, is_wanted, alive: &self.alive });
        if self.turns.is_owner() && !was_owner {
            // Whoever was fenced, by any gateway, must be unable to write after we have.
            self.pool.cluster.wait_for_latest_map()?;
            self.turns.begin(Instant::now());
            self.is_eager = false;
            tracing::debug!("this gateway now owns {}", self.label);
        }
        let is_moving = holders.claimant.is_some();
        let next = match step {
            Step::Wait => None,
            Step::Serve(until) => {
                self.gate.open(until);
                None
            }
            Step::HandOver(_) if !self.gate.close() => None,
            Step::HandOver(next) => {
                // If this gateway died with librbd's own lock, the owner would have to wait for it.
                session.with_image(Image::release_lock)??;
                Some(next)
            }
            Step::Write(next) => Some(next),
            Step::Fence(owner, next) => {
                self.fence(&owner, session)?;
                Some(next)
            }
            Step::Deposed => return Err(io::Error::other("another gateway has taken it over")),
        };
        let Some(next) = next else { return Ok(if is_moving { IN_MOTION } else { AT_REST }) };
        let is_mine = next.owner.as_ref() == Some(&self.me);
        if self.write(&Record { holders: next, ..record }, version)? && !is_mine {
            self.turns.step_down();
            self.greet()?;
        }
        Ok(Duration::ZERO)
    }

    pub(super) fn store(&mut self, note: &[u8]) -> io::Result<()> {
        loop {
            let (record, version) = self.read()?;
            if record.holders.owner.as_ref() != Some(&self.me) {
                return Err(io::Error::other("another gateway has taken it over"));
            } else if self.write(&Record { note: note.to_vec(), ..record }, version)? {
                self.gate.hear(Some(note));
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
                Some(owner) if owner == self.me => Holders { owner: claimant, claimant: None },
                owner => Holders { owner, claimant },
            };
            if holders == record.holders || self.write(&Record { holders, ..record }, version)? {
                return self.greet();
            }
        }
    }

    /// Tells the other gateways to read the record, and learns which of them are there.
    pub(super) fn greet(&mut self) -> io::Result<()> {
        let watch = match self.watch.take().filter(|watch| !watch.is_broken()) {
            Some(watch) => watch,
            None => self.listen()?,
        };
        let answers = self.watch.insert(watch).send(&greeting(&self.me, &self.gate))?;
        let greetings = answers.iter().filter_map(|it| serde_json::from_slice::<Greeting>(it).ok());
        let peers: Vec<_> = greetings.filter(|it| it.client.gateway != self.me.gateway).collect();
        self.gate.meet(&peers, true);
        self.alive = peers.into_iter().map(|greeting| greeting.client).collect();
        Ok(())
    }

    fn fence(&self, owner: &Client, session: &Session) -> io::Result<()> {
        tracing::warn!("fencing {:?}, which has not let go of {}", owner.gateway, self.label);
        let blocklist = || self.pool.cluster.blocklist(&owner.address, FENCE_SECONDS);
        blocklist()?;
        // librbd would break its own lock at the next write, and so cut the fence down to an hour.
        // That fails if the owner never wrote, but may have cut the fence down all the same.
        _ = session.with_image(|image| image.break_lock(&owner.address))?;
        blocklist()
    }

    fn listen(&self) -> io::Result<Watch> {
        let (me, gate) = (self.me.clone(), self.gate.clone());
        let listener = move |message: &[u8]| {
            let sender = serde_json::from_slice::<Greeting>(message).ok();
            if let Some(sender) = sender.filter(|it| it.client.gateway != me.gateway) {
                gate.meet(&[sender], false);
                gate.order(Order::Look);
            }
            greeting(&me, &gate)
        };
        Watch::new(Arc::clone(&self.pool), &self.object, Box::new(listener))
    }

    fn is_preferred(&self) -> bool {
        self.alive.iter().all(|peer| peer.rank(&self.image_id) < self.me.rank(&self.image_id))
    }

    fn read(&self) -> io::Result<(Record, Version)> {
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot read the object {}: {error}", self.object))
        };
        let (bytes, version) = self.pool.read(&self.object, MAX_SIZE + 1).map_err(named)?;
        let record = Record::parse(&bytes).map_err(named)?;
        self.gate.hear(Some(&record.note));
        Ok((record, version))
    }

    fn write(&self, record: &Record, version: Version) -> io::Result<bool> {
        self.pool.replace(&self.object, Some(version), &record.emit()?)
    }
}

fn greeting(me: &Client, gate: &Gate) -> Vec<u8> {
    let greeting = Greeting { client: me.clone(), introduction: gate.introduction() };
    serde_json::to_vec(&greeting).unwrap_or_default()
}
