//! The thread that keeps an image connected. It makes all the calls that block.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::agreement::Negotiator;
use super::connect::{Connection, Place, Unconnected, connect};
use super::ffi::Image;
use super::gate::{Gate, Order};
use super::member::{AT_REST, Member};
use super::presence::Presence;
use super::record::Client;
use super::session::Session;
use super::turns::LEASE;
use super::{RbdName, RbdOptions};
use crate::{Agreement, Sharing};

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
    place: Place,
    session: Arc<Session>,
    /// `None` for a snapshot, which needs no owner.
    member: Option<Member>,
    presence: Presence,
    negotiator: Negotiator,
    /// When the image's name and size were last looked at.
    inspected: Option<Instant>,
}

/// What a connection leaves to the next.
struct Past {
    place: Place,
    client: Option<Client>,
    shrinks: Option<u32>,
}

impl Keeper {
    /// Reports how the first connection went, and drops `report` as the last thing that it does.
    pub(super) fn run(self, report: Sender<Result<Place, String>>) {
        let joined = self.start_watchdog().and_then(|alive| match self.join(None) {
            Ok(stay) => Ok((alive, stay)),
            Err(Unconnected::Removed(cause)) => Err(cause.to_owned()),
            Err(Unconnected::Other(cause)) => Err(cause),
        });
        let (_alive, mut stay) = match joined {
            Ok(joined) => joined,
            Err(cause) => return drop(report.send(Err(cause))),
        };
        _ = report.send(Ok(stay.place.clone()));
        while let Err(cause) = self.serve(&mut stay)
            && !self.gate.has_failed()
        {
            self.gate.end(&stay.session);
            tracing::warn!("lost {}, and will join it again: {cause}", self.name);
            let (client, shrinks) =
                stay.member.as_ref().map(|it| (it.me.clone(), it.shrinks)).unzip();
            let past = Past { place: stay.place.clone(), client, shrinks };
            let Some(next) = self.rejoin(&past, stay.discard()) else { return };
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

    fn join(&self, past: Option<&Past>) -> Result<Stay, Unconnected> {
        let (Self { name, options, gate, .. }, known) = (self, past.map(|it| &it.place));
        let Connection { pool, mut image, place } = connect(name, options, known)?;
        let presence = Presence::new((&pool, &image, &place), name, gate)?;
        let negotiator = Negotiator::new((&pool, &place), name, &options.gateway, gate);
        let mut member = None;
        if place.snapshot.is_none() {
            // It is measured there and then, before it can grow again.
            let told = gate.clone();
            image.watch_updates(Box::new(move |size| _ = told.measure(size)))?;
            let what = (name.to_string(), place.image.clone());
            let who = (options.gateway.clone(), past.and_then(|it| it.client.clone()));
            let shrinks = past.and_then(|it| it.shrinks);
            member = Some(Member::join(pool, gate.clone(), what, who, shrinks)?);
        }
        gate.measure(|| image.size())?;
        let session = Arc::new(Session::new(image));
        gate.begin(Arc::clone(&session));
        Ok(Stay { place, session, member, presence, negotiator, inspected: None })
    }

    /// Tries until it has joined, or is told to stop, or the image has failed.
    fn rejoin(&self, past: &Past, closed: impl Fn() -> bool) -> Option<Stay> {
        let (mut last_cause, started) = (String::new(), Instant::now());
        loop {
            thread::sleep(REJOIN_PAUSE);
            // The others were meant for the connection that has ended.
            if self.orders.try_iter().any(|order| matches!(order, Order::Stop)) {
                return None;
            } else if !closed() && started.elapsed() < CLOSE_PATIENCE {
                continue;
            }
            match self.join(Some(past)) {
                Ok(stay) => return Some(stay),
                Err(Unconnected::Removed(cause)) => {
                    self.gate.fail(cause);
                    return None;
                }
                Err(_) if self.gate.has_failed() => return None,
                Err(Unconnected::Other(cause)) if cause == last_cause => {}
                Err(Unconnected::Other(cause)) => {
                    tracing::warn!("cannot join {} yet: {cause}", self.name);
                    last_cause = cause;
                }
            }
        }
    }

    /// Serves until it is told to stop, or the connection is of no more use.
    fn serve(&self, stay: &mut Stay) -> io::Result<()> {
        loop {
            if stay.session.is_abandoned() || self.gate.has_failed() {
                return Err(io::Error::other("it was fenced, or Ceph did not answer"));
            }
            let pause = self.look(stay)?;
            let (first, mut must_greet) = (self.orders.recv_timeout(pause).ok(), false);
            for order in first.into_iter().chain(self.orders.try_iter()) {
                match (order, &mut stay.member) {
                    (Order::Stop, _) => return Ok(()),
                    // Terms that are pending are about to bring a greeting.
                    (Order::Greet, _) => must_greet |= !self.is_pending(),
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

    fn is_pending(&self) -> bool {
        self.gate.terms().is_some() && self.gate.agreement() == Agreement::Pending
    }

    /// Asks Ceph how things stand, and acts on it. Returns how long to wait before the next look.
    fn look(&self, stay: &mut Stay) -> io::Result<Duration> {
        let Stay { place, session, member, presence, negotiator, inspected } = stay;
        let inspect = || {
            presence.check_name()?;
            if place.snapshot.is_none() && !session.with_image(Image::can_be_locked)?? {
                return Err(io::Error::other("its feature exclusive-lock was disabled"));
            }
            self.gate.measure(|| session.with_image(Image::size)?)
        };
        let is_time = inspected.is_none_or(|last| last.elapsed() >= AT_REST);
        if is_time {
            *inspected = Some(Instant::now());
            inspect()?;
        }
        match self.gate.agreement() {
            Agreement::Reached if negotiator.is_due() => negotiator.settle()?,
            agreement if self.is_pending() || (agreement == Agreement::Refused && is_time) => {
                // Only a gateway that answers now counts as running.
                member.as_mut().map_or(Ok(()), Member::greet)?;
                negotiator.settle()?;
            }
            _ => {}
        }
        let asked = Instant::now();
        presence.check_data()?;
        let pause = match member {
            Some(member) => {
                member.look(session, || inspect().and_then(|()| negotiator.settle()))?
            }
            None => {
                self.gate.hear(None);
                self.gate.open(Instant::now() + SILENCE + LEASE);
                AT_REST
            }
        };
        self.gate.set_confirmed(asked);
        Ok(pause)
    }
}

impl Stay {
    /// Closes the connection on a thread of its own, since that waits for all its requests. The
    /// result says whether that has finished.
    fn discard(self) -> impl Fn() -> bool {
        let close = move || {
            drop((self.member, self.presence, self.negotiator));
            self.session.close();
        };
        let closing = thread::Builder::new().name("rbd-close".into()).spawn(close);
        move || closing.as_ref().map_or(true, thread::JoinHandle::is_finished)
    }
}
