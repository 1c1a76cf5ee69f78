//! The thread that keeps an image connected. It makes all the calls that block.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::agreement::Negotiator;
use super::connect::{Opened, Place, Unconnected, connect};
use super::ffi::Image;
use super::lease::{Lease, Order};
use super::member::{IDLE_INTERVAL, Member};
use super::ownership::LEASE;
use super::presence::Presence;
use super::record::Client;
use super::session::Session;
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

pub(super) struct Supervisor {
    pub(super) name: RbdName,
    pub(super) options: RbdOptions,
    pub(super) lease: Lease,
    pub(super) orders: Receiver<Order>,
}

/// One connection.
struct Connection {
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

impl Supervisor {
    /// Reports how the first connection went, and drops `report` as the last thing that it does.
    pub(super) fn run(self, report: Sender<Result<Place, String>>) {
        let joined = self.start_watchdog().and_then(|alive| match self.join(None) {
            Ok(connection) => Ok((alive, connection)),
            Err(Unconnected::Removed(cause)) => Err(cause.to_owned()),
            Err(Unconnected::Other(cause)) => Err(cause),
        });
        let (_alive, mut connection) = match joined {
            Ok(joined) => joined,
            Err(cause) => return drop(report.send(Err(cause))),
        };
        _ = report.send(Ok(connection.place.clone()));
        while let Err(cause) = self.serve(&mut connection)
            && !self.lease.has_failed()
        {
            self.lease.end(&connection.session);
            tracing::warn!("lost {}, and will join it again: {cause}", self.name);
            let (client, shrinks) =
                connection.member.as_ref().map(|it| (it.me.clone(), it.shrinks)).unzip();
            let past = Past { place: connection.place.clone(), client, shrinks };
            let Some(next) = self.rejoin(&past, connection.discard()) else { return };
            tracing::info!("joined {} again", self.name);
            connection = next;
        }
        self.lease.end(&connection.session);
        connection.session.close();
        if let Some(Err(cause)) = connection.member.map(Member::leave) {
            tracing::warn!("could not hand {} over, so it will be taken: {cause}", self.name);
        }
    }

    /// This thread cannot notice the silence itself, since it is the one that waits for an answer.
    fn start_watchdog(&self) -> Result<Sender<()>, String> {
        let ((alive, ended), lease, name) =
            (mpsc::channel(), self.lease.clone(), self.name.clone());
        let watch = move || {
            while ended.recv_timeout(IDLE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                if let Some((session, silence)) = lease.current()
                    && (silence >= SILENCE || session.longest_wait() >= STUCK)
                {
                    tracing::warn!("Ceph does not answer for {name}; its paths are inaccessible");
                    lease.end(&session);
                }
            }
        };
        let started = thread::Builder::new().name("rbd-watchdog".into()).spawn(watch);
        started.map(|_| alive).map_err(|error| format!("cannot start a thread: {error}"))
    }

    fn join(&self, past: Option<&Past>) -> Result<Connection, Unconnected> {
        let (Self { name, options, lease, .. }, known) = (self, past.map(|it| &it.place));
        let Opened { pool, mut image, place } = connect(name, options, known)?;
        let presence = Presence::new((&pool, &image, &place), name, lease)?;
        let negotiator = Negotiator::new((&pool, &place), name, &options.gateway, lease);
        let mut member = None;
        if place.snapshot.is_none() {
            // It is measured there and then, before it can grow again.
            let told = lease.clone();
            image.watch_updates(Box::new(move |size| _ = told.measure(size)))?;
            let what = (name.to_string(), place.image.clone());
            let who = (options.gateway.clone(), past.and_then(|it| it.client.clone()));
            let shrinks = past.and_then(|it| it.shrinks);
            member = Some(Member::join(pool, lease.clone(), what, who, shrinks)?);
        }
        lease.measure(|| image.size())?;
        let session = Arc::new(Session::new(image));
        lease.begin(Arc::clone(&session));
        Ok(Connection { place, session, member, presence, negotiator, inspected: None })
    }

    /// Tries until it has joined, or is told to stop, or the image has failed.
    fn rejoin(&self, past: &Past, closed: impl Fn() -> bool) -> Option<Connection> {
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
                Ok(connection) => return Some(connection),
                Err(Unconnected::Removed(cause)) => {
                    self.lease.fail(cause);
                    return None;
                }
                Err(_) if self.lease.has_failed() => return None,
                Err(Unconnected::Other(cause)) if cause == last_cause => {}
                Err(Unconnected::Other(cause)) => {
                    tracing::warn!("cannot join {} yet: {cause}", self.name);
                    last_cause = cause;
                }
            }
        }
    }

    /// Serves until it is told to stop, or the connection is of no more use.
    fn serve(&self, connection: &mut Connection) -> io::Result<()> {
        loop {
            if connection.session.is_abandoned() || self.lease.has_failed() {
                return Err(io::Error::other("it was fenced, or Ceph did not answer"));
            }
            let pause = self.refresh(connection)?;
            let (first, mut must_notify) = (self.orders.recv_timeout(pause).ok(), false);
            for order in first.into_iter().chain(self.orders.try_iter()) {
                match (order, &mut connection.member) {
                    (Order::Stop, _) => return Ok(()),
                    // Terms that are pending are about to bring a notification.
                    (Order::Notify, _) => must_notify |= !self.is_pending(),
                    (Order::Store(note, done), Some(member)) if !done.is_closed() => {
                        member.store(&note)?;
                        _ = done.send(());
                        must_notify = true;
                    }
                    (Order::Refresh | Order::Store(..), _) => {}
                }
            }
            connection.member.as_mut().filter(|_| must_notify).map_or(Ok(()), Member::notify)?;
        }
    }

    fn is_pending(&self) -> bool {
        self.lease.terms().is_some() && self.lease.agreement() == Agreement::Pending
    }

    /// Asks Ceph how things stand, and acts on it. Returns how long to wait before the next time.
    fn refresh(&self, connection: &mut Connection) -> io::Result<Duration> {
        let Connection { place, session, member, presence, negotiator, inspected } = connection;
        let inspect = || {
            presence.check_name()?;
            if place.snapshot.is_none() && !session.with_image(Image::can_be_locked)?? {
                return Err(io::Error::other("its feature exclusive-lock was disabled"));
            }
            self.lease.measure(|| session.with_image(Image::size)?)
        };
        let is_time = inspected.is_none_or(|last| last.elapsed() >= IDLE_INTERVAL);
        if is_time {
            *inspected = Some(Instant::now());
            inspect()?;
        }
        match self.lease.agreement() {
            Agreement::Reached if negotiator.is_due() => negotiator.settle()?,
            agreement if self.is_pending() || (agreement == Agreement::Refused && is_time) => {
                // Only a gateway that answers now counts as running.
                member.as_mut().map_or(Ok(()), Member::notify)?;
                negotiator.settle()?;
            }
            _ => {}
        }
        let asked = Instant::now();
        presence.check_data()?;
        let pause = match member {
            Some(member) => {
                member.refresh(session, || inspect().and_then(|()| negotiator.settle()))?
            }
            None => {
                self.lease.hear(None);
                self.lease.extend(Instant::now() + SILENCE + LEASE);
                IDLE_INTERVAL
            }
        };
        self.lease.set_confirmed(asked);
        Ok(pause)
    }
}

impl Connection {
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
