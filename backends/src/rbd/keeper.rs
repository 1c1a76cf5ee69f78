//! The thread that keeps an image connected. It makes all the calls that block.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::connect::{Connection, Place, connect};
use super::ffi::{Image, Pool};
use super::gate::{Gate, Order};
use super::member::{AT_REST, Member};
use super::record::Client;
use super::session::Session;
use super::turns::LEASE;
use super::{RbdName, RbdOptions};

/// After this long without an answer a gateway sends its hosts elsewhere. Ceph needs a few seconds
/// to get over an OSD that has exited.
const SILENCE: Duration = Duration::from_secs(10);
/// The same for one request, whose OSD may be another. Linux gives a command 30 s.
const STUCK: Duration = Duration::from_secs(25);
const REJOIN_PAUSE: Duration = Duration::from_secs(1);
/// While the last connection's requests are stuck, those of a new one would be too.
const CLOSE_PATIENCE: Duration = Duration::from_secs(300);

pub(super) struct Keeper {
    pub(super) name: RbdName,
    pub(super) options: RbdOptions,
    pub(super) gate: Gate,
    pub(super) orders: Receiver<Order>,
}

/// One connection.
struct Stay {
    pool: Arc<Pool>,
    place: Place,
    session: Arc<Session>,
    /// `None` for a snapshot, which needs no owner.
    member: Option<Member>,
}

impl Keeper {
    /// Reports how the first connection went, and drops `report` as the last thing that it does.
    pub(super) fn run(self, report: Sender<Result<Place, String>>) {
        let joined = self.start_watchdog().and_then(|alive| Ok((alive, self.join(None, None)?)));
        let (_alive, mut stay) = match joined {
            Ok(joined) => joined,
            Err(cause) => return drop(report.send(Err(cause))),
        };
        _ = report.send(Ok(stay.place.clone()));
        while let Err(cause) = self.serve(&mut stay) {
            self.gate.end(&stay.session);
            tracing::warn!("lost {}, and will join it again: {cause}", self.name);
            let (place, former) =
                (stay.place.clone(), stay.member.as_ref().map(|it| it.me.clone()));
            let closed = stay.discard();
            let Some(next) = self.rejoin(&place, former.as_ref(), closed) else { return };
            tracing::info!("joined {} again", self.name);
            stay = next;
        }
        self.gate.end(&stay.session);
        stay.session.close();
        if let Some(Err(cause)) = stay.member.map(Member::leave) {
            tracing::warn!("could not hand {} over, so it will be taken: {cause}", self.name);
        }
    }

    /// This thread cannot notice the silence itself, since it is the one that waits for an answer.
    fn start_watchdog(&self) -> Result<Sender<()>, String> {
        let ((alive, ended), gate, name) = (mpsc::channel(), self.gate.clone(), self.name.clone());
        let watch = move || {
            while ended.recv_timeout(AT_REST) == Err(RecvTimeoutError::Timeout) {
                if let Some((session, silence)) = gate.current()
                    && (silence >= SILENCE || session.longest_wait() >= STUCK)
                {
                    tracing::warn!("Ceph does not answer for {name}; its paths are inaccessible");
                    gate.end(&session);
                }
            }
        };
        let started = thread::Builder::new().name("rbd-watchdog".into()).spawn(watch);
        started.map(|_| alive).map_err(|error| format!("cannot start a thread: {error}"))
    }

    fn join(&self, known: Option<&Place>, former: Option<&Client>) -> Result<Stay, String> {
        let Connection { pool, mut image, place } = connect(&self.name, &self.options, known)?;
        let join = || {
            let mut member = None;
            if place.snapshot.is_none() {
                let gate = self.gate.clone();
                image.watch_updates(Box::new(move || gate.order(Order::Measure)))?;
                let what = (self.name.to_string(), place.image.clone());
                let who = (self.options.gateway.clone(), former.cloned());
                member = Some(Member::join(Arc::clone(&pool), self.gate.clone(), what, who)?);
            }
            self.gate.set_size(image.size()?);
            let session = Arc::new(Session::new(image));
            self.gate.begin(Arc::clone(&session));
            Ok(Stay { pool, place, session, member })
        };
        join().map_err(|error: io::Error| error.to_string())
    }

    /// Tries until it has joined, or is told to stop.
    fn rejoin(
        &self,
        place: &Place,
        former: Option<&Client>,
        closed: impl Fn() -> bool,
    ) -> Option<Stay> {
        let (mut last_cause, started) = (String::new(), Instant::now());
        loop {
            thread::sleep(REJOIN_PAUSE);
            // The others were meant for the connection that has ended.
            if self.orders.try_iter().any(|order| matches!(order, Order::Stop)) {
                return None;
            } else if !closed() && started.elapsed() < CLOSE_PATIENCE {
                continue;
            }
            match self.join(Some(place), former) {
                Ok(stay) => return Some(stay),
                Err(cause) if cause == last_cause => {}
                Err(cause) => {
                    tracing::warn!("cannot join {} yet: {cause}", self.name);
                    last_cause = cause;
                }
            }
        }
    }

    /// Serves until it is told to stop, or the connection is of no more use.
    fn serve(&self, stay: &mut Stay) -> io::Result<()> {
        loop {
            if stay.session.is_abandoned() {
                return Err(io::Error::other("it was fenced, or Ceph did not answer"));
            }
            let pause = match &mut stay.member {
                Some(member) => member.look(&stay.session)?,
                None => self.look_at_snapshot(stay)?,
            };
            let (first, mut must_greet) = (self.orders.recv_timeout(pause).ok(), false);
            for order in first.into_iter().chain(self.orders.try_iter()) {
                match (order, &mut stay.member) {
                    (Order::Stop, _) => return Ok(()),
                    (Order::Measure, _) => {
                        self.gate.set_size(stay.session.with_image(Image::size)??)
                    }
                    (Order::Greet, _) => must_greet = true,
                    (Order::Store(note, done), Some(member)) if !done.is_closed() => {
                        member.store(&note)?;
                        _ = done.send(());
                        must_greet = true;
                    }
                    (Order::Look | Order::Store(..), _) => {}
                }
            }
            stay.member.as_mut().filter(|_| must_greet).map_or(Ok(()), Member::greet)?;
        }
    }

    fn look_at_snapshot(&self, stay: &Stay) -> io::Result<Duration> {
        stay.pool.read(&format!("rbd_header.{}", stay.place.image), 1)?;
        self.gate.hear(None);
        self.gate.open(Instant::now() + SILENCE + LEASE);
        Ok(AT_REST)
    }
}

impl Stay {
    /// Closes the connection on a thread of its own, since that waits for all its requests. The
    /// result says whether that has finished.
    fn discard(self) -> impl Fn() -> bool {
        let close = move || {
            drop(self.member);
            self.session.close();
        };
        let closing = thread::Builder::new().name("rbd-close".into()).spawn(close);
        move || closing.as_ref().map_or(true, thread::JoinHandle::is_finished)
    }
}
