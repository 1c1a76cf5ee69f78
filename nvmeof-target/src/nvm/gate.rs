//! Whether a host may use a namespace, asked when a command arrives and again before it runs.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use nvme_proto::{Lba, Status};
use nvmeof_backends::Tenure;

use crate::Nsid;
use crate::connection::{Failure, Request, Session, field};
use crate::disk::Disk;
use crate::reservation::Intent;

pub(super) const OUT_OF_RANGE: Failure = Failure::at(Status::LBA_OUT_OF_RANGE, field::CDW10);

/// A command's leave to use one namespace.
///
/// It does not hold the disk, so a host that stalls cannot keep one from being removed. Nor can
/// the command be led to another disk that has taken its id.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    nsid: Nsid,
    /// `None` for the commands that no reservation stops.
    intent: Option<Intent>,
    changes_data: bool,
    namespace_serial: u64,
    reservation_version: u64,
}

/// What a command does with its namespace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Use {
    Read,
    Write,
    /// Counts as a write for reservations, but is fine on a read-only namespace.
    Flush,
    Reservations,
}

impl Pass {
    #[inline]
    pub(super) fn issue(
        session: &Session,
        nsid: Nsid,
        what: Use,
    ) -> Result<(Self, Rc<Disk>), Failure> {
        let disk = visible_disk(session, nsid)?;
        let pass = Self {
            nsid,
            intent: match what {
                Use::Read => Some(Intent::Read),
                Use::Write | Use::Flush => Some(Intent::Write),
                Use::Reservations => None,
            },
            changes_data: what == Use::Write,
            namespace_serial: disk.namespace().serial,
            reservation_version: disk.reservations().version,
        };
        pass.check(session, &disk)?;
        Ok((pass, disk))
    }

    /// The disk, if all that held when the pass was issued still holds.
    pub(super) fn disk(&self, session: &Session) -> Result<Rc<Disk>, Failure> {
        let disk = visible_disk(session, self.nsid)?;
        if disk.namespace().serial != self.namespace_serial {
            return Err(Failure::INVALID_NAMESPACE);
        }
        self.check(session, &disk).map(|()| disk)
    }

    #[inline]
    pub(super) fn check(&self, session: &Session, disk: &Disk) -> Result<(), Failure> {
        let controller = &session.controller;
        if let Some(status) = controller.port.ana_state(disk.export.ana_group).path_error() {
            return Err(Failure::passing(status));
        }
        // What is known of a shared disk's reservations outside a tenure may be out of date.
        if let Err(failure) = self.check_reservations(session, disk)
            && disk.namespace().sharing.is_none()
        {
            Err(failure)
        } else if self.changes_data && disk.export.read_only {
            Err(Failure::lasting(Status::NAMESPACE_WRITE_PROTECTED))
        } else {
            Ok(())
        }
    }

    #[inline]
    pub(super) fn check_reservations(&self, session: &Session, disk: &Disk) -> Result<(), Failure> {
        let (reservations, host) = (disk.reservations(), &session.controller.claimant);
        let is_barred = |intent| {
            reservations.state.held.is_some()
                && !session.access.allows(self.namespace_serial, &reservations, host, intent)
        };
        if reservations.has_aborted(host, self.reservation_version) {
            Err(Failure::lasting(Status::ABORTED_PREEMPT))
        } else if self.intent.is_some_and(is_barred) {
            Err(Failure::lasting(Status::RESERVATION_CONFLICT))
        } else {
            Ok(())
        }
    }
}

/// Waits until this server owns `disk`, if others share it, and knows its reservations.
pub(super) async fn enter(request: Request<'_>, disk: &Disk) -> Result<Option<Tenure>, Failure> {
    let namespace = disk.namespace();
    let Some(sharing) = &namespace.sharing else { return Ok(None) };
    // A host that has given up must not make this server take the disk from another.
    request.connection.check_alive()?;
    let tenure = sharing.enter().await.map_err(|_| Failure::passing(Status::ANA_INACCESSIBLE))?;
    // The disk's follower logs the cause.
    namespace.reservations.catch_up().map_err(|_| Failure::passing(Status::INTERNAL_PATH_ERROR))?;
    Ok(Some(tenure))
}

#[inline]
pub(super) fn visible_disk(session: &Session, nsid: Nsid) -> Result<Rc<Disk>, Failure> {
    let is_visible = |disk: &Rc<Disk>| disk.export.hosts.admits(&session.controller.host.nqn);
    session.disks.get(nsid).filter(is_visible).ok_or_else(|| no_disk(session, nsid))
}

/// Another server may have the right disk for a namespace that is down here.
#[cold]
fn no_disk(session: &Session, nsid: Nsid) -> Failure {
    let (layout, host) = (session.controller.subsystem.layout.get(), &session.controller.host.nqn);
    match layout.down.get(&nsid).filter(|it| it.export.hosts.admits(host)) {
        Some(_) => Failure::passing(Status::INTERNAL_PATH_ERROR),
        None => Failure::INVALID_NAMESPACE,
    }
}

#[inline]
pub(super) fn byte_range(disk: &Disk, first: Lba, blocks: u32) -> Result<Range<u64>, Failure> {
    disk.export.byte_range(first, blocks).ok_or(OUT_OF_RANGE)
}

/// What a backend was asked to do when it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Attempt {
    Read,
    Write,
    /// A flush, or a write that had to be durable.
    Sync,
}

/// The status for an error of the backend.
#[cold]
pub(super) fn backend_failure(disk: &Disk, attempt: Attempt, error: &io::Error) -> Failure {
    use io::ErrorKind::*;
    let (nsid, uuid) = (disk.export.nsid, disk.namespace().uuid);
    if error.kind() == NotConnected && disk.namespace().sharing.is_some() {
        // The backend has said why. It has no cache, so even a sync can go to another server.
        return Failure::passing(Status::INTERNAL_PATH_ERROR);
    }
    if let (Attempt::Sync, Some(intents)) = (attempt, &disk.namespace().intents) {
        intents.note_sync(true);
    }
    throttled!(error, "{attempt:?} failed on namespace {nsid} ({uuid}): {error}");
    match error.kind() {
        StorageFull | QuotaExceeded => Failure::lasting(Status::CAPACITY_EXCEEDED),
        ReadOnlyFilesystem => Failure::lasting(Status::NAMESPACE_WRITE_PROTECTED),
        // Another path may do better. Never for a sync: that path would not have the lost data,
        // and would report success.
        TimedOut | NotConnected | OutOfMemory if attempt != Attempt::Sync => {
            Failure::passing(Status::INTERNAL_PATH_ERROR)
        }
        _ => {
            disk.counters().count_media_error();
            let is_read = attempt == Attempt::Read;
            Failure::lasting(if is_read {
                Status::UNRECOVERED_READ_ERROR
            } else {
                Status::WRITE_FAULT
            })
        }
    }
}
